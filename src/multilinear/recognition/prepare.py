"""The step "prepare": samples in the small grey form that methods use and galleries store."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod, sqrt

import numpy as np

from multilinear.engine import kernels
from multilinear.engine.arrays import Array, Shape
from multilinear.engine.data import Data, sample_axes
from multilinear.engine.filters import LUMA, resize_matrix
from multilinear.engine.memory import require_memory
from multilinear.engine.progress import stage
from multilinear.engine.sources.source import Mapped, Source
from multilinear.engine.survey import survey

#: Probes are described and scored at most this many at a time.
PROBES_AT_ONCE = 2048
#: Gradients are taken on a grid of at most this many pixels.
GRADIENT_AREA = 36 * 36


def scaled_to(sample_shape: Shape, area: int, multiple: int = 1) -> tuple[int, int]:
    """The (rows, columns) of about `area` pixels and the same proportions."""
    scale = sqrt(area / sample_shape[0] / sample_shape[1])
    rows, columns = (multiple * max(1, round(n * scale / multiple)) for n in sample_shape[:2])
    return rows, columns


def at_most(sample_shape: Shape, area: int) -> tuple[int, int]:
    rows, columns = sample_shape[:2]
    return scaled_to(sample_shape, area) if rows * columns > area else (rows, columns)


def require_room(count: int, elements: int) -> None:
    """A recogniser holds what it enrols, and several times as much while it is fitted."""
    remedy = "Enrol fewer images of each person, or make them smaller with `size`."
    require_memory(24 * count * elements, f"Enrolling {count:,} samples", remedy)


def working_samples(source: Source, size: tuple[int, int] | None) -> Array:
    """Grey images of `size`, as (n, rows, columns); with no size, flat rows."""
    data = survey(source).data
    with stage("Preparing images"):
        return working_form(data, size).to_array()


def working_form(data: Data, size: tuple[int, int] | None) -> Mapped:
    """`working_samples`, lazily: a block is computed when it is read."""
    shape, factors = data.shape, {}
    if size is not None:
        factors = {a: resize_matrix(shape[a], n) for a, n in enumerate(size, 1) if n != shape[a]}
        if shape[3:] == (3,):
            factors[3] = LUMA[:, None]
    projection = data.projection(factors)
    blocking = data.blocking(factors, sample_axes(shape))
    return replace(projection, blocking=blocking, shape=(shape[0], *(size or [prod(shape[1:])])))


def in_batches(source: Source, size: tuple[int, int] | None) -> Iterator[Array]:
    """`working_samples`, as many at a time as the budget allows for them and their features."""
    data, count = survey(source).data, source.shape[0]
    step = max(1, min(PROBES_AT_ONCE, source.memory // (64 * prod(size or source.shape[1:]))))
    for start in range(0, count, step):
        rows = np.arange(start, min(start + step, count))
        batch = data if step >= count else Data(data.source.subset(rows), data.dtype)
        yield working_form(batch, size).to_array()


def roughness(images: Array) -> Array:
    """Neighbours' squared differences over the variance: about 2 for noise, and 0 for a blank."""
    if len(images) > 32:
        return np.concatenate([roughness(p) for p in np.array_split(images, len(images) // 16)])

    def mean_squares(values: Array) -> Array:
        lengths = kernels.row_lengths(values.reshape(len(values), prod(values.shape[1:])))
        return np.square(lengths, dtype=float) / prod(images.shape[1:])

    means = images.mean(axis=(1, 2))
    variance = mean_squares(images - means[:, None, None])
    steps = sum(mean_squares(np.diff(images, axis=axis)) for axis in (1, 2))
    # Resizing leaves rounding ripples on a constant image.
    varied = variance > 1e-10 * np.square(means, dtype=float)
    return np.where(varied, steps / 2 / np.where(varied, variance, 1), 0.0)
