"""Concurrent Subspace Analysis: one orthonormal basis per mode, shared by all samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Literal

import numpy as np

from multilinear.algebra import kernels
from multilinear.algebra.backend import Backend, reshape
from multilinear.algebra.ranks import (
    RankRequest,
    check_max_error,
    check_ranks,
)
from multilinear.algebra.types import DOUBLE, Array, DType, Factors, Shape
from multilinear.errors import MultilinearError
from multilinear.models.modewise import ModewiseModel
from multilinear.models.quality import Quality
from multilinear.models.reducer import Decoder, require_consistent
from multilinear.solvers.compact import compact_fit
from multilinear.solvers.moments import Moments
from multilinear.solvers.rank_table import error_budget
from multilinear.solvers.spectrum import Keep, spectrum_of_gram
from multilinear.solvers.survey import needs_double, survey
from multilinear.solvers.sweep import Fit, identity_start, run_sweeps, stop_rule
from multilinear.sources.source import Source
from multilinear.sources.threads import own_cores

DEFAULT_MAX_ERROR = 0.05


@dataclass(frozen=True)
class SweepRecord:
    """One sweep. A mode that is left alone has a similarity of 1."""

    similarity: tuple[float, ...]
    relative_error: float


@dataclass(frozen=True, eq=False)
class CSAModel(ModewiseModel):
    quality: Quality
    history: tuple[SweepRecord, ...]
    converged: bool
    #: Whether the error asked for is too small for float32 results.
    always_double: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        # Nothing else in a file bears out the length of a mode that is left alone.
        quality = self.quality
        require_consistent(quality.n_elements == quality.n_samples * prod(self.sample_shape))

    @property
    def compression_ratio(self) -> float:
        count = self.quality.n_samples
        stored = count * self.n_features + sum(factor.size for factor in self.by_axis.values())
        return self.quality.n_elements / (stored + (0 if self.mean is None else self.mean.size))

    def precision(self, stored: DType) -> DType:
        return DOUBLE if self.always_double else super().precision(stored)

    def decoder(self, dtype: DType, backend: Backend) -> Decoder:
        factors, ranks = kernels.transposed(backend.put_factors(self.by_axis, dtype)), self.ranks
        mean = None if self.mean is None else backend.put(self.mean, dtype)

        def decode(features: Array, out: Array | None = None) -> Array:
            cores = reshape(kernels.cast(features, dtype), -1, *ranks)
            # With no factors, a copy: the caller's features must not change.
            samples = kernels.contract(cores if factors else cores + 0, factors, out)
            if mean is not None:
                samples += mean
            return samples

        return decode

    def history_rows(self) -> list[dict[str, Any]]:
        return [
            {"similarity": list(sweep.similarity), "relative_error": sweep.relative_error}
            for sweep in self.history
        ]

    def summary(self) -> dict[str, Any]:
        return {
            "n_samples": self.quality.n_samples,
            "sample_shape": self.sample_shape,
            "ranks": self.ranks,
            "centred": self.mean is not None,
            "iterations": len(self.history),
            "converged": self.converged,
            "history": self.history_rows(),
            **self.quality.summary(),
            "compression_ratio": self.compression_ratio,
        }


def fit_csa(
    source: Source,
    *,
    ranks: RankRequest | None = None,
    max_error: float | None = None,
    center: bool = False,
    init: Literal["auto", "identity"] = "auto",
    stop: Literal["objective", "similarity"] = "objective",
    tol: float | None = None,
    max_iter: int = 100,
) -> CSAModel:
    """Fit CSA to the samples along axis 0. `multilinear.CSA` describes the options."""
    sample_shape = source.shape[1:]
    by_mode = check_options(
        sample_shape,
        ranks=ranks,
        max_error=max_error,
        init=init,
        stop=stop,
        tol=tol,
        max_iter=max_iter,
    )
    rule = stop_rule(stop, tol, max_iter)
    with own_cores():
        surveyed = survey(source, center=center, max_error=max_error)
        data = surveyed.data

        def sweep(ranks: Mapping[int, int], bases: Factors | None = None) -> Fit:
            start = identity_start(data.shape, ranks) if init == "identity" else None
            return run_sweeps(data, ranks, rule, start, bases)

        if by_mode is None:
            budget = error_budget(max_error or DEFAULT_MAX_ERROR, surveyed.uncentred_energy)
            fit = compact_fit(data, budget, sweep)
        else:
            fit = sweep({mode + 1: rank for mode, rank in by_mode.items()})
        quality = Quality.of(surveyed, fit.squared_error)
    return _model(sample_shape, fit, data.mean, quality, needs_double(max_error))


def check_options(
    shape: Shape,
    *,
    ranks: RankRequest | None,
    max_error: float | None,
    init: str,
    stop: Literal["objective", "similarity"],
    tol: float | None,
    max_iter: int,
    **_: Any,
) -> dict[int, int] | None:
    """Refuse bad options for samples of `shape`, and give the rank of each reduced mode."""
    stop_rule(stop, tol, max_iter)
    check_max_error(max_error, ranks)
    if init not in ("auto", "identity"):
        raise MultilinearError(f"init must be 'auto' or 'identity', not {init!r}.")
    return None if ranks is None else check_ranks(ranks, shape)


def reduces_one_mode(ranks: RankRequest | None) -> bool:
    listed = ranks if isinstance(ranks, Sequence | np.ndarray) else []
    return sum(rank is not None for rank in listed) == 1


def csa_from_moments(moments: Moments, *, ranks: RankRequest, center: bool, **_: Any) -> CSAModel:
    """With one mode reduced, CSA is the leading eigenvectors of that mode's scatter."""
    ((mode, rank),) = check_ranks(ranks, moments.sample_shape).items()
    mean, scatter = moments.means[0], moments.scatter
    if not center:
        scatter = scatter + moments.n_samples * moments.scatter_of(moments.means)
    found = spectrum_of_gram(scatter, Keep(rank))
    fit = Fit.outright(mode + 1, found.vectors, found.discarded)
    quality = Quality.of_moments(moments, found.discarded)
    return _model(moments.sample_shape, fit, mean if center else None, quality, False)


def _model(shape: Shape, fit: Fit, mean: Array | None, quality: Quality, double: bool) -> CSAModel:
    axes = range(1, len(shape) + 1)
    history = tuple(
        SweepRecord(
            tuple(sweep.similarity.get(axis, 1.0) for axis in axes),
            replace(quality, squared_error=sweep.squared_error).relative_error,
        )
        for sweep in fit.history
    )
    factors = tuple(fit.factors.get(axis) for axis in axes)
    return CSAModel(shape, factors, mean, quality, history, fit.converged, double)
