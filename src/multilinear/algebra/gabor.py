"""Gabor magnitudes by mode products.

A Gabor filter with a round envelope is a product of two one-dimensional filters. Orientations
θ and π - θ differ only in a sign, so four real products give both.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from multilinear.algebra.filters import cell_centres, filter_matrix
from multilinear.algebra.types import Array, DType

#: The finest scale has this wavelength, in pixels; each next one is √2 longer.
FINEST_WAVELENGTH = 4.0
#: The envelope's standard deviation, in wavelengths: a bandwidth of about an octave.
ENVELOPE = 0.5


@dataclass(frozen=True)
class _Scale:
    #: Per orientation up to π/2, cosine and sine filters side by side, for each image axis.
    down: Array
    across: Array
    #: The envelope alone, and how much of it to take from each filter to ignore brightness.
    blur_down: Array
    blur_across: Array
    bias: Array


def _axis_filters(length: int, count: int, sigma: float, frequencies: Array) -> tuple[Array, Array]:
    """(frequencies, length, 2 * count) cosine and sine filters, and their common envelope."""
    centres = cell_centres(length, count)

    def wave(frequency: float) -> Array:
        return filter_matrix(
            length,
            centres,
            lambda t: np.exp(-0.5 * (t / sigma) ** 2 + 1j * frequency * t),
            4 * sigma,
        )

    envelope = wave(0).real
    waves = np.stack([wave(frequency) for frequency in frequencies]) / envelope.sum(axis=0)
    return np.concatenate([waves.real, waves.imag], axis=2), envelope / envelope.sum(axis=0)


@lru_cache(maxsize=32)
def _scale(
    shape: tuple[int, int], grid: tuple[int, int], scale: int, orientations: int, dtype: DType
) -> _Scale:
    wavelength = FINEST_WAVELENGTH * 2 ** (scale / 2)
    sigma, frequency = ENVELOPE * wavelength, 2 * np.pi / wavelength
    angles = np.pi * np.arange(orientations // 2 + 1) / orientations
    down, blur_down = _axis_filters(shape[0], grid[0], sigma, frequency * np.sin(angles))
    across, blur_across = _axis_filters(shape[1], grid[1], sigma, frequency * np.cos(angles))
    # What the cosine-cosine filter gives on a constant image.
    bias = (
        down[:, :, : grid[0]].sum(axis=1)[:, :, None] * across[:, :, : grid[1]].sum(axis=1)[:, None]
    )
    parts = (down.mT, across, blur_down.T, blur_across, bias)
    return _Scale(*(np.ascontiguousarray(part, dtype) for part in parts))


def gabor_scale(images: Array, grid: tuple[int, int], scale: int, orientations: int) -> Array:
    """One scale's magnitudes on a grid of places, as (orientations, n, *grid).

    `images` is floating-point, (n, rows, columns). Orientation j responds to waves that travel
    at jπ / orientations from the columns' axis.
    """
    count, height, width = images.shape
    bank = _scale((height, width), grid, scale, orientations, images.dtype)
    rows, columns = grid
    blurred = bank.blur_down @ images @ bank.blur_across
    out = np.empty((orientations, count, rows, columns), images.dtype)
    for index, (down, across) in enumerate(zip(bank.down, bank.across, strict=True)):
        cosines, sines = ((half @ images).reshape(-1, width) for half in (down[:rows], down[rows:]))
        cc, cs, sc, ss = (
            (first @ second).reshape(count, rows, columns)
            for first in (cosines, sines)
            for second in (across[:, :columns], across[:, columns:])
        )
        cc -= bank.bias[index] * blurred
        _magnitude(cc - ss, cs + sc, out[index])
        if 0 < index < orientations - index:
            _magnitude(
                np.add(cc, ss, out=cc), np.subtract(cs, sc, out=cs), out[orientations - index]
            )
    return out


def _magnitude(real: Array, imaginary: Array, out: Array) -> None:
    real *= real
    imaginary *= imaginary
    real += imaginary
    np.sqrt(real, out=out)
