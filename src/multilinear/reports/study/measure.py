"""Run every fit of a study, and lay the numbers out as tables."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from multilinear.decompose.rank_search import with_modes_left_alone
from multilinear.decompose.rank_table import cheapest, rank_table
from multilinear.decompose.sweeps import run_sweeps, sweep_once
from multilinear.engine.alternating import StopRule
from multilinear.engine.arrays import SINGLE, Array
from multilinear.engine.data import Data, sample_axes
from multilinear.engine.sources.source import Source
from multilinear.engine.spectrum import SUBSPACE, Keep, Spectrum, spectrum_of_gram
from multilinear.engine.survey import Survey, survey
from multilinear.reports.study import ladder, rivals
from multilinear.reports.study.convergence import PUBLISHED, convergence_tables, timed_fits
from multilinear.reports.study.design import Design, Ranks, Rows, ranks_text
from multilinear.reports.study.few_samples import errors_by_count
from multilinear.reports.study.scatters import Parts
from multilinear.subspaces.csa import CSAModel, fit_csa
from multilinear.subspaces.quality import Quality

#: Ranks, their squared error, and the numbers that they store.
Choice = tuple[Ranks, float, int]

#: The qualities for which ranks are recommended, in decibels.
QUALITIES = {"Rough": 25, "Fair": 30, "Good": 35, "Close": 40}
#: With so many training samples, the fit to all is so near theirs that one sweep forgets it.
ONE_SWEEP_FROM = 200
#: Float32 puts an error that is found by subtraction off by under this share of the energy.
ROUNDING = 5e-7


@dataclass(frozen=True, eq=False)
class Study:
    design: Design
    #: The samples, less their mean.
    centred: Data
    #: By the rank of the rows and columns.
    models: dict[int, CSAModel]
    #: By axis.
    spectra: dict[int, Spectrum]
    #: The centred samples' products with each other, unless they are too many.
    products: Array | None
    tables: dict[str, Rows]

    @property
    def source(self) -> Source:
        return self.centred.source

    @property
    def middle(self) -> CSAModel:
        return self.models[self.design.fitted[len(self.design.fitted) // 2]]


def run_convergence(source: Source, design: Design) -> dict[str, Rows]:
    return convergence_tables(design, {"published": timed_fits(source, design, **PUBLISHED)})


def run_study(
    source: Source, design: Design, names: Sequence[str], labels: Sequence[str], command: str
) -> Study:
    """`command` is the `fit` command for this source, without its ranks."""
    fits = timed_fits(source, design)
    rules = {"default": fits, "published": timed_fits(source, design, **PUBLISHED)}
    surveyed, parts = survey(source), Parts.of(source)
    centred, keep = parts.whole.centred, Keep(lose_share=1e-6)
    spectra = {a: spectrum_of_gram(parts.scatter(a), keep) for a in sample_axes(source.shape)}
    surveyed.data.record_energy(fits[design.fitted[0]].model.quality.energy)
    models = {rung: fit.model for rung, fit in fits.items()}
    if design.is_shared:
        models = _first_sweeps(surveyed, parts, design) | models
    study = Study(design, centred, models, spectra, rivals.products_of(centred), {})
    residuals = study.middle.residuals(source).to_array().tolist()
    tables = {
        "recommended": _recommended(study, surveyed, command),
        "errors": _errors(study, parts),
        **convergence_tables(design, rules),
        "spectra": [
            {"mode": name, "direction": index, "eigenvalue": value}
            for name, found in zip(design.mode_names, spectra.values(), strict=True)
            for index, value in enumerate(found.values.tolist(), 1)
        ],
        "samples": [
            {"name": name, "label": label, "error": error}
            for name, label, error in zip(names, labels, residuals, strict=True)
        ],
    }
    if parts.split:
        tables["few-samples"] = errors_by_count(centred, parts.split, design.low, study.products)
    return replace(study, tables=tables)


def _first_sweeps(surveyed: Survey, parts: Parts, design: Design) -> dict[int, CSAModel]:
    shape = design.sample_shape
    found = ladder.first_sweeps(parts.whole, parts.scatter(1), design.pairs)
    alone = [None] * (len(shape) - 2)
    return {
        rung: CSAModel(shape, (*pair, *alone), None, Quality.of(surveyed, error), (), False, False)
        for rung, (pair, error) in zip(design.ladder, found, strict=True)
    }


def _figures(quality: Quality, ratio: float) -> dict[str, float]:
    figures = quality.summary()
    return {
        "compression_ratio": ratio,
        **{k: figures[k] for k in ("relative_error", "rms_sample_error", "psnr", "peak")},
    }


def _errors(study: Study, parts: Parts) -> Rows:
    source, design, split = study.source, study.design, parts.split
    elements = prod(source.shape)
    numbers = {rung: round(elements / m.compression_ratio) for rung, m in study.models.items()}
    others = {
        "PCA": rivals.pca(parts, study.products, max(numbers.values())),
        "2DPCA": rivals.two_d_pca(parts),
        "SVD per image": rivals.per_image_svd(source, design, split),
    }
    held_out = dict(zip(design.ladder, _held_out_errors(study, parts), strict=False))
    rows = []

    def add(
        method: str, rung: int, size: str, stored: int, error: float, unseen: float | None
    ) -> None:
        whole = study.models[rung].quality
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
        error = study.models[rung].quality.squared_error
        add("CSA", rung, ranks_text(ranks), numbers[rung], error, held_out.get(rung))
        for name, rival in others.items():
            if count := rival.components_within(numbers[rung]):
                unseen = None if rival.held_out_errors is None else rival.held_out_errors[count]
                add(name, rung, str(count), rival.numbers(count), rival.errors[count], unseen)
    return rows


def _held_out_errors(study: Study, parts: Parts) -> list[float]:
    """At each rank, the held-out samples' error under a fit to the others."""
    if not parts.halves:
        return []
    if study.design.is_shared:
        seen, unseen = parts.halves
        found = ladder.first_sweeps(seen, seen.scatter(1), study.design.pairs)
        return ladder.errors_on(unseen, [pair for pair, _ in found])
    train, test = (replace(part.centred, mean=None) for part in parts.halves)
    return [_held_out_error(train, test, model) for model in study.models.values()]


def _held_out_error(train: Data, test: Data, whole: CSAModel) -> float:
    """The error on `test` of a fit to `train`, at the ranks of `whole`, the fit to both."""
    factors = dict(whole.by_axis)
    ranks = {axis: factor.shape[1] for axis, factor in factors.items()}
    if train.shape[0] < ONE_SWEEP_FROM:
        return test.residual(run_sweeps(train, ranks, StopRule()).factors)
    sweep_once(train, ranks, factors, SUBSPACE)
    return test.residual(factors)


def _recommended(study: Study, surveyed: Survey, command: str) -> Rows:
    rows = []
    for name, (ranks, error, stored) in _compact_ranks(surveyed, study.spectra).items():
        if study.design.is_shared:
            figures = _figures(Quality.of(surveyed, error), prod(study.source.shape) / stored)
        else:
            model = fit_csa(study.source, ranks=ranks)
            figures = _figures(model.quality, model.compression_ratio)
        text = ranks_text(ranks)
        rows.append(
            {"quality": name, "ranks": text, **figures, "command": f"{command} --ranks {text}"}
        )
    return rows


def _compact_ranks(surveyed: Survey, spectra: dict[int, Spectrum]) -> dict[str, Choice]:
    """The most compact choice for each quality, all read from one table."""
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
    # Where rounding is slight beside the budgets, allowing for it spares a pass that measures.
    margin = ROUNDING * data.energy * (data.dtype == SINGLE and finest > 100 * ROUNDING)
    table = rank_table(data, bases, fewest, data.energy if margin else min(budgets.values()))
    table = with_modes_left_alone(replace(table, errors=table.errors + margin), data)
    sizes, chosen = table.sizes(data.shape, skip_full=True), {}
    for name, budget in budgets.items():
        if (index := cheapest(sizes, table.errors <= budget)) is not None:
            ranks = table.choice(index).items()
            named = tuple(rank if rank < data.shape[axis] else None for axis, rank in ranks)
            chosen[name] = named, float(table.errors.flat[index]), int(sizes.flat[index])
    return chosen
