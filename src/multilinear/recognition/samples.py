"""Bring samples to the small grey form that a method works on and a gallery stores."""

from math import sqrt

import numpy as np

from multilinear.algebra.filters import LUMA, resize_matrix
from multilinear.algebra.types import Array, Shape
from multilinear.solvers.survey import survey
from multilinear.sources.progress import stage
from multilinear.sources.source import Source


def is_image(sample_shape: Shape) -> bool:
    return len(sample_shape) > 1 and sample_shape[2:] in ((), (1,), (3,))


def scaled_to(sample_shape: Shape, area: int, multiple: int = 1) -> tuple[int, int]:
    """The (rows, columns) of about `area` pixels and the same proportions."""
    scale = sqrt(area / sample_shape[0] / sample_shape[1])
    rows, columns = (multiple * max(1, round(n * scale / multiple)) for n in sample_shape[:2])
    return rows, columns


def at_most(sample_shape: Shape, area: int) -> tuple[int, int]:
    rows, columns = sample_shape[:2]
    return scaled_to(sample_shape, area) if rows * columns > area else (rows, columns)


def working_samples(source: Source, size: tuple[int, int] | None) -> Array:
    """Grey images of `size`, as (n, rows, columns); with no size, flat rows."""
    data, shape = survey(source).data, source.shape
    factors = {}
    if size is not None:
        factors = {a: resize_matrix(shape[a], n) for a, n in enumerate(size, 1) if n != shape[a]}
        if shape[3:] == (3,):
            factors[3] = LUMA[:, None]
    with stage("Preparing images"):
        return data.project(factors).reshape(shape[0], *(size or (-1,)))


def roughness(images: Array) -> Array:
    """Neighbours' squared differences over the variance: about 2 for noise, and 0 for a blank."""
    variance = images.var(axis=(1, 2), dtype=float)
    steps = sum(np.square(np.diff(images, axis=a)).sum(axis=(1, 2), dtype=float) for a in (1, 2))
    # Resizing leaves rounding ripples on a constant image.
    varied = variance > 1e-10 * np.square(images.mean(axis=(1, 2), dtype=float))
    return np.asarray(
        np.divide(steps / images[0].size / 2, variance, np.zeros(len(images)), where=varied)
    )
