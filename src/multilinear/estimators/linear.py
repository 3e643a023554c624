"""What the estimators with one matrix for whole samples have in common."""

from typing import TypeVar

from multilinear.engine.arrays import Array, Shape
from multilinear.engine.data import sample_axes
from multilinear.estimators.incremental import Batches, Incremental
from multilinear.subspaces.reducer import LinearModel

Model = TypeVar("Model", bound=LinearModel)


class Linear(Incremental[Model]):
    @property
    def components_(self) -> Array:
        """(n_components, n_features_in_): orthonormal for PCA, of unit class variance for LDA."""
        return self.model_.directions.T[: self.model_.n_features]

    @property
    def component_images_(self) -> Array:
        """The components in the shape of samples: the eigenfaces or the Fisherfaces."""
        return self.components_.reshape(-1, *self.sample_shape_)

    @property
    def mean_(self) -> Array:
        """The mean sample, flat like the components."""
        return self.model_.mean.ravel()

    def _no_batches(self, shape: Shape) -> Batches:
        return Batches(shape[1:], sample_axes(shape), keeps_samples=True)
