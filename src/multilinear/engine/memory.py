"""Stay within the memory budget: refuse early, spill to disk, reuse buffers, and drop pages."""

import ctypes
import errno
import mmap
import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from math import prod

import numpy as np
from numpy.lib.array_utils import byte_bounds

from multilinear.engine.arrays import Array, DType, Shape
from multilinear.engine.cgroups import room_in_groups
from multilinear.errors import MultilinearError

DEFAULT_MEMORY = 10**9
SMALLEST_MEMORY = 10**6

_SIZE = re.compile(r"\s*(\d{1,20}(?:\.\d*)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)

#: Touching one byte can map in this much around it.
FAULT_AROUND = 1 << 21
#: Touching one byte that is not cached reads at least this much around it.
READ_AROUND = 1 << 17
#: The sizes of the buffers that are reused, and how many spare ones are kept.
SMALLEST_BUFFER, LARGEST_BUFFER, MOST_SPARE = 1 << 17, 1 << 24, 12

_spare: list[Array] = []
_is_reusing = ContextVar("is_reusing", default=False)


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

    return min([int(psutil.virtual_memory().available), *room_in_groups()])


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
    remedy = "Name a larger disk with `TMPDIR`, or raise `memory`."
    require_disk(tempfile.gettempdir(), size, "A temporary file", remedy)


def allocate(shape: Shape, dtype: DType, limit: int) -> Array:
    """An uninitialised array: in memory up to `limit` bytes, else on a temporary file.

    The file has no name, so the system reclaims it however the process ends.
    """
    size = prod(shape) * dtype.itemsize
    if size <= limit:
        require_memory(size, "The working data", "Lower `memory`, and it will go to disk.")
        return np.empty(shape, dtype)
    require_temporary(size)
    with tempfile.TemporaryFile() as file:
        reserve(file.fileno(), size)
        return np.memmap(file, dtype, "r+", shape=shape)


def temporary(shape: Shape, dtype: DType) -> Array:
    """As `numpy.empty`. While `reusing`, its memory is used again once no view of it is left."""
    size = prod(shape) * dtype.itemsize
    if not (_is_reusing.get() and SMALLEST_BUFFER <= size <= LARGEST_BUFFER):
        return np.empty(shape, dtype)
    buffer = _spare_buffer(size)
    # Through a memoryview, so that views keep `owner` alive and not only the buffer.
    owner = np.frombuffer(buffer.data, dtype, prod(shape))
    weakref.finalize(owner, _give_back, buffer).atexit = False
    return owner.reshape(shape)


@contextmanager
def reusing() -> Iterator[None]:
    """Reuse this thread's temporaries: a Dask worker's allocator would map each one afresh."""
    token = _is_reusing.set(True)
    try:
        yield
    finally:
        _is_reusing.reset(token)


def _spare_buffer(size: int) -> Array:
    with suppress(IndexError):  # Another thread took the last one.
        for _ in range(len(_spare)):
            if size <= len(buffer := _spare.pop()) <= 2 * size:
                return buffer
            _spare.insert(0, buffer)
    return np.empty(size + size // 8, np.uint8)  # Blocks differ a little in size.


def _give_back(buffer: Array) -> None:
    _spare.append(buffer)
    del _spare[:-MOST_SPARE]


def reserve(descriptor: int, size: int) -> None:
    """Claim a file's blocks now: a full disk under a mapped write kills the process."""
    try:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(descriptor, 0, size)
    except OSError as error:
        # ZFS and some network file systems cannot, and the check of free room has to do.
        if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):
            raise


def _owner(array: object) -> object:
    while isinstance(array, np.ndarray) and isinstance(array.base, np.ndarray):
        array = array.base
    return array


def require_whole(array: object) -> None:
    """Refuse a memory map whose file has shrunk: it would give zeros, or kill the process."""
    owner = _owner(array)
    if isinstance(owner, np.memmap) and isinstance(mapping := owner.base, mmap.mmap):
        require_size(owner.filename, mapping.size(), owner.offset + owner.nbytes)


def require_size(name: object, size: int, needed: int) -> None:
    if size < needed:
        raise MultilinearError(f"{name or 'The source'} shrank while it was being read.")


def shared_mapping(array: object) -> mmap.mmap | None:
    """The file mapping under `array`, if the file holds all that the array does."""
    owner = _owner(array)
    # A copy-on-write map holds its changes nowhere else.
    shared = isinstance(owner, np.memmap) and owner.mode != "c"
    mapping = getattr(owner, "base", None)
    return mapping if shared and isinstance(mapping, mmap.mmap) else None


def extent(view: Array) -> int:
    """The bytes from a view's first element to its last."""
    low, high = byte_bounds(view)
    return high - low


def _within(mapping: mmap.mmap, view: Array) -> tuple[int, int]:
    start, (low, high) = byte_bounds(np.frombuffer(mapping, np.uint8))[0], byte_bounds(view)
    return low - start, high - start


def release_pages(view: object) -> None:
    """Drop the pages under a view of a memory map. The file, and so the array, is unchanged."""
    mapping = shared_mapping(view)
    if mapping is not None and hasattr(mmap, "MADV_DONTNEED"):
        low, high = _within(mapping, np.asarray(view))
        start = max(0, low - FAULT_AROUND) // mmap.PAGESIZE * mmap.PAGESIZE
        mapping.madvise(mmap.MADV_DONTNEED, start, high + FAULT_AROUND - start)


def release_heap() -> None:
    """Have glibc give back freed blocks, which it keeps for each thread, outside any budget."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def load_pages(view: Array) -> Array:
    """`view`, once the system has read the part of the file that it covers."""
    if (mapping := shared_mapping(view)) is not None:
        low, high = _within(mapping, view)
        np.frombuffer(mapping, np.uint8)[low:high:READ_AROUND].max()
    return view


def copy_sparingly(source: Array, target: Array, allowance: int) -> None:
    """`target[...] = source`, with at most about `allowance` bytes of either mapped at a time."""
    for view in (source, target):
        if shared_mapping(view) is not None and extent(view) > max(allowance, FAULT_AROUND):
            axis = int(np.argmax(np.abs(view.strides) * (np.array(view.shape) > 1)))
            middle = [view.shape[axis] // 2]
            halves = np.split(source, middle, axis), np.split(target, middle, axis)
            for pair in zip(*halves, strict=True):
                copy_sparingly(*pair, allowance)
            return
    require_whole(source)
    target[...] = source
    release_pages(source)
    release_pages(target)


def gather_sparingly(view: Array, rows: Array, allowance: int) -> Array:
    """`view[rows]`, with at most about `allowance` bytes mapped at a time."""
    out = np.empty((len(rows), *view.shape[1:]), view.dtype)
    each = extent(view[:1]) + FAULT_AROUND
    start = 0
    while start < len(rows):
        # Take as many rows as fit if each maps its own pages, and more while they share pages.
        stop = start + max(1, allowance // each)
        while stop < len(rows):
            further = rows[start : 2 * stop - start]
            if extent(view[further.min() : further.max() + 1]) > allowance:
                break
            stop = 2 * stop - start
        out[start:stop] = view[rows[start:stop]]
        release_pages(view[rows[start:stop].min() : rows[start:stop].max() + 1])
        start = stop
    return out
