"""The classifiers: recognition with an honest "unknown", TensorFaces and subspaces per class."""

import warnings
from math import prod
from numbers import Real
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from multilinear.engine.arrays import Array
from multilinear.engine.ranks import RankRequest, check_count
from multilinear.engine.threads import own_cores
from multilinear.errors import CalibrationWarning, EnrolmentWarning, MultilinearError
from multilinear.estimators.base import Classifying, Transforming, of_model
from multilinear.io.dataset import (
    OPENED,
    Conditions,
    Dataset,
    Device,
    Memory,
    PathLike,
    Samples,
    is_ragged,
)
from multilinear.io.labels import Classes, as_known
from multilinear.recognition.by_hand import check_threshold
from multilinear.recognition.classifiers import Classifier, Features, described
from multilinear.recognition.enrolment import Passed, extended_gallery, gallery_without, new_gallery
from multilinear.recognition.framing import Find
from multilinear.recognition.gallery import Gallery
from multilinear.recognition.match import TOO_FAR, Level, Match, matches
from multilinear.recognition.prepare import require_room, working_samples
from multilinear.recognition.roster import Roster
from multilinear.recognition.subspace import SubspaceMatcher, fit_subspaces
from multilinear.recognition.tensorfaces import TensorFacesMatcher, fit_tensorfaces
from multilinear.registry import Options


class Recognizer(Transforming, Classifying[Gallery[Any]]):
    """Name the person in a portrait or a face crop, or say that they are unknown.

    It is not a means of access control. A saved gallery holds a small grey copy of each enrolled
    face, and only its owner may read the file.

    Parameters
    ----------
    method : str, default "auto"
        "auto" is the most accurate on faces. "subspace" is for digits and objects. The classic
        ones are "tensorfaces", "eigenfaces", "fisherfaces" and "csa", and the graph embeddings
        "mlda", "lpp", "npe" and "mfa".
    false_accept_rate : float, default 0.01
        The share of strangers' images that `identify` may give a name. The threshold for it is
        calibrated by holding enrolled people out.
    find : {"auto", "face", "none"}, default "auto"
        Whether to find and align the face in each image, or to match images as they are framed.
        "auto" finds faces if the method is "auto" and the enrolled images show more than a face.
    threshold : float, optional
        The least score that `identify` accepts, in place of the calibrated one.
    memory : int or str, optional
        The working-memory budget, such as "500MB". By default an image collection's, or 1 GB.
    device : str, optional
        A PyTorch device, such as "cuda", to stream the samples to.

    Examples
    --------
    >>> faces = ml.make_faces(people=12, poses=1, expressions=2)
    >>> recognizer = ml.Recognizer().fit(faces.images[1:], faces.person[1:])
    >>> recognizer.identify(faces.images[:1])[0].label
    0
    """

    method_name = "gallery"
    #: The images of the latest `fit` or `enroll` that showed no clear face, or several.
    passed_: Passed

    def __init__(
        self,
        method: str = "auto",
        false_accept_rate: float = 0.01,
        *,
        find: Find = "auto",
        threshold: float | None = None,
        memory: Memory = None,
        device: Device = None,
    ) -> None:
        self.method = method
        self.false_accept_rate = false_accept_rate
        self.find = find
        self.threshold = threshold
        self.memory = memory
        self.device = device

    calibrated_: bool = of_model(
        "calibration.calibrated",
        "False where the gallery is too small, and the threshold errs toward refusing.",
    )

    framing_: str = of_model(
        "framing.kind",
        'What the images were taken for: "scenes", "crops", "pictures" with no face, or "given".',
    )
    conflicts_: list[dict[str, Any]] = of_model(
        "conflicts", "Each `image` that seems misfiled, its `label`, and whom it `resembles`."
    )

    @property
    def threshold_(self) -> float:
        """The least score that `identify` accepts; infinite where only near copies pass."""
        threshold = self.model_.calibration.given(check_threshold(self.threshold)).threshold
        return np.inf if threshold is None else threshold

    def fit(
        self, X: Samples, y: ArrayLike | None = None, conditions: Conditions | None = None
    ) -> Self:
        """Enrol `X`. `y` defaults to its own labels; see `TensorFaces` for `conditions`."""
        return self._fit(self._dataset(X, y, conditions))

    def enroll(
        self, X: Samples, y: ArrayLike | None = None, conditions: Conditions | None = None
    ) -> Self:
        """Add people or images, and recalibrate. The earlier images are not needed."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, conditions)
        with own_cores():
            data = self._probes(X, y, conditions)
            self._solved = self._reported(
                *extended_gallery(self.model_, data, self.false_accept_rate)
            )
        return self

    def forget(self, label: object) -> Self:
        """Remove all that is stored of one person, and recalibrate."""
        with own_cores():
            self._solved = self._reported(gallery_without(self.model_, label), Passed())
        return self

    def identify(self, X: Samples) -> list[Match]:
        """One match per image. Scenes may differ in size, and each answers for its largest face."""
        with own_cores():
            return self.model_.identify(self._probes(X), check_threshold(self.threshold))

    def identify_faces(self, image: PathLike | ArrayLike) -> list[Match]:
        """One match for each face in one photograph, which is a path or an array, left to right."""
        data = self._dataset(image if isinstance(image, OPENED) else np.asanyarray(image)[None])
        if data.count != 1:
            raise MultilinearError(f"identify_faces takes one photograph, not {data.count}.")
        with own_cores():
            (found,) = self.model_.identify_faces(data, check_threshold(self.threshold))
        return [match for match in found if match.box]

    def predict(self, X: Samples) -> Array:
        """The closest enrolled label, however far. It is None for a scene with no face."""
        closest = [m.candidates[0]["label"] if m.candidates else None for m in self.identify(X)]
        return np.array(closest, object if None in closest else self.classes_.dtype)

    def transform(self, X: Samples) -> Array:
        """The features that are compared, as a row per image. A scene with no face gives NaN."""
        with own_cores():
            return self.model_.features(self._probes(X))

    @property
    def _n_features_out(self) -> int:
        gallery = self.model_
        return int(
            gallery.matcher.compared(gallery.steps.describe(gallery.roster.samples[:1])).size
        )

    def _dataset(
        self, X: Samples, y: ArrayLike | None = None, conditions: Conditions | None = None
    ) -> Dataset:
        if is_ragged(X):
            return Dataset(X, y, conditions, self.memory)
        return super()._dataset(X, y, conditions)

    def _probes(
        self, X: Samples, y: ArrayLike | None = None, conditions: Conditions | None = None
    ) -> Dataset:
        is_scenes = self.model_.framing.is_scenes
        return (self._dataset if is_scenes else self._new_dataset)(X, y, conditions)

    def _solve(self, data: Dataset, options: Options) -> Gallery[Any]:
        check_threshold(self.threshold)
        enrolled = new_gallery(data, self.method, self.false_accept_rate, self.find)
        return self._reported(*enrolled, stacklevel=6)

    def _describe_input(self, data: Dataset) -> None:
        gallery = cast(Gallery[Any], self._solved)
        if not gallery.framing.is_scenes:
            return super()._describe_input(data)
        self.__dict__.pop("feature_names_in_", None)
        self.n_passes_ = 1
        return self._remember(gallery.sample_shape, None)

    def _reported(self, gallery: Gallery[Any], passed: Passed, stacklevel: int = 3) -> Gallery[Any]:
        if gallery.calibration.note and self.threshold is None:
            warnings.warn(gallery.calibration.note, CalibrationWarning, stacklevel=stacklevel)
        misfiled = [f"{c['image']} resembles {c['resembles']!r}" for c in gallery.conflicts]
        findings = {
            "Left out, with no clear face": passed.no_face,
            "Left out, with several faces": passed.several_faces,
            "Only the largest face was enrolled": passed.largest_of_several,
            "Nobody was enrolled as": passed.people_left_out,
            "These may be misfiled, and took no part in the threshold": misfiled,
        }
        if lines := [f"{what}: {_some_of(items)}." for what, items in findings.items() if items]:
            message = " ".join([*lines, passed.advice or ""]).strip()
            warnings.warn(message, EnrolmentWarning, stacklevel=stacklevel)
        self.passed_ = passed
        return gallery

    def _saved_options(self) -> dict[str, Any]:
        # The threshold shapes no fit, and `identify` uses it as it stands.
        return self.model_.options | {"threshold": check_threshold(self.threshold)}


class TensorFaces(Classifying[Classifier[TensorFacesMatcher]]):
    """TensorFaces: the HOSVD of pixels x conditions x people gives each person one vector.

    A new image is solved for that vector under each condition, and goes to the nearest person.
    For a threshold that is calibrated rather than given, use ``Recognizer("tensorfaces")``.

    Parameters
    ----------
    ranks : sequence of int or None, optional
        For the pixels, each factor and the people. None keeps all of a mode.
    independent : bool, default False
        Take the bases of the conditions and of the people that `MICA` would. The images that the
        model gives stay the same, but distances have another scale.
    tolerance : float, optional
        `identify` calls an image unknown when its distance is above this.
    memory : int or str, optional
        The working-memory budget, such as "500MB". By default an image collection's, or 1 GB.
    device : str, optional
        A PyTorch device, such as "cuda", to stream the samples to.

    References
    ----------
    Vasilescu and Terzopoulos, Multilinear analysis of image ensembles: TensorFaces, 2002.

    Examples
    --------
    >>> faces = ml.make_faces(people=4)
    >>> conditions = {"pose": faces.pose, "light": faces.light}
    >>> model = ml.TensorFaces().fit(faces.images, faces.person, conditions)
    >>> model.synthesize(0, pose=30, light=0).shape
    (64, 64)
    """

    method_name = "tensorfaces"

    def __init__(
        self,
        ranks: RankRequest | None = None,
        *,
        independent: bool = False,
        tolerance: float | None = None,
        memory: Memory = None,
        device: Device = None,
    ) -> None:
        self.ranks = ranks
        self.independent = independent
        self.tolerance = tolerance
        self.memory = memory
        self.device = device

    core_: Array = of_model("matcher.core", "The core of pixels x factors x people.")

    @property
    def factors_(self) -> list[Array]:
        """The bases of the pixels, each factor and the people, which has a row per person."""
        return list(self.model_.matcher.bases)

    def fit(
        self, X: Samples, y: ArrayLike | None = None, conditions: Conditions | None = None
    ) -> Self:
        """Fit to images of people, `y`.

        `conditions` maps each factor, such as "pose", to one value per image. It defaults to the
        fields of a collection's pattern after the first, or else to each person's images in
        order, as the factor "image". Images in one cell are averaged, and empty cells are filled.
        """
        return self._fit(self._dataset(X, y, conditions))

    def predict(self, X: Samples) -> Array:
        """The closest class, however far."""
        return self.model_.predict(self._new_samples(X))

    def identify(self, X: Samples) -> list[Match]:
        """One match per image, with its `condition`. The score is minus the distance."""
        model, found = self.model_, []
        limit = np.inf if self.tolerance is None else self.tolerance
        for scores in model.scores(self._new_samples(X)):
            reasons = [None if near else TOO_FAR for near in -scores.values.max(axis=1) <= limit]
            found += matches(scores, reasons, -limit, model.classes.values, model.names)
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

    def _solve(self, data: Dataset, options: Options) -> Classifier[TensorFacesMatcher]:
        if not (
            self.tolerance is None
            or (isinstance(self.tolerance, Real) and float(self.tolerance) >= 0)
        ):
            raise MultilinearError(f"tolerance must be 0 or more, not {self.tolerance!r}.")
        source, labels = data.samples, data.labels()
        require_room(source.shape[0], prod(source.shape[1:]))
        roster = Roster.of(working_samples(source, None), labels, data.names, data.conditions)
        enrolled = roster.enrolled(roster.samples)
        matcher = fit_tensorfaces(enrolled, self.ranks, independent=bool(self.independent))
        shape, brightest = source.shape[1:], float(roster.samples.max())
        return Classifier(shape, "pixels", roster.classes, roster.names, matcher, brightest)

    def _saved_options(self) -> dict[str, Any]:
        # It shapes no fit, and `identify` uses it as it stands.
        return self._fitted_options | {"tolerance": self.tolerance}


class SubspaceClassifier(Classifying[Classifier[SubspaceMatcher]]):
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

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> x, y = load_digits(return_X_y=True)
    >>> ml.SubspaceClassifier(10).fit(x[::2], y[::2]).score(x[1::2], y[1::2]) > 0.95
    True
    """

    method_name = "subspace"

    def __init__(
        self,
        n_components: int | None = None,
        *,
        features: Features = "pixels",
        image_ranks: RankRequest | None = None,
        memory: Memory = None,
        device: Device = None,
    ) -> None:
        self.n_components = n_components
        self.features = features
        self.image_ranks = image_ranks
        self.memory = memory
        self.device = device

    @property
    def n_components_(self) -> int:
        """The rank that was given or chosen."""
        return int(self.model_.matcher.bases.shape[2])

    @property
    def bases_(self) -> Array:
        """(n_classes, n_components, features)."""
        return np.moveaxis(self.model_.matcher.bases, 0, -1)

    def predict(self, X: Samples) -> Array:
        """The closest class, however far."""
        return self.model_.predict(self._new_samples(X))

    def residuals(self, X: Samples) -> Array:
        """(n_samples, n_classes): the distance from each subspace, over the sample's length."""
        return np.concatenate([-part.values for part in self.model_.scores(self._new_samples(X))])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # Lines through the origin cannot separate every pair of blobs in a plane.
        tags.classifier_tags.poor_score = True
        return tags

    def _solve(self, data: Dataset, options: Options) -> Classifier[SubspaceMatcher]:
        if self.image_ranks is not None and self.features != "pixels":
            raise MultilinearError("image_ranks applies to features='pixels' only.")
        classes, groups = np.unique(data.labels(), return_inverse=True)
        rows = described(data.samples, self.features)
        check_count(self.n_components, prod(rows.shape[1:]), "the number of features")
        matcher = fit_subspaces(rows, groups, self.n_components, self.image_ranks)
        return Classifier(data.samples.shape[1:], self.features, Classes.of(classes), (), matcher)


def _some_of(items: list[Any], most: int = 10) -> str:
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more
