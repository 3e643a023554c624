"""A source as the solvers see it: finite numbers, perhaps centred, at a working precision."""

from dataclasses import dataclass, field, replace
from math import prod

from multilinear.engine import arrays, kernels, numpy_kernels
from multilinear.engine.arrays import DOUBLE, HOST, SINGLE, Array, DType, Factors, Shape, Tile
from multilinear.engine.blocks import CACHE_ELEMENTS, Blocking
from multilinear.engine.sources.source import Mapped, Source

#: Below this share of the energy, rounding shows in "total minus kept". On flat backgrounds,
#: float32 products round the same way every time, which biases the kept energy by some 3e-7.
SUBTRACTION_FLOOR = {SINGLE: 4e-3, DOUBLE: 1e-8}
#: From this many 8-bit elements, a fit repays compiling the integer kernels.
MANY_BYTES = 16_000_000
#: The compiler maps about 90 MB, which a smaller budget than this has no room for.
ROOM_TO_COMPILE = 600_000_000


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
            return kernels.for_each_sample(arrays.sliced(self.mean, tile[1:]), block)
        return arrays.take(self.mean[(slice(None), *tile[1:])], self.groups[tile[0]], 0)

    def project(
        self,
        block: Array,
        tile: Tile,
        factors: Factors,
        *,
        measure: bool = False,
        in_integers: bool = False,
    ) -> tuple[Array, float]:
        """One block, centred and projected; see `kernels.project` and its NumPy form."""
        if in_integers:
            return numpy_kernels.project(
                block, factors, SINGLE, None, measure=measure, in_integers=True
            )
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
    #: The axes of the unfoldings that have proved too ill-conditioned for a float32 Gram matrix.
    ill_conditioned: set[Shape] = field(default_factory=set)
    #: Whether the centred samples sum to zero. A copy made by `replace` does not claim that.
    has_own_mean: bool = field(default=False, init=False)
    #: Only `record_energy` sets this, and a copy made by `replace` starts without it.
    _energy: float | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.shape: Shape = self.source.shape
        mean = None if self.mean is None else self.put(self.mean)
        self.centring = Centring(self.dtype, mean, self.groups)

    @property
    def energy(self) -> float:
        """The sum of squares. It costs a pass, unless an earlier pass has recorded it."""
        if self._energy is not None:
            return self._energy
        centring = self.centring

        def squares(block: Array, tile: Tile) -> tuple[float]:
            return (centring.project(block, tile, {}, measure=True)[1],)

        return self.record_energy(self.source.reduce(squares, Blocking())[0])

    @property
    def uncentred_energy(self) -> float:
        """What relative errors refer to, so that centred and plain fits compare."""
        return self.energy + self.energy_of_mean

    @property
    def energy_of_mean(self) -> float:
        return 0.0 if self.mean is None else self.shape[0] * kernels.sum_of_squares(self.mean)

    @property
    def lacks_energy(self) -> bool:
        """Whether the next pass should measure the energy on its way."""
        return self._energy is None

    def record_energy(self, measured: float) -> float:
        """Keep the first measurement and return it, so that all errors refer to one total."""
        if self._energy is None:
            self._energy = float(measured)
        return self._energy

    def put(self, array: Array, dtype: DType | None = None) -> Array:
        """`array` where the kernels run, in `dtype` or else at the working precision."""
        return self.source.backend.put(array, self.dtype if dtype is None else dtype)

    def put_factors(self, factors: Factors) -> Factors:
        return self.source.backend.put_factors(factors, self.dtype)

    @property
    def can_dither(self) -> bool:
        """Whether the total energy is exact, so that only the products' rounding biases errors."""
        source = self.source
        is_exact = source.dtype.itemsize == 1 and self.mean is None
        return is_exact and self.dtype == SINGLE and source.backend is HOST and not self.is_small

    @property
    def is_many_bytes(self) -> bool:
        """Whether the stored values are worth multiplying as integers."""
        source = self.source
        is_large = prod(self.shape) >= MANY_BYTES and source.memory >= ROOM_TO_COMPILE
        return is_large and source.dtype == "uint8" and source.backend is HOST

    @property
    def projects_in_integers(self) -> bool:
        return self.is_many_bytes and self.mean is None and self.dtype == SINGLE

    def about_own_mean(self, mean: Array, groups: Array | None = None) -> "Data":
        """Centred on `mean`, which is that of these very samples, or of each of their groups."""
        centred = replace(self, mean=mean, groups=groups)
        centred.has_own_mean = True
        return centred

    def in_double(self) -> "Data":
        return replace(self, dtype=DOUBLE)

    def blocking(self, factors: Factors, whole: Shape = (), size: int = CACHE_ELEMENTS) -> Blocking:
        """Blocks that hold about `size` elements once the first of `factors` has shrunk them."""
        shrink = 1.0
        # Group means are gathered for a whole block, so such blocks stay small.
        if factors and self.groups is None:
            length, rank = factors[kernels.contraction_order(self.shape, factors)[0]].shape
            shrink = length / rank
        return Blocking({*whole, *factors}, size, shrink)

    def projection(self, factors: Factors, *, may_round: bool = False) -> Mapped:
        """The data contracted with `factors`. If it `may_round`, it is right to about 1e-5."""
        if len(factors) == len(self.shape) > 1 and not self.is_small:
            rest, last = self._in_two_steps(factors)
            return self.shrunk(rest, may_round=may_round).projection(last)
        centring, working = self.centring, self.put_factors(factors)
        in_integers = may_round and bool(factors) and self.projects_in_integers
        return Mapped(
            self.source,
            lambda block, tile: centring.project(block, tile, working, in_integers=in_integers)[0],
            self.blocking(factors),
            kernels.projected_shape(self.shape, factors),
            self.dtype,
        )

    def project(self, factors: Factors) -> Array:
        return self.projection(factors).to_array()

    def shrunk(self, factors: Factors, *, may_round: bool = False) -> "Data":
        """The projection as new data, kept within the memory budget."""
        if 0 in factors and len(factors) > 1 and not self.source.gives_whole(factors):
            rest = {axis: factor for axis, factor in factors.items() if axis}
            return self.shrunk(rest, may_round=may_round).shrunk({0: factors[0]})
        return Data(self.projection(factors, may_round=may_round).kept(), self.dtype)

    @property
    def is_small(self) -> bool:
        """Whether one thread would take all of it as one block."""
        return Blocking().takes_whole(self.shape, self.source.memory)

    def _in_two_steps(self, factors: Factors) -> tuple[Factors, Factors]:
        """All factors but one, and that one. Together they would leave no axis to cut along."""
        order = kernels.contraction_order(self.shape, factors)
        last = order[-1] if self.source.gives_whole((0,)) else 0
        return {axis: u for axis, u in factors.items() if axis != last}, {last: factors[last]}

    def residual(self, factors: Factors) -> float:
        """The squared distance to the projection on `factors`, measured directly."""
        if len(factors) == len(self.shape) > 1 and not self.is_small:
            # The parts that each mode loses in turn are orthogonal, so their energies add.
            rest, last = self._in_two_steps(factors)
            return self.residual(rest) + self.shrunk(rest).residual(last)
        centring, down = self.centring, self.put_factors(factors)
        up = kernels.transposed(down)

        def lost(block: Array, tile: Tile) -> tuple[float]:
            values = centring.project(block, tile, {})[0]
            difference = kernels.contract(kernels.contract(values, down), up)
            difference -= values
            return (kernels.sum_of_squares(difference),)

        return float(self.source.reduce(lost, Blocking(set(factors)))[0]) if factors else 0.0

    def can_subtract(self, difference: float, steadiness: float = 1) -> bool:
        """Whether a difference of energies is large enough to stand clear of rounding."""
        return difference * steadiness >= SUBTRACTION_FLOOR[self.dtype] * self.energy

    def lost_energy(self, factors: Factors, estimate: float, steadiness: float = 1) -> float:
        """`estimate`, a difference of energies, or the measured residual if that is noise."""
        return estimate if self.can_subtract(estimate, steadiness) else self.residual(factors)
