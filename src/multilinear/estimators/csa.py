"""Concurrent Subspace Analysis, and its centred form MPCA, as scikit-learn transformers."""

import warnings
from typing import Any, Literal, Self, TypeVar

from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from multilinear.engine.arrays import Array, Shape
from multilinear.engine.moments import WIDEST_SCATTER, Moments
from multilinear.engine.ranks import RankRequest, check_ranks
from multilinear.engine.sources.source import Mapped, Source
from multilinear.estimators.base import Invertible, Samples
from multilinear.estimators.incremental import Batches, Incremental
from multilinear.estimators.modewise import Modewise
from multilinear.subspaces.csa import (
    CSAModel,
    check_options,
    csa_from_moments,
    fit_csa,
    reduces_one_mode,
)
from multilinear.subspaces.mpca import MPCAModel, fit_mpca

Model = TypeVar("Model", bound=CSAModel)


class _Concurrent(Modewise[Model], Invertible[Model]):
    def _restored(self, features: Source) -> Mapped:
        are_cores = len(features.shape) > 2 and features.shape[1:] == self.ranks_
        return (
            self.model_.whole_cores().restored(features)
            if are_cores
            else super()._restored(features)
        )

    def _warn_if_unsettled(self, model: Model) -> Model:
        if not model.converged:
            message = f"The sweeps had not settled after max_iter={self.max_iter}."
            warnings.warn(message, ConvergenceWarning, stacklevel=5)
        return model

    @property
    def relative_error_(self) -> float:
        """‖reconstruction - X‖ / ‖X‖ on the training samples."""
        return self.model_.quality.relative_error

    @property
    def rms_sample_error_(self) -> float:
        """The root of the mean, over training samples, of ‖reconstruction - sample‖²."""
        return self.model_.quality.rms_sample_error

    @property
    def compression_ratio_(self) -> float:
        """Numbers in the training data, over numbers in its cores, the factors and any mean."""
        return self.model_.compression_ratio

    @property
    def n_iter_(self) -> int:
        """The number of sweeps."""
        return len(self.model_.history)

    @property
    def history_(self) -> list[dict[str, Any]]:
        """Per sweep: each mode's `similarity` to the sweep before, and the `relative_error`."""
        return self.model_.history_rows()


class CSA(Incremental[CSAModel], _Concurrent[CSAModel]):
    """Concurrent Subspace Analysis: one orthonormal basis per mode, shared by all samples.

    It minimises the summed squared distance between each sample and its projection. Samples lie
    along axis 0 and may have any order. 8-bit, 16-bit and float32 input gives float32 features;
    wider input gives float64.

    Parameters
    ----------
    ranks : sequence of int or None, or int, optional
        The rank of each mode of a sample; None leaves that mode alone. One int serves them all.
    max_error : float, optional
        Instead of `ranks`: take the most compact ranks whose relative Frobenius error on the
        training samples is at most this. With neither, it is 0.05.
    center : bool, default False
        Subtract the mean sample first. Errors stay relative to the uncentred data.
    init : {"auto", "identity"}, default "auto"
        Start from the sequential HOSVD or, as published, from the identity.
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
        memory: int | str | None = None,
        device: Any = None,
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

    @available_if(lambda self: reduces_one_mode(self.ranks))  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Samples, y: ArrayLike | None = None) -> Self:
        """Add a batch of any size. The model is what `fit` gives on all the batches.

        It exists only where `ranks` reduces a single mode, as 2DPCA does: sweeps need all the data.
        """
        return self._add_batch(X, y)

    def _solve(self, source: Source, labels: Array | None) -> CSAModel:
        return self._warn_if_unsettled(fit_csa(source, **self._options()))

    def _solve_moments(self, moments: Moments) -> CSAModel:
        return csa_from_moments(moments, **self._options())

    def _check_options(self, shape: Shape) -> None:
        check_options(shape, **self._options())

    def _no_batches(self, shape: Shape) -> Batches:
        (mode,) = check_ranks(() if self.ranks is None else self.ranks, shape[1:])
        return Batches(shape[1:], (mode + 1,), keeps_samples=shape[mode + 1] > WIDEST_SCATTER)


class MPCA(_Concurrent[MPCAModel]):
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
        memory: int | str | None = None,
        device: Any = None,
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

    @property
    def order_(self) -> Array:
        """Each feature's index in a flattened core."""
        return self.model_.order

    @property
    def scores_(self) -> Array:
        """Each feature's variance or Fisher score, falling."""
        return self.model_.scores

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.order == "fisher"
        return tags

    def _solve(self, source: Source, labels: Array | None) -> MPCAModel:
        return self._warn_if_unsettled(fit_mpca(source, labels, **self._options()))
