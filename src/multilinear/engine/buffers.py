"""Reuse the memory of one block's temporaries for the next block's.

A Dask worker's allocator is set to map each large array afresh, and the page faults then take a
quarter of a pass. Elsewhere the allocator does this better itself.
"""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from math import prod

import numpy as np

from multilinear.engine.arrays import Array, DType, Shape

SMALLEST, LARGEST, MOST_SPARE = 1 << 17, 1 << 24, 12

_spare: list[Array] = []
_is_reusing = ContextVar("is_reusing", default=False)


def temporary(shape: Shape, dtype: DType) -> Array:
    """As `numpy.empty`. While `reusing`, its memory is used again once no view of it is left."""
    size = prod(shape) * dtype.itemsize
    if not (_is_reusing.get() and SMALLEST <= size <= LARGEST):
        return np.empty(shape, dtype)
    buffer = _take(size)
    # Through a memoryview, so that views keep `owner` alive and not only the buffer.
    owner = np.frombuffer(buffer.data, dtype, prod(shape))
    weakref.finalize(owner, _give_back, buffer).atexit = False
    return owner.reshape(shape)


@contextmanager
def reusing() -> Iterator[None]:
    """Have this thread reuse its temporaries. The spare ones stay for the next time."""
    token = _is_reusing.set(True)
    try:
        yield
    finally:
        _is_reusing.reset(token)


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
