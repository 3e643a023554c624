"""Graph embedding of tensors (Yan, Xu, Zhang, Zhang, Yang and Lin, 2007).

One graph joins the samples that should stay close, and a penalty graph those that should lie
apart. Find one U_k per mode that makes Σ P_ij ‖Y_i - Y_j‖² large against Σ W_ij ‖Y_i - Y_j‖², for
the reduced samples Y. With the other modes fixed, U_k solves S_P u = λ S_W u for the two graphs'
scatters of the mode-k fibres. The modes take turns until the sum of the kept eigenvalues settles,
which it is not sure to do. `graphs` and `mlda` hold the choices of graph.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from math import prod, sqrt
from typing import Any

import numpy as np

from multilinear.engine import eigen, kernels
from multilinear.engine.alternating import StopRule, alternate, relative_change_settled, stop_rule
from multilinear.engine.arrays import Array, Factors, Shape
from multilinear.engine.data import sample_axes
from multilinear.engine.moments import WIDEST_SCATTER
from multilinear.engine.ranks import RankRequest, check_ranks
from multilinear.engine.spectrum import Keep
from multilinear.errors import MultilinearError, require_consistent
from multilinear.subspaces.lda import Shrinkage, check_shrinkage, discriminants, shrunk_covariance
from multilinear.subspaces.reducer import ModewiseModel

#: Without ranks, each mode keeps the directions that hold all but this share of its eigenvalues.
DEFAULT_LOSS = 0.3
#: A direction's length goes with this power of its eigenvalue. With none, the weak directions,
#: which are mostly noise, would count as much in a distance as the strong ones.
EMPHASIS = 0.25

#: The factors by axis, and the sum of the eigenvalues that the last of them keeps.
_State = tuple[dict[int, Array], float]


@dataclass(frozen=True, eq=False)
class EmbeddingModel(ModewiseModel):
    n_samples: int
    iterations: int

    def __post_init__(self) -> None:
        super().__post_init__()
        require_consistent(self.mean is not None, "mean")

    def summary(self) -> dict[str, Any]:
        names = ("n_samples", "sample_shape", "ranks", "iterations")
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True)
class Graphs:
    """A graph and its penalty graph, as all that the solver needs to know of them."""

    #: S_W and S_P along an axis, of the samples projected on the factors of other axes.
    scatters: Callable[[Factors, int], tuple[Array, Array]]
    #: The number of samples, less that of the classes.
    degrees_of_freedom: int
    #: Whether the graphs are the same in any units, which shrinkage should then respect.
    ignores_units: bool = False
    #: The automatic shrinkage goes no higher.
    most_shrinkage: float = 1


@dataclass(frozen=True)
class Request:
    """The options that all the methods share, once checked."""

    keeps: Mapping[int, Keep]
    shrinkage: float | None
    stop: StopRule


def checked_request(
    shape: Shape,
    ranks: RankRequest | None = None,
    shrinkage: Shrinkage = "auto",
    tol: float = 1e-3,
    max_iter: int = 5,
) -> Request:
    """`shape` is that of the collection."""
    keeps = dict.fromkeys(sample_axes(shape), Keep(lose_share=DEFAULT_LOSS))
    if ranks is not None:
        keeps = {mode + 1: Keep(rank) for mode, rank in check_ranks(ranks, shape[1:]).items()}
    for axis in keeps:
        if len(shape) > 2 and shape[axis] > WIDEST_SCATTER:
            raise MultilinearError(
                f"This method takes modes of up to {WIDEST_SCATTER}, but mode {axis - 1} of "
                f"{shape[1:]} is longer. Resize the samples, or leave that mode alone."
            )
    return Request(keeps, check_shrinkage(shrinkage), stop_rule("objective", tol, max_iter))


def embed(
    shape: Shape, mean: Array, graphs: Graphs, request: Request, start: Factors
) -> EmbeddingModel:
    """The model of a collection of `shape`. A mode with no factor in `start` begins whole."""

    def sweep(state: _State) -> _State:
        factors, objective = dict(state[0]), state[1]
        for axis, first_keep in request.keeps.items():
            others = {other: u for other, u in {**start, **factors}.items() if other != axis}
            keep = Keep(factors[axis].shape[1]) if axis in factors else first_keep
            fibres = prod(kernels.projected_shape(shape, others)[1:]) // shape[axis]
            directions, values = _solve_mode(graphs, others, axis, fibres, request.shrinkage)
            rank = keep.count(values, float(values.sum()))
            factors[axis] = eigen.fix_signs(directions[:, :rank].copy())
            objective = float(values[:rank].sum())
        return factors, objective

    def has_converged(before: _State, after: _State) -> bool:
        is_outright = len(request.keeps) < 2
        return is_outright or relative_change_settled(before[1], after[1], request.stop.tol)

    nothing: _State = ({}, 0.0)
    (factors, _), sweeps, _ = alternate(sweep, nothing, has_converged, request.stop.max_iter)
    by_mode = tuple(factors.get(axis) for axis in sample_axes(shape))
    return EmbeddingModel(shape[1:], by_mode, mean, shape[0], sweeps)


def _solve_mode(
    graphs: Graphs, others: Factors, axis: int, fibres: int, shrinkage: float | None
) -> tuple[Array, Array]:
    """Every direction of one mode, given the others, and the eigenvalues, falling."""
    close, apart = graphs.scatters(others, axis)
    # A sample's fibres are neither independent nor all alike, so their square root counts.
    evidence = max(1, round(graphs.degrees_of_freedom * sqrt(fibres)))
    per_feature = graphs.ignores_units and graphs.degrees_of_freedom > len(close)
    shrunk = partial(shrunk_covariance, close, apart.diagonal(), evidence, per_feature=per_feature)
    covariance, used = shrunk(shrinkage)
    if shrinkage is None and used > graphs.most_shrinkage:
        covariance, _ = shrunk(graphs.most_shrinkage)
    values, vectors = eigen.all_eigenpairs(apart)
    directions, values = discriminants(covariance, (vectors * values.clip(0) ** 0.5).T, len(close))
    units = covariance.diagonal() / covariance.diagonal().mean() if per_feature else 1.0
    lengths = np.sqrt((units * np.square(directions.T)).sum(axis=1))
    wanted = (values / (values[0] or 1)) ** EMPHASIS
    return directions * (wanted / np.where(lengths > 0, lengths, 1)), values
