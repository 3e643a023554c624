"""One block as a quantised Tucker decomposition, and that as bytes."""

from dataclasses import dataclass
from math import prod

import numpy as np

from multilinear.codec.gaps import IN_CACHE, rounded
from multilinear.codec.layers import Layout
from multilinear.codec.waves.entropy import Decoder, Encoder
from multilinear.codec.waves.quantiser import Levels
from multilinear.codec.waves.transform import Basis, Tiling
from multilinear.engine import kernels
from multilinear.engine.arrays import DOUBLE, SINGLE, Array, DType, Shape, Tile
from multilinear.engine.data import Data
from multilinear.engine.sources.source import Source
from multilinear.engine.threads import run_all

#: The elements that are restored at a time.
SLAB = 1 << 19


@dataclass(frozen=True)
class WavesLayout(Layout):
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
    #: Whether the core is coded in blocks, each with its length.
    in_blocks: bool = False

    @property
    def coding_order(self) -> list[int]:
        """The two longest transformed axes, which carry the waves, and then the others."""
        waves = wave_axes(self.core_shape, self.modes)
        # Neighbouring tiles have blocks of similar lengths.
        first = (*waves, *(self.tiling.between_tiles if self.in_blocks else ()))
        return list(dict.fromkeys([*first, *range(len(self.core_shape))]))

    def is_valid(self, shape: Shape, dtype: DType) -> bool:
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
            and (not self.in_blocks or 2 <= len(self.modes) < len(tiled))
            and self.basis_elements(shape) <= 8 * prod(shape) + 10**7
            # No coded integers may overflow on their way to `dtype`.
            and (self.double or kernels.working_dtype(dtype) == SINGLE)
            and max(map(abs, (self.levels.step, self.offset, self.mean_step or 0))) < largest
            and max(abs(self.levels.one), abs(self.levels.bias)) < 1e6
        )

    def decoding_bytes(self, shape: Shape) -> tuple[int, int]:
        """For the block itself, and for making its bases orthonormal."""
        return (36 if self.double else 18) * prod(shape), 32 * self.basis_elements(shape)

    def decode(self, content: bytes, shape: Shape, dtype: DType, base: Array | None) -> Array:
        return Chunk.from_bytes(content, self, shape).to_array(shape, dtype, base)

    def basis_elements(self, shape: Shape) -> int:
        tiled = self.tiling.shape(shape)
        return sum(tiled[axis] * self.core_shape[axis] for axis in self.modes)


def _are_axes(axes: tuple[int, ...], shape: Shape) -> bool:
    return list(axes) == sorted(set(axes) & set(range(len(shape))))


def wave_axes(core_shape: Shape, modes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(modes, key=lambda axis: -core_shape[axis])[:2])


@dataclass(frozen=True, eq=False)
class Chunk:
    layout: WavesLayout
    core: Array
    bases: dict[int, Basis]
    mean: Array | None

    def to_bytes(self) -> bytes:
        encoder, layout = Encoder(), self.layout
        for axis in layout.modes:
            # A wave per column, so that each is predicted from the one before.
            encoder.write(self.bases[axis].integers.T[:, None, :])
        for tensor in (self.core,) if self.mean is None else (self.mean, self.core):
            ordered = tensor.transpose(layout.coding_order)
            write = (
                encoder.write_blocks if layout.in_blocks and tensor is self.core else encoder.write
            )
            write(ordered.reshape(_coding_shape(layout, tensor.shape)))
        return encoder.to_bytes()

    @classmethod
    def from_bytes(cls, content: bytes, layout: WavesLayout, shape: Shape) -> "Chunk":
        decoder, tiled, order = Decoder(content), layout.tiling.shape(shape), layout.coding_order

        def read(shape: Shape) -> Array:
            coded = decoder.read(_coding_shape(layout, shape)).reshape([shape[a] for a in order])
            return coded.transpose(np.argsort(order).tolist())

        ranks = layout.core_shape
        bases = {a: Basis(decoder.read((ranks[a], 1, tiled[a]))[:, 0].T) for a in layout.modes}
        mean = None if layout.mean_step is None else read((1, *ranks[1:]))
        if not layout.in_blocks:
            return cls(layout, read(ranks), bases, mean)
        places, integers = decoder.read_blocks(_coding_shape(layout, ranks))
        core = np.zeros(ranks, integers.dtype)
        core.transpose(order)[places] = integers
        return cls(layout, core, bases, mean)

    def to_array(self, shape: Shape, dtype: DType, base: Array | None = None) -> Array:
        """The block as it is given back: added to any `base`, in its dtype, rounded and clipped."""
        layout, out = self.layout, np.empty(shape, dtype)
        factors = {axis: basis.orthonormal().T for axis, basis in self.bases.items()}
        working = DOUBLE if layout.double else SINGLE
        mean = None if self.mean is None else (self.mean * (layout.mean_step or 0)).astype(working)

        def restore(rows: slice) -> None:
            core = np.empty(self.core[rows].shape, working)
            Source(self.core[rows]).map(
                lambda b, _: layout.levels.values(b, working), IN_CACHE, core
            )
            if mean is not None:
                core += mean
            for axis in kernels.contraction_order(core.shape, factors):
                core = Data(Source(core), working).project({axis: factors[axis]})

            def finished(block: Array, tile: Tile) -> Array:
                block += layout.offset
                values = block if base is None else block + base[rows][tile].astype(DOUBLE)
                return rounded(values, dtype)

            Source(layout.tiling.joined(core, out[rows].shape)).map(finished, IN_CACHE, out[rows])

        # Samples that were transformed apart are restored a few at a time, while in cache.
        is_whole = 0 in (*layout.modes, *layout.tiling.axes)
        step = shape[0] if is_whole else max(1, SLAB // prod(shape[1:]))
        slabs = [slice(start, start + step) for start in range(0, shape[0], step)]
        run_all(restore, slabs if len(slabs) > 1 else [slice(None)])
        return out


def _coding_shape(layout: WavesLayout, shape: Shape) -> Shape:
    """`shape` in coding order, with axes of length 1 standing in for missing wave axes."""
    return (1,) * max(0, 2 - len(layout.modes)) + tuple(shape[a] for a in layout.coding_order)
