"""Input handling and saving, and the few abilities that an estimator may have."""

from copy import copy
from math import prod
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, Protocol, Self, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from multilinear.engine.arrays import Array, Shape, to_host
from multilinear.engine.memory import parse_memory
from multilinear.engine.sources.opening import array_source, is_foreign, refuse_masks
from multilinear.engine.sources.source import Mapped, Source
from multilinear.engine.threads import own_cores
from multilinear.errors import MultilinearError
from multilinear.io.dataset import (
    OPENED,
    Conditions,
    Dataset,
    Device,
    Memory,
    PathLike,
    Report,
    Samples,
    as_dataset,
)
from multilinear.io.exports import Destination, delivered
from multilinear.io.images.collection import Preparation
from multilinear.io.labels import one_spelling, plain_labels
from multilinear.io.model_file import Saved, save_model
from multilinear.registry import METHODS, Options
from multilinear.subspaces.jobs import export_features, export_reconstructions, fitted
from multilinear.subspaces.reducer import ModewiseModel, Reducer, check_samples


class Fitted(Protocol):
    @property
    def sample_shape(self) -> Shape: ...


Model = TypeVar("Model", bound=Fitted)
Reducing = TypeVar("Reducing", bound=Reducer)
ByMode = TypeVar("ByMode", bound=ModewiseModel)


def of_model(path: str, about: str) -> Any:
    """A read-only attribute that the fitted model has at `path`."""
    return property(attrgetter(f"model_.{path}"), doc=about)


class Estimator(BaseEstimator, Generic[Model]):  # type: ignore[misc]
    """An estimator whose fitted state is one object, `model_`.

    The registry lists the parameters that shape the model, so a subclass may add others.
    """

    #: The method's name in the registry.
    method_name: ClassVar[str]
    memory: Memory
    device: Device
    sample_shape_: Shape
    #: How many times over `fit` read the samples. A loaded model does not know.
    n_passes_: float
    preparation_: Preparation | None
    _solved: Model | None = None
    #: The options of the latest fit, which `set_params` does not reach.
    _fitted_options: dict[str, Any]

    if TYPE_CHECKING:  # scikit-learn declares no types.

        def get_params(self, deep: bool = True) -> dict[str, Any]: ...
        def set_params(self, **params: Any) -> Self: ...

    def fit(self, X: Samples, y: ArrayLike | None = None) -> Self:
        """Fit to `X`: a path, a collection, an array file, or an array of (n_samples, ...).

        Supervised methods take `y`, which defaults to the labels that `X` has.
        """
        return self._fit(self._dataset(X, y))

    def save(self, path: PathLike) -> None:
        """Write the fitted model to `path`, replacing any file there. `load` reads it back."""
        model, names = self.model_, getattr(self, "feature_names_in_", None)
        names = None if names is None else list(names)
        options = self._saved_options()
        save_model(path, Saved(self.method_name, options, model, self.preparation_, names))

    @classmethod
    def from_saved(cls, saved: Saved[Model]) -> Self:
        options = {k: tuple(v) if isinstance(v, list) else v for k, v in saved.options.items()}
        estimator = cls(**options)
        estimator._solved = saved.model
        estimator._remember(saved.model.sample_shape, saved.preparation)
        if saved.feature_names is not None:
            estimator.feature_names_in_ = np.array(saved.feature_names, dtype=object)
        return estimator

    @property
    def model_(self) -> Model:
        """The fitted arrays."""
        if self._solved is None:
            check_is_fitted(self)
            self._solved = self._solve_pending()
        return self._solved

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.target_tags.required = METHODS[self.method_name].needs_labels(vars(self))
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "sample_shape_")

    @own_cores()
    def _fit(self, data: Dataset) -> Self:
        self._solved = self._solve(data, self._options())
        self._describe_input(data)
        return self

    def _solve(self, data: Dataset, options: Options) -> Model:
        model: Model = fitted(self.method_name, data, options)
        return model

    def _solve_pending(self) -> Model:
        raise NotImplementedError

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in METHODS[self.method_name].options.split()}

    def _saved_options(self) -> dict[str, Any]:
        return self._fitted_options

    def _remember(self, sample_shape: Shape, preparation: Preparation | None) -> None:
        self.sample_shape_, self.n_features_in_ = sample_shape, prod(sample_shape)
        self.preparation_ = preparation
        # Copies, since a list of ranks could be changed in place.
        self._fitted_options = {name: copy(value) for name, value in self._options().items()}

    def _describe_input(self, data: Dataset) -> None:
        """Called last, so that a fit that fails leaves the estimator as it was."""
        if hasattr(data.table, "columns"):
            validate_data(self, data.table, reset=True, skip_check_array=True)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        self._remember(data.samples.shape[1:], data.preparation)
        self.n_passes_ = data.samples.passes

    def _dataset(
        self, X: Samples, y: ArrayLike | None = None, conditions: Conditions | None = None
    ) -> Dataset:
        # scikit-learn's checks word the refusals that its users know, but load lazy input whole.
        is_used = METHODS[self.method_name].uses_labels(vars(self), y is not None)
        y = column_or_1d(plain_labels(y), warn=True) if is_used and y is not None else None
        is_good = isinstance(X, np.ndarray) and X.dtype.kind in "biuf" and X.ndim > 1 and X.size
        if is_good or isinstance(X, OPENED) or is_foreign(X):
            return as_dataset(X, y, conditions, memory=self.memory, device=self.device)
        refuse_masks(X)
        array = check_array(X, allow_nd=True, ensure_all_finite=False, estimator=self)
        return Dataset(array, y, conditions, self.memory, self.device, table=X)

    def _new_dataset(
        self, X: Samples, y: ArrayLike | None = None, conditions: Conditions | None = None
    ) -> Dataset:
        """`X`, prepared as the training samples were, and checked against them."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        data = self._dataset(X, y, conditions).prepare_for(self.sample_shape_, self.preparation_)
        shape = data.samples.shape
        if len(self.sample_shape_) == len(shape) - 1 == 1 and isinstance(data.data, np.ndarray):
            table = data.data if data.table is None else data.table
            validate_data(self, table, reset=False, skip_check_array=True)
        check_samples(shape, self.sample_shape_)
        return data

    def _new_samples(self, X: Samples) -> Source:
        # The checks would take as long as a small transform, and a plain array needs none.
        known = vars(self)
        if (
            type(X) is np.ndarray
            and X.shape[1:] == known.get("sample_shape_")
            and X.dtype.kind in "biuf"
            and X.size
            and self.device is None
            and "feature_names_in_" not in known
        ):
            return array_source(X, parse_memory(self.memory))
        return self._new_dataset(X).samples


class Transforming(ClassNamePrefixFeaturesOutMixin, TransformerMixin):  # type: ignore[misc]
    """What scikit-learn gives every transformer, with the types that it does not declare."""

    if TYPE_CHECKING:

        def fit_transform(self, X: Samples, y: ArrayLike | None = None, **params: Any) -> Array: ...
        def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array: ...
        def set_output(
            self, *, transform: Literal["default", "pandas", "polars"] | None = None
        ) -> Self: ...


class Transformer(Transforming, Estimator[Reducing]):
    def transform(self, X: Samples, *, out: Destination = None) -> Array:
        """The features of each sample, as (n_samples, n_features).

        An image collection is first prepared as the training images were. A Dask array gives a
        lazy one, and a PyTorch or CuPy array one on its device. `out` is a `.npy` or `.csv` path,
        or a NumPy, HDF5 or Zarr array to fill a block at a time.
        """
        if out is None:
            return delivered(self.model_.features(self._new_samples(X)), None)
        return export_features(self.model_, self._new_dataset(X), out, self.method_name)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.model_.n_features


class Modewise(Transformer[ByMode]):
    """A transformer with one factor per mode."""

    ranks_: Shape = of_model("ranks", "The shape of a core.")
    mean_: Array | None = of_model("mean", "The mean sample, if centred.")

    @property
    def factors_(self) -> list[Array | None]:
        """One (m_k, r_k) matrix per mode; None where the mode is left alone."""
        return list(self.model_.factors)

    def project(self, X: Samples, *, out: Destination = None) -> Array:
        """The cores, as (n_samples, r_1, ..., r_n). Otherwise as `transform`."""
        return delivered(self.model_.cores(self._new_samples(X)), out)


class Invertible(Estimator[Reducing]):
    def inverse_transform(self, X: Samples, *, out: Destination = None) -> Array:
        """The samples that the features, or cores, stand for, each in its own shape."""
        return delivered(self._restored(self._dataset(X).samples), out)

    @overload
    def reconstruct(self, X: Samples, out: None = None) -> Array: ...
    @overload
    def reconstruct(self, X: Samples, out: PathLike) -> Report: ...
    def reconstruct(self, X: Samples, out: PathLike | None = None) -> Array | Report:
        """Each sample, reduced and restored.

        With `out`, a folder for images or a `.npy` path, they are written there, and the result
        is the figures of their error.
        """
        if out is not None:
            return export_reconstructions(self.model_, self._new_dataset(X), out)
        return delivered(self.model_.reconstructions(self._new_samples(X)), None)

    def _restored(self, features: Source) -> Mapped:
        if len(features.shape) > 2:
            raise MultilinearError(
                f"Expected features of shape (n_samples, {self.model_.n_features}), "
                f"got {features.shape}."
            )
        return self.model_.restored(features)


class Classifying(ClassifierMixin, Estimator[Model]):  # type: ignore[misc]
    @property
    def classes_(self) -> Array:
        """The distinct labels, sorted."""
        model: Any = self.model_
        return np.asarray(getattr(model, "roster", model).classes.to_array())

    def score(self, X: Samples, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of samples whose label is predicted, however `y` encodes each name."""
        # Imported here because it takes 60 ms to load.
        from sklearn.metrics import accuracy_score

        refuse_masks(sample_weight, "sample_weight")
        found, given, classes = self.predict(X), plain_labels(y), self.classes_
        # Where no face was found there is no label, which counts as wrong.
        is_missing = np.array([label is None for label in found])
        found = np.where(is_missing, classes[:1], found).astype(classes.dtype)
        if isinstance(classes[0], str):
            given, found = (one_spelling(np.asarray(part), classes) for part in (given, found))
        if is_missing.any():
            given, found = np.ones(len(found), bool), (found == np.ravel(given)) & ~is_missing
        return float(accuracy_score(given, found, sample_weight=to_host(sample_weight)))
