"""TensorFaces and the subspace classifier as models of their own, on samples at full size."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, Generic, Literal, TypeVar

import numpy as np

from multilinear.engine import kernels
from multilinear.engine.arrays import SINGLE, Array, Shape, Tile, to_host
from multilinear.engine.blocks import Blocking, Kernel
from multilinear.engine.progress import stage
from multilinear.engine.sources.source import Source
from multilinear.engine.survey import survey
from multilinear.errors import MultilinearError, require_consistent
from multilinear.io.labels import Classes
from multilinear.recognition.describe import GRADIENT_FEATURES, gradient_features
from multilinear.recognition.match import Matcher, Scores, score_in_blocks
from multilinear.recognition.prepare import at_most, in_batches, working_form
from multilinear.recognition.subspace import SubspaceMatcher
from multilinear.recognition.tensorfaces import TensorFacesMatcher
from multilinear.subspaces.scale import check_scale, is_image

SomeMatcher = TypeVar("SomeMatcher", bound=Matcher)
Features = Literal["pixels", "gradients"]

#: Gradients are taken on a grid no finer than this many pixels.
GRADIENT_AREA = 1296


def _size(sample_shape: Shape, features: Features) -> tuple[int, int] | None:
    if features == "pixels":
        return None
    if features != "gradients":
        raise MultilinearError(f"features must be 'pixels' or 'gradients', not {features!r}.")
    if not is_image(sample_shape):
        raise MultilinearError(
            f"Gradients need images, not samples of shape {sample_shape}. Reshape flat rows "
            "to (n_samples, rows, columns)."
        )
    return at_most(sample_shape, GRADIENT_AREA)


def described(source: Source, features: Features) -> Source:
    """The `features` of each sample, within the budget."""
    if (size := _size(source.shape[1:], features)) is None:
        return source
    data = survey(source).data
    images = working_form(data, size)

    def describe(block: Array, tile: Tile, resize: Kernel[Array] = images.kernel) -> Array:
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
        require_consistent(abs(self.brightest or 0) < 1e80)

    @cached_property
    def _mean(self) -> Array | None:
        """The mean sample, where the matcher depends on the scale."""
        if not isinstance(self.matcher, TensorFacesMatcher):
            return None
        pixels, *others = self.matcher.bases
        means = {axis: basis.mean(axis=0)[:, None] for axis, basis in enumerate(others, 1)}
        flat: Array = pixels @ kernels.contract(self.matcher.core, means).ravel()
        return flat.reshape(self.sample_shape)

    def scores(self, source: Source) -> Iterator[Scores]:
        """A batch of samples at a time."""
        if (mean := self._mean) is not None:
            check_scale(source, mean, self.brightest or float(mean.max()))
        for rows in in_batches(described(source, self.features), None):
            yield score_in_blocks(self.matcher, rows)

    def predict(self, source: Source) -> Array:
        best = np.concatenate([scores.values.argmax(axis=1) for scores in self.scores(source)])
        return np.asarray(self.classes.to_array()[best])

    def summary(self) -> dict[str, Any]:
        return {"sample_shape": self.sample_shape, "classes": len(self.classes.values)}


TensorFacesModel = Classifier[TensorFacesMatcher]
SubspaceModel = Classifier[SubspaceMatcher]
