"""Archive files: a header, chunks, attachments, and an index. See docs/file-format.md."""

import hashlib
import os
import re
import struct
import sys
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from math import prod
from pathlib import Path, PurePosixPath
from typing import IO, Any, BinaryIO, Self

import msgspec
import numpy as np

from multilinear.codec import layers
from multilinear.codec.layers import Layer, Layout
from multilinear.codec.originals import Originals
from multilinear.codec.patch import Patch
from multilinear.codec.waves.encoder import WAVES
from multilinear.engine.arrays import DOUBLE, Array, DType, Shape, Tile
from multilinear.engine.memory import require_memory
from multilinear.errors import FileFormatError, MultilinearError
from multilinear.io.arrays.numpy_files import BEST_RATIO

#: By the name in the index. None may ever be removed, or its archives would no longer open.
CODECS = {"tucker-waves-1": WAVES}
#: The one that new archives use.
CODEC = "tucker-waves-1"

MAGIC, FORMAT_VERSION = b"\x89MLZ\r\n\x1a\n", 2
_HEADER, _FOOTER = struct.Struct("<8sI"), struct.Struct("<Q32s")
FRAME_BYTES = _HEADER.size + _FOOTER.size
LARGEST_INDEX, LARGEST_CHUNK = 1 << 28, 25_000_000
MOST_AXES, LONGEST_NAME, DEEPEST_NAME = 64, 4096, 255
_DTYPES = {np.dtype(code).name for code in "?bBhHiIqQefd"}
#: The channels and depths that can have transparency.
_TRANSPARENT = {((), "uint8"), ((3,), "uint8"), ((), "uint16"), ((3,), "uint16")}
#: Booleans, whole numbers and text, little-endian.
_ATTACHED_DTYPES = re.compile(r"\|[biu]1|<[iu][248]|<U[1-9][0-9]{0,6}")


def digest_of(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]


@dataclass(frozen=True)
class Attachment:
    """An array's bytes, compressed with zlib."""

    dtype: str
    shape: Shape
    size: int
    digest: bytes

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * np.dtype(self.dtype).itemsize

    def is_valid(self) -> bool:
        return (
            _ATTACHED_DTYPES.fullmatch(self.dtype) is not None
            and len(self.shape) in (1, 2)
            and min(self.shape) > 0
            and self.nbytes <= BEST_RATIO * self.size
        )

    def unpacked(self, content: bytes) -> Array:
        raw = zlib.decompressobj().decompress(content, self.nbytes + 1)
        array = np.frombuffer(raw, self.dtype).reshape(self.shape)
        if array.dtype.kind == "U" and array.view("<u4").max() > sys.maxunicode:
            raise ValueError("it is not text")
        return array


class Attacher:
    """Gathers attachments in `spool`, each distinct one once."""

    def __init__(self, spool: IO[bytes]) -> None:
        self.spool = spool
        self.numbers: dict[Attachment, int] = {}

    def add(self, array: Array) -> int:
        """Returns the attachment's number in the index."""
        array = array.astype(array.dtype.newbyteorder("<"), copy=False)
        content = zlib.compress(array.tobytes())
        entry = Attachment(array.dtype.str, array.shape, len(content), digest_of(content))
        if entry not in self.numbers:
            self.spool.write(content)
        return self.numbers.setdefault(entry, len(self.numbers))


@dataclass(frozen=True)
class ChunkEntry:
    #: Per axis of its part, where the chunk starts and stops.
    box: tuple[tuple[int, int], ...]
    layout: Layout
    size: int
    digest: bytes
    #: The samples that `layout` is for, if not all, and the layers that follow its stream.
    samples: tuple[int, ...] | None = None
    more_layers: tuple[Layer, ...] = ()
    #: Its streams follow the layers'.
    patch: Patch | None = None

    @classmethod
    def of(
        cls, tile: Tile, shape: Shape, content: bytes, stack: list[Layer], patch: Patch | None
    ) -> Self:
        box = tuple(cut.indices(length)[:2] for cut, length in zip(tile, shape, strict=True))
        first, *rest = stack
        return cls(
            box, first.layout, len(content), digest_of(content), first.samples, tuple(rest), patch
        )

    @property
    def layers_size(self) -> int:
        return self.size - sum(self.patch.sizes if self.patch else ())

    @property
    def layers(self) -> tuple[Layer, ...]:
        size = self.layers_size - sum(layer.size for layer in self.more_layers)
        return (Layer(self.samples, self.layout, size), *self.more_layers)

    def layers_dtype(self, dtype: str) -> DType:
        return DOUBLE if self.patch and self.patch.step is not None else np.dtype(dtype)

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
    #: The number of each image's attachment, by its position; most have none.
    alphas: dict[int, int] = field(default_factory=dict)
    profiles: dict[int, int] = field(default_factory=dict)
    #: For an array, the numbers of the attachments with its mask, as bits, and with its metadata.
    mask: int | None = None
    metadata: int | None = None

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
            min(shape) > 0
            and prod(shape) <= 2 * LARGEST_CHUNK
            # Outer axes are cut first, so a chunk's samples are a run.
            and samples.stop - samples.start == prod(shape[: self.leading])
            and self._has_valid_layers(entry, len(samples))
        )

    def _has_valid_layers(self, entry: ChunkEntry, count: int) -> bool:
        stack, dtype = entry.layers, entry.layers_dtype(self.dtype)
        chosen = [layer.samples for layer in stack if layer.samples is not None]
        return (
            all(layer.samples is not None for layer in entry.more_layers)
            and all(s and all(a < b for a, b in pairwise((-1, *s, count))) for s in chosen)
            and sum(map(len, chosen)) <= layers.MOST_DEPTH * count
            and (entry.samples is None or len(set().union(*chosen)) == count)
            and all(layer.size >= 0 for layer in stack)
            and (entry.patch is None or entry.patch.is_valid())
            and all(x.layout.is_valid(x.shape(entry.shape, self.leading), dtype) for x in stack)
        )

    def has_valid_extras(self, attachments: dict[int, Attachment]) -> bool:
        def are_bytes(numbers: dict[int, int], fits: Callable[[Shape], bool]) -> bool:
            return all(
                0 <= position < len(self.names or ())
                and (found := attachments.get(number))
                and found.dtype == "|u1"
                and fits(found.shape)
                for position, number in numbers.items()
            )

        shape = self.sample_shape
        is_picture = len(shape) > 1 and (shape[2:], self.dtype) in _TRANSPARENT
        alphas_fit = are_bytes(self.alphas, lambda s: is_picture and s == shape[:2])
        mask, metadata = (
            attachments.get(-1 if n is None else n) for n in (self.mask, self.metadata)
        )
        bits = ("|u1", (-(-prod(self.shape) // 8),))
        return (
            alphas_fit
            and are_bytes(self.profiles, lambda s: len(s) == 1)
            and (self.mask is None or (mask is not None and (mask.dtype, mask.shape) == bits))
            and (self.mask is None or self.names is None)
            and (self.metadata is None or metadata is not None)
        )


@dataclass(frozen=True)
class Errors:
    """Measured on what decoding returns. A PSNR of None is infinite."""

    rmse: float
    psnr: float | None
    relative_error: float
    worst: str
    worst_psnr: float | None
    #: What the PSNR refers to, if that is the same for every image.
    peak: float | None = None
    #: The bound on every element, if there is one.
    abs_error: float | None = None


@dataclass(frozen=True)
class Index:
    codec: str
    parts: tuple[Part, ...]
    source_bytes: int
    errors: Errors
    attachments: tuple[Attachment, ...] = ()
    #: The number of the attachment that holds them.
    labels: int | None = None
    #: The kinds of thing in the source that were not kept. Format 1 says neither of these.
    dropped: tuple[str, ...] | None = None
    originals: Originals | None = None

    @property
    def stored(self) -> list[ChunkEntry | Attachment]:
        """All that lies between the header and the index, in order."""
        return [*(entry for part in self.parts for entry in part.chunks), *self.attachments]

    def is_valid(self) -> bool:
        parts, attachments = self.parts, dict(enumerate(self.attachments))
        labels = None if self.labels is None else attachments.get(self.labels)
        return (
            bool(parts)
            and (len(parts) == 1 or all(part.names for part in parts))
            and all(attachment.is_valid() for attachment in self.attachments)
            and all(part.is_valid() and part.has_valid_extras(attachments) for part in parts)
            and (self.labels is None or (labels is not None and self._can_label(labels.shape)))
            and (self.originals is None or self.originals.is_valid())
            and (self.errors.peak or 0) >= 0
            and all(len(kind) <= LONGEST_NAME for kind in self.dropped or ())
        )

    def _can_label(self, shape: Shape) -> bool:
        """An array that is kept as it was stored may have its samples along any axis."""
        part, *others = self.parts
        return not others and len(shape) == 1 and shape[0] in (part.n_samples, *part.shape)


@dataclass(frozen=True)
class _IndexHead:
    codec: str


def header() -> bytes:
    return _HEADER.pack(MAGIC, FORMAT_VERSION)


def trailer(index: Index) -> bytes:
    """What follows the chunks."""
    text = msgspec.json.encode(index)
    if len(text) > LARGEST_INDEX:
        raise MultilinearError(
            f"The archive's index would take over {LARGEST_INDEX // 10**6} MB. Raise `memory`, so "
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
        self.path, self._file, self.size = path, file, file.seek(0, os.SEEK_END)
        file.seek(0)
        self.version, self.index = self._read_index()
        stored = self.index.stored
        starts = accumulate((entry.size for entry in stored), initial=_HEADER.size)
        self._offsets = dict(zip(map(id, stored), starts, strict=False))
        self._turn = threading.Lock()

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
        index = self._parsed(packed)
        if not index.is_valid():
            raise self._damaged("its index contradicts itself")
        if sum(entry.size for entry in index.stored) != self.size - FRAME_BYTES - length:
            raise self._damaged("bytes were added or removed")
        for name in (name for part in index.parts for name in part.names or ()):
            self._check_name(name)
        return version, index

    def _parsed(self, packed: bytes) -> Index:
        """The index, with layouts of the type that its codec uses."""
        try:
            text = zlib.decompressobj().decompress(packed, LARGEST_INDEX)
            name = msgspec.json.decode(text, type=_IndexHead).codec
            if name not in CODECS:
                raise FileFormatError(f"{self.path} uses the codec {name!r}. Upgrade multilinear.")
            kind = CODECS[name].layout
            decoder = msgspec.json.Decoder(Index, dec_hook=lambda _, x: msgspec.convert(x, kind))
            return decoder.decode(text)
        except (zlib.error, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise self._damaged(f"its index is not valid ({error})") from error

    def _check_name(self, name: str) -> None:
        path = PurePosixPath(name)
        if path.anchor or ".." in path.parts or not path.parts or "\0" in name:
            raise self._damaged(f"the name {name!r} leads outside the output folder")
        if len(name) > LONGEST_NAME or len(path.parts) > DEEPEST_NAME:
            raise self._damaged(f"the name {name[:40]!r}... is too long")
        # Another spelling of a name would overwrite that image.
        if path.as_posix() != name:
            raise self._damaged(f"the name {name!r} is not a plain path")

    def _content(self, entry: ChunkEntry | Attachment) -> bytes:
        with self._turn:
            self._file.seek(self._offsets[id(entry)])
            content = self._file.read(entry.size)
        if digest_of(content) != entry.digest:
            kind = "a chunk" if isinstance(entry, ChunkEntry) else "an attachment"
            raise self._damaged(f"{kind} does not match its checksum")
        return content

    def verify(self) -> None:
        for entry in self.index.stored:
            self._content(entry)

    def decode(self, part: Part, entry: ChunkEntry) -> Array:
        content, dtype = self._content(entry), np.dtype(part.dtype)
        try:
            stack, coded_as = entry.layers, entry.layers_dtype(part.dtype)
            block = layers.decode(content, stack, entry.shape, part.leading, coded_as)
            patch = entry.patch
            return patch.applied(content[entry.layers_size :], block, dtype) if patch else block
        # The range decoder asserts on bits that no encoder wrote.
        except (ValueError, AssertionError) as error:
            raise self._damaged(f"a chunk cannot be decoded ({error})") from error

    def attached(self, number: int | None) -> Array | None:
        if number is None:
            return None
        entry = self.index.attachments[number]
        require_memory(entry.nbytes, f"An attachment of {self.path}", "Use a larger machine.")
        content = self._content(entry)
        try:
            return entry.unpacked(content)
        except (ValueError, zlib.error) as error:
            raise self._damaged(f"an attachment cannot be unpacked ({error})") from error

    def summary(self) -> dict[str, Any]:
        return summary_of(self.index, self.size)


def summary_of(index: Index, size: int) -> dict[str, Any]:
    parts, errors = index.parts, index.errors
    raw = sum(prod(part.shape) * np.dtype(part.dtype).itemsize for part in parts)
    kept = {
        "transparency": any(part.alphas for part in parts),
        "colour profiles": any(part.profiles for part in parts),
        "labels": index.labels is not None,
        "mask": any(part.mask is not None for part in parts),
        "metadata": any(part.metadata is not None for part in parts),
    }
    return {
        "n_samples": sum(part.n_samples for part in parts),
        "sample_shape": parts[0].sample_shape if len(parts) == 1 else None,
        "chunks": sum(len(part.chunks) for part in parts),
        "bytes": size,
        "source_bytes": index.source_bytes,
        "raw_bytes": raw,
        "compression_ratio": raw / size,
        "lossy": errors.rmse > 0 or (None if index.dropped is None else bool(index.dropped)),
        "dropped": None if index.dropped is None else list(index.dropped),
        "kept": [kind for kind, is_kept in kept.items() if is_kept],
        "abs_error": errors.abs_error,
        "rmse": errors.rmse,
        "psnr": np.inf if errors.psnr is None else errors.psnr,
        "peak": errors.peak,
        "relative_error": errors.relative_error,
        "worst": errors.worst,
        "worst_psnr": np.inf if errors.worst_psnr is None else errors.worst_psnr,
        "note": None if size < index.source_bytes else "The archive is no smaller than its source.",
    }


@contextmanager
def open_archive(path: str | os.PathLike[str]) -> Iterator[Archive]:
    with Path(path).expanduser().open("rb") as file:
        yield Archive(path, file)
