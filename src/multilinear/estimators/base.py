"""Input handling and saving, shared by every estimator."""

import os
from copy import copy
from functools import cache
from math import prod
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import Tags, get_tags
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import (
    assert_all_finite,
    check_array,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from multilinear.engine.arrays import Array, Shape, to_host
from multilinear.engine.sources.opening import is_foreign, refuse_masks
from multilinear.engine.sources.source import Mapped, Source
from multilinear.errors import MultilinearError
from multilinear.io.dataset import source_of
from multilinear.io.exports import Destination, delivered
from multilinear.io.images.collection import ImageCollection, Preparation
from multilinear.io.labels import one_spelling
from multilinear.io.model_file import Saved, save_model
from multilinear.subspaces.reducer import Reducer, check_collection, check_samples


class Fitted(Protocol):
    @property
    def sample_shape(self) -> Shape: ...


Model = TypeVar("Model", bound=Fitted)


Reducing = TypeVar("Reducing", bound=Reducer)


Samples = ArrayLike | ImageCollection


def _plain_labels(y: ArrayLike) -> ArrayLike:
    """`y` on this machine, with any text as NumPy's own."""
    refuse_masks(y, "y")
    y = np.asarray(to_host(y)) if is_foreign(y) else y
    if isinstance(y, np.ndarray) and y.dtype.kind in "ST":
        return np.strings.decode(y, "utf-8") if y.dtype.kind == "S" else np.array(y.tolist())
    return y


class Estimator(BaseEstimator, Generic[Model]):  # type: ignore[misc]
    """An estimator whose fitted state is one object, `model_`. Subclasses write `_solve`."""

    #: The method's name in model files and on the command line.
    method_name: ClassVar[str]
    memory: int | str | None
    device: Any
    sample_shape_: Shape
    #: How many times over `fit` read the samples. A loaded model does not know.
    n_passes_: float
    preparation_: Preparation | None
    _solved: Model | None = None
    #: The options of the latest fit, which `set_params` does not reach.
    _fitted_options: dict[str, Any]

    def fit(self, X: Samples, y: ArrayLike | None = None) -> Self:
        """Fit to `X`, of shape (n_samples, ...).

        Supervised methods take `y`, which defaults to an image collection's labels.
        """
        return self._fit(X, y)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to `path`, replacing any file there. `load` reads it back."""
        model, names = self.model_, getattr(self, "feature_names_in_", None)
        names = None if names is None else list(names)
        options = self._saved_options()
        save_model(path, Saved(self.method_name, options, model, self.preparation_, names))

    @classmethod
    def from_saved(cls, saved: Saved[Model]) -> Self:
        options = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in saved.options.items()
        }
        estimator = cls(**options)
        estimator._solved = saved.model
        estimator._keep_options()
        estimator._describe_samples(saved.model.sample_shape)
        estimator.preparation_ = saved.preparation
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
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "sample_shape_")

    def _solve(self, source: Source, labels: Array | None) -> Model:
        raise NotImplementedError

    def _solve_pending(self) -> Model:
        raise NotImplementedError

    def _fit(self, X: Samples, y: ArrayLike | None) -> Self:
        source = self._as_source(X)
        self._solved = self._solve(source, self._labels(X, y, source))
        self._describe_input(X, source)
        return self

    def _options(self) -> dict[str, Any]:
        """The parameters that shape the model; the budget and device belong to the machine."""
        return {k: value for k, value in vars(self).items() if k in self._model_parameters()}

    def _keep_options(self) -> None:
        # A list of ranks could be changed in place.
        self._fitted_options = {name: copy(value) for name, value in self._options().items()}

    def _saved_options(self) -> dict[str, Any]:
        return self._fitted_options

    @classmethod
    @cache
    def _model_parameters(cls) -> frozenset[str]:
        return frozenset(cls._get_param_names()) - {"memory", "device"}

    def _describe_samples(self, sample_shape: Shape) -> None:
        self.sample_shape_, self.n_features_in_ = sample_shape, prod(sample_shape)

    def _describe_input(self, X: Samples, source: Source) -> None:
        """Called last, so that a fit that fails leaves the estimator as it was."""
        if hasattr(X, "columns"):
            validate_data(self, X, reset=True, skip_check_array=True)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        self._describe_samples(source.shape[1:])
        self._keep_options()
        self.n_passes_ = source.passes
        self.preparation_ = X.preparation if isinstance(X, ImageCollection) else None

    def _prepared(self, X: Samples) -> Samples:
        if isinstance(X, ImageCollection) and self.preparation_:
            return X.prepared_as(self.preparation_)
        return X

    def _new_samples(self, X: Samples) -> Source:
        """`X` as a source, checked against what was seen in `fit`."""
        if not self.__sklearn_is_fitted__():  # The check itself is as slow as a small transform.
            check_is_fitted(self)
        X = self._prepared(X)
        source = self._as_source(X)
        is_plain = type(X) is np.ndarray and X.shape[1:] == self.sample_shape_
        is_table = len(self.sample_shape_) == 1 and len(source.shape) == 2 and not is_foreign(X)
        if is_table and (hasattr(self, "feature_names_in_") or not is_plain):
            validate_data(self, X, reset=False, skip_check_array=True)
        check_samples(source.shape, self.sample_shape_)
        return source

    def _as_source(self, X: Samples) -> Source:
        # scikit-learn's check words the refusals that its users know, but loads lazy input whole.
        is_good = isinstance(X, np.ndarray) and X.dtype.kind in "biuf" and X.ndim > 1 and X.size
        if not (is_good or isinstance(X, ImageCollection) or is_foreign(X)):
            refuse_masks(X)
            X = check_array(X, allow_nd=True, ensure_all_finite=False, estimator=self)
        source = source_of(X, self.memory, self.device)
        check_collection(source.shape, "The array")
        return source

    def _labels(self, X: Samples, y: ArrayLike | None, source: Source) -> Array | None:
        """One label per sample, or None if this estimator uses none."""
        if not get_tags(self).target_tags.required:
            return None
        if y is None and not isinstance(X, ImageCollection):
            name = type(self).__name__
            raise MultilinearError(f"{name} requires y to be passed, but the target y is None.")
        y = X.class_labels() if y is None else _plain_labels(y)  # type: ignore[union-attr]
        labels: Array = column_or_1d(y, warn=True)
        if len(labels) != source.shape[0]:
            raise MultilinearError(f"Got {len(labels)} labels for {source.shape[0]} samples.")
        if labels.dtype.kind not in "biuUfO":
            raise MultilinearError(f"Labels must be text or numbers, not {labels.dtype}.")
        if labels.dtype.kind in "fO":
            assert_all_finite(labels, input_name="y")
            # Not on the labels as they are: it warns of many small classes, which are usual here.
            kind = type_of_target(labels[:20] if labels.dtype.kind == "O" else labels % 1)
            if kind not in ("binary", "multiclass"):
                raise MultilinearError(f"Unknown label type: {kind}. Labels must name classes.")
        return one_spelling(labels)


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator[Reducing]):  # type: ignore[misc]
    def transform(self, X: Samples, *, out: Destination = None) -> Array:
        """The features of each sample, as (n_samples, n_features).

        An image collection is first prepared as the training images were. A Dask array gives a
        lazy one, and a PyTorch or CuPy array one on its device. `out` is a `.npy` path, or a
        NumPy, HDF5 or Zarr array to fill a block at a time.
        """
        return delivered(self.model_.features(self._new_samples(X)), out)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.model_.n_features


class Invertible(Transformer[Reducing]):
    def inverse_transform(self, X: ArrayLike, *, out: Destination = None) -> Array:
        """The samples that the features, or cores, stand for, as (n_samples, *sample_shape)."""
        return delivered(self._restored(self._as_source(X)), out)

    def _restored(self, features: Source) -> Mapped:
        if len(features.shape) > 2:
            raise MultilinearError(
                f"Expected features of shape (n_samples, {self._n_features_out}), "
                f"got {features.shape}."
            )
        return self.model_.restored(features)


class Classifying(ClassifierMixin):  # type: ignore[misc]
    def score(self, X: Samples, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of samples whose label is predicted, however `y` encodes each name."""
        # Imported here because it takes 60 ms to load.
        from sklearn.metrics import accuracy_score

        refuse_masks(sample_weight, "sample_weight")
        found, given, classes = self.predict(X), _plain_labels(y), self.classes_
        if isinstance(classes[0], str):
            given, found = (one_spelling(np.asarray(part), classes) for part in (given, found))
        return float(accuracy_score(given, found, sample_weight=sample_weight))


class Supervised(Estimator[Model]):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
