"""The search for ranks in a large collection, in two passes.

The first gives each mode's leading directions from a sample of its fibres. The second projects all
the data on them, and so gives the error of every choice of ranks, which rests on no sample.
"""

from collections.abc import Mapping

import numpy as np

from multilinear.decompose.hosvd import SHORT_MODE
from multilinear.decompose.pilot import (
    LARGEST_ERROR,
    LARGEST_GAIN,
    fibre_step,
    pilot_order,
    sampled_grams,
    suits_pilot,
)
from multilinear.decompose.rank_search import (
    Sweeper,
    reduced,
    tried_by_sweeps,
    with_modes_left_alone,
)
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
#: Sweeps are made only if they could save this share of the size.
WORTH_SWEEPS = 0.02
#: Where slightly better bases would save this share, the spectra are too flat for a sample.
LARGEST_SAVING = 0.12
#: Sweeps are taken to gain this share of the squared error, and a rank over its fibres besides.
LIKELY_GAIN = 0.005


def smallest_fit_by_pilot(data: Data, max_error: float, sweep: Sweeper) -> Fit | None:
    """As `smallest_fit`. None if the data does not suit a pilot, or the pilot misleads."""
    shape = data.shape
    axes = pilot_order(shape, dict.fromkeys(sample_axes(shape), 1))
    if not (suits_pilot(data, axes) and FINEST_ERROR <= max_error <= LARGEST_ERROR):
        return None
    with stage("Choosing ranks"):
        spectra = _sampled_spectra(data)
        # No pass has measured the data's energy yet, so the sample's stands in for it.
        energy = spectra[axes[0]].energy
        forecast = error_budget(max_error, energy + data.energy_of_mean)
        if not 0 < forecast < energy:
            return None
        fewest, roomy = _rank_spans(spectra, shape, forecast)
        bases = _cut(spectra, roomy)
        audits = [Audit(a, bases[a]) for a in reduced(roomy, shape) if shape[a] > SHORT_MODE]
        # The errors are reported as they stand, so they must be ten times as precise as usual.
        table = with_modes_left_alone(rank_table(data, bases, fewest, forecast / 10, audits), data)
    budget = error_budget(max_error, data.uncentred_energy)
    sizes = table.sizes(shape, skip_full=True)
    if (index := cheapest(sizes, table.errors <= budget)) is None:
        return None
    hoped = sizes[table.errors <= (1 + LARGEST_GAIN) * budget].min()
    if hoped < (1 - LARGEST_SAVING) * sizes.flat[index]:
        return None
    ranks, error = table.choice(index), float(table.errors.flat[index])
    for audit in audits:
        sampled = spectra[audit.axis]
        if not audit.confirms(sampled.gram, sampled.values[ranks[audit.axis] - 1]):
            return None
    # The table gives only a bound for a mode left alone, and is too coarse for a tiny error.
    is_precise = 2 * error > budget and all(ranks[axis] <= roomy[axis] for axis in ranks)
    factors = _cut(spectra, ranks := reduced(ranks, shape))
    best = Fit.outright(factors, error if is_precise else data.residual(factors))
    gain = LIKELY_GAIN + max((r / _fibres(shape[a]) for a, r in ranks.items()), default=0)
    return tried_by_sweeps(
        data, table, budget, lambda ranks: sweep(ranks, {}), best, 1 + gain, WORTH_SWEEPS
    )


def _fibres(length: int) -> int:
    return min(MOST_FIBRES, max(FEWEST_FIBRES, FIBRES_PER_ENTRY * length))


def _cut(spectra: Mapping[int, Spectrum], ranks: Mapping[int, int]) -> dict[int, Array]:
    return {axis: spectra[axis].vectors[:, :rank].copy() for axis, rank in ranks.items()}


def _sampled_spectra(data: Data) -> dict[int, Spectrum]:
    shape, axes = data.shape, sample_axes(data.shape)
    grams = sampled_grams(data, {a: fibre_step(shape, a, _fibres(shape[a])) for a in axes})
    spectra = run_map(lambda axis: spectrum_of_gram(grams[axis], Keep(shape[axis])), axes)
    return dict(zip(axes, spectra, strict=True))


def _rank_spans(
    spectra: Mapping[int, Spectrum], shape: Shape, budget: float
) -> tuple[dict[int, int], dict[int, int]]:
    """Each mode's least rank that could do, and a little over the one that is likely to be best.

    That forecast adds up the modes' losses, and so counts twice what two of them both lose.
    """
    tails = {axis: _tails(found) for axis, found in spectra.items()}
    fewest, most = (
        {axis: 1 + int(np.sum(tail > share * budget)) for axis, tail in tails.items()}
        for share in (1.2, 0.05 / len(tails))
    )
    choices = candidate_ranks({axis: (fewest[axis], most[axis]) for axis in tails})
    grids = zip(tails.values(), np.ix_(*choices.values()), strict=True)
    table = RankTable(choices, np.asarray(sum(tail[grid - 1] for tail, grid in grids)))
    index = cheapest(table.sizes(shape, skip_full=False), table.errors <= budget)
    assert index is not None
    return fewest, {
        axis: min(shape[axis], int(ROOM * rank) + 2 if shape[axis] > SHORT_MODE else shape[axis])
        for axis, rank in table.choice(index).items()
    }


def _tails(spectrum: Spectrum) -> Array:
    """What each rank of a mode loses, from 1 up."""
    return np.append(np.cumsum(spectrum.values[:0:-1])[::-1], 0.0)
