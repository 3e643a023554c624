"""The form of a Tucker decomposition, which is the part of a layout that both codecs share."""

from dataclasses import dataclass
from math import prod

from multilinear.codec.layers import Layout
from multilinear.codec.transform import Tiling
from multilinear.engine import kernels
from multilinear.engine.arrays import DOUBLE, SINGLE, DType, Shape


@dataclass(frozen=True)
class Decomposed(Layout):
    tiling: Tiling
    #: The axes of the tiled block that have a stored basis.
    modes: tuple[int, ...]
    core_shape: Shape
    #: Subtracted from every value first.
    offset: float
    #: The step of the mean over axis 0 that was taken from the core, if one was.
    mean_step: float | None
    double: bool

    @property
    def working(self) -> DType:
        return DOUBLE if self.double else SINGLE

    def is_valid_at(self, step: float, shape: Shape, dtype: DType) -> bool:
        if not (0 < self.tiling.side <= 64 and _are_axes(self.tiling.axes, shape)):
            return False
        tiled, largest = self.tiling.shape(shape), 1e100 if self.double else 1e18
        return (
            len(tiled) == len(self.core_shape)
            and prod(tiled) <= 4 * prod(shape)
            and _are_axes(self.modes, tiled)
            and all(
                0 < rank <= length if axis in self.modes else rank == length
                for axis, (rank, length) in enumerate(zip(self.core_shape, tiled, strict=True))
            )
            and self._basis_elements(shape) <= 8 * prod(shape) + 10**7
            # No coded integers may overflow on their way to `dtype`.
            and (self.double or kernels.working_dtype(dtype) == SINGLE)
            and max(map(abs, (step, self.offset, self.mean_step or 0))) < largest
        )

    def decoding_bytes(self, shape: Shape) -> tuple[int, int]:
        """For the block itself, and for making its bases orthonormal."""
        return (36 if self.double else 18) * prod(shape), 32 * self._basis_elements(shape)

    def _basis_elements(self, shape: Shape) -> int:
        tiled = self.tiling.shape(shape)
        return sum(tiled[axis] * self.core_shape[axis] for axis in self.modes)


def _are_axes(axes: tuple[int, ...], shape: Shape) -> bool:
    return list(axes) == sorted(set(axes) & set(range(len(shape))))
