"""What both codecs store of a Tucker decomposition besides its core: its form, bases and mean."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from multilinear.codec.layers import Layout
from multilinear.codec.transform import Basis, Tiling
from multilinear.codec.waves.entropy import Decoder, Encoder
from multilinear.engine import kernels
from multilinear.engine.arrays import DOUBLE, SINGLE, Array, DType, Shape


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

    def write_bases(self, encoder: Encoder, bases: Mapping[int, Basis]) -> None:
        for axis in self.modes:
            # A wave per column, so that each is predicted from the one before.
            encoder.write(bases[axis].integers[:, : self.core_shape[axis]].T[:, None, :])

    def read_bases(self, decoder: Decoder, shape: Shape) -> dict[int, Basis]:
        ranks, tiled = self.core_shape, self.tiling.shape(shape)
        return {a: Basis(decoder.read((ranks[a], 1, tiled[a]))[:, 0].T) for a in self.modes}


def write_along(encoder: Encoder, tensor: Array, waves: tuple[int, ...]) -> None:
    """With the waves running over two axes, or fewer."""
    ordered = np.moveaxis(tensor, waves, range(len(waves)))
    encoder.write(ordered[(None,) * (2 - len(waves))])


def read_along(decoder: Decoder, shape: Shape, waves: tuple[int, ...]) -> Array:
    ordered = [shape[axis] for axis in dict.fromkeys([*waves, *range(len(shape))])]
    tensor = decoder.read((*[1] * (2 - len(waves)), *ordered)).reshape(ordered)
    return np.moveaxis(tensor, range(len(waves)), waves)


def _are_axes(axes: tuple[int, ...], shape: Shape) -> bool:
    return list(axes) == sorted(set(axes) & set(range(len(shape))))
