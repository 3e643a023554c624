"""Archive files: a header, the chunks, an index and its checksum. See docs/file-format.md."""

import hashlib
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from pathlib import Path, PurePath
from typing import Any, BinaryIO

import msgspec
import numpy as np

from multilinear.algebra.types import Array, DType, Shape, Tile
from multilinear.compression.chunk import Chunk, Layout
from multilinear.errors import FileFormatError, MultilinearError

MAGIC, FORMAT_VERSION = b"\x89MLZ\r\n\x1a\n", 1
CODEC = "tucker-waves-1"
_HEADER, _FOOTER = struct.Struct("<8sI"), struct.Struct("<Q32s")
FRAME_BYTES = _HEADER.size + _FOOTER.size
LARGEST_INDEX, LARGEST_CHUNK = 1 << 28, 25_000_000
MOST_AXES, LONGEST_NAME, DEEPEST_NAME = 64, 4096, 255
_DTYPES = {np.dtype(code).name for code in "?bBhHiIqQefd"}


@dataclass(frozen=True)
class ChunkEntry:
    #: Per axis of its part, where the chunk starts and stops.
    box: tuple[tuple[int, int], ...]
    layout: Layout
    size: int
    digest: bytes

    @property
    def tile(self) -> Tile:
        return tuple(slice(*span) for span in self.box)

    @property
    def shape(self) -> Shape:
        return tuple(stop - start for start, stop in self.box)


@dataclass(frozen=True)
class Part:
    """An array, or all the images of one form."""

    #: With `leading` = 2, the samples are split into (groups, views).
    shape: Shape
    leading: int
    dtype: str
    #: One per image; None for an array.
    names: tuple[str, ...] | None
    chunks: tuple[ChunkEntry, ...]

    @property
    def n_samples(self) -> int:
        return prod(self.shape[: self.leading])

    @property
    def sample_shape(self) -> Shape:
        return self.shape[self.leading :]

    def samples_in(self, entry: ChunkEntry) -> range:
        """The samples from a chunk's first to its last."""
        first = last = 0
        for (start, stop), length in zip(entry.box[: self.leading], self.shape, strict=False):
            first, last = first * length + start, last * length + stop - 1
        return range(first, last + 1)

    def is_valid(self) -> bool:
        return (
            self.dtype in _DTYPES
            and 1 <= self.leading <= min(2, len(self.shape))
            and len(self.shape) <= MOST_AXES
            and all(0 < length < 2**63 for length in self.shape)
            and (self.names is None or len(self.names) == self.n_samples)
            and all(len(entry.box) == len(self.shape) for entry in self.chunks)
            and self._is_covered_once()
            and all(map(self._can_decode, self.chunks))
        )

    def _is_covered_once(self) -> bool:
        """The boxes are the cells of a grid. A gap would be returned as uninitialised memory."""
        boxes, cells = {entry.box for entry in self.chunks}, 1
        for axis, length in enumerate(self.shape):
            spans = sorted({box[axis] for box in boxes})
            edges = [0, *(stop for _, stop in spans)]
            if spans != list(pairwise(edges)) or edges[-1] != length:
                return False
            cells *= len(spans)
        return cells == len(boxes) == len(self.chunks)

    def _can_decode(self, entry: ChunkEntry) -> bool:
        shape, samples = entry.shape, self.samples_in(entry)
        return (
            entry.size >= 0
            and min(shape) > 0
            and prod(shape) <= 2 * LARGEST_CHUNK
            # Outer axes are cut first, so a chunk's samples are a run.
            and samples.stop - samples.start == prod(shape[: self.leading])
            and entry.layout.fits(shape)
            and entry.layout.restores(np.dtype(self.dtype))
        )


@dataclass(frozen=True)
class Errors:
    """Measured on what decoding returns. A PSNR of None is infinite."""

    rmse: float
    psnr: float | None
    relative_error: float
    worst: str
    worst_psnr: float | None


@dataclass(frozen=True)
class Index:
    codec: str
    parts: tuple[Part, ...]
    source_bytes: int
    errors: Errors


def digest_of(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]


def header() -> bytes:
    return _HEADER.pack(MAGIC, FORMAT_VERSION)


def trailer(index: Index) -> bytes:
    """What follows the chunks."""
    text = msgspec.json.encode(index)
    if len(text) > LARGEST_INDEX:
        raise MultilinearError(
            f"The archive's index would take over {LARGEST_INDEX // 10**6} MB. Raise --memory, so "
            "that there are fewer chunks, or compress the source in several pieces."
        )
    packed = zlib.compress(text, 9)
    return packed + _FOOTER.pack(len(packed), hashlib.sha256(header() + packed).digest())


def is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


class Archive:
    """An open archive whose index has been verified. Each chunk is verified as it is read."""

    def __init__(self, path: str | os.PathLike[str], file: BinaryIO) -> None:
        self.path, self._file, self.size = path, file, os.fstat(file.fileno()).st_size
        self.version, self.index = self._read_index()
        sizes = [entry.size for part in self.index.parts for entry in part.chunks]
        entries = [id(entry) for part in self.index.parts for entry in part.chunks]
        self._offsets = dict(zip(entries, np.cumsum([_HEADER.size, *sizes]).tolist(), strict=False))

    def _damaged(self, cause: str) -> FileFormatError:
        return FileFormatError(f"{self.path} is damaged: {cause}.")

    def _read_index(self) -> tuple[int, Index]:
        start = self._file.read(_HEADER.size)
        if not start.startswith(MAGIC):
            raise FileFormatError(f"{self.path} is not a multilinear archive.")
        if self.size < FRAME_BYTES:
            raise self._damaged("it is truncated")
        if (version := _HEADER.unpack(start)[1]) > FORMAT_VERSION:
            raise FileFormatError(
                f"{self.path} is in archive format {version}, which is newer than this release "
                "can read. Upgrade multilinear."
            )
        self._file.seek(-_FOOTER.size, os.SEEK_END)
        length, checksum = _FOOTER.unpack(self._file.read())
        if length > min(self.size - FRAME_BYTES, LARGEST_INDEX):
            raise self._damaged("it is truncated, or its end was altered")
        self._file.seek(-_FOOTER.size - length, os.SEEK_END)
        packed = self._file.read(length)
        if hashlib.sha256(start + packed).digest() != checksum:
            raise self._damaged("its index does not match its checksum")
        try:
            index = msgspec.json.decode(
                zlib.decompressobj().decompress(packed, LARGEST_INDEX), type=Index
            )
        except (zlib.error, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise self._damaged(f"its index is not valid ({error})") from error
        if index.codec != CODEC:
            raise FileFormatError(
                f"{self.path} uses the codec {index.codec!r}. Upgrade multilinear."
            )
        coded = sum(entry.size for part in index.parts for entry in part.chunks)
        named = len(index.parts) == 1 or all(part.names for part in index.parts)
        if not (index.parts and named and all(part.is_valid() for part in index.parts)):
            raise self._damaged("its index contradicts itself")
        if coded != self.size - FRAME_BYTES - length:
            raise self._damaged("bytes were added or removed")
        for name in (name for part in index.parts for name in part.names or ()):
            path = PurePath(name)
            if path.anchor or ".." in path.parts or not path.parts or "\0" in name:
                raise self._damaged(f"the name {name!r} leads outside the output folder")
            if len(name) > LONGEST_NAME or len(path.parts) > DEEPEST_NAME:
                raise self._damaged(f"the name {name[:40]!r}... is too long")
            # Another spelling of a name would overwrite that image.
            if path.as_posix() != name:
                raise self._damaged(f"the name {name!r} is not a plain path")
        return version, index

    def _content(self, entry: ChunkEntry) -> bytes:
        self._file.seek(self._offsets[id(entry)])
        content = self._file.read(entry.size)
        if digest_of(content) != entry.digest:
            raise self._damaged("a chunk does not match its checksum")
        return content

    def verify(self) -> None:
        for part in self.index.parts:
            for entry in part.chunks:
                self._content(entry)

    def decode(self, entry: ChunkEntry, dtype: DType) -> Array:
        content = self._content(entry)
        try:
            return Chunk.from_bytes(content, entry.layout, entry.shape).to_array(entry.shape, dtype)
        # The range decoder asserts on bits that no encoder wrote.
        except (ValueError, AssertionError) as error:
            raise self._damaged(f"a chunk cannot be decoded ({error})") from error

    def summary(self) -> dict[str, Any]:
        return summary_of(self.index, self.size)


def summary_of(index: Index, size: int) -> dict[str, Any]:
    parts, errors = index.parts, index.errors
    raw = sum(prod(part.shape) * np.dtype(part.dtype).itemsize for part in parts)
    return {
        "n_samples": sum(part.n_samples for part in parts),
        "sample_shape": parts[0].sample_shape if len(parts) == 1 else None,
        "chunks": sum(len(part.chunks) for part in parts),
        "bytes": size,
        "source_bytes": index.source_bytes,
        "raw_bytes": raw,
        "compression_ratio": raw / size,
        "lossy": errors.rmse > 0,
        "rmse": errors.rmse,
        "psnr": np.inf if errors.psnr is None else errors.psnr,
        "relative_error": errors.relative_error,
        "worst": errors.worst,
        "worst_psnr": np.inf if errors.worst_psnr is None else errors.worst_psnr,
        "note": "The archive is no smaller than its source."
        if size >= index.source_bytes
        else None,
    }


@contextmanager
def open_archive(path: str | os.PathLike[str]) -> Iterator[Archive]:
    with Path(path).expanduser().open("rb") as file:
        yield Archive(path, file)
