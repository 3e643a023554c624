"""The memory budget, the machine's limits, and the arrays that spill to disk."""

import os
import re
import shutil
import tempfile
from math import prod
from pathlib import Path

import numpy as np

from multilinear.algebra.types import Array, DType, Shape
from multilinear.errors import MultilinearError

DEFAULT_MEMORY = 10**9
SMALLEST_MEMORY = 10**6

_SIZE = re.compile(r"\s*(\d{1,20}(?:\.\d*)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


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


def amount(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"


def free_memory() -> int:
    import psutil

    free = int(psutil.virtual_memory().available)
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(free, int(limit)) if limit.isdigit() else free


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuse now what the system would otherwise kill later. Small needs are not looked into."""
    if size > 200e6 and size > (free := free_memory()):
        raise MultilinearError(
            f"{what} would take {amount(size)} of memory, and {amount(free)} is free. {remedy}"
        )


def require_disk(folder: str | os.PathLike[str], size: float, what: str, remedy: str) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise MultilinearError(
            f"{what} would take {amount(size)} in {folder}, and {amount(free)} is free. {remedy}"
        )


def require_temporary(size: float) -> None:
    remedy = "Name a larger disk with --temp-dir (TMPDIR in Python), or raise --memory."
    require_disk(tempfile.gettempdir(), size, "A temporary file", remedy)


def allocate(shape: Shape, dtype: DType, limit: int) -> Array:
    """An uninitialised array: in memory up to `limit` bytes, else on a temporary file.

    The file has no name, so the system reclaims it however the process ends.
    """
    size = prod(shape) * dtype.itemsize
    if size <= limit:
        require_memory(size, "The working data", "Lower --memory, and it will go to disk.")
        return np.empty(shape, dtype)
    require_temporary(size)
    with tempfile.TemporaryFile() as file:
        reserve(file.fileno(), size)
        return np.memmap(file, dtype, "r+", shape=shape)


def reserve(descriptor: int, size: int) -> None:
    """Claim a file's blocks now: a full disk under a mapped write kills the process."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(descriptor, 0, size)
