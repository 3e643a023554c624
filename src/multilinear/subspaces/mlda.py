"""Multilinear discriminant analysis: one discriminant basis per mode, found in turn."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from multilinear.engine import eigen, kernels
from multilinear.engine.alternating import stop_rule
from multilinear.engine.arrays import DOUBLE, Array, Factors
from multilinear.engine.data import Data, sample_axes
from multilinear.engine.moments import WIDEST_SCATTER, weighted, within_classes
from multilinear.engine.progress import stage
from multilinear.engine.ranks import RankRequest, check_ranks
from multilinear.engine.sources.source import Source
from multilinear.engine.spectrum import Keep
from multilinear.engine.survey import survey
from multilinear.engine.threads import own_cores
from multilinear.engine.unfolding import Unfolding
from multilinear.errors import MultilinearError, require_consistent
from multilinear.io.labels import class_indices
from multilinear.subspaces.lda import (
    Shrinkage,
    check_shrinkage,
    discriminants,
    fit_lda,
    shrunk_spread,
)
from multilinear.subspaces.reducer import ModewiseModel

#: Without ranks, each mode keeps the directions that hold all but this share of its separation.
DEFAULT_LOSS = 0.1


@dataclass(frozen=True, eq=False)
class MLDAModel(ModewiseModel):
    n_samples: int
    iterations: int

    def __post_init__(self) -> None:
        super().__post_init__()
        require_consistent(self.mean is not None)

    def summary(self) -> dict[str, Any]:
        return {
            "n_samples": self.n_samples,
            "sample_shape": self.sample_shape,
            "ranks": self.ranks,
            "iterations": self.iterations,
        }


def fit_mlda(
    source: Source,
    labels: Array,
    *,
    ranks: RankRequest | None = None,
    shrinkage: Shrinkage = "auto",
    tol: float = 1e-3,
    max_iter: int = 5,
) -> MLDAModel:
    """Fit MLDA to the samples along axis 0. `multilinear.MLDA` describes the options."""
    count, *lengths = source.shape
    shape, axes = tuple(lengths), sample_axes(source.shape)
    by_mode = None if ranks is None else check_ranks(ranks, shape)
    amount, stop = check_shrinkage(shrinkage), stop_rule("objective", tol, max_iter)
    _, groups, counts = class_indices(labels)
    if len(shape) == 1 and by_mode != {}:
        lda = fit_lda(
            source, labels, n_components=(by_mode and by_mode[0]) or None, shrinkage=shrinkage
        )
        return MLDAModel(shape, (lda.directions[:, : lda.n_components],), lda.mean, count, 1)
    keeps = dict.fromkeys(axes, Keep(lose_share=DEFAULT_LOSS))
    if by_mode is not None:
        keeps = {mode + 1: Keep(rank) for mode, rank in by_mode.items()}
    for axis in keeps:
        if source.shape[axis] > WIDEST_SCATTER:
            raise MultilinearError(
                f"MLDA takes modes of up to {WIDEST_SCATTER}, but mode {axis - 1} of {shape} is "
                "longer. Resize the samples, or leave that mode alone."
            )
    with own_cores():
        within, means = within_classes(survey(source).data, groups)
        mean = np.tensordot(counts / count, means, 1)
        between = Data(Source(weighted(means - mean, counts), source.memory), DOUBLE)
        factors: dict[int, Array] = {}
        separation = 0.0
        for number in range(1, stop.max_iter + 1):
            previous = separation
            for axis, keep in keeps.items():
                others = {other: factor for other, factor in factors.items() if other != axis}
                with stage(f"Sweep {number}"):
                    factors[axis], separation = _update(within, between, others, axis, keep, amount)
                keeps[axis] = Keep(factors[axis].shape[1])
            if abs(separation - previous) <= stop.tol * separation:
                break
    return MLDAModel(shape, tuple(factors.get(axis) for axis in axes), mean, count, number)


def _update(
    within: Data, between: Data, others: Factors, axis: int, keep: Keep, shrinkage: float | None
) -> tuple[Array, float]:
    """One mode's discriminants, given the others, and the separation that they reach."""
    fibres = Unfolding(within, (axis,), others)
    apart = Unfolding(between, (axis,), others).gram()[0]
    freedom = fibres.height // within.shape[0] * (within.shape[0] - between.shape[0])
    spread = shrunk_spread(
        fibres.gram()[0], apart.diagonal(), freedom, shrinkage, per_feature=freedom > len(apart)
    )
    values, vectors = eigen.all_eigenpairs(apart)
    directions, values = discriminants(spread, (vectors * values.clip(0) ** 0.5).T, len(apart))
    rank = keep.count(values, float(values.sum()))
    return eigen.fix_signs(kernels.cast(directions[:, :rank], DOUBLE)), float(values[:rank].sum())
