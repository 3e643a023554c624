"""What `partial_fit` remembers: enough to give exactly the fit on all batches at once."""

from dataclasses import dataclass, replace

import numpy as np

from multilinear.algebra.types import Array, Shape
from multilinear.solvers.moments import Moments, measure_moments, suits_moments
from multilinear.solvers.survey import survey
from multilinear.sources.memory import allocate
from multilinear.sources.pages import copy_sparingly
from multilinear.sources.source import Source
from multilinear.sources.spelling import one_spelling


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
