"""Write an archive that meets a target."""

import io
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from math import inf, log10, prod, sqrt
from numbers import Real
from operator import add
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from multilinear.codec import container, layers
from multilinear.codec.gaps import IN_CACHE
from multilinear.codec.holes import filled, packed
from multilinear.codec.index import (
    LARGEST_CHUNK,
    Attacher,
    ChunkEntry,
    Errors,
    Index,
    Part,
    summary_of,
)
from multilinear.codec.parts import Contents, Pending, contents_of
from multilinear.codec.patch import LARGEST, Patch, around_holes, within_bound
from multilinear.engine import kernels
from multilinear.engine.arrays import DOUBLE, Array, Tile
from multilinear.engine.blocks import Span, shape_of, tiles
from multilinear.engine.memory import copy_sparingly
from multilinear.engine.progress import quiet, stage, ticker
from multilinear.engine.ranks import RankRequest, check_max_error, check_ranks
from multilinear.engine.sources.opening import array_source
from multilinear.engine.sources.source import Source
from multilinear.engine.survey import peak_of, safe_dtype
from multilinear.engine.threads import own_cores
from multilinear.errors import MultilinearError
from multilinear.io.arrays.array_file import open_array
from multilinear.io.atomic import new_file
from multilinear.io.dataset import Dataset, Samples, as_dataset, read_path
from multilinear.io.labels import read_labels

DEFAULT_PSNR = 40.0
#: A little more than a chunk or a layer takes in the index, and each sample that a layer lists.
ENTRY_BYTES, LISTED_BYTES = 130, 3
#: The memory that coding takes per element of up to 2 bytes, of a wider one, and with a patch.
NARROW_BYTES, WIDE_BYTES, PATCHING_BYTES = 40, 80, 120
#: The compiled codec takes up to a second to load, which fewer elements would not repay in bytes.
#: Its model takes several hundred bytes in each chunk, so only chunks of the second size count.
LARGE_ARCHIVE, LARGE_CHUNK = 2_000_000, 100_000
#: The compiler itself takes over 100 MB, which a smaller budget than this has no room for.
LARGE_MEMORY = 400_000_000
#: A large part has at least this many chunks, so that one sample is quick to reach.
FEWEST_CHUNKS = 40


@dataclass(frozen=True)
class Target:
    psnr: float | None = None
    rmse: float | None = None
    max_error: float | None = None
    ratio: float | None = None
    ranks: RankRequest | None = None
    abs_error: float | None = None

    def __post_init__(self) -> None:
        given = {name: value for name, value in vars(self).items() if value is not None}
        if len(given) > 1:
            raise MultilinearError(f"Give one target, not `{'` and `'.join(given)}`.")
        check_max_error(self.max_error, None)
        for name, value in given.items():
            if name == "abs_error":
                if not (isinstance(value, Real) and 0 <= float(value) < inf):
                    raise MultilinearError(f"`abs_error` must be 0 or more, not {value!r}.")
            elif name != "ranks" and not (isinstance(value, Real) and 0 < float(value) < inf):
                raise MultilinearError(f"`{name}` must be a number above 0, not {value!r}.")

    def allowed_rmse(self, block: Array, peak: float, whole: "_Measures") -> float:
        """For the samples in `block`, whose `peak` may be lower than that of their whole part."""
        if self.rmse is not None:
            return self.rmse
        if self.max_error is not None:
            mean_square = whole.energy / max(whole.count, 1)
            return self.max_error * sqrt(mean_square) * (peak / whole.peak if peak else 1)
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
        ranks = check_ranks(self.ranks, part.shape[first:])
        return {first + mode: rank for mode, rank in ranks.items()}


@dataclass(frozen=True)
class Compressed:
    """An archive's size, and the errors of what `decompress` returns.

    Attributes
    ----------
    bytes, source_bytes, raw_bytes : int
        The sizes of the archive, of the source as it is stored, and of its decoded values.
    rmse, psnr, relative_error : float
        Over all the elements. The PSNR is in decibels, and infinite where nothing is lost.
    peak : float or None
        What the PSNR refers to, or None where that differs between images.
    worst, worst_psnr : str, float
        The name of the image, or the index of the slice, with the lowest PSNR; and that PSNR.
    left_out, dropped : list of str
        The names of the source's other files or arrays, and the kinds of thing that are not kept.
    summary : dict
        All that the command prints.
    """

    bytes: int
    source_bytes: int
    raw_bytes: int
    rmse: float
    psnr: float
    peak: float | None
    relative_error: float
    worst: str
    worst_psnr: float
    left_out: list[str] = field(repr=False)
    dropped: list[str]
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
    abs_error: float | None = None,
    labels: ArrayLike | str | os.PathLike[str] | None = None,
    memory: int | str | None = None,
) -> Compressed:
    """Compress an array, an image collection, or a folder, image or array file. It is lossy.

    Give at most one target; the default is 40 dB. An error target is a guarantee on the whole of
    what `decompress` returns, rounding and clipping included, and no image falls more than 6 dB
    under it. NaN, infinities, masks, transparency, colour profiles and labels are kept exactly,
    and so is the metadata of NetCDF, xarray, NIfTI and hyperstacks. Any file at `path` is replaced.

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
    abs_error : float
        No element is further off than this. With 0, nothing is lost.
    labels : array, str or path, optional
        One per sample, or where to find them, as in `load_array`. An array file's own are found.
    memory : int or str, optional
        The working-memory budget, which sets the size of the chunks. Decompressing needs as much.

    Examples
    --------
    >>> ml.compress("faces/", "faces.mlz", psnr=35).psnr >= 35
    True
    """
    target = Target(psnr, rmse, max_error, ratio, ranks, abs_error)
    if isinstance(X, str | os.PathLike) and isinstance(labels, str | os.PathLike):
        X, labels = read_path(Path(X).expanduser(), labels=labels, memory=memory), None
    elif isinstance(labels, str | os.PathLike):
        labels = read_labels(Path(labels).expanduser())
    data = as_dataset(X, labels, memory=memory)
    data, budget = _with_all_its_axes(data), data.budget
    with own_cores(), contents_of(data) as contents, new_file(data.spare(path)) as staged:
        with staged.open("wb") as file:
            index, size = _write(file, contents, target, budget, LARGE_ARCHIVE), file.tell()
        summary = summary_of(index, size)
        summary |= {"unreadable": contents.unreadable, "left_out": list(contents.left_out)}
        if ratio is not None and summary["compression_ratio"] < ratio:
            raise MultilinearError(
                f"A ratio of {ratio:g} leaves {summary['raw_bytes'] / ratio:,.0f} bytes, and the "
                f"smallest archive found takes {size:,}. Ask for a lower ratio."
            )
    names = [name for name in Compressed.__annotations__ if name != "summary"]
    return Compressed(**{name: summary[name] for name in names}, summary=summary)


def archive_bytes(array: Array, target: Target, holes: Array | None) -> bytes:
    """One of many archives of arrays. `holes` marks the elements that must come back exactly."""
    source, file = array_source(array), io.BytesIO()
    part = Pending(source.shape, 1, np.dtype(source.dtype.name), None, source.on_host, holes=holes)
    with own_cores(), quiet():
        contents = Contents(Attacher(io.BytesIO()), [part], array.nbytes)
        _write(file, contents, target, source.memory, LARGE_CHUNK)
    return file.getvalue()


def _with_all_its_axes(data: Dataset) -> Dataset:
    """A hyperstack is one array, unless its planes were asked for in some other form."""
    images = data.images
    if (
        images is None
        or not images.layout
        or data.y is not None
        or data.options.keys() - {"memory"}
    ):
        return data
    file = open_array(images.path, None, None, None, data.budget)
    is_whole = prod(file.data.shape) == len(images) * prod(images[:1].shape[1:])
    return replace(data, data=file) if is_whole else data


@dataclass(frozen=True)
class _Measures:
    """Of a part's elements that are not holes."""

    peak: float
    energy: float
    count: int

    @classmethod
    def of(cls, part: Pending, source: Source, is_bounded: bool) -> "_Measures":
        def measured(block: Array, tile: Tile) -> tuple[Span | None, float, int]:
            values = block if (holes := part.holes_in(block, tile)) is None else block[~holes]
            if not values.size:
                return None, 0.0, 0
            span, values = Span(float(values.min()), float(values.max())), values.astype(DOUBLE)
            if max(-span.low, span.high) > LARGEST:
                values = values.clip(-LARGEST, LARGEST)
                span = Span(float(values.min()), float(values.max())) if is_bounded else span
            return span, kernels.sum_of_squares(values), values.size

        found: list[tuple[Span | None, float, int]] = []
        with stage("Checking values"):
            source.scan(measured, IN_CACHE, found.append)
        spans, energies, counts = zip(*found, strict=True)
        span = reduce(add, filter(None, spans)) if any(counts) else Span(0.0, 0.0)
        if not is_bounded:
            safe_dtype(DOUBLE, max(-span.low, span.high))
        return cls(peak_of(span, part.dtype), sum(energies), sum(counts))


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

    def add(self, part: Pending, errors: Array, peaks: Array, whole: _Measures) -> None:
        per_sample = (errors / peaks / peaks if peaks.any() else errors).ravel()
        self.peaks |= {float(peaks.min()), float(peaks.max())}
        index = int(per_sample.argmax())
        share = float(per_sample[index]) / (part.size // errors.size)
        self.worst = max(self.worst, (share, part.names[index] if part.names else str(index)))
        self.squared += float(errors.sum())
        self.scaled += float(per_sample.sum())
        self.energy += whole.energy
        self.count += whole.count

    def errors(self, abs_error: float | None) -> Errors:
        def decibels(share: float) -> float | None:
            return -10 * log10(share) if share else None

        relative = sqrt(self.squared / self.energy) if self.energy else 0.0
        count, bound = max(self.count, 1), None if abs_error is None else float(abs_error)
        rmse, psnr = sqrt(self.squared / count), decibels(self.scaled / count)
        peak = max(self.peaks) if len(self.peaks) == 1 else None
        return Errors(rmse, psnr, relative, self.worst[1], decibels(self.worst[0]), peak, bound)


def _write(file: BinaryIO, contents: Contents, target: Target, memory: int, large: int) -> Index:
    """Write the whole file. From `large` elements on, the compiled codec is used."""
    writer = _PartWriter(file, contents, target, memory, large)
    file.write(container.header())
    parts = list(map(writer.write, contents.parts, writer.ranks, writer.tiles))
    contents.attacher.spool.seek(0)
    shutil.copyfileobj(contents.attacher.spool, file)
    index = contents.index(writer.codec_name, parts, writer.tally.errors(target.abs_error))
    file.write(container.trailer(index))
    return index


class _PartWriter:
    """Cuts parts into chunks and codes them, keeping count of the errors and the bytes."""

    def __init__(
        self, file: BinaryIO, contents: Contents, target: Target, memory: int, large: int
    ) -> None:
        self.file, self.target, self.memory, self.tally = file, target, memory, _Tally()
        self.ranks = [target.ranks_by_axis(part) for part in contents.parts]
        self.tiles = [tiles(part.shape, (), self._chunk_size(part)) for part in contents.parts]
        n_chunks = sum(map(len, self.tiles))
        pairs = zip(contents.parts, self.tiles, strict=True)
        bulk = sum(part.size for part, cuts in pairs if part.size >= LARGE_CHUNK * len(cuts))
        is_large = bulk >= max(large, sum(part.size for part in contents.parts) / 2)
        self.codec_name = (
            container.LARGE if is_large and memory >= LARGE_MEMORY else container.SMALL
        )
        self.codec = container.CODECS[self.codec_name]
        #: For a ratio: the bytes allowed per raw byte, and those that earlier chunks left over.
        self.rate, self.unspent = _rate(contents, n_chunks, target.ratio), 0
        with stage("Compressing"):
            self.tick = ticker(n_chunks)

    def write(self, part: Pending, ranks: dict[int, int] | None, cuts: list[Tile]) -> Part:
        source = Source(part.load(), self.memory)
        whole = _Measures.of(part, source, self.target.abs_error is not None)
        peaks = part.peaks(source.array, whole.peak)
        entries, errors = [], np.zeros(peaks.shape)
        code = partial(self._layers, part, ranks, whole)
        for tile in cuts:
            block, held = np.empty(shape_of(tile, part.shape), part.dtype), tile[: part.leading]
            copy_sparingly(source.array[tile], block, self.memory // 16)
            with quiet():
                stack, patch = self._chunk(part, block, tile, peaks[held], code)
            self.file.write(stack.content)
            errors[held] += stack.errors
            entries.append(ChunkEntry.of(tile, part.shape, stack, patch))
            del stack
            self.tick()
        self.tally.add(part, errors, peaks, whole)
        return part.coded_as(tuple(entries))

    def _chunk(
        self,
        part: Pending,
        block: Array,
        tile: Tile,
        peaks: Array,
        code: Callable[[Array, float], layers.Stacked],
    ) -> tuple[layers.Stack, Patch | None]:
        holes, bound = part.holes_in(block, tile), self.target.abs_error
        if bound is not None:
            return within_bound(self.codec, block, holes, part.leading, float(bound))
        if more := len(np.unique(peaks)) - 1:
            self.unspent -= ENTRY_BYTES * more + LISTED_BYTES * peaks.size
        # With metadata, values must stay within any valid range that it declares.
        if holes is None and part.metadata is None:
            return layers.encode(block, peaks, code), None
        values = block if holes is None else filled(block, holes, block.dtype)
        exact = b"" if holes is None else packed(block, holes)
        self.unspent -= len(exact) + ENTRY_BYTES
        return around_holes(values, layers.encode(values, peaks, code), exact)

    def _layers(
        self,
        part: Pending,
        ranks: dict[int, int] | None,
        whole: _Measures,
        block: Array,
        peak: float,
    ) -> layers.Stacked:
        """The first layer of samples that share a peak, and any finer ones."""
        if self.target.ratio is not None:
            self.unspent += int(self.rate * block.nbytes)
            first = self.codec.encode.within_bytes(block, part.leading, self.unspent)
            self.unspent -= len(first.content)
        elif ranks is not None:
            first = self.codec.encode.at_ranks(block, part.leading, ranks, peak)
        else:
            rmse = self.target.allowed_rmse(block, peak, whole)
            first = self.codec.encode.within_error(block, part.leading, rmse, None)
            # The rows of a matrix are not images, and have no guarantee of their own.
            if len(part.shape) > 2:
                return layers.refined(self.codec, block, part.leading, first, rmse)
        return [(np.arange(first.errors.size), first)]

    def _chunk_size(self, part: Pending) -> int:
        per_element = WIDE_BYTES if part.dtype.itemsize > 2 else NARROW_BYTES
        if self.target.abs_error is not None or part.holes is not None:
            per_element = PATCHING_BYTES
        size = min(LARGEST_CHUNK, self.memory // per_element)
        if part.size > 4 * LARGEST_CHUNK:
            size = min(size, max(part.size // FEWEST_CHUNKS, LARGEST_CHUNK // 6))
        # Whole samples where they fit, since a cut rounds its count of them up.
        sample = prod(part.shape[1:])
        return size // sample * sample or size


def _rate(contents: Contents, n_chunks: int, ratio: float | None) -> float:
    """The bytes per raw byte that `ratio` leaves for chunks, once all the rest is paid for."""
    if ratio is None:
        return 0.0
    parts = [part.coded_as(()) for part in contents.parts]
    index = contents.index(container.LARGE, parts, Errors(0, 0, 0, "", 0))
    rest = len(container.header() + container.trailer(index)) + 250 + ENTRY_BYTES * n_chunks
    rest += sum(attachment.size for attachment in index.attachments)
    return 1 / ratio - rest / sum(part.size * part.dtype.itemsize for part in contents.parts)
