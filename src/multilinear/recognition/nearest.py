"""Nearest neighbour in a subspace: of PCA (eigenfaces), LDA (Fisherfaces), CSA or a graph method.

With y = U'(x - mean), a probe x is at a squared distance |y - y_i|^2 + |x - mean|^2 - |y|^2 from
enrolled image i. The last two terms are its distance from the subspace: they change no ranking,
but they give a stranger away. They are left out where U is not orthonormal.
"""

from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from multilinear.engine.arrays import DOUBLE, Array
from multilinear.engine.sources.source import Source
from multilinear.errors import require_consistent
from multilinear.recognition.match import Enrolled, Matcher, Scores, best_per_class
from multilinear.registry import METHODS, resolve
from multilinear.subspaces.csa import CSAModel, fit_csa
from multilinear.subspaces.embedding import EmbeddingModel
from multilinear.subspaces.lda import LDAModel, fit_lda
from multilinear.subspaces.pca import PCAModel, fit_pca

Model = TypeVar("Model", PCAModel, LDAModel, CSAModel, EmbeddingModel)

MOST_EIGENFACES = 400
CSA_RANK, EMBEDDING_RANK = 12, 10


@dataclass(frozen=True, eq=False)
class NearestMatcher(Matcher, Generic[Model]):
    """The score is minus the distance to the nearest enrolled image."""

    reducer: Model
    groups: Array
    coordinates: Array

    def __post_init__(self) -> None:
        require_consistent(self.reducer.mean is not None, "reducer")
        require_consistent(self.groups.dtype.kind == "i", "groups")
        shape = (*self.groups.shape, self.reducer.n_features)
        require_consistent(self.coordinates.shape == shape, "coordinates")

    def compared(self, features: Array) -> Array:
        return self.reducer.transform(Source(features.reshape(-1, *self.reducer.sample_shape)))

    def scores(self, features: Array) -> Scores:
        samples = features.reshape(-1, *self.reducer.sample_shape)
        found = self.compared(features).astype(DOUBLE)
        known, whole = self.coordinates.astype(DOUBLE), found
        if isinstance(self.reducer, PCAModel | CSAModel):
            whole = (samples - self.reducer.mean).reshape(len(samples), -1)
        squares = np.vecdot(whole, whole)[:, None] - 2 * found @ known.T + np.vecdot(known, known)
        return best_per_class(-np.sqrt(squares.clip(0)), self.groups)


Eigenfaces, Fisherfaces = NearestMatcher[PCAModel], NearestMatcher[LDAModel]
CSAFaces, EmbeddedFaces = NearestMatcher[CSAModel], NearestMatcher[EmbeddingModel]


def fit_eigenfaces(enrolled: Enrolled) -> NearestMatcher[PCAModel]:
    source = Source(enrolled.features)
    count = max(1, min(source.shape[0] - 1, source.shape[1], MOST_EIGENFACES))
    pca = fit_pca(source, n_components=count)
    return NearestMatcher(pca, enrolled.groups, pca.transform(source))


def fit_fisherfaces(enrolled: Enrolled) -> NearestMatcher[LDAModel]:
    lda = replace(fit_lda(source := Source(enrolled.features), enrolled.groups), means=None)
    return NearestMatcher(lda, enrolled.groups, lda.transform(source))


def fit_csa_faces(enrolled: Enrolled) -> NearestMatcher[CSAModel]:
    source = Source(enrolled.features.reshape(-1, *enrolled.sample_shape))
    rank = CSA_RANK if len(enrolled.sample_shape) == 2 else CSA_RANK**2
    ranks = [min(length, rank) for length in enrolled.sample_shape]
    csa = fit_csa(source, ranks=ranks, center=True, tol=1e-3)
    return NearestMatcher(csa, enrolled.groups, csa.transform(source))


def fit_embedded_faces(method: str, enrolled: Enrolled) -> NearestMatcher[EmbeddingModel]:
    """`method` names a graph embedding in the registry."""
    shape = enrolled.sample_shape
    source = Source(enrolled.features.reshape(-1, *shape))
    ranks = [min(length, EMBEDDING_RANK) for length in shape] if len(shape) > 1 else None
    model = resolve(METHODS[method].fit)(source, enrolled.groups, ranks=ranks)
    return NearestMatcher(model, enrolled.groups, model.transform(source))
