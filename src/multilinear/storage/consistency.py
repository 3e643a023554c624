"""What a model file's parts must have in common. Each dataclass checks its own fields."""

from math import prod
from typing import Any

import numpy as np

from multilinear.algebra.types import Array, Shape
from multilinear.errors import FileFormatError
from multilinear.images.collection import Preparation
from multilinear.images.form import MOST_PIXELS
from multilinear.models.reducer import require_consistent
from multilinear.recognition.classifiers import Classifier, described
from multilinear.recognition.gallery import Gallery
from multilinear.recognition.matcher import Matcher
from multilinear.recognition.methods import METHODS
from multilinear.recognition.nearest import NearestMatcher
from multilinear.recognition.samples import is_image, working_samples
from multilinear.recognition.tensorfaces import TensorFacesMatcher
from multilinear.recognition.whitened import WhitenedMatcher
from multilinear.sources.source import Source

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


def check_gallery(gallery: Gallery[Any]) -> None:
    roster, matcher, shape = gallery.roster, gallery.matcher, gallery.sample_shape
    method = METHODS[gallery.method]
    working = method.size_for(shape) or (prod(shape),)
    require_consistent(roster.samples.shape[1:] == working)
    require_consistent((gallery.roughest is not None) == is_image(shape))
    if isinstance(matcher, NearestMatcher | WhitenedMatcher):
        # Before any scoring: np.bincount writes out of bounds on the largest integer.
        require_consistent(np.array_equal(matcher.groups, roster.groups))
    features = method.features(roster.samples[:1])
    _try_out(matcher, features, len(roster.classes.values), len(roster.names))


def check_classifier(classifier: Classifier[Any], stored_numbers: int) -> None:
    shape = classifier.sample_shape
    if classifier.features == "pixels":
        require_consistent(prod(shape) <= stored_numbers)
    elif is_image(shape):
        # Images of every size have as many gradient features.
        shape = (8, 8)
    blank = Source(np.broadcast_to(np.uint8(0), (1, *shape)))
    features = working_samples(described(blank, classifier.features), None)
    _try_out(classifier.matcher, features, len(classifier.classes.values), len(classifier.names))


def _try_out(matcher: Matcher, features: Array, n_classes: int, n_names: int) -> None:
    """Scoring one probe shows whether a matcher takes these features and gives these classes."""
    if isinstance(matcher, TensorFacesMatcher):
        require_consistent(matcher.rows.max() < n_names)
    try:
        scores = matcher.scores(features)
    except ValueError as error:
        raise FileFormatError("its matcher does not fit its samples") from error
    require_consistent(scores.values.shape == (1, n_classes))
