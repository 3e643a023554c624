"""Models that multiply each whole, centred sample by one matrix."""

from dataclasses import dataclass
from typing import ClassVar

from multilinear.algebra import kernels
from multilinear.algebra.backend import Backend, reshape, sliced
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
        require_consistent(self.directions.size > 0)

    def projector(self, dtype: DType, backend: Backend) -> BlockFunction:
        """(n, *sample_shape) -> the coordinates along every direction."""
        count = self.directions.shape[1]
        directions = reshape(backend.put(self.directions, dtype), *self.sample_shape, count)
        mean = backend.put(self.mean, dtype)

        def project(block: Array) -> Array:
            total: Array = backend.zeros((block.shape[0], count), dtype)
            shift = kernels.for_each_sample(mean, block)
            for tile, piece in kernels.cast_pieces(block, dtype, shift, (0,)):
                total += reshape(piece, block.shape[0], -1) @ reshape(
                    sliced(directions, tile[1:]), -1, count
                )
            return total

        return project
