"""`partial_fit`, for the estimators where it gives exactly what `fit` gives."""

from copy import copy
from dataclasses import replace
from typing import Self

from numpy.typing import ArrayLike

from multilinear.algebra.types import Shape
from multilinear.errors import MultilinearError
from multilinear.estimators.base import Reducing, Samples, Transformer
from multilinear.solvers.batches import Batches
from multilinear.solvers.moments import Moments, measure_moments
from multilinear.solvers.survey import survey
from multilinear.sources.memory import parse_memory


class Incremental(Transformer[Reducing]):
    """Batches are only recorded. The model is solved when it is next needed."""

    _batches: Batches | None = None

    def _no_batches(self, shape: Shape) -> Batches:
        """An empty record for a collection of `shape`."""
        raise NotImplementedError

    def _check_options(self, shape: Shape) -> None:
        """Refuse options that no further samples of `shape` could make right."""
        raise NotImplementedError

    def _solve_moments(self, moments: Moments) -> Reducing:
        raise NotImplementedError

    def _fitted_moments(self) -> Moments | None:
        """The training data's moments, where a finished model still holds them."""
        return None

    def _fits_through_moments(self, shape: Shape) -> bool:
        """Whether `fit` measures the moments anyway, so that `partial_fit` can go on from it."""
        return False

    def _add_batch(self, X: Samples, y: ArrayLike | None) -> Self:
        started = self.__sklearn_is_fitted__()
        source = self._new_samples(X) if started else self._as_source(X)
        self._check_options(source.shape[1:])
        needed = self._no_batches(source.shape)
        batches = self._batches or needed
        if needed.axes not in ((), batches.axes):
            raise MultilinearError(
                "The earlier batches were recorded for other parameters, and cannot serve these. "
                "Set those back, or give every batch to a new estimator."
            )
        if started and self._batches is None:
            moments = self._fitted_moments()
            if moments is None:
                raise MultilinearError(
                    "This model has not kept enough of its training data to go on exactly. Give "
                    "every batch to partial_fit, starting from a new estimator."
                )
            batches = replace(batches, moments=moments)
        batches = batches.with_batch(source, self._labels(X, y, source))
        if not started:
            self._describe_input(X, source)
        self._batches, self._solved = batches, None
        self._keep_options()
        return self

    def _solve_pending(self) -> Reducing:
        if self._batches is None:
            return super()._solve_pending()
        as_fitted: Self = copy(self).set_params(**self._fitted_options)
        if self._batches.moments is not None:
            return as_fitted._solve_moments(self._batches.moments)
        return as_fitted._solve(*self._batches.gathered(parse_memory(self.memory)))

    def _fit(self, X: Samples, y: ArrayLike | None) -> Self:
        source = self._as_source(X)
        labels, batches = self._labels(X, y, source), None
        if self._fits_through_moments(source.shape):
            batches = self._no_batches(source.shape)
            moments = measure_moments(survey(source), labels, batches.axes)
            self._solved, batches = self._solve_moments(moments), replace(batches, moments=moments)
        else:
            self._solved = self._solve(source, labels)
        self._batches = batches
        self._describe_input(X, source)
        return self
