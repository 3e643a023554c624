"""Discriminant analysis, of whole samples and mode by mode."""

from math import prod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from multilinear.engine.arrays import DOUBLE, Array, Shape
from multilinear.engine.moments import Moments, suits_moments
from multilinear.engine.ranks import RankRequest, check_count
from multilinear.engine.sources.source import Source
from multilinear.estimators.base import Classifying, Samples, Supervised
from multilinear.estimators.linear import Linear
from multilinear.estimators.modewise import Modewise
from multilinear.subspaces.lda import (
    LDAModel,
    Shrinkage,
    check_shrinkage,
    fit_lda,
    lda_from_moments,
)
from multilinear.subspaces.mlda import MLDAModel, fit_mlda
from multilinear.subspaces.reducer import BlockFunction


def _softmax(odds: Array) -> Array:
    weights = np.exp(odds - odds.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


class LDA(Classifying, Linear[LDAModel], Supervised[LDAModel]):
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
    memory : int or str, optional
        The working-memory budget, such as "500MB". By default an image collection's, or 1 GB.
    device : str, optional
        A PyTorch device, such as "cuda", to stream the samples to.
    """

    method_name = "lda"

    def __init__(
        self,
        n_components: int | None = None,
        *,
        shrinkage: Shrinkage = "auto",
        memory: int | str | None = None,
        device: Any = None,
    ) -> None:
        self.n_components = n_components
        self.shrinkage = shrinkage
        self.memory = memory
        self.device = device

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

    def decision_function(self, X: Samples) -> Array:
        """A score per class; with two classes, the log odds of the second."""
        scores = self._by_class(X, lambda odds: odds)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    @property
    def classes_(self) -> Array:
        """The distinct labels, sorted."""
        return self.model_.classes.to_array()

    @property
    def separation_(self) -> Array:
        """Between-class over within-class variance, along each component."""
        return self.model_.separations[: self.model_.n_components]

    @property
    def shrinkage_(self) -> float:
        """The amount that was used."""
        return self.model_.shrinkage

    def _by_class(self, X: Samples, finish: BlockFunction) -> Array:
        return self.model_.by_class(self._new_samples(X), finish, self.model_.counts.shape, DOUBLE)

    def _solve(self, source: Source, labels: Array | None) -> LDAModel:
        return fit_lda(source, np.asarray(labels), **self._options())

    def _check_options(self, shape: Shape) -> None:
        check_count(self.n_components, prod(shape), "the number of features")
        check_shrinkage(self.shrinkage)

    def _solve_moments(self, moments: Moments) -> LDAModel:
        return lda_from_moments(moments, **self._options())

    def _fits_through_moments(self, shape: Shape) -> bool:
        return suits_moments(shape)


class MLDA(Modewise[MLDAModel], Supervised[MLDAModel]):
    """Multilinear discriminant analysis: one discriminant basis per mode, each found in turn.

    It has far fewer parameters than `LDA`, and can give more features than there are classes.
    On flat samples it is `LDA`.

    Parameters
    ----------
    ranks : sequence of int or None, or int, optional
        One per mode; None leaves that mode alone. By default each mode keeps the directions that
        hold 90% of its separation.
    shrinkage : "auto" or float from 0 to 1, default "auto"
    tol : float, default 0.001
        Stop when a sweep changes the separation by less than this share.
    max_iter : int, default 5
        The most sweeps. Unlike CSA's, these need not converge.
    memory : int or str, optional
        The working-memory budget, such as "500MB". By default an image collection's, or 1 GB.
    device : str, optional
        A PyTorch device, such as "cuda", to stream the samples to.
    """

    method_name = "mlda"

    def __init__(
        self,
        ranks: RankRequest | None = None,
        *,
        shrinkage: Shrinkage = "auto",
        tol: float = 1e-3,
        max_iter: int = 5,
        memory: int | str | None = None,
        device: Any = None,
    ) -> None:
        self.ranks = ranks
        self.shrinkage = shrinkage
        self.tol = tol
        self.max_iter = max_iter
        self.memory = memory
        self.device = device

    @property
    def n_iter_(self) -> int:
        """The number of sweeps."""
        return self.model_.iterations

    def _solve(self, source: Source, labels: Array | None) -> MLDAModel:
        return fit_mlda(source, np.asarray(labels), **self._options())
