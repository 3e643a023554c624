"""PCA as a Gaussian density (Tipping and Bishop, 1999).

The variance is the model's own along each component, and one noise variance in every other
direction. So a sample's likelihood follows from its coordinates and its distance from the subspace.
"""

import numpy as np

from multilinear.engine.arrays import DOUBLE, Array
from multilinear.engine.memory import require_memory
from multilinear.engine.sources.source import Source
from multilinear.errors import MultilinearError
from multilinear.subspaces.pca import PCAModel


def noise_variance(model: PCAModel) -> float:
    """The mean variance of the components that were dropped, as scikit-learn counts them."""
    count = model.quality.n_samples
    dropped = min(count, model.mean.size) - model.n_features
    return model.quality.squared_error / max(1, count - 1) / dropped if dropped > 0 else 0.0


def covariance(model: PCAModel) -> Array:
    return _matrix(model, model.variances, noise_variance(model))


def precision(model: PCAModel) -> Array:
    """The inverse of the covariance."""
    noise = _invertible_noise(model)
    return _matrix(model, 1 / model.variances, 1 / noise)


def log_likelihoods(model: PCAModel, source: Source) -> Array:
    noise, size = _invertible_noise(model), model.mean.size
    coordinates = model.transform(source) * model.scales
    deviance = np.square(coordinates) @ (1 / model.variances) + np.log(model.variances).sum()
    if others := size - model.n_features:
        distances = model.residuals(source).to_array().astype(DOUBLE)
        deviance += np.square(distances) / noise + others * np.log(noise)
    return np.asarray(-(deviance + size * np.log(2 * np.pi)) / 2)


def _invertible_noise(model: PCAModel) -> float:
    """The noise variance, or any that would do if the components leave no direction to it."""
    noise = noise_variance(model) if model.n_features < model.mean.size else model.variances[-1]
    if not min(noise, model.variances[-1]) > 0:
        raise MultilinearError(
            "The training samples do not vary in some directions, so this model has no density. "
            "Lower `n_components`, which leaves the weakest components to the noise."
        )
    return float(noise)


def _matrix(model: PCAModel, along: Array, elsewhere: float) -> Array:
    """The symmetric matrix with these eigenvalues."""
    size, directions = model.mean.size, model.directions.astype(DOUBLE)
    remedy = "Use `components_`, `explained_variance_` and `noise_variance_`, which describe it."
    require_memory(size**2 * DOUBLE.itemsize, f"A matrix of {size:,} by {size:,}", remedy)
    matrix: Array = (directions * (along - elsewhere)) @ directions.T
    matrix[np.diag_indices(size)] += elsewhere
    return matrix
