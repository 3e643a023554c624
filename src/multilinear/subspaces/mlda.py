"""Multilinear discriminant analysis (Yan, Xu, Yang, Zhang, Tang and Zhang, 2007).

Find one basis U_k per mode. With the samples projected on the others, U_k solves B_k u = λ W_k u
for the between-class and within-class scatter of the mode-k fibres. The modes take turns until
the sum of the kept eigenvalues settles, which it is not sure to do.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from multilinear.engine import eigen, kernels
from multilinear.engine.alternating import alternate, relative_change_settled, stop_rule
from multilinear.engine.arrays import DOUBLE, Array, Factors
from multilinear.engine.data import Data, sample_axes
from multilinear.engine.moments import WIDEST_SCATTER, weighted, within_classes
from multilinear.engine.ranks import RankRequest, check_ranks
from multilinear.engine.sources.source import Source
from multilinear.engine.spectrum import Keep
from multilinear.engine.survey import survey
from multilinear.engine.unfolding import Unfolding
from multilinear.errors import MultilinearError, require_consistent
from multilinear.io.labels import class_indices
from multilinear.subspaces.lda import (
    Shrinkage,
    check_shrinkage,
    discriminants,
    fit_lda,
    shrunk_covariance,
)
from multilinear.subspaces.reducer import ModewiseModel

#: Without ranks, each mode keeps the directions that hold all but this share of its eigenvalues.
DEFAULT_LOSS = 0.1

#: The factors by axis, and the sum of the eigenvalues that the last of them keeps.
_State = tuple[dict[int, Array], float]


@dataclass(frozen=True, eq=False)
class MLDAModel(ModewiseModel):
    n_samples: int
    iterations: int

    def __post_init__(self) -> None:
        super().__post_init__()
        require_consistent(self.mean is not None, "mean")

    def summary(self) -> dict[str, Any]:
        names = ("n_samples", "sample_shape", "ranks", "iterations")
        return {name: getattr(self, name) for name in names}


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
    count, shape, axes = source.shape[0], source.shape[1:], sample_axes(source.shape)
    by_mode = None if ranks is None else check_ranks(ranks, shape)
    amount, stop = check_shrinkage(shrinkage), stop_rule("objective", tol, max_iter)
    _, groups, counts = class_indices(labels)
    if len(shape) == 1 and by_mode != {}:
        rank = by_mode[0] if by_mode else None
        lda = fit_lda(source, labels, n_components=rank, shrinkage=shrinkage)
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
    within, means = within_classes(survey(source).data, groups)
    mean = np.tensordot(counts / count, means, 1)
    between = Data(Source(weighted(means - mean, counts), source.memory), DOUBLE)

    def sweep(state: _State) -> _State:
        factors, objective = dict(state[0]), state[1]
        for axis, first_keep in keeps.items():
            others = {other: factor for other, factor in factors.items() if other != axis}
            keep = Keep(factors[axis].shape[1]) if axis in factors else first_keep
            factors[axis], objective = _solve_mode(within, between, others, axis, keep, amount)
        return factors, objective

    def has_converged(before: _State, after: _State) -> bool:
        return relative_change_settled(before[1], after[1], stop.tol)

    start: _State = ({}, 0.0)
    (factors, _), sweeps, _ = alternate(sweep, start, has_converged, stop.max_iter)
    return MLDAModel(shape, tuple(factors.get(axis) for axis in axes), mean, count, sweeps)


def _solve_mode(
    within: Data, between: Data, others: Factors, axis: int, keep: Keep, shrinkage: float | None
) -> tuple[Array, float]:
    """One mode's discriminants, given the others, and the sum of their eigenvalues."""
    fibres = Unfolding(within, (axis,), others)
    scatter, length = Unfolding(between, (axis,), others).gram()[0], fibres.width
    dof = fibres.height // within.shape[0] * (within.shape[0] - between.shape[0])
    covariance, _ = shrunk_covariance(
        fibres.gram()[0], scatter.diagonal(), dof, shrinkage, per_feature=dof > length
    )
    values, vectors = eigen.all_eigenpairs(scatter)
    directions, values = discriminants(covariance, (vectors * values.clip(0) ** 0.5).T, length)
    rank = keep.count(values, float(values.sum()))
    return eigen.fix_signs(kernels.cast(directions[:, :rank], DOUBLE)), float(values[:rank].sum())
