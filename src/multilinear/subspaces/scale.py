"""Refuse pictures on another scale than a model's: 0 to 1, 8 bits or 16 bits.

Nothing is rescaled, since a guess would be wrong for a picture that is merely dark. A refusal
needs values that no change of light explains.
"""

from math import inf, prod

import numpy as np

from multilinear.engine.arrays import Array, Shape
from multilinear.engine.sources.source import Source
from multilinear.engine.survey import survey
from multilinear.errors import MultilinearError

#: Rows this long may be flattened images.
SHORTEST_FLAT_IMAGE = 64
#: The name of each scale, by its value for white.
SCALES = {1: "0 to 1", 255: "0 to 255", 65535: "0 to 65535", inf: "more than 16 bits"}
#: Resizing and noise take values a little past white.
OVERSHOOT = 1.25
#: The scale belongs to the whole array, so this many samples, spread evenly, can show it.
LOOKED_AT = 8


def is_image(sample_shape: Shape) -> bool:
    return len(sample_shape) > 1 and sample_shape[2:] in ((), (1,), (3,))


def check_scale(source: Source, mean: Array, brightest: float) -> None:
    """`mean` is the mean training sample, and no training value was larger than `brightest`."""
    if not (is_image(mean.shape) or mean.size >= SHORTEST_FLAT_IMAGE):
        return
    usual, white = float(mean.max()), _white(brightest)
    if source.dtype == np.uint8 and white >= 255 >= _white(usual):
        return
    few = _some_of(source)
    largest = float(few.max())
    # Added noise goes further past white than whole numbers do.
    is_bright = inf > largest > white * (4 if source.dtype.kind == "f" else 2)
    if not (is_bright or _is_dim(few, largest, usual)) or not _is_picture(mean):
        return
    largest = survey(source).span.high
    if is_bright or _is_dim(few, largest, usual):
        raise MultilinearError(
            f"These images look to be on a scale of {SCALES[_white(largest)]} (their largest value "
            f"is {largest:g}), but the model's were on one of {SCALES[white]}. Rescale them to "
            "match it."
        )


def _some_of(source: Source) -> Array:
    count = source.shape[0]
    step = -(-count // min(LOOKED_AT, 1 + 1_000_000 // prod(source.shape[1:])))
    if type(source.array) is np.ndarray and source.chosen is None:
        return source.array[::step]  # A copy would slow a small prediction by half.
    return source.subset(np.arange(0, count, step)).on_host()


def _white(largest: float) -> float:
    return next((white for white in SCALES if largest <= OVERSHOOT * white), inf)


def _is_dim(few: Array, largest: float, usual: float) -> bool:
    """Whether the values are small on account of their scale, rather than of darkness."""
    white = _white(largest)
    if few.dtype == np.uint8:
        is_low = _white(usual) > 255
    else:
        # Dark pictures of 10 or 12 bits can stay under 255, so that takes a wider gap.
        is_low = usual > white * (4 if white == 1 else 32) and few.dtype.name != "uint16"
    # A blank has one level and a nearly black frame two, on any scale.
    return is_low and any(len(np.unique(sample)) > 2 for sample in few)


def _is_picture(mean: Array) -> bool:
    """Unlike a table's row, a flattened image is like itself one place on, and one line on."""
    if is_image(mean.shape):
        return True
    row = mean.ravel()

    def gap(shift: int) -> float:
        return float(np.square(row[shift:] - row[:-shift]).mean())

    lines = np.arange(8, len(row) // 8 + 1)
    beside = min(gap(1), gap(3))  # Colour may vary fastest.
    return any(max(beside, gap(n)) < 0.6 * gap(n // 2) for n in lines[len(row) % lines == 0])
