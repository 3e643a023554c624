"""TensorFaces and the per-class subspace classifier."""

from math import prod
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from multilinear.engine.arrays import Array
from multilinear.engine.ranks import RankRequest, check_count
from multilinear.engine.sources.source import Source
from multilinear.errors import MultilinearError
from multilinear.estimators.base import Classifying, Samples, Supervised
from multilinear.estimators.recognizer import Conditions, names_and_conditions
from multilinear.io.labels import Classes, as_known
from multilinear.recognition.classifiers import Classifier, Features, SomeMatcher, described
from multilinear.recognition.gallery import Roster
from multilinear.recognition.match import Match, matches
from multilinear.recognition.prepare import require_room, working_samples
from multilinear.recognition.subspace import SubspaceMatcher, fit_subspaces
from multilinear.recognition.tensorfaces import Level, TensorFacesMatcher, fit_tensorfaces


class _Classifier(Classifying, Supervised[Classifier[SomeMatcher]]):
    def predict(self, X: Samples) -> Array:
        """The closest class, however far."""
        return self.model_.predict(self._new_samples(X))

    @property
    def classes_(self) -> Array:
        """The distinct labels, sorted."""
        return self.model_.classes.to_array()


class TensorFaces(_Classifier[TensorFacesMatcher]):
    """TensorFaces: the HOSVD of pixels x conditions x people gives each person one vector.

    A new image is solved for that vector under each condition, and goes to the nearest person.
    For a threshold that is calibrated rather than given, use ``Recognizer("tensorfaces")``.

    Parameters
    ----------
    ranks : sequence of int or None, optional
        For the pixels, each factor and the people. None keeps all of a mode.
    tolerance : float, optional
        `identify` calls an image unknown when its distance is above this.
    memory : int or str, optional
        The working-memory budget, such as "500MB". By default an image collection's, or 1 GB.
    device : str, optional
        A PyTorch device, such as "cuda", to stream the samples to.
    """

    method_name = "tensorfaces"

    def __init__(
        self,
        ranks: RankRequest | None = None,
        *,
        tolerance: float | None = None,
        memory: int | str | None = None,
        device: Any = None,
    ) -> None:
        self.ranks = ranks
        self.tolerance = tolerance
        self.memory = memory
        self.device = device

    def fit(
        self, X: Samples, y: ArrayLike | None = None, conditions: Conditions | None = None
    ) -> Self:
        """Fit to images of people, `y`.

        `conditions` maps each factor, such as "pose", to one value per image. It defaults to the
        fields of a collection's pattern after the first, or else to each person's images in
        order, as the factor "image". Images in one cell are averaged, and empty cells are filled.
        """
        if not (
            self.tolerance is None
            or (isinstance(self.tolerance, Real) and float(self.tolerance) >= 0)
        ):
            raise MultilinearError(f"tolerance must be 0 or more, not {self.tolerance!r}.")
        source = self._as_source(X)
        labels = np.asarray(self._labels(X, y, source))
        require_room(source.shape[0], prod(source.shape[1:]))
        roster = Roster.of(
            working_samples(source, None), labels, *names_and_conditions(X, conditions)
        )
        matcher = fit_tensorfaces(roster.enrolled(roster.samples), self.ranks)
        shape, brightest = source.shape[1:], float(roster.samples.max())
        self._solved = Classifier(shape, "pixels", roster.classes, roster.names, matcher, brightest)
        self._describe_input(X, source)
        return self

    def identify(self, X: Samples) -> list[Match]:
        """One match per image, with its `condition`. The score is minus the distance."""
        model, found = self.model_, []
        limit = np.inf if self.tolerance is None else self.tolerance
        for scores in model.scores(self._new_samples(X)):
            accepted = -scores.values.max(axis=1) <= limit
            found += matches(scores, accepted, model.classes.values, model.names)
        return found

    def synthesize(self, label: object, **condition: Level) -> Array:
        """The model's image of a known person, as in ``synthesize("ann", pose="left")``."""
        model = self.model_
        label = as_known(label, model.classes.values)
        for factor in model.matcher.factors:
            for name, levels in zip(factor.fields, zip(*factor.levels, strict=True), strict=True):
                condition[name] = as_known(condition.get(name), levels)
        if label not in model.classes.values:
            raise MultilinearError(f"Nobody named {label!r} is in the model.")
        person = model.classes.values.index(label)
        return model.matcher.synthesise(person, condition).reshape(model.sample_shape)

    @property
    def core_(self) -> Array:
        """The core of pixels x factors x people."""
        return self.model_.matcher.core

    @property
    def factors_(self) -> list[Array]:
        """The bases of the pixels, each factor and the people, which has a row per person."""
        return list(self.model_.matcher.bases)

    def _saved_options(self) -> dict[str, Any]:
        # It shapes no fit, and `identify` uses it as it stands.
        return self._fitted_options | {"tolerance": self.tolerance}


class SubspaceClassifier(_Classifier[SubspaceMatcher]):
    """One subspace per class, for digits and objects. The class with the least residual wins.

    Parameters
    ----------
    n_components : int, optional
        Basis vectors per class. By default it is chosen by cross-validation on the training data.
    features : {"pixels", "gradients"}, default "pixels"
        "gradients" matches the directions of edges, and roughly halves the errors on digits.
    image_ranks : sequence of int or None, optional
        Use each class's HOSVD instead of its SVD, with a sample's modes cut to these ranks.
    memory : int or str, optional
        The working-memory budget, such as "500MB". By default an image collection's, or 1 GB.
    device : str, optional
        A PyTorch device, such as "cuda", to stream the samples to.
    """

    method_name = "subspace"

    def __init__(
        self,
        n_components: int | None = None,
        *,
        features: Features = "pixels",
        image_ranks: RankRequest | None = None,
        memory: int | str | None = None,
        device: Any = None,
    ) -> None:
        self.n_components = n_components
        self.features = features
        self.image_ranks = image_ranks
        self.memory = memory
        self.device = device

    def residuals(self, X: Samples) -> Array:
        """(n_samples, n_classes): the distance from each subspace, over the sample's length."""
        return np.concatenate([-part.values for part in self.model_.scores(self._new_samples(X))])

    @property
    def n_components_(self) -> int:
        """The rank that was given or chosen."""
        return int(self.model_.matcher.bases.shape[2])

    @property
    def bases_(self) -> Array:
        """(n_classes, n_components, features)."""
        return np.moveaxis(self.model_.matcher.bases, 0, -1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # Lines through the origin cannot separate every pair of blobs in a plane.
        tags.classifier_tags.poor_score = True
        return tags

    def _solve(self, source: Source, labels: Array | None) -> Classifier[SubspaceMatcher]:
        if self.image_ranks is not None and self.features != "pixels":
            raise MultilinearError("image_ranks applies to features='pixels' only.")
        classes, groups = np.unique(np.asarray(labels), return_inverse=True)
        rows = described(source, self.features)
        check_count(self.n_components, prod(rows.shape[1:]), "the number of features")
        matcher = fit_subspaces(rows, groups, self.n_components, self.image_ranks)
        return Classifier(source.shape[1:], self.features, Classes.of(classes), (), matcher)
