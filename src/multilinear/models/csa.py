"""Concurrent Subspace Analysis: one orthonormal basis per mode, shared by all samples."""

from dataclasses import dataclass, replace
from math import prod
from numbers import Real
from typing import Any, Literal

from multilinear.algebra import kernels
from multilinear.algebra.ranks import (
    RankRequest,
    check_max_error,
    check_ranks,
    compression_ratio,
    is_count,
)
from multilinear.algebra.types import DOUBLE, Array, DType, Factors, Shape
from multilinear.errors import MultilinearError
from multilinear.models.quality import Quality
from multilinear.models.reducer import BlockFunction, Reducer, require_consistent
from multilinear.solvers.compact import compact_fit
from multilinear.solvers.data import needs_double, survey
from multilinear.solvers.rank_table import error_budget
from multilinear.solvers.start import identity_start, sampled_start
from multilinear.solvers.sweep import DEFAULT_TOLERANCE, Fit, StopRule, run_sweeps
from multilinear.sources.source import Source
from multilinear.sources.threads import own_cores

DEFAULT_MAX_ERROR = 0.05


@dataclass(frozen=True)
class SweepRecord:
    """One sweep. A mode that is left alone has a similarity of 1."""

    similarity: tuple[float, ...]
    relative_error: float


@dataclass(frozen=True, eq=False)
class CSAModel(Reducer):
    #: One (length, rank) matrix per mode; None where the mode is left alone.
    factors: tuple[Array | None, ...]
    mean: Array | None
    quality: Quality
    history: tuple[SweepRecord, ...]
    converged: bool
    #: Whether the error asked for is too small for float32 results.
    always_double: bool

    def __post_init__(self) -> None:
        require_consistent(len(self.factors) == len(self.sample_shape))
        require_consistent(self.mean is None or self.mean.shape == self.sample_shape)
        for factor, length in zip(self.factors, self.sample_shape, strict=True):
            require_consistent(factor is None or (factor.ndim == 2 and len(factor) == length))

    @property
    def _by_axis(self) -> Factors:
        return {mode + 1: factor for mode, factor in enumerate(self.factors) if factor is not None}

    @property
    def ranks(self) -> Shape:
        """The shape of a reduced sample."""
        return kernels.projected_shape((1, *self.sample_shape), self._by_axis)[1:]

    @property
    def n_features(self) -> int:
        return prod(self.ranks)

    @property
    def compression_ratio(self) -> float:
        return compression_ratio((self.quality.n_samples, *self.sample_shape), self._by_axis)

    def precision(self, stored: DType) -> DType:
        return DOUBLE if self.always_double else super().precision(stored)

    def encoder(self, dtype: DType) -> BlockFunction:
        factors = kernels.factors_as(self._by_axis, dtype)
        mean = None if self.mean is None else self.mean.astype(dtype)

        def encode(block: Array) -> Array:
            cores = kernels.project(block, factors, dtype, kernels.for_each_sample(mean, block))[0]
            return cores.reshape(len(block), -1)

        return encode

    def decoder(self, dtype: DType) -> BlockFunction:
        factors, ranks = kernels.transposed(kernels.factors_as(self._by_axis, dtype)), self.ranks
        mean = None if self.mean is None else self.mean.astype(dtype)

        def decode(features: Array) -> Array:
            samples = kernels.contract(kernels.cast(features, dtype).reshape(-1, *ranks), factors)
            return samples if mean is None else samples + mean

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
    check_max_error(max_error, ranks)
    by_mode = None if ranks is None else check_ranks(ranks, sample_shape)
    rule = stop_rule(stop, tol, max_iter)
    if init not in ("auto", "identity"):
        raise MultilinearError(f"init must be 'auto' or 'identity', not {init!r}.")

    with own_cores():
        surveyed = survey(source, center=center, max_error=max_error)
        data = surveyed.data

        def refine(start: Factors) -> Fit:
            if init == "identity":
                start = identity_start(data, {axis: u.shape[1] for axis, u in start.items()})
            return run_sweeps(data, start, rule)

        if by_mode is None:
            budget = error_budget(max_error or DEFAULT_MAX_ERROR, surveyed.uncentred_energy)
            fit = compact_fit(data, budget, refine)
        else:
            begin = identity_start if init == "identity" else sampled_start
            fit = run_sweeps(data, begin(data, {mode + 1: r for mode, r in by_mode.items()}), rule)
        quality = Quality(
            fit.squared_error,
            surveyed.uncentred_energy,
            source.shape[0],
            prod(source.shape),
            surveyed.full_range,
        )

    axes = range(1, len(source.shape))
    history = tuple(
        SweepRecord(
            tuple(sweep.similarity.get(axis, 1.0) for axis in axes),
            replace(quality, squared_error=sweep.squared_error).relative_error,
        )
        for sweep in fit.history
    )
    factors = tuple(fit.factors.get(axis) for axis in axes)
    return CSAModel(
        sample_shape, factors, data.mean, quality, history, fit.converged, needs_double(max_error)
    )


def stop_rule(stop: Literal["objective", "similarity"], tol: float | None, limit: int) -> StopRule:
    """Check the options that end a fit."""
    if stop not in DEFAULT_TOLERANCE:
        raise MultilinearError(f"stop must be 'objective' or 'similarity', not {stop!r}.")
    if tol is not None and not (isinstance(tol, Real) and 0 <= tol < 1):
        raise MultilinearError(f"tol must be at least 0 and under 1, not {tol!r}.")
    if not is_count(limit):
        raise MultilinearError(f"max_iter must be a whole number of 1 or more, not {limit!r}.")
    return StopRule(stop, DEFAULT_TOLERANCE[stop] if tol is None else tol, limit)
