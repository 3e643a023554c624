"""The idx files of MNIST and its successors, plain or gzipped."""

import gzip
import re
import struct
from functools import partial
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np

from multilinear.engine.arrays import Array, DType, Shape
from multilinear.io.arrays.entries import Entry, reading
from multilinear.io.arrays.numpy_files import BEST_RATIO, unpacked

ENDINGS = (".idx", ".idx.gz", "-ubyte", "-ubyte.gz", "-int", "-int.gz")
_DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def idx_entries(path: Path, memory: int) -> list[Entry]:
    """The array and, from the file that MNIST keeps beside it, its labels."""
    with _opened(path) as file:
        shape, _ = _header(file)
    entries = [Entry("images", shape, "numbers", partial(open_idx, path, memory))]
    name = re.sub(r"images([-.])idx\d", r"labels\1idx1", path.name).removesuffix(".gz")
    beside = (path.with_name(name + ending) for ending in ("", ".gz") if "images" in path.name)
    if labels := next((other for other in beside if other != path and other.is_file()), None):
        load = partial(open_idx, labels, memory)
        entries.append(Entry("labels", load().shape, "numbers", load, is_auxiliary=True))
    return entries


def open_idx(path: Path, memory: int) -> Array:
    with reading(path), _opened(path) as file:
        shape, dtype = _header(file)
        size, stored = prod(shape) * dtype.itemsize, path.stat().st_size
        if isinstance(file, gzip.GzipFile) and size <= BEST_RATIO * stored:
            content = unpacked(file, size, memory)
            # Reaching the end checks the checksum.
            if not file.read(1):
                return content.view(dtype).reshape(shape)
        elif file.tell() + size == stored:
            return np.memmap(path, dtype, "r", file.tell(), shape)
        raise ValueError("it does not hold what its header declares")


def _opened(path: Path) -> Any:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _header(file: IO[bytes]) -> tuple[Shape, DType]:
    zeros, kind, order = struct.unpack(">HBB", file.read(4))
    if zeros or kind not in _DTYPES:
        raise ValueError("its header is not that of an idx file")
    return struct.unpack(f">{order}I", file.read(4 * order)), np.dtype(_DTYPES[kind])
