"""`partial_fit`, for the estimators where it gives exactly what `fit` gives."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from multilinear.engine.arrays import Array, Shape
from multilinear.engine.memory import allocate, copy_sparingly, parse_memory
from multilinear.engine.moments import Moments, measure_moments, suits_moments
from multilinear.engine.sources.source import Source
from multilinear.engine.survey import survey
from multilinear.engine.threads import own_cores
from multilinear.errors import MultilinearError
from multilinear.estimators.base import Estimator, Reducing
from multilinear.io.dataset import Dataset, Samples
from multilinear.io.labels import one_spelling
from multilinear.registry import Options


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


class Incremental(Estimator[Reducing]):
    """Batches are only recorded. The model is solved when it is next needed."""

    _batches: Batches | None = None

    def _no_batches(self, shape: Shape) -> Batches:
        """An empty record for samples of `shape`. It refuses options that no batches could suit."""
        raise NotImplementedError

    def _solve_moments(self, moments: Moments, options: Options) -> Reducing:
        raise NotImplementedError

    def _fitted_moments(self) -> Moments | None:
        """The training data's moments, where a finished model still holds them."""
        return None

    def _fits_through_moments(self, shape: Shape) -> bool:
        """Whether `fit` measures the moments anyway, so that `partial_fit` can go on from it."""
        return False

    @own_cores()
    def _add_batch(self, X: Samples, y: ArrayLike | None) -> Self:
        started = self.__sklearn_is_fitted__()
        data = self._new_dataset(X, y) if started else self._dataset(X, y)
        needed = self._no_batches(data.samples.shape[1:])
        batches = self._batches or needed
        if needed.axes not in ((), batches.axes):
            raise MultilinearError(
                "The earlier batches were recorded for other parameters, and cannot serve these. "
                "Set those back, or give every batch to a new estimator."
            )
        if started and self._batches is None:
            if (moments := self._fitted_moments()) is None:
                raise MultilinearError(
                    "This model has not kept enough of its training data to go on exactly. Give "
                    "every batch to partial_fit, starting from a new estimator."
                )
            batches = replace(batches, moments=moments)
        labels = data.labels() if self.__sklearn_tags__().target_tags.required else None
        batches = batches.with_batch(data.samples, labels)
        if started:
            self._remember(self.sample_shape_, self.preparation_)
        else:
            self._describe_input(data)
        self._batches, self._solved = batches, None
        return self

    @own_cores()
    def _solve_pending(self) -> Reducing:
        if self._batches is None:
            return super()._solve_pending()
        if self._batches.moments is not None:
            return self._solve_moments(self._batches.moments, self._fitted_options)
        samples, labels = self._batches.gathered(parse_memory(self.memory))
        return self._solve(Dataset(samples, labels), self._fitted_options)

    def _fit(self, data: Dataset) -> Self:
        if not self._fits_through_moments(data.samples.shape):
            super()._fit(data)._batches = None
            return self
        labels, batches = data.labels(), self._no_batches(data.samples.shape[1:])
        with own_cores():
            moments = measure_moments(survey(data.samples), labels, batches.axes)
            self._solved = self._solve_moments(moments, self._options())
        self._batches = replace(batches, moments=moments)
        self._describe_input(data)
        return self
