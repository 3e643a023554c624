"""The default matcher: cosines, once the ways in which one person varies are scaled down.

LDA's directions span the whitened class means, so these cosines rank people as LDA does. But the
probe's length is taken in the whole space. A few people have only a few discriminants, and what
makes a stranger strange lies outside them.
"""

from dataclasses import dataclass

import numpy as np

from multilinear.engine import kernels
from multilinear.engine.arrays import Array, Shape
from multilinear.engine.data import Data
from multilinear.engine.moments import weighted, within_classes
from multilinear.engine.sources.source import Source
from multilinear.engine.spectrum import ROUGH, Keep, leading
from multilinear.engine.survey import survey
from multilinear.engine.unfolding import Unfolding
from multilinear.errors import require_consistent
from multilinear.recognition.describe import face_feature_widths
from multilinear.recognition.match import Enrolled, Matcher, Scores, best_per_class

MOST_DIRECTIONS = 400
#: The weight of the sorted rows when a probe is lit like some enrolled image, and the distance
#: between their quantiles at which that weight has fallen to a third.
PIXEL_WEIGHT, LIGHTING_TOLERANCE = 0.5, 0.04


@dataclass(frozen=True, eq=False)
class Whitened:
    """One kind of feature."""

    mean: Array
    #: The principal directions of variation within people, and the share of each that is removed.
    directions: Array
    removed: Array
    #: (features, classes): the product with a centred probe is its whitened length times a cosine.
    prototypes: Array

    def __post_init__(self) -> None:
        require_consistent(self.mean.ndim == self.removed.ndim == 1 and self.mean.size > 0)
        require_consistent(self.directions.shape == (*self.mean.shape, *self.removed.shape))
        require_consistent(self.prototypes.shape[:-1] == self.mean.shape)

    def cosines(self, features: Array) -> tuple[Array, Array]:
        """(probes, classes), and the probes' coordinates along the directions."""
        centred = features - self.mean
        along = centred @ self.directions
        lengths = np.sqrt((np.vecdot(centred, centred) - np.square(along) @ self.removed).clip(0))
        cosines = centred @ self.prototypes / np.where(lengths > 0, lengths, 1)[:, None]
        return cosines.clip(-1, 1), along


def fit_whitened(features: Array, groups: Array, ridge: float, leak: float) -> Whitened:
    """Whiten the variation within people, with a `ridge` that is in mean eigenvalues.

    `leak` lets that share of the differences between people count as variation too, which is all
    there is to learn from with one image a person.
    """
    data = survey(Source(features)).data
    _, means = within_classes(data, groups)
    counts = np.bincount(groups)
    # One person alone has nobody to be centred against.
    mean = counts @ means / len(groups) if len(counts) > 1 else np.zeros(means.shape[1])
    apart = means - mean
    varied = Data(data.source, data.dtype, means - leak * apart * (len(counts) > 1), groups)
    span = min(features.shape)
    keep = Keep(MOST_DIRECTIONS) if span > MOST_DIRECTIONS else Keep(lose_share=1e-5)
    found = leading(Unfolding(varied, (1,)), keep, ROUGH)
    between = kernels.sum_of_squares(weighted(apart, counts))
    floor = ridge * (found.energy + 0.05 * between) / span or 1.0
    # Directions that were not found vary about as much as the last one that was.
    rest = found.values[-1] if span > MOST_DIRECTIONS else 0.0
    removed = 1 - (floor + rest) / (floor + found.values)
    directions, apart = found.vectors.astype(data.dtype), apart.astype(data.dtype)
    prototypes = apart - (apart @ directions * removed.astype(data.dtype)) @ directions.T
    lengths = np.sqrt(np.vecdot(prototypes, apart).clip(0))
    prototypes /= np.where(lengths > 0, lengths, 1)[:, None]
    return Whitened(
        mean.astype(data.dtype), directions, removed, np.ascontiguousarray(prototypes.T)
    )


@dataclass(frozen=True, eq=False)
class WhitenedMatcher(Matcher):
    """Gabor texture decides; under familiar light, the pixels may overrule it."""

    main: Whitened
    #: Each enrolled row's class, and its coordinates along the main directions.
    groups: Array
    coordinates: Array
    #: For images: the sorted rows, and each enrolled image's quantiles.
    pixels: Whitened | None = None
    lighting: Array | None = None

    def __post_init__(self) -> None:
        require_consistent(self.groups.dtype.kind == "i")
        require_consistent(self.coordinates.shape == (*self.groups.shape, len(self.main.removed)))
        require_consistent(self.lighting is None or self.lighting.shape[:-1] == self.groups.shape)

    def scores(self, features: Array) -> Scores:
        width = len(self.main.mean)
        values, along = self.main.cosines(features[:, :width])
        if self.pixels is not None and self.lighting is not None:
            rows, quantiles = np.split(features[:, width:], [len(self.pixels.mean)], axis=1)
            gaps = np.array(
                [np.abs(self.lighting - probe).mean(axis=1).min() for probe in quantiles]
            )
            weights = PIXEL_WEIGHT * np.exp(-np.square(gaps / LIGHTING_TOLERANCE))
            # Only as a penalty: strangers often look alike in so coarse a feature.
            cosines = self.pixels.cosines(rows)[0]
            values = values + weights[:, None] * (cosines - cosines.max(axis=1, keepdims=True))
        closeness = 2 * along @ self.coordinates.T - np.vecdot(self.coordinates, self.coordinates)
        return Scores(values, best_per_class(closeness, self.groups).sources)


def fit_whitened_matcher(enrolled: Enrolled, sample_shape: Shape) -> WhitenedMatcher:
    features, groups, pixels, lighting = enrolled.features, enrolled.groups, None, None
    if len(sample_shape) == 2:
        features, rows, lighting = np.split(
            features, np.cumsum(face_feature_widths(sample_shape)), 1
        )
        pixels, lighting = fit_whitened(rows, groups, ridge=1.0, leak=0.0), lighting.copy()
    main = fit_whitened(features, groups, ridge=0.1, leak=0.1)
    coordinates = Data(Source(features), main.mean.dtype, main.mean).project({1: main.directions})
    return WhitenedMatcher(main, groups, coordinates, pixels, lighting)
