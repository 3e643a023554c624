"""A chunk: one block of data as whole numbers, and those as bytes."""

from dataclasses import dataclass
from math import prod

import numpy as np

from multilinear.codec.waves.entropy import Decoder, Encoder
from multilinear.codec.waves.quantiser import Levels
from multilinear.codec.waves.transform import Basis, Tiling
from multilinear.engine import kernels
from multilinear.engine.arrays import DOUBLE, SINGLE, Array, DType, Shape, Tile
from multilinear.engine.blocks import Blocking
from multilinear.engine.data import Data
from multilinear.engine.sources.source import Source


@dataclass(frozen=True)
class Layout:
    """All that a decoder needs besides the coded integers."""

    tiling: Tiling
    #: The transformed axes of the tiled block.
    modes: tuple[int, ...]
    core_shape: Shape
    levels: Levels
    #: Subtracted from every value first.
    offset: float
    #: The step of the mean over axis 0 that was taken from the core, if one was.
    mean_step: float | None
    double: bool

    @property
    def dtype(self) -> DType:
        return DOUBLE if self.double else SINGLE

    @property
    def coding_order(self) -> list[int]:
        """The two longest transformed axes, which carry the waves, and then the others."""
        waves = wave_axes(self.core_shape, self.modes)
        return [*waves, *(axis for axis in range(len(self.core_shape)) if axis not in waves)]

    def fits(self, shape: Shape) -> bool:
        tiling = self.tiling
        if not (
            0 < tiling.side <= 64
            and list(tiling.axes) == sorted(set(tiling.axes) & set(range(len(shape))))
        ):
            return False
        tiled = tiling.shape(shape)
        return (
            len(tiled) == len(self.core_shape)
            and prod(tiled) <= 4 * prod(shape)
            and list(self.modes) == sorted(set(self.modes) & set(range(len(tiled))))
            and all(
                0 < rank <= length if axis in self.modes else rank == length
                for axis, (rank, length) in enumerate(zip(self.core_shape, tiled, strict=True))
            )
            and self.basis_elements(shape) <= 8 * prod(shape) + 10**7
        )

    def basis_elements(self, shape: Shape) -> int:
        tiled = self.tiling.shape(shape)
        return sum(tiled[axis] * self.core_shape[axis] for axis in self.modes)

    def restores(self, dtype: DType) -> bool:
        """Whether any coded integers give values of `dtype` without an overflow on the way."""
        levels, largest = self.levels, 1e100 if self.double else 1e18
        return (
            (self.double or kernels.working_dtype(dtype) == SINGLE)
            and max(map(abs, (levels.step, self.offset, self.mean_step or 0))) < largest
            and max(abs(levels.one), abs(levels.bias)) < 1e6
        )


def wave_axes(core_shape: Shape, modes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(modes, key=lambda axis: -core_shape[axis])[:2])


@dataclass(frozen=True, eq=False)
class Chunk:
    layout: Layout
    core: Array
    bases: dict[int, Basis]
    mean: Array | None

    def to_bytes(self) -> bytes:
        encoder, layout = Encoder(), self.layout
        for axis in layout.modes:
            encoder.write(_in_strips(self.bases[axis].integers))
        for tensor in (self.core,) if self.mean is None else (self.mean, self.core):
            encoder.write(
                tensor.transpose(layout.coding_order).reshape(_coding_shape(layout, tensor.shape))
            )
        return encoder.to_bytes()

    @classmethod
    def from_bytes(cls, content: bytes, layout: Layout, shape: Shape) -> "Chunk":
        decoder, tiled, order = Decoder(content), layout.tiling.shape(shape), layout.coding_order

        def read(shape: Shape) -> Array:
            coded = decoder.read(_coding_shape(layout, shape))
            return coded.reshape([shape[axis] for axis in order]).transpose(
                np.argsort(order).tolist()
            )

        bases = {}
        for axis in layout.modes:
            length, rank = tiled[axis], layout.core_shape[axis]
            strips = decoder.read(_in_strips(np.empty((length, rank), bool)).shape)
            bases[axis] = Basis(strips.reshape(rank, -1)[:, :length].T)
        mean = None if layout.mean_step is None else read((1, *layout.core_shape[1:]))
        return cls(layout, read(layout.core_shape), bases, mean)

    def to_array(self, shape: Shape, dtype: DType, base: Array | None = None) -> Array:
        """The block as it is given back: added to any `base`, in its dtype, rounded and clipped."""
        layout = self.layout
        core = np.empty(layout.core_shape, layout.dtype)
        Source(self.core).map(lambda b, _: layout.levels.values(b, core.dtype), _SMALL, core)
        if self.mean is not None and layout.mean_step is not None:
            core += (self.mean * layout.mean_step).astype(core.dtype)
        factors = {axis: basis.orthonormal().T for axis, basis in self.bases.items()}
        for axis in kernels.contraction_order(core.shape, factors):
            core = Data(Source(core), core.dtype).project({axis: factors[axis]})

        def finished(block: Array, tile: Tile) -> Array:
            values = block + layout.offset
            return stored_as(values if base is None else values + base[tile].astype(DOUBLE), dtype)

        restored = Source(layout.tiling.joined(core, shape))
        return restored.map(finished, _SMALL, np.empty(shape, dtype))


_SMALL = Blocking(size=1 << 17)


def stored_as(values: Array, dtype: DType) -> Array:
    """`values`, rounded and clipped in place to what `dtype` can hold."""
    low, high = value_limits(dtype)
    return np.asarray(
        (values if dtype.kind == "f" else np.rint(values, out=values)).clip(low, high, out=values)
    )


def value_limits(dtype: DType) -> tuple[float, float]:
    if dtype.kind == "b":
        return 0, 1
    if dtype.kind == "f":
        top = float(np.finfo(dtype).max) if dtype.itemsize < 8 else np.inf
        return -top, top
    low, high = float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)
    # The largest 64-bit integers round up, and out of range, as floats.
    return low, float(np.nextafter(high, 0)) if dtype.itemsize == 8 else high


def _coding_shape(layout: Layout, shape: Shape) -> Shape:
    """`shape` in coding order, with axes of length 1 standing in for missing wave axes."""
    return (1,) * max(0, 2 - len(layout.modes)) + tuple(shape[a] for a in layout.coding_order)


def _in_strips(integers: Array) -> Array:
    """A basis for coding: a wave per column, predicted from the column before."""
    return integers.T[:, None, :]
