"""Recognition with an honest "unknown", and its evaluation."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from multilinear.engine.arrays import Array
from multilinear.engine.sources.opening import refuse_masks
from multilinear.engine.sources.source import Source
from multilinear.errors import CalibrationWarning
from multilinear.estimators.base import Classifying, Samples, Supervised
from multilinear.io.images.collection import ImageCollection
from multilinear.recognition.calibrate import check_rate
from multilinear.recognition.evaluation import FACE_METHODS, Evaluation, Split, evaluate_methods
from multilinear.recognition.gallery import Gallery, Roster, fit_gallery, roster_for
from multilinear.recognition.match import Match

Conditions = Mapping[str, ArrayLike]


def names_and_conditions(
    X: Samples, conditions: Conditions | None
) -> tuple[list[str] | None, dict[str, Array]]:
    """A collection's file names, and the conditions as given or else from its pattern."""
    images = X if isinstance(X, ImageCollection) else None
    if conditions is None:
        conditions = images.conditions if images else {}
    for name, values in conditions.items():
        refuse_masks(values, f"The condition {name}")
    return images.names if images else None, {k: np.asarray(v) for k, v in conditions.items()}


class Recognizer(Classifying, Supervised[Gallery[Any]]):
    """Name the person in a cropped or consistently framed image, or say that they are unknown.

    It is not for unconstrained photographs, and not a means of access control. A saved gallery
    holds a small grey copy of each enrolled image, and only its owner may read the file.

    Parameters
    ----------
    method : {"auto", "tensorfaces", "eigenfaces", "fisherfaces", "csa", "subspace"}
        "auto" is the most accurate on faces. "subspace" is for digits and objects.
    false_accept_rate : float, default 0.01
        The share of strangers' images that `identify` may give a name. The threshold for it is
        calibrated by holding enrolled people out.
    memory : int or str, optional
        The working-memory budget, such as "500MB". By default an image collection's, or 1 GB.
    device : str, optional
        A PyTorch device, such as "cuda", to stream the samples to.
    """

    method_name = "gallery"

    def __init__(
        self,
        method: str = "auto",
        false_accept_rate: float = 0.01,
        *,
        memory: int | str | None = None,
        device: Any = None,
    ) -> None:
        self.method = method
        self.false_accept_rate = false_accept_rate
        self.memory = memory
        self.device = device

    def fit(
        self, X: Samples, y: ArrayLike | None = None, conditions: Conditions | None = None
    ) -> Self:
        """Enrol `X`. `y` defaults to a collection's labels; see `TensorFaces` for `conditions`."""
        source, rate = self._as_source(X), check_rate(self.false_accept_rate)
        roster = self._roster(self.method, X, y, conditions, source)
        self._adopt(fit_gallery(self.method, source.shape[1:], roster, rate))
        self._describe_input(X, source)
        return self

    def enroll(
        self, X: Samples, y: ArrayLike | None = None, conditions: Conditions | None = None
    ) -> Self:
        """Add people or images, then refit and recalibrate. The earlier images are not needed."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, conditions)
        X = self._prepared(X)
        source = self._new_samples(X)
        # The roster holds floats, which no longer show the depth that they came in.
        self.model_.check_scale(source)
        roster = self._roster(self.model_.method, X, y, conditions, source)
        return self._adopt(self.model_.with_more(roster, self.false_accept_rate))

    def forget(self, label: object) -> Self:
        """Remove all that is stored of one person, then refit and recalibrate."""
        return self._adopt(self.model_.without(label))

    def identify(self, X: Samples) -> list[Match]:
        """One match per image: `label` (None when unknown), `score` and `candidates`."""
        return self.model_.identify(self._new_samples(X))

    def predict(self, X: Samples) -> Array:
        """The closest enrolled label, however far."""
        closest = [match.candidates[0]["label"] for match in self.identify(X)]
        return np.array(closest, self.classes_.dtype)

    @property
    def classes_(self) -> Array:
        """The enrolled labels, sorted."""
        return self.model_.roster.classes.to_array()

    @property
    def threshold_(self) -> float:
        """The least score that `identify` accepts; infinite where only near copies pass."""
        threshold = self.model_.calibration.threshold
        return np.inf if threshold is None else threshold

    @property
    def calibrated_(self) -> bool:
        """False where the gallery is too small, and the threshold errs toward refusing."""
        return self.model_.calibration.calibrated

    def _saved_options(self) -> dict[str, Any]:
        return self.model_.options

    def _roster(
        self,
        method: str,
        X: Samples,
        y: ArrayLike | None,
        conditions: Conditions | None,
        source: Source,
    ) -> Roster:
        labels = np.asarray(self._labels(X, y, source))
        return roster_for(method, source, labels, *names_and_conditions(X, conditions))

    def _adopt(self, gallery: Gallery[Any]) -> Self:
        if gallery.calibration.note:
            warnings.warn(gallery.calibration.note, CalibrationWarning, stacklevel=3)
        self._solved = gallery
        return self


def evaluate(
    X: Samples,
    y: ArrayLike | None = None,
    *,
    methods: str | Sequence[str] = FACE_METHODS,
    split: Split = "cv",
    folds: int = 5,
    train: int = 5,
    false_accept_rate: float = 0.01,
    conditions: Conditions | None = None,
) -> Evaluation:
    """Compare recognition methods. Identical images never straddle a split.

    Parameters
    ----------
    X, y, conditions
        As for `Recognizer.fit`.
    methods : str or sequence of str
    split : {"cv", "first", "loo"}, default "cv"
        Cross-validation over `folds`; each person's first `train` images; or leave-one-out.
    false_accept_rate : float, default 0.01
        For the open-set figures, in which half of the people play strangers.

    Returns
    -------
    Evaluation
        ``results[method]`` has `accuracy`, `interval` and `open_set`; ``summary()`` gives it all.
    """
    reader = Recognizer()
    source = reader._as_source(X)
    return evaluate_methods(
        source,
        np.asarray(reader._labels(X, y, source)),
        names_and_conditions(X, conditions)[1],
        methods=[methods] if isinstance(methods, str) else methods,
        split=split,
        folds=folds,
        train=train,
        false_accept_rate=false_accept_rate,
    )
