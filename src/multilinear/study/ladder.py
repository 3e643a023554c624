"""CSA at each rank: on all the samples, under the published rule, and on held-out samples."""

import time
import tracemalloc
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from multilinear.algebra.types import Array
from multilinear.models.csa import CSAModel, fit_csa
from multilinear.solvers.compact import with_modes_left_alone
from multilinear.solvers.data import Data, sample_axes
from multilinear.solvers.rank_table import cheapest, rank_table
from multilinear.solvers.spectrum import SUBSPACE, Keep, Spectrum, leading
from multilinear.solvers.survey import Survey
from multilinear.solvers.sweep import StopRule, run_sweeps
from multilinear.solvers.unfolding import Unfolding
from multilinear.sources.source import Source
from multilinear.study.design import Ranks

PUBLISHED: dict[str, Any] = {"init": "identity", "stop": "similarity", "tol": 0.001}
#: The qualities for which ranks are recommended, in decibels.
QUALITIES = {"Rough": 25, "Fair": 30, "Good": 35, "Close": 40}


@dataclass(frozen=True, eq=False)
class Timed:
    model: CSAModel
    seconds: float
    #: The most that was allocated at once, beyond the input.
    peak_bytes: int

    def sweeps_needed(self, mode: int) -> int | None:
        """The sweep from which this mode's similarity stayed above the bar, if it did."""
        values = [sweep.similarity[mode] for sweep in self.model.history]
        unsettled = [n for n, value in enumerate(values, 1) if value <= 1 - PUBLISHED["tol"]]
        last = max(unsettled, default=0)
        return last + 1 if last < len(values) else None


def timed_fit(source: Source, ranks: Ranks, **options: Any) -> Timed:
    """Exactly the fit that the `fit` command makes."""
    traced = tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        tracemalloc.reset_peak()
        before, start = tracemalloc.get_traced_memory()[0], time.perf_counter()
        model = fit_csa(source, ranks=ranks, **options)
        return Timed(
            model, time.perf_counter() - start, tracemalloc.get_traced_memory()[1] - before
        )
    finally:
        if not traced:
            tracemalloc.stop()


def held_out_errors(train: Data, test: Data, ladder: Iterable[Ranks]) -> dict[Ranks, float]:
    errors = {}
    for ranks in ladder:
        by_axis = {axis: rank for axis, rank in enumerate(ranks, 1) if rank is not None}
        errors[ranks] = test.residual(run_sweeps(train, by_axis, StopRule()).factors)
    return errors


def mode_spectra(data: Data) -> dict[int, Spectrum]:
    keep = Keep(lose_share=1e-6)
    return {a: leading(Unfolding(data, (a,)), keep, SUBSPACE) for a in sample_axes(data.shape)}


def recommended_ranks(surveyed: Survey, spectra: dict[int, Spectrum]) -> dict[str, Ranks]:
    """The most compact ranks for each quality, all read from one table."""
    data, span = surveyed.data, surveyed.peak
    budgets = {
        name: np.prod(data.shape, dtype=float) * span**2 / 10 ** (db / 10)
        for name, db in QUALITIES.items()
    }
    finest, coarsest = (pick(budgets.values()) / (data.energy or 1) for pick in (min, max))

    def count(found: Spectrum, share: float) -> int:
        values: Array = np.append(found.values, found.discarded)
        return min(len(found.values), Keep(lose_share=share).count(values, found.energy))

    bases = {a: s.vectors[:, : count(s, finest / 4 / len(spectra))] for a, s in spectra.items()}
    fewest = {axis: count(found, coarsest) for axis, found in spectra.items()}
    table = with_modes_left_alone(rank_table(data, bases, fewest, min(budgets.values())), data)
    sizes, chosen = table.sizes(data.shape, skip_full=True), {}
    for name, budget in budgets.items():
        if (index := cheapest(sizes, table.errors <= budget)) is not None:
            ranks = table.choice(index).items()
            chosen[name] = tuple(rank if rank < data.shape[axis] else None for axis, rank in ranks)
    return chosen
