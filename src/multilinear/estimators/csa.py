"""Concurrent Subspace Analysis as a scikit-learn transformer."""

import warnings
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from multilinear.algebra.ranks import RankRequest
from multilinear.algebra.types import Array, Shape
from multilinear.estimators.base import Samples, Transformer
from multilinear.models.csa import CSAModel, fit_csa


class CSA(Transformer[CSAModel]):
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
        Start from a sample of each mode's fibres or, as published, from the identity.
    stop : {"objective", "similarity"}, default "objective"
        Stop once the error is forecast to be within 1 + `tol` times its limit or, as published,
        once every mode's similarity to the previous sweep exceeds 1 - `tol`.
    tol : float, optional
        5e-5 for "objective" and 0.001 for "similarity".
    max_iter : int, default 100
        The most sweeps.
    memory : int or str, optional
        The working-memory budget, such as "500MB". By default an image collection's, or 1 GB.

    Examples
    --------
    >>> images = make_faces(people=4, size=(24, 32)).images
    >>> CSA(ranks=(8, 6)).fit(images).project(images).shape[1:]
    (8, 6)
    """

    method = "csa"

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
    ) -> None:
        self.ranks = ranks
        self.max_error = max_error
        self.center = center
        self.init = init
        self.stop = stop
        self.tol = tol
        self.max_iter = max_iter
        self.memory = memory

    def fit(self, X: Samples, y: object = None) -> Self:
        """Find the factors of `X`, of shape (n_samples, m_1, ..., m_n). `y` is ignored."""
        model = fit_csa(self._as_source(X), **self._options())
        if not model.converged:
            message = f"The sweeps had not settled after max_iter={self.max_iter}."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self._fitted_to(model, X)

    def project(self, X: Samples) -> Array:
        """The cores, as (n_samples, r_1, ..., r_n). `transform` gives the same, flat."""
        return self._features(X).reshape(-1, *self.ranks_)

    def inverse_transform(self, X: ArrayLike) -> Array:
        """The samples that cores, or flat features, stand for."""
        cores = np.asarray(X)
        is_cores = cores.shape[1:] == self.ranks_
        return super().inverse_transform(cores.reshape(len(cores), -1) if is_cores else X)

    @property
    def factors_(self) -> list[Array | None]:
        """One (m_k, r_k) matrix per mode; None where the mode is left alone."""
        return list(self._model.factors)

    @property
    def ranks_(self) -> Shape:
        """The shape of a core."""
        return self._model.ranks

    @property
    def mean_(self) -> Array | None:
        """The mean sample, if centred."""
        return self._model.mean

    @property
    def relative_error_(self) -> float:
        """‖reconstruction - X‖ / ‖X‖ on the training samples."""
        return self._model.quality.relative_error

    @property
    def rms_sample_error_(self) -> float:
        """The root of the mean, over training samples, of ‖reconstruction - sample‖²."""
        return self._model.quality.rms_sample_error

    @property
    def compression_ratio_(self) -> float:
        """Numbers in the training data, over numbers in its cores and the factors."""
        return self._model.compression_ratio

    @property
    def n_iter_(self) -> int:
        """The number of sweeps."""
        return len(self._model.history)

    @property
    def history_(self) -> list[dict[str, Any]]:
        """Per sweep: each mode's `similarity` to the sweep before, and the `relative_error`."""
        return self._model.history_rows()
