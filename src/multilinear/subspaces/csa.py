"""Concurrent Subspace Analysis (Xu, Yan, Zhang, Lin, Zhang and Huang, 2008).

Find one orthonormal U_k per mode, shared by all samples X_i, that minimises Σ ‖X_i - P(X_i)‖²,
where P multiplies each mode k by U_k U_kᵀ. Given the others, the best U_k holds the leading
eigenvectors of the mode-k scatter of the samples projected on them. `run_sweeps` alternates that.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Literal

import numpy as np

from multilinear.decompose.noise import signal_ranks
from multilinear.decompose.piloted_search import smallest_fit_by_pilot
from multilinear.decompose.rank_search import smallest_fit
from multilinear.decompose.rank_table import error_budget
from multilinear.decompose.sweeps import Fit, run_sweeps
from multilinear.engine import kernels
from multilinear.engine.alternating import Criterion, StopRule, stop_rule
from multilinear.engine.arrays import DOUBLE, Array, Backend, DType, Factors, Shape, reshape
from multilinear.engine.moments import Moments
from multilinear.engine.ranks import RankRequest, check_max_error, check_ranks, is_auto
from multilinear.engine.sources.source import Source
from multilinear.engine.spectrum import Keep, spectrum_of_gram
from multilinear.engine.survey import needs_double, survey
from multilinear.errors import MultilinearError, require_consistent
from multilinear.subspaces.quality import Quality
from multilinear.subspaces.reducer import Decoder, ModewiseModel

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
        # Nothing else in a file confirms the length of a mode that is left alone.
        elements = self.quality.n_samples * prod(self.sample_shape)
        require_consistent(self.quality.n_elements == elements, "quality")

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
    stop: Criterion = "objective",
    tol: float | None = None,
    max_iter: int = 100,
) -> CSAModel:
    """Fit CSA to the samples along axis 0. `multilinear.CSA` describes the options."""
    shape, rule = source.shape[1:], stop_rule(stop, tol, max_iter)
    by_mode = check_options(shape, ranks, max_error, init, stop, tol, max_iter)
    surveyed = survey(source, center=center, max_error=max_error)
    data = surveyed.data

    def sweep(ranks: Mapping[int, int], bases: Factors | None = None) -> Fit:
        start = _identity_start(data.shape, ranks) if init == "identity" else None
        return run_sweeps(data, ranks, rule, start, bases)

    if is_auto(ranks):
        fit = sweep(signal_ranks(data, first_axis=1))
    elif by_mode is None:
        bound = max_error or DEFAULT_MAX_ERROR
        is_default = init == "auto" and rule == StopRule()
        quick = smallest_fit_by_pilot(data, bound, sweep) if is_default else None
        fit = quick or smallest_fit(data, error_budget(bound, data.uncentred_energy), sweep)
    else:
        fit = sweep({mode + 1: rank for mode, rank in by_mode.items()})
    quality = Quality.of(surveyed, fit.squared_error)
    return _model(shape, fit, data.mean, quality, needs_double(max_error))


def csa_from_moments(moments: Moments, *, ranks: RankRequest, center: bool, **_: Any) -> CSAModel:
    """With one mode reduced, CSA is the leading eigenvectors of that mode's scatter."""
    ((mode, rank),) = check_ranks(ranks, moments.sample_shape).items()
    mean, scatter = moments.means[0], moments.scatter
    if not center:
        scatter = scatter + moments.n_samples * moments.scatter_of(moments.means)
    found = spectrum_of_gram(scatter, Keep(rank))
    fit = Fit.outright({mode + 1: found.vectors}, found.discarded)
    quality = Quality.of_moments(moments, found.discarded)
    return _model(moments.sample_shape, fit, mean if center else None, quality, False)


def reduces_one_mode(ranks: RankRequest | None) -> bool:
    listed = ranks if isinstance(ranks, Sequence | np.ndarray) else []
    return sum(rank is not None for rank in listed) == 1


def check_options(
    shape: Shape,
    ranks: RankRequest | None,
    max_error: float | None,
    init: str,
    stop: Criterion,
    tol: float | None,
    max_iter: int,
    **_: object,
) -> dict[int, int] | None:
    """Refuse bad options for samples of `shape`, and give the rank of each reduced mode."""
    stop_rule(stop, tol, max_iter)
    check_max_error(max_error, ranks)
    if init not in ("auto", "identity"):
        raise MultilinearError(f"`init` must be 'auto' or 'identity', not {init!r}.")
    return None if ranks is None or is_auto(ranks) else check_ranks(ranks, shape)


def _identity_start(shape: Shape, ranks: Mapping[int, int]) -> dict[int, Array]:
    """The published start: the first columns of the identity."""
    return {axis: np.eye(shape[axis], ranks[axis]) for axis in sorted(ranks)}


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
