"""The first look at a source: are its values usable, at what precision, around what mean?"""

from dataclasses import dataclass
from math import prod

import numpy as np

from multilinear.algebra import kernels
from multilinear.algebra.tiles import CACHE_ELEMENTS
from multilinear.algebra.types import DOUBLE, SINGLE, Array, DType, Tile
from multilinear.errors import MultilinearError
from multilinear.solvers.data import Data, sample_axes
from multilinear.sources.progress import stage
from multilinear.sources.source import Blocking, Source

#: Largest magnitudes between which squares, and their sums, keep full precision.
SAFE_MAGNITUDES = {SINGLE: (1e-10, 1e12), DOUBLE: (1e-70, 1e70)}


@dataclass(frozen=True)
class Survey:
    """Data that is known to be finite, and the span of values that PSNR refers to."""

    data: Data
    low: float
    high: float

    @property
    def uncentred_energy(self) -> float:
        """What relative errors refer to, so that centred and plain fits compare."""
        data = self.data
        offset = 0.0 if data.mean is None else data.shape[0] * kernels.sum_of_squares(data.mean)
        return data.energy + offset


def survey(source: Source, *, center: bool = False, max_error: float | None = None) -> Survey:
    """Check the values, choose the precision and, if asked, find the mean sample."""
    dtype = DOUBLE if needs_double(max_error) else kernels.working_dtype(source.dtype)
    is_image = source.dtype.kind == "u" and source.dtype.itemsize <= 2
    low, high, mean = 0.0, 0.0, None
    if center or not is_image:
        with stage("Checking values"):
            low, high, mean = _scan(source, extremes=not is_image, center=center)
    if is_image:
        low, high = 0.0, float(np.iinfo(source.dtype).max)
    return Survey(Data(source, _safe_dtype(dtype, max(-low, high)), mean), low, high)


def needs_double(max_error: float | None) -> bool:
    """Whether float32's rounding would take up a visible part of `max_error`."""
    return max_error is not None and max_error < 1e-3


def require_finite(block: Array, tile: Tile) -> None:
    """Raise, with the position in the whole array, if `block` holds NaN or infinity."""
    if block.dtype.kind != "f" or np.isfinite(block).all():
        return
    local = np.unravel_index(np.argmin(np.isfinite(block)), block.shape)
    position = tuple(int(index + (cut.start or 0)) for index, cut in zip(local, tile, strict=True))
    kind = "NaN" if np.isnan(block[local]) else "infinity"
    raise MultilinearError(
        f"The data contains {kind} at position {position}. Remove or fill such values first."
    )


def _safe_dtype(dtype: DType, largest: float) -> DType:
    for candidate in (dtype, DOUBLE):
        smallest_safe, largest_safe = SAFE_MAGNITUDES[candidate]
        if not largest or smallest_safe <= largest <= largest_safe:
            return candidate
    raise MultilinearError(
        f"The largest magnitude in the data is {largest:.3g}; it must lie between "
        f"{smallest_safe:g} and {largest_safe:g}. Rescale the data."
    )


def mean_sample(source: Source) -> Array:
    """The float64 mean over axis 0, of values that are known to be finite."""
    return np.asarray(_scan(source, extremes=False, center=True)[2])


def _scan(source: Source, *, extremes: bool, center: bool) -> tuple[float, float, Array | None]:
    """The least value, the greatest and the mean sample, as far as asked for, in one pass."""
    count, *sample_shape = source.shape
    width = prod(sample_shape)
    # Float32 adds up to 65,000 bytes exactly.
    dtype = SINGLE if source.dtype.itemsize == 1 else DOUBLE
    lows, highs = [], []

    def look(block: Array, tile: Tile) -> tuple[Array, ...]:
        if extremes:
            low, high = float(block.min()), float(block.max())
            if not np.isfinite(high - low):
                require_finite(block, tile)
            lows.append(low)
            highs.append(high)
        if not center:
            return ()
        sums = np.empty(sample_shape, dtype)
        for part, piece in kernels.cast_pieces(block, dtype, None, (0,)):
            column_sums = np.ones(len(piece), dtype) @ piece.reshape(len(piece), -1)
            sums[part[1:]] = column_sums.reshape(piece.shape[1:])
        return (sums,)

    blocking = Blocking()
    if center:
        # Enough samples that adding their sum to the total is a minor cost.
        size = min(max(CACHE_ELEMENTS, 32 * width), 60_000 * width)
        blocking = Blocking(sample_axes(source.shape), max(1, size // 8), shrink=8)
    totals, mean = source.reduce(look, blocking), None
    if center:
        # Laid out like the samples, so that subtracting it reads both in order.
        mean = np.empty_like(source.array[0], DOUBLE, subok=False)
        np.divide(totals[0], count, out=mean)
    return min(lows, default=0.0), max(highs, default=0.0), mean
