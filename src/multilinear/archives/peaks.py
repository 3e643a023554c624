"""What each image file's PSNR refers to, so that a faint one is not lost among strong ones."""

from math import floor, log2

import numpy as np

from multilinear.algebra.types import Array
from multilinear.solvers.survey import peak_of
from multilinear.sources.blocks import Span
from multilinear.sources.pages import release_pages

#: In a mask or a map of classes, at least this share of the pixels equal the one above.
FLAT = 0.9


def own_peak(image: Array, common: float) -> float:
    """The peak of one image, among others of its form whose peak is `common`."""
    peak = peak_of(Span(float(image.min()), float(image.max())), image.dtype)
    if image.dtype.kind == "f":
        # Floats have no bits to count. Halving the common range lets similar images share a peak.
        peak = common / 2 ** floor(log2(common / peak)) if peak else common
    elif image.itemsize == 1 and 3 < peak < common:
        # A photograph that is merely dark has noise, which its few bits should not magnify.
        same = np.count_nonzero(image[1:] == image[:-1])
        peak = peak if same >= FLAT * image[1:].size else common
    release_pages(image)
    return peak
