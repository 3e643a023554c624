"""Square matrices that may lie on a temporary file, and so are worked on by bands of rows."""

from collections.abc import Iterator

import numpy as np

from multilinear.engine.arrays import DOUBLE, Array
from multilinear.engine.memory import allocate, release_pages, shared_mapping

#: Forming a Gram matrix, or solving with one, takes this many copies of it.
COPIES = 4
#: The elements in one band of a matrix on disk.
BAND = 400_000


def fits(size: int, memory: int) -> bool:
    """Whether a square matrix can be worked on whole. One of a single band always is."""
    return size**2 <= BAND or COPIES * size**2 * DOUBLE.itemsize <= memory


def empty_like(matrix: Array) -> Array:
    """On disk if `matrix` is."""
    is_on_disk = shared_mapping(matrix) is not None
    return allocate(matrix.shape, DOUBLE, 0) if is_on_disk else np.empty(matrix.shape)


def bands(matrix: Array, *others: Array) -> Iterator[slice]:
    """Runs of rows. Once one is done, its pages of `matrix` and of `others` are dropped."""
    size = len(matrix)
    step = size if shared_mapping(matrix) is None else max(1, BAND // size)
    for start in range(0, size, step):
        yield (band := slice(start, min(size, start + step)))
        for each in (matrix, *others):
            release_pages(each[band])


def diagonal(matrix: Array) -> Array:
    return np.concatenate([matrix[band, band].diagonal().copy() for band in bands(matrix)])


def product(matrix: Array, columns: Array) -> Array:
    return np.concatenate([matrix[band] @ columns for band in bands(matrix)])


def sum_of_squares(matrix: Array, scale: Array) -> float:
    """Of the entries, each divided by the `scale` of its row and of its column."""
    parts = (matrix[band] / scale[band, None] / scale for band in bands(matrix))
    return sum(float(np.vdot(part, part)) for part in parts)


def blended(matrix: Array, weight: float, added: Array | float, out: Array) -> Array:
    """`weight * matrix`, with `added` on its diagonal. `out` may be `matrix`."""
    added = np.broadcast_to(added, len(matrix))
    for band in bands(matrix, out):
        np.multiply(matrix[band], weight, out=out[band])
        np.einsum("ii->i", out[band, band])[...] += added[band]
    return out


def solve(matrix: Array, columns: Array) -> Array:
    """For a positive definite `matrix`. One on disk is overwritten, by Gauss-Jordan elimination."""
    if shared_mapping(matrix) is None:
        return np.asarray(np.linalg.solve(matrix, columns))
    solved = columns.astype(DOUBLE)
    for pivot in bands(matrix):
        rest, inverse = slice(pivot.stop, None), np.linalg.inv(matrix[pivot, pivot])
        row, known = inverse @ matrix[pivot, rest], inverse @ solved[pivot]
        for band in bands(matrix):
            if band == pivot:
                matrix[band, rest], solved[band] = row, known
            else:
                matrix[band, rest] -= matrix[band, pivot] @ row
                solved[band] -= matrix[band, pivot] @ known
    return solved
