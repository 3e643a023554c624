"""What a model file's parts must have in common. Each dataclass checks its own fields."""

from math import prod

import numpy as np

from multilinear.algebra.types import Array, Shape
from multilinear.errors import FileFormatError
from multilinear.images.collection import Preparation
from multilinear.images.form import MOST_PIXELS
from multilinear.models.reducer import require_consistent

LARGEST_SAMPLE, MOST_MODES = 1 << 40, 63


def check_array(array: Array) -> None:
    require_consistent(array.dtype.name in ("float32", "float64", "int64"))
    # The extremes, because a mask would be a large array too.
    if not np.isfinite([array.min(initial=0), array.max(initial=0)]).all():
        raise FileFormatError("an array holds NaN or infinity")


def check_input(shape: Shape, preparation: Preparation | None, columns: list[str] | None) -> None:
    """The samples that the model takes, against each description of them."""
    if not (0 < len(shape) <= MOST_MODES and min(shape) > 0 and prod(shape) <= LARGEST_SAMPLE):
        raise FileFormatError("its samples are empty, or larger than the format allows")
    require_consistent(columns is None or shape == (len(columns),))
    if preparation:
        form, grouping = preparation.form, preparation.grouping
        require_consistent(shape == form.shape + ((grouping.n_views,) if grouping else ()))
        if form.width * form.height > MOST_PIXELS:
            raise FileFormatError("its images are larger than the format allows")
