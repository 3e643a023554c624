"""TensorFaces and the subspace classifier as models of their own, on samples at full size."""

from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

import numpy as np

from multilinear.algebra.types import Array, Shape
from multilinear.errors import MultilinearError
from multilinear.models.labels import Classes
from multilinear.recognition.features import gradient_features, in_blocks
from multilinear.recognition.matcher import Matcher, Scores, score_in_blocks
from multilinear.recognition.samples import at_most, is_image, working_samples
from multilinear.sources.source import Source

SomeMatcher = TypeVar("SomeMatcher", bound=Matcher)
Features = Literal["pixels", "gradients"]

#: Gradients are taken on a grid no finer than this many pixels.
GRADIENT_AREA = 1296


def describe(source: Source, features: Features) -> Array:
    """One row of `features` per sample."""
    if features == "pixels":
        return working_samples(source, None)
    if features != "gradients":
        raise MultilinearError(f"features must be 'pixels' or 'gradients', not {features!r}.")
    if not is_image(source.shape[1:]):
        raise MultilinearError(
            f"Gradients need images, not samples of shape {source.shape[1:]}. Reshape flat rows "
            "to (n_samples, rows, columns)."
        )
    images = working_samples(source, at_most(source.shape[1:], GRADIENT_AREA))
    return in_blocks(gradient_features, images)


@dataclass(frozen=True, eq=False)
class Classifier(Generic[SomeMatcher]):
    sample_shape: Shape
    features: Features
    classes: Classes
    names: tuple[str | None, ...]
    matcher: SomeMatcher

    def scores(self, source: Source) -> Scores:
        return score_in_blocks(self.matcher, describe(source, self.features))

    def predict(self, source: Source) -> Array:
        return np.asarray(self.classes.to_array()[self.scores(source).values.argmax(axis=1)])

    def summary(self) -> dict[str, Any]:
        return {"sample_shape": self.sample_shape, "classes": len(self.classes.values)}
