"""Principal components of whole samples: eigenfaces (Turk and Pentland, 1991).

With the centred samples as the rows of X = U S Vᵀ, the directions are the leading columns of V,
and their variances are S² / (N - 1). Whitening divides each coordinate by its standard deviation.
"""

from dataclasses import dataclass
from math import prod
from numbers import Integral, Real
from typing import Any

import numpy as np

from multilinear.decompose.noise import signal_components
from multilinear.decompose.rank_table import error_budget
from multilinear.engine import kernels
from multilinear.engine.arrays import DOUBLE, SINGLE, Array, Backend, DType, Shape, Tile, reshape
from multilinear.engine.blocks import Blocking
from multilinear.engine.data import Data, sample_axes
from multilinear.engine.moments import Moments
from multilinear.engine.progress import stage
from multilinear.engine.ranks import check_count, check_max_error, is_auto
from multilinear.engine.sources.source import Source
from multilinear.engine.spectrum import Keep, Spectrum, leading, require_room, spectrum_of_gram
from multilinear.engine.survey import Extent, needs_double, survey
from multilinear.engine.unfolding import Unfolding
from multilinear.errors import MultilinearError, require_consistent
from multilinear.subspaces.quality import Quality
from multilinear.subspaces.reducer import BlockFunction, Decoder, LinearModel


@dataclass(frozen=True, eq=False)
class PCAModel(LinearModel):
    #: Along each direction, and in all, with divisor N - 1.
    variances: Array
    total_variance: float
    #: What each coordinate is divided by: 1, unless whitened.
    scales: Array
    quality: Quality
    always_double: bool
    #: Of the training data, for `partial_fit` to go on from. Older files do not say.
    extent: Extent | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        shape, extent = self.directions.shape[1:], self.extent
        require_consistent(self.variances.shape == shape and self.variances.min() >= 0, "variances")
        require_consistent(self.scales.shape == shape and self.scales.min() > 0, "scales")
        require_consistent(extent is None or extent.peak == self.quality.full_range, "extent")
        if self.n_features >= self.mean.size:
            # partial_fit goes on from these, and no data that it accepts gives larger ones.
            require_consistent(self.variances.max() < 1e160, "variances")
            require_consistent(np.abs(self.mean).max() < 1e80, "mean")
            require_consistent(
                -2 < self.directions.min() <= self.directions.max() < 2, "directions"
            )

    @property
    def n_features(self) -> int:
        return len(self.variances)

    @property
    def compression_ratio(self) -> float:
        stored = self.quality.n_samples * self.n_features + self.directions.size + self.mean.size
        return self.quality.n_elements / stored

    @property
    def variance_shares(self) -> Array:
        return self.variances / (self.total_variance or 1.0)

    def precision(self, stored: DType) -> DType:
        return DOUBLE if self.always_double else super().precision(stored)

    def encoder(self, dtype: DType, backend: Backend) -> BlockFunction:
        project, scales = self.projector(dtype, backend), backend.put(self.scales, dtype)
        return lambda block: project(block) / scales

    def decoder(self, dtype: DType, backend: Backend) -> Decoder:
        rows, scales = backend.put(self.directions, dtype).T, backend.put(self.scales, dtype)
        mean = backend.put(self.mean, dtype)

        def decode(features: Array, out: Array | None = None) -> Array:
            flat = kernels.contract_axis(kernels.cast(features, dtype) * scales, rows, 1, out)
            samples = reshape(flat, -1, *mean.shape)
            samples += mean
            return samples

        return decode

    def summary(self) -> dict[str, Any]:
        return {
            "n_samples": self.quality.n_samples,
            "sample_shape": self.sample_shape,
            "ranks": (self.n_features,),
            "iterations": 1,
            "history": [{"similarity": [1.0], "relative_error": self.quality.relative_error}],
            "explained_variance_ratio": float(self.variance_shares.sum()),
            **self.quality.summary(),
            "compression_ratio": self.compression_ratio,
        }

    def moments(self) -> Moments | None:
        """The training data's moments, if the model has kept them."""
        if self.extent is None or self.n_features < self.mean.size:
            return None
        count, axes = self.quality.n_samples, sample_axes((1, *self.sample_shape))
        scatter = (self.directions * (self.variances * (count - 1))) @ self.directions.T
        classes, counts = np.zeros(1, int), np.array([count])
        return Moments(classes, counts, self.mean[None], scatter, axes, self.extent)


def fit_pca(
    source: Source,
    *,
    n_components: float | None = None,
    max_error: float | None = None,
    whiten: bool = False,
) -> PCAModel:
    """Fit PCA to the samples along axis 0. `multilinear.PCA` describes the options."""
    keep = _request(source.shape, n_components, max_error)
    count, width = source.shape[0], prod(source.shape[1:])
    require_room(keep.rank or 1, width, min(count, width))
    with stage("Finding components"):
        surveyed = survey(source, center=True, max_error=max_error)
        data = surveyed.data
        if max_error is not None:
            keep = _within(max_error, data.uncentred_energy, data.energy)
        keep = Keep(signal_components(data)) if is_auto(n_components) else keep
        found = leading(Unfolding(data, sample_axes(data.shape)), keep)
        lost = found.discarded
        if not data.can_subtract(lost):
            is_whole = len(found.values) >= min(len(found.vectors), data.shape[0] - 1)
            lost = 0.0 if is_whole else _residual(data, found.vectors)
        mean, quality = np.asarray(data.mean), Quality.of(surveyed, lost)
        extent = surveyed.extent() if len(found.values) == width else None
        return _model(found, mean, quality, whiten, max_error, source.dtype, extent)


def pca_from_moments(
    moments: Moments, *, n_components: float | None, max_error: float | None, whiten: bool
) -> PCAModel:
    keep = _request((moments.n_samples, *moments.sample_shape), n_components, max_error)
    if max_error is not None:
        keep = _within(max_error, moments.uncentred_energy, float(moments.scatter.trace()))
    found = spectrum_of_gram(moments.scatter, keep)
    quality = Quality.of_moments(moments, found.discarded)
    return _model(found, moments.means[0], quality, whiten, max_error, SINGLE, moments.extent)


def check_batch_options(
    shape: Shape, n_components: float | str | None, max_error: float | None
) -> None:
    """Refuse options that `partial_fit` could not meet with any number of samples of `shape`."""
    check_max_error(max_error, n_components)
    if is_auto(n_components):
        raise MultilinearError("`n_components='auto'` needs all the samples at once: use fit.")
    if not _is_share(n_components):
        why = f"given samples of shape {shape}, or a share of the variance under 1"
        check_count(n_components, prod(shape), why)
    if max_error is not None and max_error < 1e-6:
        raise MultilinearError(
            f"The scatter matrix that partial_fit keeps cannot resolve an error of {max_error:g}. "
            "Ask for 1e-6 or more, or use fit, which also takes a memory map."
        )


def _is_share(count: object) -> bool:
    return isinstance(count, Real) and not isinstance(count, Integral) and 0 < float(count) < 1


def _request(shape: Shape, n_components: float | None, max_error: float | None) -> Keep:
    check_max_error(max_error, n_components)
    if is_auto(n_components):
        return Keep()
    if n_components is not None and _is_share(n_components):
        return Keep(lose_share=1 - n_components)
    limit = min(shape[0], prod(shape[1:]))
    why = f"given {shape[0]} sample(s) of shape {shape[1:]}, or a share of the variance under 1"
    return Keep(check_count(n_components, limit, why))


def _within(max_error: float, energy: float, centred_energy: float) -> Keep:
    return Keep(lose_share=error_budget(max_error, energy) / (centred_energy or 1.0))


def _residual(data: Data, vectors: Array) -> float:
    basis, axes, centring = data.put(vectors), sample_axes(data.shape), data.centring

    def lost(block: Array, tile: Tile) -> tuple[float]:
        rows = centring.as_matrix(block, tile, axes)
        return (kernels.sum_of_squares(rows @ basis @ basis.T - rows),)

    blocking = Blocking(axes, max(Blocking.size, PCAModel.block_samples * len(vectors)))
    return float(data.source.reduce(lost, blocking)[0])


def _model(
    found: Spectrum,
    mean: Array,
    quality: Quality,
    whiten: bool,
    max_error: float | None,
    stored: DType,
    extent: Extent | None,
) -> PCAModel:
    degrees_of_freedom = max(1, quality.n_samples - 1)
    variances, total = found.values / degrees_of_freedom, found.energy / degrees_of_freedom
    deviations, scales = np.sqrt(variances), np.ones(len(variances))
    if whiten:
        # A direction that holds only rounding must not be raised to unit variance.
        size = deviations[0] + np.sqrt(quality.energy / quality.n_elements)
        rounding = 2 * np.finfo(SINGLE).eps if kernels.working_dtype(stored) == SINGLE else 1e-12
        scales = np.where(deviations > rounding * size, deviations, size or 1)
    double = needs_double(max_error)
    return PCAModel(
        mean.shape, mean, found.vectors, variances, total, scales, quality, double, extent
    )
