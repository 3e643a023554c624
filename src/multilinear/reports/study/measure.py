"""Run every fit of a study, and lay the numbers out as tables."""

import time
import tracemalloc
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from multilinear.decompose.rank_search import with_modes_left_alone
from multilinear.decompose.rank_table import cheapest, rank_table
from multilinear.decompose.sweeps import run_sweeps, sweep_once
from multilinear.engine.alternating import StopRule
from multilinear.engine.arrays import Array
from multilinear.engine.data import Data, sample_axes
from multilinear.engine.sources.source import Source
from multilinear.engine.spectrum import SUBSPACE, Keep, Spectrum, leading
from multilinear.engine.survey import Survey, survey
from multilinear.engine.unfolding import Unfolding
from multilinear.reports.study import rivals
from multilinear.reports.study.design import Design, Ranks, ranks_text
from multilinear.subspaces.csa import CSAModel, fit_csa
from multilinear.subspaces.quality import Quality

Rows = list[dict[str, Any]]

PUBLISHED: dict[str, Any] = {"init": "identity", "stop": "similarity", "tol": 0.001}
#: The qualities for which ranks are recommended, in decibels.
QUALITIES = {"Rough": 25, "Fair": 30, "Good": 35, "Close": 40}
#: With so many training samples, the fit to all is so near theirs that one sweep forgets it.
ONE_SWEEP_FROM = 200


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


@dataclass(frozen=True, eq=False)
class Study:
    design: Design
    source: Source
    #: By the rank of the rows and columns.
    fits: dict[int, Timed]
    published: dict[int, Timed]
    spectra: dict[str, Array]
    tables: dict[str, Rows]

    @property
    def middle(self) -> CSAModel:
        return list(self.fits.values())[len(self.fits) // 2].model


def run_study(
    source: Source, design: Design, names: Sequence[str], labels: Sequence[str], command: str
) -> Study:
    """`command` is the `fit` command for this source, without its ranks."""
    surveyed = survey(source)
    fits = {rung: timed_fit(source, ranks) for rung, ranks in design.ladder.items()}
    published = {
        rung: timed_fit(source, ranks, **PUBLISHED) for rung, ranks in design.ladder.items()
    }
    spectra = mode_spectra(surveyed.data)
    values = {name: spectra[axis].values for axis, name in enumerate(design.mode_names, 1)}
    study = Study(design, source, fits, published, values, {})
    recommended = [
        {
            "quality": name,
            "ranks": ranks_text(ranks),
            **_figures((model := fit_csa(source, ranks=ranks)).quality, model.compression_ratio),
            "command": f"{command} --ranks {ranks_text(ranks)}",
        }
        for name, ranks in recommended_ranks(surveyed, spectra).items()
    ]
    residuals = study.middle.residuals(source).to_array().tolist()
    tables = {
        "recommended": recommended,
        "errors": _errors(study, surveyed.data),
        "sweeps": _sweeps(study),
        "similarity": _similarity(study),
        "costs": _costs(study),
        "spectra": [
            {"mode": name, "direction": index, "eigenvalue": value}
            for name, found in values.items()
            for index, value in enumerate(found.tolist(), 1)
        ],
        "samples": [
            {"name": name, "label": label, "error": error}
            for name, label, error in zip(names, labels, residuals, strict=True)
        ],
    }
    return replace(study, tables=tables)


def _figures(quality: Quality, ratio: float) -> dict[str, float]:
    figures = quality.summary()
    return {
        "compression_ratio": ratio,
        **{k: figures[k] for k in ("relative_error", "rms_sample_error", "psnr", "peak")},
    }


def _errors(study: Study, data: Data) -> Rows:
    source, design = study.source, study.design
    split, elements = rivals.split_of(source.shape[0]), prod(source.shape)
    numbers = {
        rung: round(elements / fit.model.compression_ratio) for rung, fit in study.fits.items()
    }
    centred = survey(source, center=True).data
    others = {
        "PCA": rivals.pca(centred, split, max(numbers.values())),
        "2DPCA": rivals.two_d_pca(centred, split),
        "SVD per image": rivals.per_image_svd(source, design, split),
    }
    held_out = {}
    if split:
        train, test = (Data(source.subset(rows), data.dtype) for rows in (split.train, split.test))
        held_out = {
            ranks: held_out_error(train, test, study.fits[rung].model)
            for rung, ranks in design.ladder.items()
        }
    rows = []

    def add(
        method: str, rung: int, size: str, stored: int, error: float, unseen: float | None
    ) -> None:
        whole = study.fits[rung].model.quality
        row = {"method": method, "rank": rung, "size": size, "stored_numbers": stored}
        row |= _figures(replace(whole, squared_error=float(error)), elements / stored)
        if split and unseen is not None:
            count = len(split.test)
            quality = Quality(
                float(unseen), 0, count, count * prod(source.shape[1:]), whole.full_range
            )
            row |= {
                "held_out_rms_sample_error": quality.rms_sample_error,
                "held_out_psnr": quality.psnr,
            }
        rows.append(row)

    for rung, ranks in design.ladder.items():
        error = study.fits[rung].model.quality.squared_error
        add("CSA", rung, ranks_text(ranks), numbers[rung], error, held_out.get(ranks))
        for name, rival in others.items():
            if count := rival.components_within(numbers[rung]):
                unseen = None if rival.held_out_errors is None else rival.held_out_errors[count]
                add(name, rung, str(count), rival.numbers(count), rival.errors[count], unseen)
    return rows


def _reduced_modes(study: Study) -> list[tuple[int, str]]:
    ranks = next(iter(study.design.ladder.values()))
    return [(mode, name) for mode, name in enumerate(study.design.mode_names) if ranks[mode]]


def _sweeps(study: Study) -> Rows:
    return [
        {
            "ranks": ranks_text(study.design.ladder[rung]),
            **{name: fit.sweeps_needed(mode) for mode, name in _reduced_modes(study)},
            "sweeps": len(fit.model.history),
            "rms_sample_error": fit.model.quality.rms_sample_error,
        }
        for rung, fit in study.published.items()
    ]


def _similarity(study: Study) -> Rows:
    return [
        {"rank": rung, "mode": name, "sweep": number, "similarity": sweep.similarity[mode]}
        for rung, fit in study.published.items()
        for mode, name in _reduced_modes(study)
        for number, sweep in enumerate(fit.model.history, 1)
    ]


def _costs(study: Study) -> Rows:
    return [
        {
            "rank": rung,
            "rule": rule,
            "sweeps": len(fits[rung].model.history),
            "seconds": fits[rung].seconds,
            "megabytes": fits[rung].peak_bytes / 1e6,
        }
        for rung in study.fits
        for rule, fits in (("default", study.fits), ("published", study.published))
    ]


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


def held_out_error(train: Data, test: Data, whole: CSAModel) -> float:
    """The error on `test` of a fit to `train`, at the ranks of `whole`, the fit to both."""
    factors = dict(whole.by_axis)
    ranks = {axis: factor.shape[1] for axis, factor in factors.items()}
    if train.shape[0] < ONE_SWEEP_FROM:
        return test.residual(run_sweeps(train, ranks, StopRule()).factors)
    sweep_once(train, ranks, factors, SUBSPACE)
    return test.residual(factors)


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
