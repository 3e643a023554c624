"""Write an archive."""

import os
from dataclasses import dataclass, field
from math import log10, prod, sqrt
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from multilinear.algebra.ranks import RankRequest
from multilinear.algebra.tiles import shape_of, tiles
from multilinear.algebra.types import Array
from multilinear.archives.parts import Contents, Pending, contents_of
from multilinear.archives.target import Target
from multilinear.arrayfiles.array_file import is_array_file, open_array
from multilinear.compression import encoder
from multilinear.errors import MultilinearError
from multilinear.images.collection import ImageCollection, load_images
from multilinear.solvers.survey import survey
from multilinear.sources.memory import parse_memory
from multilinear.sources.opening import array_source
from multilinear.sources.pages import copy_sparingly
from multilinear.sources.progress import quiet, stage, ticker
from multilinear.sources.source import Source
from multilinear.sources.threads import own_cores
from multilinear.storage import archive_file
from multilinear.storage.archive_file import ChunkEntry, Errors, Index, Part
from multilinear.storage.atomic import new_file

#: What coding a chunk takes, per element of up to 2 bytes; wider ones take twice as much.
WORKING_BYTES = 40


@dataclass(frozen=True)
class Compressed:
    """An archive's size, and the errors of what `decompress` returns."""

    bytes: int
    source_bytes: int
    raw_bytes: int
    rmse: float
    psnr: float
    relative_error: float
    #: The name of the image, or the index of the slice, with the lowest PSNR.
    worst: str
    worst_psnr: float
    #: All that the command prints.
    summary: dict[str, Any] = field(repr=False)


def compress(
    X: ArrayLike | ImageCollection | str | os.PathLike[str],
    path: str | os.PathLike[str],
    psnr: float | None = None,
    *,
    rmse: float | None = None,
    max_error: float | None = None,
    ratio: float | None = None,
    ranks: RankRequest | None = None,
    memory: int | str | None = None,
) -> Compressed:
    """Compress an array, an image collection, or a folder, image or array file. It is lossy.

    Give at most one target; the default is 40 dB. An error target is a guarantee on the whole of
    what `decompress` returns, rounding and clipping included. Any file at `path` is replaced.

    Parameters
    ----------
    psnr : float
        In decibels, against 255 or 65535 for 8- and 16-bit data, and otherwise against the
        maximum minus the minimum.
    rmse : float
        The root mean square error per element.
    max_error : float
        The relative Frobenius error. It is not a pointwise bound.
    ratio : float
        The raw bytes over the archive's.
    ranks : sequence of int or None
        For an image's modes or an array's axes. Quantisation adds little to their error.
    memory : int or str, optional
        The working-memory budget, which sets the size of the chunks. Decompressing needs as much.
    """
    target = Target(psnr, rmse, max_error, ratio, ranks)
    source = _opened(X, Path(path).expanduser(), memory)
    budget = source.memory if memory is None else parse_memory(memory)
    with own_cores(), contents_of(source, budget) as contents, new_file(path) as staged:
        with staged.open("wb") as file:
            index, size = _write(file, contents, target, budget), file.tell()
        summary = archive_file.summary_of(index, size)
        summary["unreadable"] = contents.unreadable
        if ratio is not None and summary["compression_ratio"] < ratio:
            raise MultilinearError(
                f"A ratio of {ratio:g} leaves {summary['raw_bytes'] / ratio:,.0f} bytes, and the "
                f"smallest archive found takes {size:,}. Ask for a lower ratio."
            )
    names = [name for name in Compressed.__annotations__ if name != "summary"]
    return Compressed(**{name: summary[name] for name in names}, summary=summary)


def _opened(X: Any, output: Path, memory: int | str | None) -> ImageCollection | Source:
    """`X`, which `output` must not replace."""
    origin = getattr(X, "filename", None) or getattr(getattr(X, "file", None), "filename", None)
    origin = origin or getattr(getattr(X, "store", None), "root", None)
    if isinstance(X, str | os.PathLike):
        origin = Path(X).expanduser()
        X = (
            open_array(origin, memory=memory).data
            if is_array_file(origin)
            else load_images(X, memory=memory)
        )
    if isinstance(X, ImageCollection):
        if X.includes(output):
            raise MultilinearError(
                f"{output} is one of the source's images. Choose another output."
            )
        return X
    if isinstance(origin, str | os.PathLike) and output.resolve().is_relative_to(
        Path(origin).resolve()
    ):
        raise MultilinearError(f"{output} is the source. Choose another output.")
    return array_source(X, parse_memory(memory))


@dataclass
class _Tally:
    """The errors so far."""

    squared: float = 0.0
    #: The same, with each part on a scale from 0 to 1.
    scaled: float = 0.0
    energy: float = 0.0
    count: int = 0
    worst: tuple[float, str] = (-1.0, "")

    def add(self, part: Pending, errors: Array, full_range: float, energy: float) -> None:
        per_sample = errors.ravel() / (full_range or 1) ** 2
        index = int(per_sample.argmax())
        share = float(per_sample[index]) / (part.size // errors.size)
        self.worst = max(self.worst, (share, part.names[index] if part.names else str(index)))
        self.squared += float(errors.sum())
        self.scaled += float(per_sample.sum())
        self.energy += energy
        self.count += part.size

    def errors(self) -> Errors:
        def decibels(share: float) -> float | None:
            return -10 * log10(share) if share else None

        relative = sqrt(self.squared / self.energy) if self.energy else 0.0
        rmse, psnr = sqrt(self.squared / self.count), decibels(self.scaled / self.count)
        return Errors(rmse, psnr, relative, self.worst[1], decibels(self.worst[0]))


def _write(file: BinaryIO, contents: Contents, target: Target, memory: int) -> Index:
    ranks = [target.ranks_by_axis(part) for part in contents.parts]
    boxes = [tiles(part.shape, (), _chunk_size(part, memory)) for part in contents.parts]
    raw = sum(part.size * part.dtype.itemsize for part in contents.parts)
    # The bytes per raw byte that a ratio leaves once the index is paid for.
    rate = 0.0 if target.ratio is None else 1 / target.ratio - _overhead(contents, boxes) / raw
    file.write(archive_file.header())
    parts, tally, unspent = [], _Tally(), 0
    with stage("Compressing"):
        tick = ticker(sum(map(len, boxes)))
    for part, part_ranks, part_tiles in zip(contents.parts, ranks, boxes, strict=True):
        source = Source(part.load(), memory)
        surveyed = survey(source)
        full_range, energy = surveyed.peak, surveyed.data.in_double().energy
        entries, errors = [], np.zeros(part.shape[: part.leading])
        for tile in part_tiles:
            block = np.empty(shape_of(tile, part.shape), part.dtype)
            copy_sparingly(source.array[tile], block, memory // 16)
            with quiet():
                if target.ratio is not None:
                    unspent += int(rate * block.nbytes)
                    coded = encoder.encode_within_bytes(block, unspent, part.leading)
                    unspent -= len(coded.content)
                elif part_ranks is not None:
                    coded = encoder.encode_at_ranks(block, part_ranks, full_range, part.leading)
                else:
                    rmse = target.allowed_rmse(full_range, energy / part.size)
                    coded = encoder.encode_within_error(block, rmse, part.leading)
            file.write(coded.content)
            errors[tile[: part.leading]] += coded.errors
            box = tuple(
                cut.indices(length)[:2] for cut, length in zip(tile, part.shape, strict=True)
            )
            digest = archive_file.digest_of(coded.content)
            entries.append(ChunkEntry(box, coded.layout, len(coded.content), digest))
            tick()
        tally.add(part, errors, full_range, energy)
        parts.append(Part(part.shape, part.leading, part.dtype.name, part.names, tuple(entries)))
    index = Index(archive_file.CODEC, tuple(parts), contents.source_bytes, tally.errors())
    file.write(archive_file.trailer(index))
    return index


def _chunk_size(part: Pending, memory: int) -> int:
    per_element = WORKING_BYTES * (2 if part.dtype.itemsize > 2 else 1)
    size = min(archive_file.LARGEST_CHUNK, memory // per_element)
    # Whole samples where they fit, since a cut rounds its count of them up.
    sample = prod(part.shape[1:])
    return size // sample * sample or size


def _overhead(contents: Contents, boxes: list[list[Any]]) -> int:
    """A little more than the bytes that are not chunks."""
    parts = tuple(Part(p.shape, p.leading, p.dtype.name, p.names, ()) for p in contents.parts)
    index = Index(archive_file.CODEC, parts, contents.source_bytes, Errors(0, 0, 0, "", 0))
    return (
        len(archive_file.header() + archive_file.trailer(index)) + 250 + 130 * sum(map(len, boxes))
    )
