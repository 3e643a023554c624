"""The search for ranks in a large collection, in two passes.

The first gives each mode's leading directions from a sample of its fibres. The second projects all
the data on them, and so gives the error of every choice of ranks, which rests on no sample.
"""

from collections.abc import Mapping

import numpy as np

from multilinear.decompose.hosvd import SHORT_MODE
from multilinear.decompose.pilot import (
    LARGEST_ERROR,
    fibre_step,
    pilot_order,
    sampled_grams,
    suits_pilot,
)
from multilinear.decompose.rank_search import reduced, with_modes_left_alone
from multilinear.decompose.rank_table import (
    RankTable,
    candidate_ranks,
    cheapest,
    error_budget,
    rank_table,
)
from multilinear.decompose.sweeps import Fit
from multilinear.engine.arrays import Array, Shape
from multilinear.engine.audit import Audit
from multilinear.engine.data import Data, sample_axes
from multilinear.engine.progress import stage
from multilinear.engine.spectrum import Keep, Spectrum, spectrum_of_gram
from multilinear.engine.threads import run_map

#: Finer errors reach directions that a float32 Gram matrix does not resolve.
FINEST_ERROR = 3e-3
#: A mode's sample has this many fibres for each entry of a fibre, within these bounds.
FIBRES_PER_ENTRY, FEWEST_FIBRES, MOST_FIBRES = 128, 32_000, 160_000
#: The bases have this many directions over the forecast ranks, which err on the high side.
ROOM = 1.03
#: Sweeps are made only if they could save this share of the size by gaining this of the error.
WORTH_SWEEPS, LIKELY_GAIN = 0.02, 0.005


def smallest_fit_by_pilot(data: Data, max_error: float) -> Fit | None:
    """As `smallest_fit`. None if the data does not suit a pilot, or the pilot falls short."""
    shape = data.shape
    axes = pilot_order(shape, dict.fromkeys(sample_axes(shape), 1))
    if not (suits_pilot(data, axes) and FINEST_ERROR <= max_error <= LARGEST_ERROR):
        return None
    with stage("Choosing ranks"):
        spectra = _sampled_spectra(data)
        # The sample's own energy, as no pass has measured the data's yet.
        offset = 0.0 if data.mean is None else shape[0] * float(np.vdot(data.mean, data.mean))
        forecast = error_budget(max_error, spectra[axes[0]].energy + offset)
        if not 0 < forecast < spectra[axes[0]].energy:
            return None
        roomy = _roomy_ranks(spectra, shape, forecast)
        bases = {axis: spectra[axis].vectors[:, :rank].copy() for axis, rank in roomy.items()}
        audits = [Audit(axis, bases[axis]) for axis in reduced(roomy, shape)]
        audits = [audit for audit in audits if shape[audit.axis] > SHORT_MODE]
        fewest = {
            axis: rank // 2 + 1 if shape[axis] > SHORT_MODE else 1 for axis, rank in roomy.items()
        }
        table = rank_table(data, bases, fewest, forecast / 10, audits)
    budget = error_budget(max_error, data.uncentred_energy)
    table = with_modes_left_alone(table, data)
    sizes = table.sizes(shape, skip_full=True)
    best, after_sweeps = (
        cheapest(sizes, table.errors <= budget * gain) for gain in (1, 1 + LIKELY_GAIN)
    )
    if best is None or sizes.flat[after_sweeps] < (1 - WORTH_SWEEPS) * sizes.flat[best]:
        return None
    ranks = table.choice(best)
    for audit in audits:
        sampled = spectra[audit.axis]
        if not audit.confirms(sampled.gram, sampled.values[ranks[audit.axis] - 1]):
            return None
    factors = {
        axis: spectra[axis].vectors[:, :r].copy() for axis, r in reduced(ranks, shape).items()
    }
    error = float(table.errors.flat[best])
    return Fit.outright(factors, error if 2 * error > budget else data.lost_energy(factors, error))


def _sampled_spectra(data: Data) -> dict[int, Spectrum]:
    shape, axes = data.shape, sample_axes(data.shape)
    counts = np.clip(FIBRES_PER_ENTRY * np.array(shape), FEWEST_FIBRES, MOST_FIBRES)
    grams = sampled_grams(data, {axis: fibre_step(shape, axis, counts[axis]) for axis in axes})
    spectra = run_map(lambda axis: spectrum_of_gram(grams[axis], Keep(shape[axis])), axes)
    return dict(zip(axes, spectra, strict=True))


def _roomy_ranks(spectra: Mapping[int, Spectrum], shape: Shape, budget: float) -> dict[int, int]:
    """A little over the ranks that would be best if no energy were lost in two modes at once."""
    tails = {axis: _tails(found) for axis, found in spectra.items()}
    least = budget / (20 * len(tails))
    choices = candidate_ranks(
        {a: (1 + np.sum(tail > budget), 1 + np.sum(tail > least)) for a, tail in tails.items()}
    )
    grids = zip(tails.values(), np.ix_(*choices.values()), strict=True)
    table = RankTable(choices, np.asarray(sum(tail[grid - 1] for tail, grid in grids)))
    index = cheapest(table.sizes(shape, skip_full=False), table.errors <= budget)
    assert index is not None
    return {
        axis: min(shape[axis], int(ROOM * rank) + 2 if shape[axis] > SHORT_MODE else shape[axis])
        for axis, rank in table.choice(index).items()
    }


def _tails(spectrum: Spectrum) -> Array:
    """What each rank of a mode loses, from 1 up."""
    return np.append(np.cumsum(spectrum.values[:0:-1])[::-1], 0.0)
