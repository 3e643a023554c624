"""TensorFaces and the subspace classifier as models of their own, on samples at full size."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, Generic, Literal, TypeVar

import numpy as np

from multilinear.engine.arrays import SINGLE, Array, Shape, Tile, to_host
from multilinear.engine.blocks import Blocking
from multilinear.engine.progress import stage
from multilinear.engine.sources.source import Source
from multilinear.engine.survey import survey
from multilinear.errors import MultilinearError, require_consistent
from multilinear.io.labels import Classes
from multilinear.recognition.describe import GRADIENT_FEATURES, gradient_features
from multilinear.recognition.match import Matcher, Scores
from multilinear.recognition.prepare import GRADIENT_AREA, at_most, in_batches, working_form
from multilinear.recognition.subspace import SubspaceMatcher
from multilinear.recognition.tensorfaces import TensorFacesMatcher
from multilinear.subspaces.scale import check_scale, is_image

SomeMatcher = TypeVar("SomeMatcher", bound=Matcher)
Features = Literal["pixels", "gradients"]


def described(source: Source, features: Features) -> Source:
    """The `features` of each sample. Unlike a gallery's, they need not fit in memory."""
    if features == "pixels":
        return source
    if features != "gradients":
        raise MultilinearError(f"`features` must be 'pixels' or 'gradients', not {features!r}.")
    if not is_image(source.shape[1:]):
        raise MultilinearError(
            f"Gradients need images, not samples of shape {source.shape[1:]}. Reshape flat rows "
            "to (n_samples, rows, columns)."
        )
    data, size = survey(source).data, at_most(source.shape[1:], GRADIENT_AREA)
    images = working_form(data, size)
    resize = images.kernel  # Apart from `images`, or workers would be sent the whole source.

    def describe(block: Array, tile: Tile) -> Array:
        return gradient_features(to_host(resize(block, tile)).reshape(-1, *size))

    shape = (source.shape[0], GRADIENT_FEATURES)
    # Gradients are taken on a grid of their own, however small the images.
    blocking = Blocking(images.blocking.whole, 100_000, prod(source.shape[1:]) / GRADIENT_AREA)
    with stage("Describing images"):
        rows = data.source.map(describe, blocking, source.scratch(shape, SINGLE))
    return Source(rows, source.memory)


@dataclass(frozen=True, eq=False)
class Classifier(Generic[SomeMatcher]):
    sample_shape: Shape
    features: Features
    classes: Classes
    names: tuple[str | None, ...]
    matcher: SomeMatcher
    #: The largest training value, where the matcher depends on the scale.
    brightest: float | None = None

    def __post_init__(self) -> None:
        require_consistent(abs(self.brightest or 0) < 1e80, "brightest")

    def verify(self, stored_numbers: int) -> None:
        """Refuse a model whose parts do not fit together, as one from a file may not."""
        shape = self.sample_shape
        if self.features == "pixels":
            require_consistent(prod(shape) <= stored_numbers, "sample_shape")
        elif is_image(shape):
            shape = (8, 8)  # Images of every size have as many gradient features.
        blank = Source(np.broadcast_to(np.uint8(0), (1, *shape)))
        probe = next(in_batches(described(blank, self.features), None))
        self.matcher.verify(probe, len(self.classes.values), len(self.names))

    @cached_property
    def _mean(self) -> Array | None:
        """The mean sample, where the matcher depends on the scale."""
        if isinstance(self.matcher, TensorFacesMatcher):
            return self.matcher.mean_image().reshape(self.sample_shape)
        return None

    def scores(self, source: Source) -> Iterator[Scores]:
        """The scores of the samples, a batch at a time."""
        if (mean := self._mean) is not None:
            check_scale(source, mean, self.brightest or float(mean.max()))
        return map(self.matcher.match, in_batches(described(source, self.features), None))

    def predict(self, source: Source) -> Array:
        best = np.concatenate([scores.values.argmax(axis=1) for scores in self.scores(source)])
        return np.asarray(self.classes.to_array()[best])

    def summary(self) -> dict[str, Any]:
        return {"sample_shape": self.sample_shape, "classes": len(self.classes.values)}


TensorFacesModel = Classifier[TensorFacesMatcher]
SubspaceModel = Classifier[SubspaceMatcher]
