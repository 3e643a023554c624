"""The recognition methods by name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from multilinear.engine.arrays import Array, Shape
from multilinear.engine.sources.source import Source
from multilinear.errors import MultilinearError
from multilinear.recognition import nearest
from multilinear.recognition.classifiers import GRADIENT_AREA
from multilinear.recognition.describe import face_features, gradient_features, in_blocks
from multilinear.recognition.match import Enrolled, Matcher
from multilinear.recognition.prepare import at_most, require_room, scaled_to, working_samples
from multilinear.recognition.subspace import SubspaceMatcher, fit_subspaces
from multilinear.recognition.tensorfaces import TensorFacesMatcher, fit_tensorfaces
from multilinear.recognition.whitened import WhitenedMatcher, fit_whitened_matcher
from multilinear.subspaces.csa import CSAModel
from multilinear.subspaces.lda import LDAModel
from multilinear.subspaces.pca import PCAModel
from multilinear.subspaces.scale import is_image

#: Images keep their size, unless they are larger than any method can profit from.
_OWN_SIZE = partial(at_most, area=128 * 128)


@dataclass(frozen=True)
class Method:
    matcher: Any
    #: Called with the enrolled features and the shape of a working sample.
    fit: Callable[[Enrolled, Shape], Matcher]
    #: The working size for images of a shape.
    size: Callable[[Shape], tuple[int, int]] = _OWN_SIZE
    #: What is matched, for images; by default, and for other samples, the values themselves.
    describe: Callable[[Array], Array] | None = None
    #: Whether scores are cosines, rather than negated distances.
    cosine: bool = False

    def size_for(self, sample_shape: Shape) -> tuple[int, int] | None:
        return self.size(sample_shape) if is_image(sample_shape) else None

    def samples(self, source: Source) -> Array:
        """All the working samples, which a gallery holds."""
        size = self.size_for(source.shape[1:])
        require_room(source.shape[0], prod(size or source.shape[1:]))
        return working_samples(source, size)

    def features(self, samples: Array) -> Array:
        if self.describe is None or samples.ndim == 2:
            return np.reshape(samples, (len(samples), -1))
        return in_blocks(self.describe, samples)


METHODS = {
    "auto": Method(
        WhitenedMatcher,
        fit_whitened_matcher,
        partial(scaled_to, area=64 * 64, multiple=4),
        face_features,
        cosine=True,
    ),
    "tensorfaces": Method(TensorFacesMatcher, lambda enrolled, _: fit_tensorfaces(enrolled)),
    "eigenfaces": Method(nearest.NearestMatcher[PCAModel], nearest.fit_eigenfaces),
    "fisherfaces": Method(nearest.NearestMatcher[LDAModel], nearest.fit_fisherfaces),
    "csa": Method(nearest.NearestMatcher[CSAModel], nearest.fit_csa_matcher),
    "subspace": Method(
        SubspaceMatcher,
        lambda enrolled, _: fit_subspaces(Source(enrolled.features), enrolled.groups),
        partial(at_most, area=GRADIENT_AREA),
        gradient_features,
    ),
}


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise MultilinearError(f"method must be one of {', '.join(METHODS)}, not {name!r}.")
    return METHODS[name]
