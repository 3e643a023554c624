"""Whole fits, as the `fit` command makes them: how they converge, and what they cost."""

import time
import tracemalloc
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from multilinear.engine.sources.source import Source
from multilinear.reports.study.design import Design, Ranks, Rows, ranks_text
from multilinear.subspaces.csa import CSAModel, fit_csa

PUBLISHED: dict[str, Any] = {"init": "identity", "stop": "similarity", "tol": 0.001}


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


def timed_fits(source: Source, design: Design, **options: Any) -> dict[int, Timed]:
    return {rung: _timed_fit(source, design.ladder[rung], **options) for rung in design.fitted}


def _timed_fit(source: Source, ranks: Ranks, **options: Any) -> Timed:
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


def convergence_tables(design: Design, rules: Mapping[str, Mapping[int, Timed]]) -> dict[str, Rows]:
    """`rules` holds the fits by the "published" rule, and by any other whose costs are wanted."""
    published, reduced = rules["published"], design.ladder[design.fitted[0]]
    modes = [(mode, name) for mode, name in enumerate(design.mode_names) if reduced[mode]]
    sweeps = [
        {
            "ranks": ranks_text(design.ladder[rung]),
            **{name: fit.sweeps_needed(mode) for mode, name in modes},
            "sweeps": len(fit.model.history),
            "rms_sample_error": fit.model.quality.rms_sample_error,
        }
        for rung, fit in published.items()
    ]
    similarity = [
        {"rank": rung, "mode": name, "sweep": number, "similarity": sweep.similarity[mode]}
        for rung, fit in published.items()
        for mode, name in modes
        for number, sweep in enumerate(fit.model.history, 1)
    ]
    costs = [
        {
            "rank": rung,
            "rule": rule,
            "sweeps": len(fits[rung].model.history),
            "seconds": fits[rung].seconds,
            "megabytes": fits[rung].peak_bytes / 1e6,
        }
        for rung in design.fitted
        for rule, fits in rules.items()
    ]
    return {"sweeps": sweeps, "similarity": similarity, "costs": costs}
