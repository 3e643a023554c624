"""What the parts of a recogniser that comes from a file must have in common."""

from math import prod
from typing import Any

import numpy as np

from multilinear.engine.arrays import Array
from multilinear.engine.sources.source import Source
from multilinear.errors import FileFormatError, require_consistent
from multilinear.recognition.classifiers import Classifier, described
from multilinear.recognition.gallery import Gallery
from multilinear.recognition.match import Matcher
from multilinear.recognition.nearest import NearestMatcher
from multilinear.recognition.pipeline import METHODS
from multilinear.recognition.prepare import working_samples
from multilinear.recognition.tensorfaces import TensorFacesMatcher
from multilinear.recognition.whitened import WhitenedMatcher
from multilinear.subspaces.scale import is_image


def check_gallery(gallery: Gallery[Any]) -> None:
    roster, matcher, shape = gallery.roster, gallery.matcher, gallery.sample_shape
    method = METHODS[gallery.method]
    working = method.size_for(shape) or (prod(shape),)
    require_consistent(roster.samples.shape[1:] == working)
    require_consistent((gallery.roughest is not None) == is_image(shape))
    if isinstance(matcher, NearestMatcher | WhitenedMatcher):
        # Before any scoring: np.bincount writes out of bounds on the largest integer.
        require_consistent(np.array_equal(matcher.groups, roster.groups))
    features = method.features(roster.samples[:1])
    _try_out(matcher, features, len(roster.classes.values), len(roster.names))


def check_classifier(classifier: Classifier[Any], stored_numbers: int) -> None:
    shape = classifier.sample_shape
    if classifier.features == "pixels":
        require_consistent(prod(shape) <= stored_numbers)
    elif is_image(shape):
        # Images of every size have as many gradient features.
        shape = (8, 8)
    blank = Source(np.broadcast_to(np.uint8(0), (1, *shape)))
    features = working_samples(described(blank, classifier.features), None)
    _try_out(classifier.matcher, features, len(classifier.classes.values), len(classifier.names))


def _try_out(matcher: Matcher, features: Array, n_classes: int, n_names: int) -> None:
    """Scoring one probe shows whether a matcher takes these features and gives these classes."""
    if isinstance(matcher, TensorFacesMatcher):
        require_consistent(matcher.rows.max() < n_names)
    try:
        scores = matcher.scores(features)
    except ValueError as error:
        raise FileFormatError("its matcher does not fit its samples") from error
    require_consistent(scores.values.shape == (1, n_classes))
