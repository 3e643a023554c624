"""The most compact CSA ranks that meet an error."""

from collections.abc import Callable, Mapping
from math import prod

import numpy as np

from multilinear.algebra.ranks import stored_numbers
from multilinear.algebra.types import Array, Factors
from multilinear.solvers.data import Data, sample_axes
from multilinear.solvers.rank_table import THOROUGH_UP_TO, RankTable, cheapest, rank_table
from multilinear.solvers.spectrum import Keep, leading
from multilinear.solvers.sweep import Fit
from multilinear.solvers.unfolding import Unfolding
from multilinear.sources.progress import stage

#: On more data, another fit must promise to save this share of the size.
WORTH_A_TRY = 0.003


def compact_fit(
    data: Data, budget: float, sweep: Callable[[Mapping[int, int], Factors], Fit]
) -> Fit:
    """The smallest fit whose squared error is within `budget`. `sweep` takes ranks and bases.

    A table prices every choice of ranks on each mode's own leading directions. Sweeps only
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
        bases, fewest = _candidate_bases(data, share)
        table = rank_table(data, bases, fewest, budget)
    table = with_modes_left_alone(table, data)
    sizes = table.sizes(data.shape, skip_full=True)
    untried = sizes < prod(data.shape)
    thorough = prod(data.shape) <= THOROUGH_UP_TO
    # How many times the error after sweeps the table's error was, at the last try.
    gain = 1.0
    for _ in range(20 if thorough else 4):
        index = cheapest(sizes, untried & (table.errors <= budget * gain))
        if index is None and thorough:
            index = cheapest(table.errors, untried & (table.errors <= budget * gain**3))
        if index is None:
            break
        ranks = {axis: r for axis, r in table.choice(index).items() if r < data.shape[axis]}
        fit = sweep(ranks, bases)
        untried.flat[index] = False
        if fit.squared_error:
            gain = float(table.errors.flat[index]) / fit.squared_error
        if fit.squared_error <= budget:
            best = fit
            untried &= sizes < sizes.flat[index] * (1 if thorough else 1 - WORTH_A_TRY)
    return best


def _single_mode(data: Data, share: float) -> Fit | None:
    """With one mode, the spectrum is the whole answer. None if all of it is needed."""
    found = leading(Unfolding(data, (1,)), Keep(lose_share=share))
    if len(found.values) == data.shape[1]:
        return None
    return Fit.outright(1, found.vectors, data.lost_energy({1: found.vectors}, found.discarded))


def _candidate_bases(data: Data, share: float) -> tuple[dict[int, Array], dict[int, int]]:
    """Each mode's directions, as many as could be of use, and the fewest that could do."""
    axes = sample_axes(data.shape)
    keep = Keep(lose_share=share / (20 * len(axes)))
    spectra = {axis: leading(Unfolding(data, (axis,)), keep) for axis in axes}

    def ranks_losing(part: float) -> dict[int, int]:
        return {
            axis: Keep(lose_share=part).count(
                np.append(found.values, found.discarded), found.energy
            )
            for axis, found in spectra.items()
        }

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
    return RankTable(ranks, np.pad(table.errors, [(0, extra) for extra in short], mode="edge"))
