"""Reuse the memory of one block's temporaries for the next block's.

Many allocators, such as that of a Dask worker, map each large array afresh. Its page faults then
take a quarter of a pass.
"""

import weakref
from contextlib import suppress
from math import prod

import numpy as np

from multilinear.algebra.types import Array, DType, Shape

SMALLEST, LARGEST, MOST_SPARE = 1 << 17, 1 << 24, 12

_spare: list[Array] = []


def temporary(shape: Shape, dtype: DType) -> Array:
    """As `numpy.empty`. Its memory is used again once it and all its views are gone."""
    size = prod(shape) * dtype.itemsize
    if not SMALLEST <= size <= LARGEST:
        return np.empty(shape, dtype)
    buffer = _take(size)
    # Through a memoryview, so that views keep `owner` alive and not only the buffer.
    owner = np.frombuffer(buffer.data, dtype, prod(shape))
    weakref.finalize(owner, _give_back, buffer).atexit = False
    return owner.reshape(shape)


def forget_spares() -> None:
    _spare.clear()


def _take(size: int) -> Array:
    with suppress(IndexError):  # Another thread took the last one.
        for _ in range(len(_spare)):
            if size <= len(buffer := _spare.pop()) <= 2 * size:
                return buffer
            _spare.insert(0, buffer)
    # Blocks differ a little in size.
    return np.empty(size + size // 8, np.uint8)


def _give_back(buffer: Array) -> None:
    _spare.append(buffer)
    del _spare[:-MOST_SPARE]
