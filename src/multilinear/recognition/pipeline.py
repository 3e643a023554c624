"""Recognition as five steps, and each method as its choice for the last four.

In scenes, the face is first found and aligned. Samples are then prepared (made small and grey),
described (as features) and matched (scored against each class). A threshold, calibrated at
enrolment, accepts or refuses the best score. `Gallery.identify` takes probes through the steps,
and `fit_gallery` fits the last two.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from multilinear.engine.arrays import Array, Shape
from multilinear.engine.sources.source import Source
from multilinear.errors import MultilinearError
from multilinear.recognition import nearest, subspace, whitened
from multilinear.recognition.describe import (
    aligned_face_features,
    face_features,
    gradient_features,
    in_blocks,
)
from multilinear.recognition.match import Enrolled, Matcher
from multilinear.recognition.prepare import GRADIENT_AREA, at_most, in_batches, scaled_to
from multilinear.recognition.span import in_own_span
from multilinear.recognition.tensorfaces import TensorFacesMatcher, fit_tensorfaces
from multilinear.subspaces.scale import is_image

#: An aligned face is cut to this many pixels a side.
FACE_SIDE = 64
#: Images keep their size, unless they are larger than any method can profit from.
_OWN_SIZE = partial(at_most, area=128 * 128)


@dataclass(frozen=True)
class Strangers:
    """What is expected of strangers' best scores, as square roots of a score plus `offset`."""

    mean: float
    spread: float
    #: How many enrolled people this knowledge is worth.
    people: float
    offset: float


@dataclass(frozen=True, kw_only=True)
class Method:
    #: Prepare: the (rows, columns) that images of a shape are brought to.
    size: Callable[[Shape], tuple[int, int]] = _OWN_SIZE
    #: Describe: the features of images. With None, and for other samples, their values are used.
    features: Callable[[Array], Array] | None = None
    #: Match: the fit, and the type that it returns, by which a file is read.
    fit: Callable[[Enrolled], Matcher]
    matcher: type[Matcher]
    #: For prepared samples of a shape, how many last features the matcher needs as they are. Of the
    #: rest it sees only their products. None where it needs them all.
    plain_features: Callable[[Shape], int] | None = None
    #: Calibrate: whether scores are cosines, rather than negated distances.
    cosine: bool = False
    #: What is known of those scores before anybody is enrolled.
    strangers: Strangers | None = None
    #: Where multiplying a sample by a constant leaves its scores as they are.
    scale_invariant: Literal["never", "on images", "always"] = "never"
    uses_conditions: bool = False
    min_people: int = 1

    def size_for(self, sample_shape: Shape) -> tuple[int, int] | None:
        return self.size(sample_shape) if is_image(sample_shape) else None

    def prepare(self, source: Source) -> Iterator[Array]:
        return in_batches(source, self.size_for(source.shape[1:]))

    def describe(self, samples: Array) -> Array:
        if self.features is None or samples.ndim == 2:
            return samples.reshape(len(samples), -1)
        return in_blocks(self.features, samples)

    def shortened(self, features: Array, shape: Shape) -> Array:
        """Fewer numbers that give the same scores, in any fit to some rows and match of others."""
        plain = self.plain_features
        return features if plain is None else in_own_span(features, plain(shape))


def _products_only(_: Shape) -> int:
    return 0


METHODS = {
    "auto": Method(
        size=partial(scaled_to, area=64 * 64, multiple=4),
        features=face_features,
        fit=whitened.fit_whitened_matcher,
        matcher=whitened.WhitenedMatcher,
        plain_features=whitened.plain_features,
        cosine=True,
        scale_invariant="on images",
    ),
    "tensorfaces": Method(
        fit=fit_tensorfaces,
        matcher=TensorFacesMatcher,
        plain_features=_products_only,
        uses_conditions=True,
    ),
    "eigenfaces": Method(
        fit=nearest.fit_eigenfaces, matcher=nearest.Eigenfaces, plain_features=_products_only
    ),
    "fisherfaces": Method(
        fit=nearest.fit_fisherfaces,
        matcher=nearest.Fisherfaces,
        plain_features=_products_only,
        min_people=2,
    ),
    "csa": Method(fit=nearest.fit_csa_faces, matcher=nearest.CSAFaces),
    "subspace": Method(
        size=partial(at_most, area=GRADIENT_AREA),
        features=gradient_features,
        fit=lambda enrolled: subspace.fit_subspaces(Source(enrolled.features), enrolled.groups),
        matcher=subspace.SubspaceMatcher,
        scale_invariant="always",
    ),
    **{
        name: Method(
            fit=partial(nearest.fit_embedded_faces, name),
            matcher=nearest.EmbeddedFaces,
            min_people=2,
        )
        for name in ("mlda", "lpp", "npe", "mfa")
    },
}


#: What "auto" does with aligned faces.
ALIGNED_FACES = replace(
    METHODS["auto"],
    features=aligned_face_features,
    fit=whitened.fit_aligned_matcher,
    plain_features=_products_only,
    strangers=Strangers(mean=0.43, spread=0.06, people=4, offset=0.1),
)


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise MultilinearError(f"`method` must be one of {', '.join(METHODS)}, not {name!r}.")
    return METHODS[name]
