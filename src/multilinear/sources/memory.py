"""The memory budget, and the arrays that spill to disk beyond it."""

import mmap
import os
import re
import shutil
import tempfile
from math import prod

import numpy as np

from multilinear.algebra.types import Array, DType, Shape
from multilinear.errors import MultilinearError

DEFAULT_MEMORY = 10**9
SMALLEST_MEMORY = 10**6

_SIZE = re.compile(r"\s*(\d+\.?\d*)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_memory(memory: int | str | None) -> int:
    """Bytes, from a number or from text such as "500MB" or "2GiB"."""
    if memory is None:
        return DEFAULT_MEMORY
    match = _SIZE.fullmatch(str(memory))
    if match:
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        size = int(float(number) * (1024 if binary else 1000) ** power)
        if size >= SMALLEST_MEMORY:
            return size
    raise MultilinearError(
        f"The memory budget must be a size of 1MB or more, such as 500MB or 2GB, not {memory!r}."
    )


def allocate(shape: Shape, dtype: DType, limit: int) -> Array:
    """An uninitialised array: in memory up to `limit` bytes, else on a temporary file.

    The file has no name, so the system reclaims it however the process ends.
    """
    size = prod(shape) * dtype.itemsize
    if size <= limit:
        return np.empty(shape, dtype)
    folder = tempfile.gettempdir()
    if size > (free := shutil.disk_usage(folder).free):
        raise MultilinearError(
            f"This needs a temporary file of {size / 1e6:,.0f} MB, and {folder} has "
            f"{free / 1e6:,.0f} MB free. Point TMPDIR at a larger disk, or raise --memory."
        )
    with tempfile.TemporaryFile() as file:
        reserve(file.fileno(), size)
        return np.memmap(file, dtype, "r+", shape=shape)


def reserve(descriptor: int, size: int) -> None:
    """Claim a file's blocks now: a full disk under a mapped write kills the process."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(descriptor, 0, size)


def shared_mapping(array: Array) -> mmap.mmap | None:
    """The file mapping under `array`, if the file holds all that the array does."""
    owner: object = array
    while isinstance(owner, np.ndarray) and isinstance(owner.base, np.ndarray):
        owner = owner.base
    # A copy-on-write map holds its changes nowhere else.
    shared = isinstance(owner, np.memmap) and owner.mode != "c"
    mapping = getattr(owner, "base", None)
    return mapping if shared and isinstance(mapping, mmap.mmap) else None


def release_pages(array: Array) -> None:
    """Drop a memory map's pages from this process. The file, and so the array, is unchanged."""
    mapping = shared_mapping(array)
    if mapping is not None and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)
