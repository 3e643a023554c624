"""A source as the solvers see it: finite numbers, perhaps centred, at a working precision."""

from dataclasses import dataclass, field, replace

from multilinear.engine import kernels
from multilinear.engine.arrays import (
    DOUBLE,
    SINGLE,
    Array,
    DType,
    Factors,
    Shape,
    Tile,
    sliced,
    take,
)
from multilinear.engine.blocks import CACHE_ELEMENTS, Blocking
from multilinear.engine.sources.source import Mapped, Source

#: Below this share of the energy, rounding shows in "total minus kept". On flat backgrounds,
#: float32 products round the same way every time, which biases the kept energy by some 3e-7.
SUBTRACTION_FLOOR = {SINGLE: 4e-3, DOUBLE: 1e-8}


def sample_axes(shape: Shape) -> Shape:
    """Every axis of a collection but the first."""
    return tuple(range(1, len(shape)))


@dataclass(frozen=True, eq=False)
class Centring:
    """What a kernel needs to turn a stored block into working numbers. It holds no data."""

    dtype: DType
    mean: Array | None
    groups: Array | None

    def shift(self, block: Array, tile: Tile) -> Array | None:
        """The part of the mean that belongs to `block`."""
        if self.mean is None:
            return None
        if self.groups is None:
            return kernels.for_each_sample(sliced(self.mean, tile[1:]), block)
        return take(self.mean[(slice(None), *tile[1:])], self.groups[tile[0]], 0)

    def project(
        self, block: Array, tile: Tile, factors: Factors, *, measure: bool = False
    ) -> tuple[Array, float]:
        """One block, centred and projected; see `kernels.project`."""
        return kernels.project(block, factors, self.dtype, self.shift(block, tile), measure=measure)

    def as_matrix(self, block: Array, tile: Tile, columns: Shape) -> Array:
        return kernels.as_matrix(block, columns, self.dtype, self.shift(block, tile))


@dataclass
class Data:
    """`source - mean` in `dtype`, evaluated a block at a time."""

    source: Source
    dtype: DType
    #: Of one sample's shape or, with `groups`, a stack of one such mean per group.
    mean: Array | None = None
    #: The index of each sample's group.
    groups: Array | None = None
    #: The sum of squares, once some pass has measured it.
    known_energy: float | None = None
    #: The unfoldings whose float32 Gram matrix has proved too coarse, by their axes.
    faint: set[Shape] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.shape: Shape = self.source.shape
        mean = None if self.mean is None else self.put(self.mean)
        self.centring = Centring(self.dtype, mean, self.groups)

    @property
    def energy(self) -> float:
        if self.known_energy is None:
            centring = self.centring

            def squares(block: Array, tile: Tile) -> tuple[float]:
                return (centring.project(block, tile, {}, measure=True)[1],)

            self.known_energy = float(self.source.reduce(squares, Blocking())[0])
        return self.known_energy

    def put(self, array: Array) -> Array:
        """`array` at the working precision, where the kernels run."""
        placed: Array = self.source.backend.put(array, self.dtype)
        return placed

    def put_factors(self, factors: Factors) -> Factors:
        return self.source.backend.put_factors(factors, self.dtype)

    def in_double(self) -> "Data":
        return replace(self, dtype=DOUBLE, known_energy=None)

    def random_samples(self, count: int) -> "Data":
        """`count` of the samples, drawn with a fixed seed."""
        return Data(self.source.random_samples(count), self.dtype, self.mean)

    def blocking(self, factors: Factors, whole: Shape = (), size: int = CACHE_ELEMENTS) -> Blocking:
        """Blocks that hold about `size` elements once the first of `factors` has shrunk them."""
        shrink = 1.0
        # Group means are gathered for a whole block, so such blocks stay small.
        if factors and self.groups is None:
            length, rank = factors[kernels.contraction_order(self.shape, factors)[0]].shape
            shrink = length / rank
        return Blocking({*whole, *factors}, size, shrink)

    def projection(self, factors: Factors) -> Mapped:
        """The data contracted with `factors`."""
        if len(factors) == len(self.shape) > 1 and not self.is_small:
            # No axis is left to cut along, so go in two steps.
            last = self._last_to_contract(factors)
            rest = {axis: factor for axis, factor in factors.items() if axis != last}
            return self.shrunk(rest).projection({last: factors[last]})
        centring, working = self.centring, self.put_factors(factors)
        return Mapped(
            self.source,
            lambda block, tile: centring.project(block, tile, working)[0],
            self.blocking(factors),
            kernels.projected_shape(self.shape, factors),
            self.dtype,
        )

    def project(self, factors: Factors) -> Array:
        return self.projection(factors).to_array()

    def shrunk(self, factors: Factors) -> "Data":
        """The projection as new data, kept within the memory budget."""
        if 0 in factors and len(factors) > 1 and not self.source.gives_whole(factors):
            rest = {axis: factor for axis, factor in factors.items() if axis}
            return self.shrunk(rest).shrunk({0: factors[0]})
        return Data(self.projection(factors).kept(), self.dtype)

    @property
    def is_small(self) -> bool:
        """Whether one thread would take all of it as one block."""
        return Blocking().takes_whole(self.shape, self.source.memory)

    def _last_to_contract(self, factors: Factors) -> int:
        if not self.source.gives_whole((0,)):
            return 0
        return kernels.contraction_order(self.shape, factors)[-1]

    def residual(self, factors: Factors) -> float:
        """The squared distance to the projection on `factors`, measured directly."""
        if len(factors) == len(self.shape) > 1 and not self.is_small:
            # The parts that each mode loses in turn are orthogonal, so their energies add.
            last = self._last_to_contract(factors)
            rest = {axis: factor for axis, factor in factors.items() if axis != last}
            return self.residual(rest) + self.shrunk(rest).residual({last: factors[last]})
        centring, down = self.centring, self.put_factors(factors)
        up = kernels.transposed(down)

        def lost(block: Array, tile: Tile) -> tuple[float]:
            values = centring.project(block, tile, {})[0]
            difference = kernels.contract(kernels.contract(values, down), up)
            difference -= values
            return (kernels.sum_of_squares(difference),)

        return float(self.source.reduce(lost, Blocking(set(factors)))[0]) if factors else 0.0

    def can_subtract(self, difference: float) -> bool:
        """Whether a difference of energies is large enough to stand clear of rounding."""
        return difference >= SUBTRACTION_FLOOR[self.dtype] * self.energy

    def lost_energy(self, factors: Factors, estimate: float) -> float:
        """`estimate`, a difference of energies, or the measured residual if that is noise."""
        return estimate if self.can_subtract(estimate) else self.residual(factors)
