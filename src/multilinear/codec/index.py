"""What an archive's index says, and whether it can be believed. See docs/file-format.md."""

import hashlib
import re
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from math import prod
from typing import IO, Any, Self

import numpy as np

from multilinear.codec import layers
from multilinear.codec.layers import Layer, Layout, Stack
from multilinear.codec.originals import Originals
from multilinear.codec.patch import Patch
from multilinear.engine.arrays import DOUBLE, Array, DType, Shape, Tile
from multilinear.io.arrays.numpy_files import BEST_RATIO

LARGEST_CHUNK, MOST_AXES, LONGEST_NAME = 25_000_000, 64, 4096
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
    def of(cls, tile: Tile, shape: Shape, stack: Stack, patch: Patch | None) -> Self:
        box = tuple(cut.indices(length)[:2] for cut, length in zip(tile, shape, strict=True))
        content, (first, *rest) = stack.content, stack.layers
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

    @property
    def flat_shape(self) -> Shape:
        return (self.n_samples, *self.sample_shape)

    def samples_in(self, entry: ChunkEntry) -> range:
        """The samples from a chunk's first to its last."""
        first = last = 0
        for (start, stop), length in zip(entry.box[: self.leading], self.shape, strict=False):
            first, last = first * length + start, last * length + stop - 1
        return range(first, last + 1)

    def flat_tile(self, entry: ChunkEntry) -> Tile:
        """Where a chunk lies in `flat_shape`."""
        samples = self.samples_in(entry)
        return (slice(samples.start, samples.stop), *entry.tile[self.leading :])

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
