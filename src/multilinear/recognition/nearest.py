"""Nearest neighbour after a reduction: eigenfaces, Fisherfaces and CSA."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from multilinear.engine.arrays import DOUBLE, Array, Shape
from multilinear.engine.sources.source import Source
from multilinear.errors import require_consistent
from multilinear.recognition.match import Enrolled, Matcher, Scores, best_per_class
from multilinear.subspaces.csa import CSAModel, fit_csa
from multilinear.subspaces.lda import LDAModel, fit_lda
from multilinear.subspaces.pca import PCAModel, fit_pca

Model = TypeVar("Model", PCAModel, LDAModel, CSAModel)

MOST_EIGENFACES = 400
CSA_RANK = 12


@dataclass(frozen=True, eq=False)
class NearestMatcher(Matcher, Generic[Model]):
    """The score is minus the distance to the nearest enrolled image."""

    reducer: Model
    groups: Array
    coordinates: Array

    def __post_init__(self) -> None:
        require_consistent(self.groups.dtype.kind == "i" and self.reducer.mean is not None)
        require_consistent(self.coordinates.shape == (*self.groups.shape, self.reducer.n_features))

    def scores(self, features: Array) -> Scores:
        samples = features.reshape(-1, *self.reducer.sample_shape)
        found = self.reducer.transform(Source(samples)).astype(DOUBLE)
        if isinstance(self.reducer, LDAModel):
            lengths = np.vecdot(found, found)
        else:
            # The whole centred length adds the probe's distance from the subspace. That changes
            # no ranking, and it is what gives a stranger away.
            centred = (samples - self.reducer.mean).reshape(len(samples), -1)
            lengths = np.vecdot(centred, centred)
        known = self.coordinates.astype(DOUBLE)
        squares = lengths[:, None] - 2 * found @ known.T + np.vecdot(known, known)
        return best_per_class(-np.sqrt(squares.clip(0)), self.groups)


def _nearest(reducer: Model, source: Source, enrolled: Enrolled) -> NearestMatcher[Model]:
    return NearestMatcher(reducer, enrolled.groups, reducer.transform(source))


def fit_eigenfaces(enrolled: Enrolled, _: Shape) -> NearestMatcher[PCAModel]:
    source = Source(enrolled.features)
    count = max(1, min(source.shape[0] - 1, source.shape[1], MOST_EIGENFACES))
    return _nearest(fit_pca(source, n_components=count), source, enrolled)


def fit_fisherfaces(enrolled: Enrolled, _: Shape) -> NearestMatcher[LDAModel]:
    source = Source(enrolled.features)
    return _nearest(fit_lda(source, enrolled.groups), source, enrolled)


def fit_csa_matcher(enrolled: Enrolled, sample_shape: Shape) -> NearestMatcher[CSAModel]:
    source = Source(enrolled.features.reshape(-1, *sample_shape))
    rank = CSA_RANK if len(sample_shape) == 2 else CSA_RANK**2
    ranks = [min(length, rank) for length in sample_shape]
    return _nearest(fit_csa(source, ranks=ranks, center=True, tol=1e-3), source, enrolled)
