"""Principal component analysis as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from multilinear.engine.arrays import Array, Shape
from multilinear.engine.moments import Moments
from multilinear.engine.sources.source import Source
from multilinear.estimators.base import Invertible, Samples
from multilinear.estimators.linear import Linear
from multilinear.io.exports import delivered
from multilinear.subspaces.pca import PCAModel, check_batch_options, fit_pca, pca_from_moments


class PCA(Linear[PCAModel], Invertible[PCAModel]):
    """Exact principal components of whole samples, of any shape. On faces, eigenfaces.

    The solver follows the shape: the covariance for many samples, the sample-by-sample Gram
    matrix for few, and an iteration run to convergence when both sides are large.

    Parameters
    ----------
    n_components : int or float, optional
        A count, or the share of the variance to keep, such as 0.95. By default, all.
    max_error : float, optional
        Instead of `n_components`: the fewest components whose relative Frobenius error on the
        training samples is at most this.
    whiten : bool, default False
        Scale each feature to unit variance.
    memory : int or str, optional
        The working-memory budget, such as "500MB". By default an image collection's, or 1 GB.
    device : str, optional
        A PyTorch device, such as "cuda", to stream the samples to.
    """

    method_name = "pca"

    def __init__(
        self,
        n_components: float | None = None,
        *,
        max_error: float | None = None,
        whiten: bool = False,
        memory: int | str | None = None,
        device: Any = None,
    ) -> None:
        self.n_components = n_components
        self.max_error = max_error
        self.whiten = whiten
        self.memory = memory
        self.device = device

    def partial_fit(self, X: Samples, y: ArrayLike | None = None) -> Self:
        """Add a batch of any size. The model is what `fit` gives on all the batches."""
        return self._add_batch(X, y)

    def residual_error(self, X: Samples) -> Array:
        """Each sample's distance from the subspace: ‖reconstruction - sample‖."""
        return delivered(self.model_.residuals(self._new_samples(X)), None)

    @property
    def mean_image_(self) -> Array:
        """The mean sample, in its own shape."""
        return self.model_.mean

    @property
    def n_components_(self) -> int:
        """The number of components kept."""
        return self.model_.n_features

    @property
    def explained_variance_(self) -> Array:
        """The variance along each component, with divisor n_samples - 1."""
        return self.model_.variances

    @property
    def explained_variance_ratio_(self) -> Array:
        """Each component's share of the whole variance."""
        return self.model_.variance_shares

    @property
    def singular_values_(self) -> Array:
        """Of the centred training data."""
        freedom = max(1, self.model_.quality.n_samples - 1)
        return np.asarray(np.sqrt(self.model_.variances * freedom))

    @property
    def relative_error_(self) -> float:
        """‖reconstruction - X‖ / ‖X‖ on the training samples."""
        return self.model_.quality.relative_error

    @property
    def compression_ratio_(self) -> float:
        """Numbers in the training data, over numbers in its features, the components and mean."""
        return self.model_.compression_ratio

    def _solve(self, source: Source, labels: Array | None) -> PCAModel:
        return fit_pca(source, **self._options())

    def _check_options(self, shape: Shape) -> None:
        check_batch_options(shape, self.n_components, self.max_error)

    def _solve_moments(self, moments: Moments) -> PCAModel:
        return pca_from_moments(moments, **self._options())

    def _fitted_moments(self) -> Moments | None:
        return self.model_.moments()
