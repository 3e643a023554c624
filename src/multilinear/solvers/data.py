"""A source as the solvers see it: finite numbers, perhaps centred, at a working precision."""

from dataclasses import dataclass, replace

import numpy as np

from multilinear.algebra import kernels
from multilinear.algebra.tiles import CACHE_ELEMENTS
from multilinear.algebra.types import DOUBLE, SINGLE, Array, DType, Factors, Shape, Tile
from multilinear.sources.source import Blocking, Source

#: Below this share of the energy, rounding shows in "total minus kept". On flat backgrounds,
#: float32 products round the same way every time, which biases the kept energy by some 3e-7.
SUBTRACTION_FLOOR = {SINGLE: 4e-3, DOUBLE: 1e-8}


def sample_axes(shape: Shape) -> Shape:
    """Every axis of a collection but the first."""
    return tuple(range(1, len(shape)))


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

    def __post_init__(self) -> None:
        self._shift = None if self.mean is None else np.asarray(self.mean, self.dtype)
        if self._shift is not None and self.groups is None:
            self._shift = np.broadcast_to(self._shift, self.shape)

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
        if self._shift is None:
            return None
        if self.groups is None:
            return self._shift[tile]
        return np.asarray(self._shift[(slice(None), *tile[1:])][self.groups[tile[0]]])

    def read(
        self, block: Array, tile: Tile, factors: Factors, *, measure: bool = False
    ) -> tuple[Array, float]:
        """One block, centred and projected; see `kernels.project`."""
        return kernels.project(block, factors, self.dtype, self.shift(tile), measure=measure)

    def blocking(self, factors: Factors, whole: Shape = (), size: int = CACHE_ELEMENTS) -> Blocking:
        """Blocks that hold about `size` elements once the first of `factors` has shrunk them."""
        shrink = 1.0
        # Group means are gathered for a whole block, so such blocks stay small.
        if factors and self.groups is None:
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
