"""A source as the solvers see it: finite numbers, perhaps centred, at a working precision."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from multilinear.algebra import kernels
from multilinear.algebra.tiles import CACHE_ELEMENTS
from multilinear.algebra.types import DOUBLE, SINGLE, Array, DType, Factors, Shape, Tile
from multilinear.errors import MultilinearError
from multilinear.sources.progress import stage
from multilinear.sources.source import Blocking, Source

#: Largest magnitudes between which squares, and their sums, keep full precision.
SAFE_MAGNITUDES = {SINGLE: (1e-10, 1e12), DOUBLE: (1e-70, 1e70)}
#: Below this share of the energy, rounding shows in "total minus kept". On flat backgrounds,
#: float32 products round the same way every time, which biases the kept energy by some 3e-7.
SUBTRACTION_FLOOR = {SINGLE: 4e-3, DOUBLE: 1e-8}


@dataclass
class Data:
    """`source - mean` in `dtype`, evaluated a block at a time."""

    source: Source
    dtype: DType
    #: Of one sample's shape.
    mean: Array | None = None
    #: The sum of squares, once some pass has measured it.
    known_energy: float | None = None

    def __post_init__(self) -> None:
        mean = self.mean
        self._shift = None if mean is None else np.broadcast_to(mean.astype(self.dtype), self.shape)

    @property
    def shape(self) -> Shape:
        return self.source.shape

    @property
    def energy(self) -> float:
        if self.known_energy is None:

            def squares(block: Array, tile: Tile) -> tuple[float]:
                return (self.read(block, tile, {}, measure=True)[1],)

            self.known_energy = float(self.source.reduce(squares, Blocking())[0])
        return self.known_energy

    def in_double(self) -> "Data":
        return replace(self, dtype=DOUBLE, known_energy=None)

    def random_samples(self, count: int) -> "Data":
        """`count` of the samples, drawn with a fixed seed."""
        drawn = np.random.default_rng(0).choice(self.shape[0], count, replace=False)
        return Data(self.source.subset(np.sort(drawn)), self.dtype, self.mean)

    def shift(self, tile: Tile) -> Array | None:
        """The part of the mean that belongs to `tile`."""
        return None if self._shift is None else self._shift[tile]

    def read(
        self, block: Array, tile: Tile, factors: Factors, *, measure: bool = False
    ) -> tuple[Array, float]:
        """One block, centred and projected; see `kernels.project`."""
        return kernels.project(block, factors, self.dtype, self.shift(tile), measure=measure)

    def blocking(self, factors: Factors, whole: Shape = (), size: int = CACHE_ELEMENTS) -> Blocking:
        """Blocks that hold about `size` elements once the first of `factors` has shrunk them."""
        shrink = 1.0
        if factors:
            length, rank = factors[kernels.contraction_order(self.shape, factors)[0]].shape
            shrink = length / rank
        return Blocking({*whole, *factors}, size, shrink)

    def project(self, factors: Factors, out: Array | None = None) -> Array:
        """The data contracted with `factors`, in `out` or in a new array."""
        shape = kernels.projected_shape(self.shape, factors)
        if out is None:
            out = np.empty(shape, self.dtype)
        if len(factors) == len(shape) > 1:
            # No axis is left to cut along, so go in two steps.
            last = kernels.contraction_order(self.shape, factors)[-1]
            rest = {axis: factor for axis, factor in factors.items() if axis != last}
            return self.shrunk(rest).project({last: factors[last]}, out)
        working = kernels.factors_as(factors, self.dtype)
        return self.source.map(
            lambda block, tile: self.read(block, tile, working)[0], self.blocking(factors), out
        )

    def shrunk(self, factors: Factors) -> "Data":
        """The projection as new data, kept within the memory budget."""
        out = self.source.scratch(kernels.projected_shape(self.shape, factors), self.dtype)
        return Data(Source(self.project(factors, out), self.source.memory), self.dtype)

    def residual(self, factors: Factors) -> float:
        """The squared distance to the projection on `factors`, measured directly."""
        if len(factors) == len(self.shape) > 1:
            # The parts that each mode loses in turn are orthogonal, so their energies add.
            first = kernels.contraction_order(self.shape, factors)[0]
            step = {first: factors[first]}
            rest = {axis: factor for axis, factor in factors.items() if axis != first}
            return self.residual(step) + self.shrunk(step).residual(rest)
        down = kernels.factors_as(factors, self.dtype)
        up = kernels.transposed(down)

        def lost(block: Array, tile: Tile) -> tuple[float]:
            values = self.read(block, tile, {})[0]
            difference = kernels.contract(kernels.contract(values, down), up)
            difference -= values
            return (kernels.sum_of_squares(difference),)

        return float(self.source.reduce(lost, Blocking(factors))[0]) if factors else 0.0

    def can_subtract(self, difference: float) -> bool:
        """Whether a difference of energies is large enough to stand clear of rounding."""
        return difference >= SUBTRACTION_FLOOR[self.dtype] * self.energy

    def lost_energy(self, factors: Factors, estimate: float) -> float:
        """`estimate`, a difference of energies, or the measured residual if that is noise."""
        return estimate if self.can_subtract(estimate) else self.residual(factors)


@dataclass(frozen=True)
class Survey:
    """Data that is known to be finite, with the full range that PSNR refers to."""

    data: Data
    full_range: float

    @property
    def uncentred_energy(self) -> float:
        """What relative errors refer to, so that centred and plain fits compare."""
        data = self.data
        offset = 0.0 if data.mean is None else data.shape[0] * kernels.sum_of_squares(data.mean)
        return data.energy + offset


def survey(source: Source, *, center: bool = False, max_error: float | None = None) -> Survey:
    """Check the values, choose the precision and, if asked, find the mean sample."""
    dtype = DOUBLE if needs_double(max_error) else kernels.working_dtype(source.dtype)
    if source.dtype.kind == "u" and source.dtype.itemsize <= 2:
        full_range = float(np.iinfo(source.dtype).max)
    else:
        low, high = value_range(source)
        full_range, largest = high - low, max(abs(low), abs(high))
        if largest and not SAFE_MAGNITUDES[dtype][0] <= largest <= SAFE_MAGNITUDES[dtype][1]:
            dtype, (smallest_safe, largest_safe) = DOUBLE, SAFE_MAGNITUDES[DOUBLE]
            if not smallest_safe <= largest <= largest_safe:
                raise MultilinearError(
                    f"The largest magnitude in the data is {largest:.3g}; it must lie between "
                    f"{smallest_safe:g} and {largest_safe:g}. Rescale the data."
                )
    return Survey(Data(source, dtype, mean_sample(source) if center else None), full_range)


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


def value_range(source: Source) -> tuple[float, float]:
    """The least and the greatest value, which must be finite."""

    def extremes(block: Array, tile: Tile) -> tuple[float, float]:
        low, high = float(block.min()), float(block.max())
        if not np.isfinite(high - low):
            require_finite(block, tile)
        return low, high

    found: list[tuple[float, float]] = []
    with stage("Checking values"):
        source.scan(extremes, Blocking(), found.append)
    return min(low for low, _ in found), max(high for _, high in found)


def mean_sample(source: Source) -> Array:
    """The float64 mean over axis 0."""
    count, *sample_shape = source.shape
    width = prod(sample_shape)
    # Float32 adds up to 65,000 bytes exactly.
    dtype = SINGLE if source.dtype.itemsize == 1 else DOUBLE

    def total(block: Array, _: Tile) -> tuple[Array]:
        sums = np.empty(sample_shape, dtype)
        for piece_tile, piece in kernels.cast_pieces(block, dtype, None, (0,)):
            column_sums = np.ones(len(piece), dtype) @ piece.reshape(len(piece), -1)
            sums[piece_tile[1:]] = column_sums.reshape(piece.shape[1:])
        return (sums,)

    size = min(max(CACHE_ELEMENTS, 32 * width), 60_000 * width)
    blocking = Blocking(range(1, len(source.shape)), max(1, size // 8), shrink=8)
    with stage("Finding the mean"):
        sums = source.reduce(total, blocking)[0]
    # Laid out like the samples, so that subtracting it reads both in order.
    mean = np.empty_like(source.array[0], DOUBLE, subok=False)
    np.divide(sums, count, out=mean)
    return mean
