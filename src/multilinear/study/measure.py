"""Run every fit of a study, and lay the numbers out as tables."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from multilinear.algebra.types import Array
from multilinear.models.csa import CSAModel, fit_csa
from multilinear.models.quality import Quality
from multilinear.solvers.data import Data
from multilinear.solvers.survey import survey
from multilinear.sources.source import Source
from multilinear.sources.threads import own_cores
from multilinear.study import ladder, rivals
from multilinear.study.design import Design, ranks_text
from multilinear.study.ladder import Timed

Rows = list[dict[str, Any]]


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
    with own_cores():
        surveyed = survey(source)
        fits = {rung: ladder.timed_fit(source, ranks) for rung, ranks in design.ladder.items()}
        published = {
            rung: ladder.timed_fit(source, ranks, **ladder.PUBLISHED)
            for rung, ranks in design.ladder.items()
        }
        spectra = ladder.mode_spectra(surveyed.data)
        values = {name: spectra[axis].values for axis, name in enumerate(design.mode_names, 1)}
        study = Study(design, source, fits, published, values, {})
        recommended = [
            {
                "quality": name,
                "ranks": ranks_text(ranks),
                **_figures(
                    (model := fit_csa(source, ranks=ranks)).quality, model.compression_ratio
                ),
                "command": f"{command} --ranks {ranks_text(ranks)}",
            }
            for name, ranks in ladder.recommended_ranks(surveyed, spectra).items()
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
        held_out = ladder.held_out_errors(train, test, design.ladder.values())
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
