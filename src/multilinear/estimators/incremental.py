"""`partial_fit`, for the estimators where it gives exactly what `fit` gives."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from multilinear.engine.arrays import Array, Shape
from multilinear.engine.memory import allocate, copy_sparingly, parse_memory
from multilinear.engine.moments import Moments, measure_moments, suits_moments
from multilinear.engine.sources.source import Source
from multilinear.engine.survey import survey
from multilinear.errors import MultilinearError
from multilinear.estimators.base import Reducing, Samples, Transformer
from multilinear.io.labels import one_spelling


@dataclass(frozen=True, eq=False)
class Batches:
    """Either the samples themselves, while they are the smaller record, or their moments."""

    sample_shape: Shape
    #: The axes of the scatter; see `Moments`.
    axes: Shape
    #: Whether there is a cheaper way to fit on few, wide samples than through their moments.
    keeps_samples: bool
    samples: tuple[Array, ...] = ()
    labels: tuple[Array, ...] = ()
    moments: Moments | None = None

    def with_batch(self, source: Source, labels: Array | None) -> "Batches":
        surveyed = survey(source)
        if labels is not None and self.moments is not None:
            labels = one_spelling(labels, self.moments.classes)
        if self.moments is not None or not self.keeps_samples:
            new = measure_moments(
                replace(surveyed, data=surveyed.data.in_double()), labels, self.axes
            )
            return replace(self, moments=new if self.moments is None else self.moments.merged(new))
        batch = source.copy_to(source.scratch(source.shape, source.dtype))
        kept = replace(
            self,
            samples=(*self.samples, batch),
            labels=self.labels if labels is None else (*self.labels, labels.copy()),
        )
        if not suits_moments((sum(map(len, kept.samples)), *self.sample_shape)):
            return kept
        emptied = Batches(self.sample_shape, self.axes, keeps_samples=False)
        return emptied.with_batch(*kept.gathered(source.memory))

    def gathered(self, memory: int) -> tuple[Source, Array | None]:
        """The kept samples as one source, with their labels."""
        shape = (sum(map(len, self.samples)), *self.sample_shape)
        dtype = np.result_type(*{batch.dtype for batch in self.samples})
        whole, start = allocate(shape, dtype, memory // 4), 0
        for batch in self.samples:
            copy_sparingly(batch, whole[start : (start := start + len(batch))], memory // 16)
        labels = one_spelling(np.concatenate(self.labels)) if self.labels else None
        return Source(whole, memory), labels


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
