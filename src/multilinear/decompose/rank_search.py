"""The smallest ranks, shared by all samples, whose error is within a budget."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import prod

import numpy as np

from multilinear.decompose.rank_table import (
    THOROUGH_UP_TO,
    RankTable,
    cheapest,
    rank_table,
    stored_numbers,
)
from multilinear.decompose.sweeps import Fit
from multilinear.engine.arrays import Array, Factors, Shape
from multilinear.engine.data import Data, sample_axes
from multilinear.engine.progress import stage
from multilinear.engine.spectrum import Keep, leading
from multilinear.engine.unfolding import Unfolding

#: On large data, another fit must promise to save this share of the size.
WORTH_A_TRY = 0.003

#: Fits the ranks, from those bases if there are any.
Sweeper = Callable[[Mapping[int, int], Factors], Fit]


def smallest_fit(data: Data, budget: float, sweep: Sweeper) -> Fit:
    """The smallest fit whose squared error is within `budget`.

    A table gives the error of all ranks on each mode's own leading directions. Sweeps only
    lower those errors, so the table's best choice is safe, and the few smaller ones that sweeps
    could bring within the budget are then tried. A mode that needs its full rank is left alone.
    """
    share = budget / data.energy if data.energy else 1.0
    best = sweep({}, {})
    if not share:
        return best
    if len(data.shape) == 2:
        return _single_mode(data, share) or best
    with stage("Choosing ranks"):
        bases, fewest = candidate_bases(data, share)
        table = rank_table(data, bases, fewest, budget)
    table = with_modes_left_alone(table, data)
    return tried_by_sweeps(data, table, budget, lambda ranks: sweep(ranks, bases), best)


def tried_by_sweeps(
    data: Data,
    table: RankTable,
    budget: float,
    sweep: Callable[[Mapping[int, int]], Fit],
    best: Fit,
    gain: float = 1.0,
    worth: float = WORTH_A_TRY,
) -> Fit:
    """`best`, unless sweeps bring ranks within `budget` that are smaller by the share `worth`.

    `gain` is the table's error over the error after sweeps, which each try measures anew.
    """
    sizes = table.sizes(data.shape, skip_full=True)
    thorough = prod(data.shape) <= THOROUGH_UP_TO

    def is_smaller(fit: Fit) -> Array:
        ranks = {axis: factor.shape[1] for axis, factor in fit.factors.items()}
        size = stored_numbers(data.shape, ranks, skip_full=True)
        return np.asarray(sizes < size * (1 if thorough or not ranks else 1 - worth))

    untried = is_smaller(best)
    for _ in range(20 if thorough else 4):
        index = cheapest(sizes, untried & (table.errors <= budget * gain))
        if index is None and thorough:
            index = cheapest(table.errors, untried & (table.errors <= budget * gain**3))
        if index is None:
            break
        fit = sweep(reduced(table.choice(index), data.shape))
        untried.flat[index] = False
        if fit.squared_error:
            gain = float(table.errors.flat[index]) / fit.squared_error
        if fit.squared_error <= budget:
            best = fit
            untried &= is_smaller(fit)
    return best


def reduced(ranks: Mapping[int, int], shape: Shape) -> dict[int, int]:
    """`ranks` without the modes that they leave alone."""
    return {axis: rank for axis, rank in ranks.items() if rank < shape[axis]}


def _single_mode(data: Data, share: float) -> Fit | None:
    """With one mode, the spectrum is the whole answer. None if all of it is needed."""
    found = leading(Unfolding(data, (1,)), Keep(lose_share=share))
    if len(found.values) == data.shape[1]:
        return None
    factors = {1: found.vectors}
    return Fit.outright(factors, data.lost_energy(factors, found.discarded))


def candidate_bases(data: Data, share: float) -> tuple[dict[int, Array], dict[int, int]]:
    """Each mode's directions, as many as could be of use, and the fewest that could do."""
    axes = sample_axes(data.shape)
    keep = Keep(lose_share=share / (20 * len(axes)))
    spectra = {axis: leading(Unfolding(data, (axis,)), keep) for axis in axes}

    def ranks_losing(part: float) -> dict[int, int]:
        count = Keep(lose_share=part).count
        return {a: count(np.append(s.values, s.discarded), s.energy) for a, s in spectra.items()}

    # No mode may lose more than the whole budget, and an even split is always enough. Both
    # bounds get slack for rounding.
    fewest = ranks_losing(1.01 * share)
    enough = ranks_losing(0.8 * share / len(axes))
    size = int(stored_numbers(data.shape, enough, skip_full=True))
    bases = {}
    for axis, found in spectra.items():
        per_rank = data.shape[0] * prod(fewest.values()) // fewest[axis]
        bases[axis] = found.vectors[:, : max(enough[axis], size // per_rank)]
    return bases, fewest


def with_modes_left_alone(table: RankTable, data: Data) -> RankTable:
    """Add each mode's full rank, which loses no more than its largest candidate does."""
    short = [int(ranks[-1] < data.shape[axis]) for axis, ranks in table.ranks.items()]
    ranks = {axis: np.union1d(ranks, [data.shape[axis]]) for axis, ranks in table.ranks.items()}
    errors = np.pad(table.errors, [(0, extra) for extra in short], mode="edge")
    return replace(table, ranks=ranks, errors=errors)
