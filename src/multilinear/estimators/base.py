"""Input handling, saving and loading, shared by every estimator."""

import os
from dataclasses import replace
from math import prod
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from multilinear.algebra.types import Array
from multilinear.images.collection import ImageCollection, Preparation
from multilinear.models.reducer import Reducer
from multilinear.sources.memory import parse_memory
from multilinear.sources.source import Source, array_source
from multilinear.storage.model_file import Saved, save_model

Model = TypeVar("Model", bound=Reducer)
Samples = ArrayLike | ImageCollection


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, Generic[Model]):  # type: ignore[misc]
    """An estimator whose fitted state is one `Reducer`, in `model_`."""

    #: The method's name in model files and on the command line.
    method: ClassVar[str]
    memory: int | str | None
    model_: Model
    preparation_: Preparation | None

    def transform(self, X: Samples) -> Array:
        """The features of each sample, as (n_samples, n_features).

        An image collection is first prepared as the training images were.
        """
        return self._features(X)

    def inverse_transform(self, X: ArrayLike) -> Array:
        """The samples that the features stand for, as (n_samples, *sample_shape)."""
        return self._model.inverse_transform(self._as_source(X))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to `path`, replacing any file there. `load` reads it back."""
        names = getattr(self, "feature_names_in_", None)
        names = None if names is None else list(names)
        model = self._model
        save_model(path, Saved(self.method, self._options(), model, self.preparation_, names))

    @classmethod
    def from_saved(cls, saved: Saved[Model]) -> Self:
        options = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in saved.options.items()
        }
        estimator = cls(**options)
        estimator._adopt(saved.model, saved.preparation)
        if saved.feature_names is not None:
            estimator.feature_names_in_ = np.array(saved.feature_names, dtype=object)
        return estimator

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    @property
    def _model(self) -> Model:
        check_is_fitted(self)
        return self.model_

    @property
    def _n_features_out(self) -> int:
        return self._model.n_features

    def _options(self) -> dict[str, Any]:
        """The parameters that shape the model; the memory budget belongs to the machine."""
        return {name: value for name, value in self.get_params().items() if name != "memory"}

    def _adopt(self, model: Model, preparation: Preparation | None) -> None:
        self.model_, self.preparation_ = model, preparation
        self.n_features_in_ = prod(model.sample_shape)

    def _fitted_to(self, model: Model, X: Samples) -> Self:
        """Record a finished fit. A fit that fails leaves the estimator as it was."""
        if hasattr(X, "columns"):
            validate_data(self, X, reset=True, skip_check_array=True)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        self._adopt(model, X.preparation if isinstance(X, ImageCollection) else None)
        return self

    def _features(self, X: Samples) -> Array:
        return self._model.transform(self._new_samples(X))

    def _new_samples(self, X: Samples) -> Source:
        """`X` as a source, checked against what was seen in `fit`."""
        flat = len(self._model.sample_shape) == 1
        if isinstance(X, ImageCollection) and self.preparation_:
            X = X.prepared_as(self.preparation_)
        source = self._as_source(X)
        if flat and len(source.shape) == 2:
            validate_data(self, X, reset=False, skip_check_array=True)
        self._model.check_samples(source.shape)
        return source

    def _as_source(self, X: Samples) -> Source:
        if isinstance(X, ImageCollection):
            source = X.source
            return replace(source, memory=parse_memory(self.memory)) if self.memory else source
        # scikit-learn's check words the refusals that its users know; good arrays skip it.
        if not (isinstance(X, np.ndarray) and X.dtype.kind in "biuf" and X.ndim > 1 and X.size):
            X = check_array(X, allow_nd=True, ensure_all_finite=False, estimator=self)
        return array_source(X, parse_memory(self.memory))
