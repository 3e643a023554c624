"""Keep the features that tell the classes apart."""

from dataclasses import dataclass
from math import prod
from typing import Any, Literal

import numpy as np

from multilinear.algebra import kernels
from multilinear.algebra.backend import Backend, reshape, take
from multilinear.algebra.ranks import check_count
from multilinear.algebra.types import Array, DType, Shape
from multilinear.errors import MultilinearError
from multilinear.models.labels import require_classes
from multilinear.models.reducer import BlockFunction, Decoder, Reducer, require_consistent, spreader
from multilinear.solvers.data import sample_axes
from multilinear.solvers.discriminant import fisher_scores, shrunk_spread
from multilinear.solvers.moments import WIDEST_SCATTER, Moments
from multilinear.solvers.subset_search import floating_search, forward_search

Search = Literal["fisher", "forward", "floating"]


@dataclass(frozen=True, eq=False)
class SelectionModel(Reducer):
    #: Indices into a flattened sample, in the order of choosing.
    selected: Array
    #: The Fisher score of every input feature.
    scores: Array

    def __post_init__(self) -> None:
        require_consistent(self.scores.shape == (prod(self.sample_shape),))
        require_consistent(self.selected.ndim == 1 and self.selected.dtype.kind == "i")
        require_consistent(len(self.selected) > 0)
        require_consistent(bool(((self.selected >= 0) & (self.selected < len(self.scores))).all()))

    @property
    def n_features(self) -> int:
        return len(self.selected)

    def encoder(self, dtype: DType, backend: Backend) -> BlockFunction:
        selected = self.selected
        return lambda b: kernels.cast(take(reshape(b, b.shape[0], -1), selected, 1), dtype)

    def decoder(self, dtype: DType, backend: Backend) -> Decoder:
        spread, shape = spreader(self.selected, len(self.scores), dtype), self.sample_shape
        return lambda features, out=None: kernels.contract(
            reshape(spread(features), -1, *shape), {}, out
        )

    def summary(self) -> dict[str, Any]:
        return {"sample_shape": self.sample_shape, "n_features": self.n_features}


def scatter_axes(shape: Shape, method: Search) -> Shape:
    """The axes of the scatter that `method` needs, for a collection of `shape`."""
    if method not in ("fisher", "forward", "floating"):
        raise MultilinearError(f"method must be 'fisher', 'forward' or 'floating', not {method!r}.")
    if method != "fisher" and prod(shape[1:]) > WIDEST_SCATTER:
        raise MultilinearError(
            f"A {method} search takes up to {WIDEST_SCATTER} features, not {prod(shape[1:])}. "
            "Reduce them first, with PCA or with method='fisher'."
        )
    return () if method == "fisher" else sample_axes(shape)


def select_from_moments(
    moments: Moments, *, n_components: int | None, method: Search
) -> SelectionModel:
    require_classes(moments.classes)
    between = moments.between()
    apart = np.square(between).sum(axis=0)
    count = check_count(n_components, len(apart), "the number of features")
    scores = fisher_scores(apart, moments.scatter.diagonal() if moments.axes else moments.scatter)
    if method == "fisher":
        return SelectionModel(
            moments.sample_shape, np.argsort(-scores, kind="stable")[:count], scores
        )
    freedom = moments.n_samples - len(between)
    spread = shrunk_spread(moments.scatter, apart, freedom, None, per_feature=True)
    search = forward_search if method == "forward" else floating_search
    selected = np.array(search(spread.covariance, between, count))
    return SelectionModel(moments.sample_shape, selected, scores)
