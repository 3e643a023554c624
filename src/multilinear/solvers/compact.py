"""The most compact CSA ranks that meet an error."""

from collections.abc import Callable
from math import prod

import numpy as np

from multilinear.algebra.ranks import stored_numbers
from multilinear.algebra.types import Array, Factors
from multilinear.solvers.data import Data
from multilinear.solvers.rank_table import RankTable, cheapest, rank_table
from multilinear.solvers.spectrum import Keep, leading
from multilinear.solvers.start import sampled_fibres
from multilinear.solvers.sweep import Fit, Sweep
from multilinear.solvers.unfolding import Unfolding
from multilinear.sources.progress import stage

#: How many smaller choices may miss the error before the search ends.
MAX_MISSES = 4


def compact_fit(data: Data, budget: float, refine: Callable[[Factors], Fit]) -> Fit:
    """The smallest fit whose squared error is within `budget`; `refine` sweeps from a start.

    A table prices every choice of ranks on each mode's own leading directions. Sweeps only
    lower those errors, so the table's best choice is safe, and the few smaller ones that sweeps
    could bring within the budget are then tried. A mode that needs its full rank is left alone.
    """
    share = budget / data.energy if data.energy else 1.0
    if len(data.shape) == 2:
        found = leading(Unfolding(data, (1,)), Keep(lose_share=share))
        rank = len(found.values)
        if rank == data.shape[1] or (not budget and data.energy):
            return refine({})
        factors = {1: found.vectors}
        similarity = float(np.abs(found.vectors.diagonal()).mean())
        sweep = Sweep({1: similarity}, data.lost_energy(factors, found.discarded))
        return Fit(factors, (sweep,), converged=True)
    with stage("Choosing ranks"):
        for fibres in (8000, None):
            bases, fewest = _candidate_bases(data, share, fibres)
            table = rank_table(data, bases, fewest)
            if table.errors.min() <= budget:
                break
    table = _with_modes_left_alone(table, data)
    sizes = table.sizes(data.shape, skip_full=True)

    def fit_at(index: int) -> Fit:
        ranks = table.choice(index).items()
        return refine({axis: bases[axis][:, :r] for axis, r in ranks if r < data.shape[axis]})

    best, index, misses = refine({}), cheapest(sizes, table.errors <= budget), 0
    untried = sizes < prod(data.shape)
    # How many times its refined error the table's error has been.
    gain = 1.0
    while index is not None and misses < MAX_MISSES:
        fit = fit_at(index)
        untried.flat[index] = False
        if fit.squared_error:
            gain = max(gain, float(table.errors.flat[index]) / fit.squared_error)
        if fit.squared_error <= budget:
            best = fit
            untried &= sizes < sizes.flat[index]
        else:
            misses += 1
        index = cheapest(sizes, untried & (table.errors <= budget * gain)) if not misses else None
        if index is None:
            index = cheapest(table.errors, untried & (table.errors <= budget * (2 * gain - 1)))
    return best


def _candidate_bases(
    data: Data, share: float, fibres: int | None
) -> tuple[dict[int, Array], dict[int, int]]:
    """Each mode's directions, as many as could be of use, and the fewest that could do."""
    axes = range(1, len(data.shape))
    spectra = {
        axis: leading(
            Unfolding(data, (axis,)) if fibres is None else sampled_fibres(data, axis, fibres),
            Keep(lose_share=share / (20 * len(axes))),
        )
        for axis in axes
    }

    def ranks_losing(part: float) -> dict[int, int]:
        return {
            axis: Keep(lose_share=part).count(
                np.append(found.values, found.discarded), found.energy
            )
            for axis, found in spectra.items()
        }

    # No mode may lose more than the whole budget, and an even split is always enough. Both
    # bounds get slack, as they may come from a sample.
    fewest = ranks_losing(1.3 * share)
    enough = ranks_losing(0.8 * share / len(axes))
    size = int(stored_numbers(data.shape, enough, skip_full=True))
    bases = {}
    for axis, found in spectra.items():
        per_rank = data.shape[0] * prod(fewest.values()) // fewest[axis]
        bases[axis] = found.vectors[:, : max(enough[axis], size // per_rank)]
    return bases, fewest


def _with_modes_left_alone(table: RankTable, data: Data) -> RankTable:
    """Add each mode's full rank, which loses no more than its largest candidate does."""
    short = [int(ranks[-1] < data.shape[axis]) for axis, ranks in table.ranks.items()]
    ranks = {axis: np.union1d(ranks, [data.shape[axis]]) for axis, ranks in table.ranks.items()}
    return RankTable(ranks, np.pad(table.errors, [(0, extra) for extra in short], mode="edge"))
