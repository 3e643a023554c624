"""Decompositions of one tensor into a core and a factor per mode."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from multilinear.algebra import eigen, kernels
from multilinear.algebra.types import Array, Factors, Shape, Tile
from multilinear.solvers.data import Data
from multilinear.solvers.spectrum import EXACT, SUBSPACE, Accuracy, Keep, both_sides, leading
from multilinear.solvers.unfolding import Unfolding
from multilinear.sources.source import Source


@dataclass(frozen=True, eq=False)
class Decomposition:
    core: Array
    factors: dict[int, Array]
    squared_error: float
    #: Per axis, the squared singular values that go with the factor's columns.
    values: dict[int, Array]

    @property
    def size(self) -> int:
        return self.core.size + sum(factor.size for factor in self.factors.values())

    @property
    def ranks(self) -> dict[int, int]:
        return {axis: factor.shape[1] for axis, factor in self.factors.items()}

    def part(self, tile: Tile) -> Array:
        """That part of the tensor that this stands for."""
        return kernels.expand_part(self.core, self.factors, tile)

    def core_data(self, memory: int) -> Data:
        return Data(Source(self.core, memory), self.core.dtype)

    def refined_by(self, inner: "Decomposition") -> "Decomposition":
        """The decomposition that results from replacing the core by `inner`, one of the core."""
        factors, signs = dict(self.factors), np.ones((1,) * inner.core.ndim, inner.core.dtype)
        for axis, rotation in inner.factors.items():
            factors[axis] = self.factors[axis] @ rotation.astype(self.factors[axis].dtype)
            flips = eigen.signs_of(factors[axis])
            factors[axis] *= flips
            signs = signs * flips.astype(signs.dtype).reshape(-1, *[1] * (signs.ndim - axis - 1))
        error = self.squared_error + inner.squared_error
        return Decomposition(inner.core * signs, factors, error, self.values | inner.values)

    def cut(self, ranks: Mapping[int, int], memory: int) -> "Decomposition":
        """The leading corner of the core."""
        core, lost = self.core, 0.0
        for axis, rank in ranks.items():
            core, rest = np.split(core, [rank], axis)
            lost += Data(Source(rest, memory), rest.dtype).energy if rest.size else 0.0
        factors = {axis: u[:, : ranks.get(axis)] for axis, u in self.factors.items()}
        values = {axis: v[: ranks.get(axis)] for axis, v in self.values.items()}
        return Decomposition(np.ascontiguousarray(core), factors, self.squared_error + lost, values)


def thin_ranks(shape: Shape) -> dict[int, int]:
    """No mode has more independent fibres than the product of the others."""
    return {axis: min(length, prod(shape) // length) for axis, length in enumerate(shape)}


def classic(data: Data, keeps: Mapping[int, Keep]) -> Decomposition:
    """Each factor from the whole tensor's unfolding."""
    spectra = {axis: leading(Unfolding(data, (axis,)), keep) for axis, keep in keeps.items()}
    found = with_factors(data, {axis: spectrum.vectors for axis, spectrum in spectra.items()})
    return replace(found, values={axis: spectrum.values for axis, spectrum in spectra.items()})


def with_factors(data: Data, factors: Factors, squared_error: float | None = None) -> Decomposition:
    """The best core for orthonormal `factors`."""
    core = data.project(factors)
    if squared_error is None:
        squared_error = data.lost_energy(factors, data.energy - kernels.sum_of_squares(core))
    return Decomposition(core, dict(factors), squared_error, {})


def sequential(
    data: Data, keeps: Mapping[int, Keep], judged_against: float = 0, accuracy: Accuracy = SUBSPACE
) -> Decomposition:
    """Shrink the tensor after each mode, in the order of `keeps`.

    The error is precise relative to itself or, if that is larger, to `judged_against`.
    """
    factors, values, lost, current = {}, {}, 0.0, data
    for axis, keep in keeps.items():
        found = leading(Unfolding(current, (axis,)), keep, accuracy)
        factors[axis], values[axis], lost = found.vectors, found.values, lost + found.discarded
        current = current.shrunk({axis: found.vectors})
    # Beyond the memory budget, the core lies on a temporary file.
    core = current.source.on_host() if keeps else data.project({})
    if not data.can_subtract(max(lost, judged_against)):
        lost = data.residual({axis: u for axis, u in factors.items() if len(u) > u.shape[1]})
    return Decomposition(core, factors, lost, values)


def cheapest_order(shape: Shape, ranks: Mapping[int, int]) -> list[int]:
    """The modes by how much each shrinks the tensor per unit of work, best first."""

    def payoff(axis: int) -> float:
        length, rank = shape[axis], ranks[axis]
        return (1 - rank / length) / (min(length, prod(shape) // length) + 2 * rank + 50)

    return sorted(ranks, key=payoff, reverse=True)


def all_orthogonal(found: Decomposition, memory: int) -> Decomposition:
    """The same tensor, rotated so that the core's slices are orthogonal, with falling norms."""
    data = found.core_data(memory)
    spectra = {
        axis: leading(Unfolding(data, (axis,)), Keep(data.shape[axis])) for axis in found.factors
    }
    rotation = with_factors(data, {axis: s.vectors for axis, s in spectra.items()}, 0.0)
    return found.refined_by(replace(rotation, values={a: s.values for a, s in spectra.items()}))


def svd(data: Data, keep: Keep) -> Decomposition:
    """A matrix's leading singular triplets. The left vectors' signs are fixed."""
    short = int(data.shape[1] <= data.shape[0])
    found, other = both_sides(Unfolding(data, (short,)), keep, EXACT)
    left, right = (other, found.vectors) if short else (found.vectors, other)
    signs = eigen.signs_of(left)
    factors = {0: left * signs, 1: right * signs.astype(right.dtype)}
    error = data.lost_energy({short: found.vectors}, found.discarded)
    core = np.diag(np.sqrt(found.values)).astype(data.dtype)
    return Decomposition(core, factors, error, dict.fromkeys(factors, found.values))
