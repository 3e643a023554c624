"""What every model that turns samples into features has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any, ClassVar

import numpy as np

from multilinear.algebra import kernels
from multilinear.algebra.tiles import CACHE_ELEMENTS
from multilinear.algebra.types import Array, DType, Shape, Tile
from multilinear.errors import FileFormatError, MultilinearError
from multilinear.models.quality import Quality
from multilinear.solvers.data import sample_axes
from multilinear.solvers.survey import require_finite, survey
from multilinear.sources.progress import stage
from multilinear.sources.source import Blocking, Source

#: Turns a block of samples, or of features, into the other, at a precision chosen beforehand.
BlockFunction = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Reducer(ABC):
    """A subclass maps one block each way; streaming and checking are done here."""

    sample_shape: Shape

    #: The fewest samples that make a block's products efficient.
    block_samples: ClassVar[int] = 1

    @property
    @abstractmethod
    def n_features(self) -> int: ...

    @abstractmethod
    def encoder(self, dtype: DType) -> BlockFunction:
        """(n, *sample_shape) -> (n, n_features)."""

    def decoder(self, dtype: DType) -> BlockFunction:
        """(n, n_features) -> (n, *sample_shape)."""
        raise MultilinearError(
            "This model keeps what tells classes apart, not what samples look like, so it cannot "
            "reconstruct them. Fit csa, mpca or pca for that."
        )

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """The facts that `fit` and `info` print."""

    def precision(self, stored: DType) -> DType:
        """The dtype of the results for input of dtype `stored`."""
        return kernels.working_dtype(stored)

    def transform(self, source: Source, out: Array | None = None) -> Array:
        """The features of every sample, as (n_samples, n_features)."""
        check_samples(source.shape, self.sample_shape)
        dtype = self.precision(source.dtype)
        with stage("Reducing"):
            return self._apply(self.encoder(dtype), source, (self.n_features,), dtype, out)

    def inverse_transform(self, features: Source) -> Array:
        """The samples that the features stand for, as (n_samples, *sample_shape)."""
        if features.shape[1:] != (self.n_features,):
            raise MultilinearError(
                f"Expected features of shape (n_samples, {self.n_features}), got {features.shape}."
            )
        dtype = self.precision(features.dtype)
        return self._apply(self.decoder(dtype), features, self.sample_shape, dtype, None)

    def reconstruct(self, source: Source, write: Callable[[Array, slice], Array]) -> Quality:
        """Reduce and restore every sample, and measure the error of what was written.

        `write(block, samples)` stores a block and returns it as stored, rounding included.
        """
        check_samples(source.shape, self.sample_shape)
        dtype = self.precision(source.dtype)
        encode, decode = self.encoder(dtype), self.decoder(dtype)
        surveyed = survey(source)
        data = surveyed.data

        def errors(block: Array, tile: Tile) -> tuple[float, float]:
            written = write(decode(encode(block)), tile[0])
            values, energy = data.read(block, tile, {}, measure=True)
            return kernels.sum_of_squares(values - written), energy

        with stage("Reconstructing"):
            lost, energy = source.reduce(errors, self._blocking(source, self.sample_shape))
        data.known_energy = float(energy)
        return Quality.of(surveyed, float(lost))

    def residuals(self, source: Source) -> Array:
        """Each sample's distance from its reconstruction."""
        check_samples(source.shape, self.sample_shape)
        dtype = self.precision(source.dtype)
        encode, decode = self.encoder(dtype), self.decoder(dtype)

        def distances(block: Array) -> Array:
            difference = (decode(encode(block)) - block).reshape(len(block), -1)
            return np.asarray(np.sqrt(np.square(difference, dtype=float).sum(axis=1)))

        return self._apply(distances, source, (), dtype, None)

    def _blocking(self, source: Source, result_shape: Shape) -> Blocking:
        stored, widest = prod(source.shape[1:]), max(prod(source.shape[1:]), prod(result_shape))
        samples = max(self.block_samples, CACHE_ELEMENTS // widest)
        return Blocking(sample_axes(source.shape), samples * widest, shrink=stored / widest)

    def _apply(
        self, function: BlockFunction, source: Source, shape: Shape, dtype: DType, out: Array | None
    ) -> Array:
        def checked(block: Array, tile: Tile) -> Array:
            require_finite(block, tile)
            return function(block)

        if out is None:
            out = np.empty((source.shape[0], *shape), dtype)
        return source.map(checked, self._blocking(source, shape), out)


def check_samples(shape: Shape, fitted: Shape) -> None:
    """Refuse a collection whose samples are not of the fitted shape."""
    if shape[1:] != fitted:
        hint = " For a single sample, add a first axis." if shape == fitted else ""
        raise MultilinearError(
            f"The model was fitted on samples of shape {fitted}, but these have "
            f"shape {shape[1:]}.{hint}"
        )


def require_consistent(condition: bool) -> None:
    """Models check their parts with this, since a file can hold anything."""
    if not condition:
        raise FileFormatError("its arrays do not fit together")
