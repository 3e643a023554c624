"""One-dimensional filters as matrices, so that filtering an image is a mode product."""

from collections.abc import Callable

import numpy as np

from multilinear.engine.arrays import Array

#: The weights of red, green and blue in grey.
LUMA = np.array([0.299, 0.587, 0.114])


def filter_matrix(
    length: int, centres: Array, kernel: Callable[[Array], Array], radius: float
) -> Array:
    """(length, len(centres)): `kernel` of the offset from each centre, edges mirrored."""
    reach = int(np.ceil(radius)) + 1
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-reach, reach + 1)
    offsets = taps - centres[:, None]
    weights = np.where(np.abs(offsets) <= radius, kernel(offsets), 0)
    folded = taps % (2 * length)
    matrix = np.zeros((length, len(centres)), weights.dtype)
    columns = np.arange(len(centres))[:, None]
    np.add.at(matrix, (np.minimum(folded, 2 * length - 1 - folded), columns), weights)
    return matrix


def cell_centres(length: int, count: int) -> Array:
    """The middles of `count` equal cells, in the coordinates of `length` pixels."""
    return (np.arange(count) + 0.5) * length / count - 0.5


def blur_matrix(length: int, count: int, sigma: float) -> Array:
    """A Gaussian average at each of `count` evenly spaced places."""
    centres, radius = cell_centres(length, count), 4 * sigma + 1
    matrix = filter_matrix(length, centres, lambda t: np.exp(-0.5 * (t / sigma) ** 2), radius)
    return np.asarray(matrix / matrix.sum(axis=0))


def resize_matrix(length: int, count: int) -> Array:
    """Linear interpolation, widened when shrinking so that nothing aliases."""
    width = max(1.0, length / count)
    matrix = filter_matrix(length, cell_centres(length, count), lambda t: width - np.abs(t), width)
    return np.asarray(matrix / matrix.sum(axis=0))
