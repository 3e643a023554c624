"""The size and the error of every choice of ranks, from one pass over the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from multilinear.engine import kernels
from multilinear.engine.arrays import DOUBLE, Array, Factors, Shape, Tile, namespace
from multilinear.engine.audit import Audit
from multilinear.engine.data import Data
from multilinear.engine.projected_sums import projected_sum

#: Up to this many elements, a fit is so cheap that even unpromising ranks are tried.
THOROUGH_UP_TO = 1_000_000
#: Beyond this many choices, neighbouring ranks are merged.
MAX_CHOICES = 120_000


def error_budget(max_error: float, energy: float) -> float:
    """The energy that a fit may lose, less a margin for rounding in fit and reconstruction."""
    return max(0.0, max_error**2 * (1 - 3e-4) - 1e-29) * energy


@dataclass(frozen=True)
class RankTable:
    """`errors[i, j, ...]` is the squared error at the i-th, j-th, ... of each axis's `ranks`."""

    ranks: dict[int, Array]
    errors: Array

    def sizes(self, shape: Shape, *, skip_full: bool) -> Array:
        """The numbers stored at each choice."""
        grids = dict(zip(self.ranks, np.ix_(*self.ranks.values()), strict=True))
        return stored_numbers(shape, grids, skip_full=skip_full)

    def choice(self, flat_index: int) -> dict[int, int]:
        index = np.unravel_index(flat_index, self.errors.shape)
        return {axis: int(self.ranks[axis][i]) for axis, i in zip(self.ranks, index, strict=True)}


def cheapest(cost: Array, allowed: Array) -> int | None:
    """The flat index of the least `cost` among the allowed choices."""
    return int(np.where(allowed, cost, np.inf).argmin()) if allowed.any() else None


def rank_table(
    data: Data,
    bases: Factors,
    fewest: Mapping[int, int],
    budget: float,
    audits: Sequence[Audit] = (),
) -> RankTable:
    """What cutting `data`, contracted with `bases`, loses at each ranks from `fewest` up.

    Energy outside the bases counts as lost. Axes that are not in `fewest` are never cut. The
    errors are precise enough to be compared with `budget`.
    """
    shape = kernels.projected_shape(data.shape, bases)
    ranks = candidate_ranks({axis: (fewest[axis], shape[axis]) for axis in sorted(fewest)})
    uncut = tuple(axis for axis in range(len(shape)) if axis not in ranks)
    # Per axis, the matrix that adds up the slices between neighbouring candidate ranks.
    bins = {}
    for axis, edges in ranks.items():
        if len(edges) < shape[axis] or axis not in bases:
            owners = np.searchsorted(edges, np.arange(shape[axis]) + 1)
            bins[axis] = data.put(
                owners[:, None] == np.arange(len(edges)), DOUBLE if uncut else None
            )

    def binned_energy(core: Array, tile: Tile) -> Array:
        xp = namespace(core)
        squares = xp.square(core)
        if uncut:
            squares = xp.sum(squares, axis=uncut, keepdims=True, dtype=xp.float64)
        binning = {axis: matrix[tile[axis], :] for axis, matrix in bins.items()}
        return kernels.contract(squares, binning)

    blocking = replace(data.blocking(bases), fixed_bytes=16 * prod(map(len, ranks.values())))
    summed = projected_sum(data, bases, binned_energy, blocking, audits, blocking.size // 8)
    energy, outside = summed.total.squeeze(uncut), 0.0
    if bases and data.can_subtract(10 * budget, summed.steadiness):
        outside = max(0.0, data.energy - energy.sum())
    elif bases:
        outside = data.residual(bases)
    return RankTable(ranks, outside + truncation_errors(energy))


def candidate_ranks(spans: Mapping[int, tuple[int, int]]) -> dict[int, Array]:
    """Per axis, the ranks from its least to its greatest, thinned out if they are too many."""
    counts = {axis: max(1, high - low + 1) for axis, (low, high) in spans.items()}
    while prod(counts.values()) > MAX_CHOICES or max(counts.values()) > 1000:
        widest = max(counts, key=counts.__getitem__)
        counts[widest] = counts[widest] * 3 // 4
    return {
        axis: np.unique(np.linspace(high, min(low, high), counts[axis]).round().astype(int))
        for axis, (low, high) in spans.items()
    }


def truncation_errors(energy: Array) -> Array:
    """errors[i, j, ...] = the sum of `energy` outside its corner [:i+1, :j+1, ...].

    Only non-negative terms are added, so tiny errors keep their relative precision.
    """
    errors = np.zeros(energy.shape)
    inside = energy
    for axis in range(energy.ndim):
        slabs = inside.sum(axis=tuple(range(axis + 1, energy.ndim)), keepdims=True)
        beyond = np.flip(np.flip(slabs, axis).cumsum(axis), axis)
        head = (slice(None),) * axis
        errors[(*head, slice(-1))] += beyond[(*head, slice(1, None))]
        if axis + 1 < energy.ndim:
            inside = inside.cumsum(axis)
    return errors


def stored_numbers(shape: Shape, ranks: Mapping[int, Array | int], *, skip_full: bool) -> Array:
    """The size of the core and factors at `ranks`, which may be broadcast grids.

    With `skip_full`, a mode at full rank is left alone and needs no factor.
    """
    core = np.array(prod(length for axis, length in enumerate(shape) if axis not in ranks))
    factors = np.array(0)
    for axis, rank in ranks.items():
        core = core * rank
        factors = factors + np.where(skip_full & (rank == shape[axis]), 0, rank * shape[axis])
    return np.asarray(core + factors)
