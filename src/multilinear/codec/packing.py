"""Write an archive that meets a target."""

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf, log10, prod, sqrt
from numbers import Real
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from multilinear.codec.container import (
    LARGEST_CHUNK,
    ChunkEntry,
    Errors,
    Index,
    digest_of,
    header,
    summary_of,
    trailer,
)
from multilinear.codec.parts import Contents, Pending, contents_of, own_peak
from multilinear.codec.waves import encoder, layers
from multilinear.codec.waves.encoder import Coded
from multilinear.engine.arrays import Array
from multilinear.engine.blocks import shape_of, tiles
from multilinear.engine.memory import copy_sparingly
from multilinear.engine.progress import quiet, stage, ticker
from multilinear.engine.ranks import RankRequest, check_max_error, check_ranks
from multilinear.engine.sources.source import Source
from multilinear.engine.survey import Survey, survey
from multilinear.engine.threads import own_cores
from multilinear.errors import MultilinearError
from multilinear.io.atomic import new_file
from multilinear.io.dataset import Samples, as_dataset, read_path
from multilinear.io.labels import read_labels

DEFAULT_PSNR = 40.0

#: What coding a chunk takes, per element of up to 2 bytes; wider ones take twice as much.
WORKING_BYTES = 40
#: A little more than a chunk or a layer takes in the index, and each sample that a layer lists.
ENTRY_BYTES, LISTED_BYTES = 130, 3


@dataclass(frozen=True)
class Target:
    psnr: float | None = None
    rmse: float | None = None
    max_error: float | None = None
    ratio: float | None = None
    ranks: RankRequest | None = None

    def __post_init__(self) -> None:
        given = {name: value for name, value in vars(self).items() if value is not None}
        if len(given) > 1:
            raise MultilinearError(f"Give one target, not {' and '.join(given)}.")
        check_max_error(self.max_error, None)
        for name, value in given.items():
            if name != "ranks" and not (isinstance(value, Real) and 0 < float(value) < inf):
                raise MultilinearError(f"{name} must be a number above 0, not {value!r}.")

    def allowed_rmse(self, block: Array, peak: float, surveyed: Survey) -> float:
        """For the samples in `block`, whose `peak` may be lower than that of their whole part."""
        if self.rmse is not None:
            return self.rmse
        if self.max_error is not None:
            mean_square = surveyed.data.energy / prod(surveyed.data.shape)
            return self.max_error * sqrt(mean_square) * (peak / surveyed.peak if peak else 1)
        rmse = float(peak * 10 ** (-(self.psnr or DEFAULT_PSNR) / 20))
        # A mask is kept exactly: a small object in it is too few pixels to move the PSNR.
        return min(rmse, 0.9 / sqrt(block.size)) if peak == 1 and block.dtype.kind != "f" else rmse

    def ranks_by_axis(self, part: Pending) -> dict[int, int] | None:
        """Ranks are for an image's modes; for an array, for all its axes or all but the first."""
        if self.ranks is None:
            return None
        first = part.leading
        if part.names is None and np.shape(np.array(self.ranks, object)) != (len(part.shape) - 1,):
            first = 0
        return {
            first + mode: rank for mode, rank in check_ranks(self.ranks, part.shape[first:]).items()
        }


@dataclass(frozen=True)
class Compressed:
    """An archive's size, and the errors of what `decompress` returns."""

    bytes: int
    source_bytes: int
    raw_bytes: int
    rmse: float
    psnr: float
    #: What the PSNR refers to; None where that differs between images.
    peak: float | None
    relative_error: float
    #: The name of the image, or the index of the slice, with the lowest PSNR.
    worst: str
    worst_psnr: float
    #: The names of the source's other files or arrays, and the kinds of thing that are not kept.
    left_out: list[str] = field(repr=False)
    dropped: list[str]
    #: All that the command prints.
    summary: dict[str, Any] = field(repr=False)


def compress(
    X: Samples,
    path: str | os.PathLike[str],
    psnr: float | None = None,
    *,
    rmse: float | None = None,
    max_error: float | None = None,
    ratio: float | None = None,
    ranks: RankRequest | None = None,
    labels: ArrayLike | str | os.PathLike[str] | None = None,
    memory: int | str | None = None,
) -> Compressed:
    """Compress an array, an image collection, or a folder, image or array file. It is lossy.

    Give at most one target; the default is 40 dB. An error target is a guarantee on the whole of
    what `decompress` returns, rounding and clipping included, and no image falls more than 6 dB
    under it. Transparency, colour profiles and labels are kept exactly. Any file at `path` is
    replaced.

    Parameters
    ----------
    psnr : float
        In decibels. For unsigned 8- and 16-bit data the peak is that of the smallest bit depth
        that holds its range, such as 255 or 1023, and otherwise the maximum minus the minimum.
    rmse : float
        The root mean square error per element.
    max_error : float
        The relative Frobenius error. It is not a pointwise bound.
    ratio : float
        The raw bytes over the archive's.
    ranks : sequence of int or None
        For an image's modes or an array's axes. Quantisation adds little to their error.
    labels : array, str or path, optional
        One per sample, or where to find them, as in `load_array`. An array file's own are found.
    memory : int or str, optional
        The working-memory budget, which sets the size of the chunks. Decompressing needs as much.
    """
    target = Target(psnr, rmse, max_error, ratio, ranks)
    if isinstance(X, str | os.PathLike) and isinstance(labels, str | os.PathLike):
        X, labels = read_path(Path(X).expanduser(), labels=labels, memory=memory), None
    elif isinstance(labels, str | os.PathLike):
        labels = read_labels(Path(labels).expanduser())
    data = as_dataset(X, labels, memory=memory)
    budget = data.budget
    with own_cores(), contents_of(data) as contents, new_file(data.spare(path)) as staged:
        with staged.open("wb") as file:
            index, size = _write(file, contents, target, budget), file.tell()
        summary = summary_of(index, size)
        summary |= {"unreadable": contents.unreadable, "left_out": list(contents.left_out)}
        if ratio is not None and summary["compression_ratio"] < ratio:
            raise MultilinearError(
                f"A ratio of {ratio:g} leaves {summary['raw_bytes'] / ratio:,.0f} bytes, and the "
                f"smallest archive found takes {size:,}. Ask for a lower ratio."
            )
    names = [name for name in Compressed.__annotations__ if name != "summary"]
    return Compressed(**{name: summary[name] for name in names}, summary=summary)


@dataclass
class _Tally:
    """The errors so far."""

    squared: float = 0.0
    #: The same, with each sample on a scale from 0 to 1.
    scaled: float = 0.0
    energy: float = 0.0
    count: int = 0
    worst: tuple[float, str] = (-1.0, "")
    peaks: set[float] = field(default_factory=set)

    def add(self, part: Pending, errors: Array, peaks: Array, energy: float) -> None:
        per_sample = (errors / peaks / peaks if peaks.any() else errors).ravel()
        self.peaks |= {float(peaks.min()), float(peaks.max())}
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
        peak = max(self.peaks) if len(self.peaks) == 1 else None
        return Errors(rmse, psnr, relative, self.worst[1], decibels(self.worst[0]), peak)


def _write(file: BinaryIO, contents: Contents, target: Target, memory: int) -> Index:
    ranks = [target.ranks_by_axis(part) for part in contents.parts]
    boxes = [tiles(part.shape, (), _chunk_size(part, memory)) for part in contents.parts]
    raw = sum(part.size * part.dtype.itemsize for part in contents.parts)
    # The bytes per raw byte that a ratio leaves once the index is paid for.
    rate = 0.0 if target.ratio is None else 1 / target.ratio - _overhead(contents, boxes) / raw
    file.write(header())
    parts, tally, unspent = [], _Tally(), 0

    def encode(
        part: Pending, ranks: dict[int, int] | None, surveyed: Survey, block: Array, peak: float
    ) -> Iterable[tuple[Array, Coded]]:
        """The first layer of samples that share a peak, and any finer ones."""
        nonlocal unspent
        if target.ratio is not None:
            unspent += int(rate * block.nbytes)
            first = encoder.encode_within_bytes(block, unspent, part.leading)
            unspent -= len(first.content)
        elif ranks is not None:
            first = encoder.encode_at_ranks(block, ranks, peak, part.leading)
        else:
            rmse = target.allowed_rmse(block, peak, surveyed)
            first = encoder.encode_within_error(block, rmse, part.leading)
            # The rows of a matrix are not images.
            if len(part.shape) > 2:
                return layers.refined(block, first, rmse, part.leading)
        return [(np.arange(first.errors.size), first)]

    with stage("Compressing"):
        tick = ticker(sum(map(len, boxes)))
    for part, part_ranks, part_tiles in zip(contents.parts, ranks, boxes, strict=True):
        source = Source(part.load(), memory)
        surveyed = survey(source)
        surveyed = replace(surveyed, data=surveyed.data.in_double())
        peaks = np.broadcast_to(surveyed.peak, part.shape[: part.leading])
        if part.names:
            own = [own_peak(source.array[at], surveyed.peak) for at in np.ndindex(peaks.shape)]
            peaks = np.reshape(own, peaks.shape)
        entries, errors = [], np.zeros(peaks.shape)
        for tile in part_tiles:
            block, held = np.empty(shape_of(tile, part.shape), part.dtype), tile[: part.leading]
            copy_sparingly(source.array[tile], block, memory // 16)
            if more := len(np.unique(peaks[held])) - 1:
                unspent -= ENTRY_BYTES * more + LISTED_BYTES * peaks[held].size
            with quiet():
                content, (first, *rest), lost = layers.encode(
                    block, peaks[held], partial(encode, part, part_ranks, surveyed)
                )
            file.write(content)
            errors[held] += lost
            box = tuple(
                cut.indices(length)[:2] for cut, length in zip(tile, part.shape, strict=True)
            )
            digest = digest_of(content)
            entries.append(
                ChunkEntry(box, first.layout, len(content), digest, first.samples, tuple(rest))
            )
            tick()
        tally.add(part, errors, peaks, surveyed.data.energy)
        parts.append(part.coded_as(tuple(entries)))
    contents.attacher.spool.seek(0)
    shutil.copyfileobj(contents.attacher.spool, file)
    index = contents.index(parts, tally.errors())
    file.write(trailer(index))
    return index


def _chunk_size(part: Pending, memory: int) -> int:
    per_element = WORKING_BYTES * (2 if part.dtype.itemsize > 2 else 1)
    size = min(LARGEST_CHUNK, memory // per_element)
    # Whole samples where they fit, since a cut rounds its count of them up.
    sample = prod(part.shape[1:])
    return size // sample * sample or size


def _overhead(contents: Contents, boxes: list[list[Any]]) -> int:
    """A little more than the bytes that are not chunks."""
    index = contents.index([part.coded_as(()) for part in contents.parts], Errors(0, 0, 0, "", 0))
    frame = len(header() + trailer(index))
    attached = sum(attachment.size for attachment in index.attachments)
    return frame + attached + 250 + ENTRY_BYTES * sum(map(len, boxes))
