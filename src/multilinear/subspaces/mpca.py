"""Multilinear PCA (Lu, Plataniotis and Venetsanopoulos, 2008).

This is CSA of the centred samples. The features are the entries of the cores, in falling order of
their variance or, with labels, of their between-class over their within-class scatter.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from multilinear.engine.arrays import Array, Backend, DType, take
from multilinear.engine.moments import measure_moments
from multilinear.engine.ranks import check_count
from multilinear.engine.sources.source import Source
from multilinear.engine.survey import survey
from multilinear.errors import MultilinearError, require_consistent
from multilinear.io.labels import class_indices
from multilinear.subspaces.csa import CSAModel, fit_csa
from multilinear.subspaces.lda import fisher_scores
from multilinear.subspaces.reducer import BlockFunction, Decoder, spreader


@dataclass(frozen=True, eq=False)
class MPCAModel(CSAModel):
    #: Each feature's index in a flattened core, and its variance or Fisher score.
    order: Array
    scores: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        require_consistent(self.order.ndim == 1 and self.order.dtype.kind == "i", "order")
        require_consistent(len(self.order) > 0 and self.scores.shape == self.order.shape, "scores")
        require_consistent(0 <= self.order.min() <= self.order.max() < self.core_size, "order")

    @property
    def n_features(self) -> int:
        return len(self.order)

    def whole_cores(self) -> CSAModel:
        return CSAModel(**{k: v for k, v in vars(self).items() if k not in ("order", "scores")})

    def encoder(self, dtype: DType, backend: Backend) -> BlockFunction:
        encode, order = super().encoder(dtype, backend), self.order
        return lambda block: take(encode(block), order, 1)

    def decoder(self, dtype: DType, backend: Backend) -> Decoder:
        decode = super().decoder(dtype, backend)
        spread = spreader(self.order, self.core_size, dtype)
        return lambda features, out=None: decode(spread(features), out)

    def summary(self) -> dict[str, Any]:
        return {**super().summary(), "n_features": self.n_features}


def fit_mpca(
    source: Source,
    labels: Array | None = None,
    *,
    n_components: int | None = None,
    order: Literal["variance", "fisher"] = "variance",
    **options: Any,
) -> MPCAModel:
    """Fit MPCA to the samples along axis 0. `multilinear.MPCA` describes the options."""
    if order not in ("variance", "fisher"):
        raise MultilinearError(f"`order` must be 'variance' or 'fisher', not {order!r}.")
    groups = class_indices(labels)[1] if order == "fisher" and labels is not None else None
    csa = fit_csa(source, center=True, **options)
    count = check_count(n_components, csa.core_size, f"the size of a core at ranks {csa.ranks}")
    moments = measure_moments(survey(csa.features(source).kept()), groups, ())
    between = np.square(moments.between()).sum(axis=0)
    energies = moments.scatter + between
    if groups is None:
        scores = energies / max(1, source.shape[0] - 1)
    else:
        scores = fisher_scores(between, moments.scatter)
    ranking = np.argsort(-scores, kind="stable")
    lost = csa.quality.squared_error + float(energies[ranking[count:]].sum())
    fields: dict[str, Any] = vars(csa) | {"quality": replace(csa.quality, squared_error=lost)}
    return MPCAModel(**fields, order=ranking[:count], scores=scores[ranking[:count]])
