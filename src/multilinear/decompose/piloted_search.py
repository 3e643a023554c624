"""The search for ranks in a large collection, in about three passes.

A few samples forecast the ranks. Sweeps of all the data start there, and adjust the ranks as they
go: an update gives the error at every rank of its own mode, and so a better forecast for all modes.
The result is cut from the last update, so its error rests on no sample.
"""

from collections.abc import Mapping
from contextlib import suppress
from math import inf

import numpy as np

from multilinear.decompose.hosvd import SHORT_MODE
from multilinear.decompose.pilot import (
    LARGEST_ERROR,
    MisleadingSampleError,
    pilot_order,
    pilot_sample,
    require_weak_coupling,
)
from multilinear.decompose.rank_search import candidate_bases, reduced, with_modes_left_alone
from multilinear.decompose.rank_table import (
    RankTable,
    candidate_ranks,
    cheapest,
    error_budget,
    rank_table,
    stored_numbers,
)
from multilinear.decompose.sweeps import Fit, gain_over, lost_by, sweep_once
from multilinear.engine.arrays import Array, Shape
from multilinear.engine.audit import Audit
from multilinear.engine.data import Data, sample_axes
from multilinear.engine.progress import stage
from multilinear.engine.spectrum import SUBSPACE, Keep, Spectrum, spectrum_of_gram

#: Finer errors reach directions that a float32 Gram matrix does not resolve.
FINEST_ERROR = 3e-3
#: Another update must promise to save this share of the size.
WORTH_AN_UPDATE = 0.015
#: The sweeps have settled once an update gains less than this share of the squared error.
SMALL_GAIN = 1e-3
#: An update still serves when the other ranks have changed by a factor between these.
LEAST_CHANGE, MOST_CHANGE = 0.7, 1.2
#: Bases leave the samples that they came from about this share of what they leave others.
FLATTERY = 0.85
MOST_SWEEPS = 4
#: The first ranks aim at this share of the budget, since a near miss costs another pass.
CAUTION = 0.995
#: At lower ranks one step changes the fit too much for a forecast.
LEAST_RANK = 5


def smallest_fit_by_pilot(data: Data, max_error: float) -> Fit | None:
    """As `smallest_fit`. None if the data is too small for a pilot, or the pilot misleads."""
    axes = pilot_order(data.shape, dict.fromkeys(sample_axes(data.shape), 1))
    has_long_modes = len(axes) > 1 and data.shape[axes[1]] > SHORT_MODE
    if not has_long_modes or not FINEST_ERROR <= max_error <= LARGEST_ERROR:
        return None
    if (sample := pilot_sample(data, axes, times=2)) is None:
        return None
    with suppress(MisleadingSampleError), stage("Choosing ranks"):
        return _swept(data, *_forecast(sample, data.shape, max_error), max_error)
    return None


def _forecast(sample: Data, shape: Shape, max_error: float) -> tuple[dict[int, int], Audit]:
    """The ranks that the samples need, in the order to sweep them, and the pilot's factor."""
    budget = error_budget(max_error, sample.uncentred_energy)
    if not 0 < budget < sample.energy:
        raise MisleadingSampleError
    bases, fewest = candidate_bases(sample, FLATTERY * budget / sample.energy)
    table = with_modes_left_alone(rank_table(sample, bases, fewest, budget), sample)
    ranks = reduced(_smallest_within(table, shape, FLATTERY * budget), shape)
    if len(order := pilot_order(shape, ranks)) < 2 or min(ranks[a] for a in order[:2]) < LEAST_RANK:
        raise MisleadingSampleError
    first, *others = order
    audit = Audit(first, bases[first][:, : ranks[first]])
    in_turn = sorted((*others, first), key=lambda axis: shape[axis] <= SHORT_MODE)
    return {axis: ranks[axis] for axis in in_turn}, audit


def _swept(data: Data, ranks: Mapping[int, int], audit: Audit, max_error: float) -> Fit:
    """Update the modes in the order of `ranks`, each time at the ranks that look best."""
    shape, first_factors = data.shape, {audit.axis: audit.factor}
    updates = sweep_once(data, ranks, first_factors, SUBSPACE, audit)
    spectra = {axis: _whole(found) for axis, found in updates.items()}
    budget = error_budget(max_error, data.uncentred_energy)
    pilot_gain = gain_over(updates[audit.axis], audit.factor)
    error = lost_by(data, [*updates.values()][-1])
    likely = _likely_ranks(spectra, ranks, error, shape, CAUTION * budget)
    best, least_size = None, inf
    # The ranks at each mode's last update. Those that leant on the pilot do not count.
    updated_at = dict.fromkeys([*ranks][[*ranks].index(audit.axis) :], ranks)
    for axis in list(ranks) * MOST_SWEEPS:
        factors = _cut(spectra, likely)
        previous = factors[axis]
        update = sweep_once(data, {axis: likely[axis]}, factors, SUBSPACE)[axis]
        spectra[axis], gain = _whole(update), gain_over(update, previous)
        if axis not in updated_at:
            require_weak_coupling(pilot_gain, gain)
        updated_at[axis] = likely
        error = lost_by(data, update)
        # At the other ranks of this one mode, the errors are no forecast.
        errors = error + _changes(spectra[axis], likely[axis])
        found = likely | {axis: min(shape[axis], 1 + int(np.sum(errors > budget)))}
        size = float(stored_numbers(shape, found, skip_full=True))
        has_settled = gain <= SMALL_GAIN * error and _serves(updated_at, found, shape)
        if has_settled and errors[-1] <= budget and size < least_size:
            factors = _cut(spectra, reduced(found, shape))
            lost = data.lost_energy(factors, float(errors[found[axis] - 1]), update.steadiness)
            if lost <= budget:
                best, least_size = Fit.outright(factors, lost), size
        likely = _likely_ranks(spectra, likely, error, shape, budget)
        if stored_numbers(shape, likely, skip_full=True) > (1 - WORTH_AN_UPDATE) * least_size:
            break
    if best is None:
        raise MisleadingSampleError
    return best


def _serves(
    updated_at: Mapping[int, Mapping[int, int]], ranks: Mapping[int, int], shape: Shape
) -> bool:
    """Whether every mode has been updated with the long modes near enough to their `ranks`."""
    return all(
        axis in updated_at and LEAST_CHANGE <= rank / updated_at[axis][other] <= MOST_CHANGE
        for axis in ranks
        for other, rank in ranks.items()
        if other != axis and shape[other] > SHORT_MODE
    )


def _cut(spectra: Mapping[int, Spectrum], ranks: Mapping[int, int]) -> dict[int, Array]:
    return {axis: spectra[axis].vectors[:, :rank].copy() for axis, rank in ranks.items()}


def _whole(update: Spectrum) -> Spectrum:
    if update.gram is None:
        raise MisleadingSampleError
    return spectrum_of_gram(update.gram, Keep(len(update.gram)))


def _changes(spectrum: Spectrum, rank: int) -> Array:
    """What each rank of a mode, from 1 up, loses beyond what `rank` loses."""
    kept = np.cumsum(spectrum.values)
    return np.asarray(kept[rank - 1] - kept)


def _likely_ranks(
    spectra: Mapping[int, Spectrum],
    ranks: Mapping[int, int],
    squared_error: float,
    shape: Shape,
    budget: float,
) -> dict[int, int]:
    """The best ranks near `ranks`, if the modes' changes to the error there simply add up."""
    choices = candidate_ranks(
        {a: (max(1, ranks[a] // 2), min(shape[a], 2 * ranks[a] + 8)) for a in sorted(ranks)}
    )
    errors = np.array(squared_error)
    for axis, grid in zip(choices, np.ix_(*choices.values()), strict=True):
        errors = errors + _changes(spectra[axis], ranks[axis])[grid - 1]
    return _smallest_within(RankTable(choices, errors), shape, budget)


def _smallest_within(table: RankTable, shape: Shape, budget: float) -> dict[int, int]:
    index = cheapest(table.sizes(shape, skip_full=True), table.errors <= budget)
    if index is None:
        raise MisleadingSampleError
    return table.choice(index)
