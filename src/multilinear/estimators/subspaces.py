"""The transformers: CSA, MPCA, PCA, LDA, component selection and Gabor tensors."""

import warnings
from math import prod
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import OneToOneFeatureMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if

from multilinear.engine.arrays import DOUBLE, Array, Shape
from multilinear.engine.data import sample_axes
from multilinear.engine.moments import WIDEST_SCATTER, Moments, suits_moments
from multilinear.engine.ranks import RankRequest, check_count
from multilinear.engine.sources.source import Mapped, Source
from multilinear.engine.survey import survey
from multilinear.estimators.base import Classifying, Invertible, Modewise, Transformer, of_model
from multilinear.estimators.incremental import Batches, Incremental
from multilinear.io.dataset import Dataset, Device, Memory, Samples
from multilinear.io.exports import Destination, delivered
from multilinear.registry import Options
from multilinear.subspaces import likelihood
from multilinear.subspaces.csa import CSAModel, check_options, csa_from_moments, reduces_one_mode
from multilinear.subspaces.gabor import GaborModel
from multilinear.subspaces.lda import LDAModel, Shrinkage, check_shrinkage, lda_from_moments
from multilinear.subspaces.pca import PCAModel, check_batch_options, pca_from_moments
from multilinear.subspaces.reducer import BlockFunction
from multilinear.subspaces.selection import (
    Search,
    SelectionModel,
    scatter_axes,
    select_from_moments,
)

_RELATIVE_ERROR = of_model(
    "quality.relative_error", "‖reconstruction - X‖ / ‖X‖ on the training samples."
)
_COMPRESSION_RATIO = of_model(
    "compression_ratio",
    "Numbers in the training data, over those in its features, the bases and any mean.",
)
_COMPONENTS: Any = property(
    lambda self: self.model_.directions.T[: self.model_.n_features],
    doc="One flat row each: orthonormal for PCA, of unit class variance for LDA.",
)
_COMPONENT_IMAGES: Any = property(
    lambda self: self.components_.reshape(-1, *self.sample_shape_),
    doc="The components in the shape of samples: the eigenfaces or the Fisherfaces.",
)
_FLAT_MEAN: Any = property(
    lambda self: self.model_.mean.ravel(), doc="The mean sample, flat like the components."
)


class CSA(Modewise[CSAModel], Invertible[CSAModel], Incremental[CSAModel]):
    """Concurrent Subspace Analysis: one orthonormal basis per mode, shared by all samples.

    It minimises the summed squared distance between each sample and its projection. Samples lie
    along axis 0 and may have any order. 8-bit, 16-bit and float32 input gives float32 features;
    wider input gives float64.

    Parameters
    ----------
    ranks : sequence of int or None, or int, or "auto", optional
        The rank of each mode of a sample; None leaves that mode alone. One int serves them all.
        "auto" keeps the signal and drops white noise.
    max_error : float, optional
        Instead of `ranks`: take the most compact ranks whose relative Frobenius error on the
        training samples is at most this. With neither, it is 0.05. On a large collection the
        search is quick and ends within about 2% of the least size, unless `tol` is set lower.
    center : bool, default False
        Subtract the mean sample first. Errors stay relative to the uncentred data.
    init : {"auto", "identity"}, default "auto"
        Start from the sequential HOSVD or, as published, from the identity. A large collection
        takes the first factor from a few samples, and checks it against all of them.
    stop : {"objective", "similarity"}, default "objective"
        Stop once the error is forecast to be within 1 + `tol` times its limit or, as published,
        once every mode's similarity to the previous sweep exceeds 1 - `tol`.
    tol : float, optional
        5e-5 for "objective" and 0.001 for "similarity".
    max_iter : int, default 100
        The most sweeps.
    memory : int or str, optional
        The working-memory budget, such as "500MB". By default an image collection's, or 1 GB.
    device : str, optional
        A PyTorch device, such as "cuda", to stream the samples to.

    References
    ----------
    D. Xu, S. Yan, L. Zhang, S. Lin, H.-J. Zhang and T. S. Huang, "Reconstruction and recognition of
    tensor-based objects with concurrent subspaces analysis", IEEE Trans. Circuits Syst. Video
    Technol. 18(1), 2008.

    Examples
    --------
    >>> faces = ml.make_faces(people=4)
    >>> ml.CSA(ranks=(10, 8)).fit(faces.images).project(faces.images).shape
    (36, 10, 8)
    """

    method_name = "csa"

    def __init__(
        self,
        ranks: RankRequest | None = None,
        *,
        max_error: float | None = None,
        center: bool = False,
        init: Literal["auto", "identity"] = "auto",
        stop: Literal["objective", "similarity"] = "objective",
        tol: float | None = None,
        max_iter: int = 100,
        memory: Memory = None,
        device: Device = None,
    ) -> None:
        self.ranks = ranks
        self.max_error = max_error
        self.center = center
        self.init = init
        self.stop = stop
        self.tol = tol
        self.max_iter = max_iter
        self.memory = memory
        self.device = device

    relative_error_: float = _RELATIVE_ERROR
    compression_ratio_: float = _COMPRESSION_RATIO
    rms_sample_error_: float = of_model(
        "quality.rms_sample_error",
        "The root of the mean, over training samples, of ‖reconstruction - sample‖².",
    )

    @property
    def n_iter_(self) -> int:
        """The number of sweeps."""
        return len(self.model_.history)

    @property
    def history_(self) -> list[dict[str, Any]]:
        """Per sweep: each mode's `similarity` to the sweep before, and the `relative_error`."""
        return self.model_.history_rows()

    @available_if(lambda self: self.method_name == "csa" and reduces_one_mode(self.ranks))  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Samples, y: ArrayLike | None = None) -> Self:
        """Add a batch of any size. The model is what `fit` gives on all the batches.

        It exists only where `ranks` reduces a single mode, as 2DPCA does: sweeps need all the data.
        """
        return self._add_batch(X, y)

    def _solve(self, data: Dataset, options: Options) -> CSAModel:
        model = super()._solve(data, options)
        if not model.converged:
            message = f"The sweeps had not settled after `max_iter={options['max_iter']}`."
            warnings.warn(message, ConvergenceWarning, stacklevel=6)
        return model

    def _restored(self, features: Source) -> Mapped:
        if len(features.shape) > 2 and features.shape[1:] == self.ranks_:
            return self.model_.whole_cores().restored(features)
        return super()._restored(features)

    def _no_batches(self, shape: Shape) -> Batches:
        (mode,) = check_options(shape, **self._options()) or {}
        return Batches(shape, (mode + 1,), keeps_samples=shape[mode] > WIDEST_SCATTER)

    def _solve_moments(self, moments: Moments, options: Options) -> CSAModel:
        return csa_from_moments(moments, **options)


class MPCA(CSA):
    """Multilinear PCA: centred `CSA`, whose features come in order of usefulness.

    Parameters
    ----------
    ranks, max_error, init, stop, tol, max_iter, memory, device
        As for `CSA`.
    n_components : int, optional
        Keep only the first features. The reported errors include what that loses, and so may
        exceed `max_error`.
    order : {"variance", "fisher"}, default "variance"
        Order by variance, or by between-class over within-class variance, which needs `y`.

    References
    ----------
    H. Lu, K. N. Plataniotis and A. N. Venetsanopoulos, "MPCA: Multilinear principal component
    analysis of tensor objects", IEEE Trans. Neural Netw. 19(1), 2008.

    Examples
    --------
    >>> faces = ml.make_faces(people=4)
    >>> ml.MPCA((10, 8), n_components=20).fit_transform(faces.images).shape
    (36, 20)
    """

    method_name = "mpca"

    def __init__(
        self,
        ranks: RankRequest | None = None,
        *,
        max_error: float | None = None,
        n_components: int | None = None,
        order: Literal["variance", "fisher"] = "variance",
        init: Literal["auto", "identity"] = "auto",
        stop: Literal["objective", "similarity"] = "objective",
        tol: float | None = None,
        max_iter: int = 100,
        memory: Memory = None,
        device: Device = None,
    ) -> None:
        self.ranks = ranks
        self.max_error = max_error
        self.n_components = n_components
        self.order = order
        self.init = init
        self.stop = stop
        self.tol = tol
        self.max_iter = max_iter
        self.memory = memory
        self.device = device

    order_: Array = of_model("order", "Each feature's index in a flattened core.")
    scores_: Array = of_model("scores", "Each feature's variance or Fisher score, falling.")


class PCA(Transformer[PCAModel], Invertible[PCAModel], Incremental[PCAModel]):
    """Exact principal components of whole samples, of any shape. On faces, eigenfaces.

    The solver follows the shape: the covariance for many samples, the sample-by-sample Gram
    matrix for few, and an iteration run to convergence when both sides are large.

    Parameters
    ----------
    n_components : int, float or "auto", optional
        A count, or the share of the variance to keep, such as 0.95. By default, all. "auto" keeps
        the signal and drops white noise.
    max_error : float, optional
        Instead of `n_components`: the fewest components whose relative Frobenius error on the
        training samples is at most this.
    whiten : bool, default False
        Scale each feature to unit variance.
    memory : int or str, optional
        The working-memory budget, such as "500MB". By default an image collection's, or 1 GB.
    device : str, optional
        A PyTorch device, such as "cuda", to stream the samples to.

    References
    ----------
    M. Turk and A. Pentland, "Eigenfaces for recognition", J. Cogn. Neurosci. 3(1), 1991.

    For `score`: M. E. Tipping and C. M. Bishop, "Probabilistic principal component analysis",
    J. R. Stat. Soc. B 61(3), 1999.

    Examples
    --------
    >>> faces = ml.make_faces(people=4)
    >>> ml.PCA(5).fit(faces.images).component_images_.shape
    (5, 64, 64)
    """

    method_name = "pca"

    def __init__(
        self,
        n_components: float | Literal["auto"] | None = None,
        *,
        max_error: float | None = None,
        whiten: bool = False,
        memory: Memory = None,
        device: Device = None,
    ) -> None:
        self.n_components = n_components
        self.max_error = max_error
        self.whiten = whiten
        self.memory = memory
        self.device = device

    components_: Array = _COMPONENTS
    component_images_: Array = _COMPONENT_IMAGES
    mean_: Array = _FLAT_MEAN
    relative_error_: float = _RELATIVE_ERROR
    compression_ratio_: float = _COMPRESSION_RATIO
    mean_image_: Array = of_model("mean", "The mean sample, in its own shape.")
    n_components_: int = of_model("n_features", "The number of components kept.")
    explained_variance_: Array = of_model(
        "variances", "The variance along each component, with divisor n_samples - 1."
    )
    explained_variance_ratio_: Array = of_model(
        "variance_shares", "Each component's share of the whole variance."
    )

    @property
    def singular_values_(self) -> Array:
        """Of the centred training data."""
        degrees_of_freedom = max(1, self.model_.quality.n_samples - 1)
        return np.asarray(np.sqrt(self.model_.variances * degrees_of_freedom))

    @property
    def noise_variance_(self) -> float:
        """The mean variance along the components that were dropped."""
        return likelihood.noise_variance(self.model_)

    def partial_fit(self, X: Samples, y: ArrayLike | None = None) -> Self:
        """Add a batch of any size. The model is what `fit` gives on all the batches."""
        return self._add_batch(X, y)

    def score_samples(self, X: Samples) -> Array:
        """Each sample's log-likelihood under the Gaussian whose covariance is `get_covariance`.

        That matrix is never formed, so this also suits large images.
        """
        return likelihood.log_likelihoods(self.model_, self._new_samples(X))

    def score(self, X: Samples, y: ArrayLike | None = None) -> float:
        """The mean of `score_samples`. On held-out samples, it can choose `n_components`."""
        return float(self.score_samples(X).mean())

    def get_covariance(self) -> Array:
        """The covariance of flattened samples: that of the components, and noise elsewhere."""
        return likelihood.covariance(self.model_)

    def get_precision(self) -> Array:
        """The inverse of `get_covariance`."""
        return likelihood.precision(self.model_)

    def residual_error(self, X: Samples) -> Array:
        """Each sample's distance from the subspace: ‖reconstruction - sample‖."""
        return delivered(self.model_.residuals(self._new_samples(X)), None)

    def _no_batches(self, shape: Shape) -> Batches:
        check_batch_options(shape, self.n_components, self.max_error)
        return Batches(shape, sample_axes((1, *shape)), keeps_samples=True)

    def _solve_moments(self, moments: Moments, options: Options) -> PCAModel:
        return pca_from_moments(moments, **options)

    def _fitted_moments(self) -> Moments | None:
        return self.model_.moments()


class LDA(Classifying[LDAModel], Transformer[LDAModel], Incremental[LDAModel]):
    """Linear discriminant analysis, as a transformer and a classifier. On faces, Fisherfaces.

    It is sound with fewer samples than pixels: it then works on the principal components, and
    shrinks the within-class scatter toward a multiple of the identity. With more samples than
    features it shrinks toward the scatter's diagonal, so that units do not matter.

    Parameters
    ----------
    n_components : int, optional
        The features that `transform` gives; at most, and by default, one fewer than the
        classes. `predict` always uses them all.
    shrinkage : "auto" or float from 0 to 1, default "auto"
        How far the within-class scatter is moved toward its diagonal form.
    priors : sequence of float, optional
        How probable each class is beforehand, in the order of `classes_`. By default, its share
        of the training samples. They change the predictions, and not the features.
    memory : int or str, optional
        The working-memory budget, such as "500MB". By default an image collection's, or 1 GB.
    device : str, optional
        A PyTorch device, such as "cuda", to stream the samples to.

    References
    ----------
    P. N. Belhumeur, J. P. Hespanha and D. J. Kriegman, "Eigenfaces vs. Fisherfaces: Recognition
    using class specific linear projection", IEEE Trans. Pattern Anal. Mach. Intell. 19(7), 1997.

    Examples
    --------
    >>> faces = ml.make_faces(people=4)
    >>> ml.LDA().fit(faces.images, faces.person).predict(faces.images[:2]).tolist()
    [0, 0]
    """

    method_name = "lda"

    def __init__(
        self,
        n_components: int | None = None,
        *,
        shrinkage: Shrinkage = "auto",
        priors: ArrayLike | None = None,
        memory: Memory = None,
        device: Device = None,
    ) -> None:
        self.n_components = n_components
        self.shrinkage = shrinkage
        self.priors = priors
        self.memory = memory
        self.device = device

    components_: Array = _COMPONENTS
    component_images_: Array = _COMPONENT_IMAGES
    mean_: Array = _FLAT_MEAN
    shrinkage_: float = of_model("shrinkage", "The amount that was used.")
    priors_: Array = of_model("class_priors", "How probable each class is beforehand.")

    @property
    def means_(self) -> Array:
        """The mean sample of each class, as a flat row."""
        if (means := self.model_.means) is None:
            raise AttributeError("A file of format version 1 holds no class means. Fit again.")
        return means.reshape(len(means), -1)

    @property
    def coef_(self) -> Array:
        """`decision_function` is ``X @ coef_.T + intercept_``, for flattened samples."""
        return np.asarray(_contrasted(self.model_.centres) @ self.model_.directions.T)

    @property
    def intercept_(self) -> Array:
        """One for each row of `coef_`: per class, but a single one for two classes."""
        return np.asarray(_contrasted(self.model_.bias) - self.coef_ @ self.mean_)

    @property
    def explained_variance_ratio_(self) -> Array:
        """Each component's share of the separation along all the discriminants."""
        return np.asarray(self.separation_ / (self.model_.separations.sum() or 1.0))

    @property
    def separation_(self) -> Array:
        """Between-class over within-class variance, along each component."""
        return self.model_.separations[: self.model_.n_components]

    def partial_fit(self, X: Samples, y: ArrayLike | None = None, classes: object = None) -> Self:
        """Add a batch of any size. The model is what `fit` gives on all the batches.

        New classes may turn up in any batch, so `classes` is not needed.
        """
        return self._add_batch(X, y)

    def predict(self, X: Samples) -> Array:
        """The most probable class of each sample."""
        best = self.model_.by_class(
            self._new_samples(X), lambda odds: odds.argmax(axis=1), (), np.dtype(int)
        )
        return np.asarray(self.classes_[best])

    def predict_proba(self, X: Samples) -> Array:
        """(n_samples, n_classes), under Gaussian classes with one shared covariance."""
        return self._by_class(X, _softmax)

    def predict_log_proba(self, X: Samples) -> Array:
        """The logarithm of `predict_proba`, which stays finite where that rounds to 0."""
        return self._by_class(X, _log_softmax)

    def decision_function(self, X: Samples) -> Array:
        """A score per class; with two classes, the log odds of the second."""
        scores = self._by_class(X, lambda odds: odds)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def _by_class(self, X: Samples, finish: BlockFunction) -> Array:
        return self.model_.by_class(self._new_samples(X), finish, self.model_.counts.shape, DOUBLE)

    def _no_batches(self, shape: Shape) -> Batches:
        check_count(self.n_components, prod(shape), "the number of features")
        check_shrinkage(self.shrinkage)
        return Batches(shape, sample_axes((1, *shape)), keeps_samples=True)

    def _solve_moments(self, moments: Moments, options: Options) -> LDAModel:
        return lda_from_moments(moments, **options)

    def _fits_through_moments(self, shape: Shape) -> bool:
        return suits_moments(shape)


class SelectComponents(
    Transformer[SelectionModel], Invertible[SelectionModel], Incremental[SelectionModel]
):
    """Keep the features that separate the classes best, which need not be those that vary most.

    Put it after any transformer: ``make_pipeline(PCA(100), SelectComponents(20))``.

    Parameters
    ----------
    n_components : int, optional
        How many to keep. By default all, best first.
    method : {"fisher", "forward", "floating"}, default "fisher"
        "fisher" scores each feature alone. "forward" adds the feature that most raises the
        subset's joint separation, and so passes over redundant ones. "floating" also drops
        earlier choices that later ones have made poor.
    memory : int or str, optional
        The working-memory budget, such as "500MB". By default an image collection's, or 1 GB.
    device : str, optional
        A PyTorch device, such as "cuda", to stream the samples to.

    References
    ----------
    P. Pudil, J. Novovičová and J. Kittler, "Floating search methods in feature selection", Pattern
    Recognition Letters 15(11), 1994.

    Examples
    --------
    Only the second feature tells the two classes apart:

    >>> x = [[9, 0], [1, 1], [8, 5], [2, 6]]
    >>> ml.SelectComponents(1).fit(x, [0, 0, 1, 1]).selected_.tolist()
    [1]
    """

    method_name = "select"

    def __init__(
        self,
        n_components: int | None = None,
        *,
        method: Search = "fisher",
        memory: Memory = None,
        device: Device = None,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.memory = memory
        self.device = device

    selected_: Array = of_model(
        "selected", "The kept features' indices, in the order of the output."
    )
    scores_: Array = of_model(
        "scores", "Between-class over within-class sum of squares, for every input feature."
    )

    def partial_fit(self, X: Samples, y: ArrayLike | None = None) -> Self:
        """Add a batch of any size. The model is what `fit` gives on all the batches."""
        return self._add_batch(X, y)

    def get_support(self, indices: bool = False) -> Array:
        """A mask of the kept input features or, with `indices`, their sorted indices."""
        mask = np.isin(np.arange(len(self.scores_)), self.selected_)
        return np.flatnonzero(mask) if indices else mask

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """The kept features' names, in the order of the output."""
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return np.asarray(names[self.selected_])

    def _no_batches(self, shape: Shape) -> Batches:
        check_count(self.n_components, prod(shape), "the number of features")
        return Batches(shape, scatter_axes((1, *shape), self.method), keeps_samples=False)

    def _solve_moments(self, moments: Moments, options: Options) -> SelectionModel:
        return select_from_moments(moments, **options)

    def _fits_through_moments(self, shape: Shape) -> bool:
        return True


class GaborTensor(Transformer[GaborModel]):
    """Turn each image into a tensor of (rows, columns, scales x orientations) Gabor magnitudes.

    Nothing is learnt. Colour is made grey, and a flat sample is read as an image of one row.
    Reduce the result with `CSA`, `MPCA` or `MLDA`.

    Parameters
    ----------
    scales : int, default 5
        Wavelengths rise from 4 pixels by factors of √2.
    orientations : int, default 8
    step : int, default 1
        Keep one place in `step` along each side. Only those are computed.
    memory : int or str, optional
        The working-memory budget, such as "500MB". By default an image collection's, or 1 GB.
    device : str, optional
        A PyTorch device, such as "cuda", to stream the samples to.

    References
    ----------
    J. G. Daugman, "Uncertainty relation for resolution in space, spatial frequency, and orientation
    optimized by two-dimensional visual cortical filters", J. Opt. Soc. Am. A 2(7), 1985.

    Examples
    --------
    >>> ml.GaborTensor(step=4).fit_transform(ml.make_faces(people=1).images).shape
    (9, 16, 16, 40)
    """

    method_name = "gabor"

    def __init__(
        self,
        scales: int = 5,
        orientations: int = 8,
        *,
        step: int = 1,
        memory: Memory = None,
        device: Device = None,
    ) -> None:
        self.scales = scales
        self.orientations = orientations
        self.step = step
        self.memory = memory
        self.device = device

    def transform(self, X: Samples, *, out: Destination = None) -> Array:
        """(n_samples, rows, columns, scales * orientations); orientations vary fastest.

        Where `set_output` asks for a data frame, each tensor is flattened into a row.
        """
        chosen = getattr(self, "_sklearn_output_config", {})
        is_table = chosen.get("transform", get_config()["transform_output"]) != "default"
        shape = None if is_table else self.model_.tensor_shape
        return delivered(self.model_.features(self._new_samples(X), shape), out)

    def _solve(self, data: Dataset, options: Options) -> GaborModel:
        return GaborModel(survey(data.samples).data.shape[1:], **options)


def _softmax(odds: Array) -> Array:
    # With a row for each class, since NumPy is slow to reduce many short rows.
    shares = odds.T.copy()
    shares -= shares.max(axis=0)
    np.exp(shares, out=shares)
    shares *= 1 / shares.sum(axis=0)
    return shares.T


def _log_softmax(odds: Array) -> Array:
    odds = odds - odds.max(axis=1, keepdims=True)
    return np.asarray(odds - np.log(np.exp(odds).sum(axis=1, keepdims=True)))


def _contrasted(by_class: Array) -> Array:
    """Of two classes, scikit-learn gives one row: the second's less the first's."""
    return np.diff(by_class, axis=0) if len(by_class) == 2 else by_class
