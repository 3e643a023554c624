"""Models that multiply each whole, centred sample by one matrix."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from multilinear.algebra import kernels
from multilinear.algebra.types import Array, DType
from multilinear.models.reducer import BlockFunction, Reducer, require_consistent


@dataclass(frozen=True, eq=False)
class LinearModel(Reducer):
    #: Of `sample_shape`.
    mean: Array
    #: (elements of a sample, directions).
    directions: Array

    # The matrix may be far larger than the cache, so each read of it must serve many samples.
    block_samples: ClassVar[int] = 96

    def __post_init__(self) -> None:
        require_consistent(self.mean.shape == self.sample_shape)
        require_consistent(self.directions.ndim == 2 and len(self.directions) == self.mean.size)

    def projector(self, dtype: DType) -> BlockFunction:
        """(n, *sample_shape) -> the coordinates along every direction."""
        count = self.directions.shape[1]
        directions = np.asarray(self.directions, dtype).reshape(*self.sample_shape, count)
        mean = self.mean.astype(dtype)

        def project(block: Array) -> Array:
            total = np.zeros((len(block), count), dtype)
            shift = kernels.for_each_sample(mean, block)
            for tile, piece in kernels.cast_pieces(block, dtype, shift, (0,)):
                total += piece.reshape(len(block), -1) @ directions[tile[1:]].reshape(-1, count)
            return total

        return project
