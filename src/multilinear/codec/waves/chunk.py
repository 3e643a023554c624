"""One block as a quantised Tucker decomposition, and that as bytes."""

from dataclasses import dataclass
from math import prod

import numpy as np

from multilinear.codec import windows
from multilinear.codec.decomposed import Decomposed
from multilinear.codec.gaps import IN_CACHE, rounded
from multilinear.codec.transform import Basis
from multilinear.codec.waves.entropy import Decoder, Encoder
from multilinear.codec.waves.quantiser import Levels
from multilinear.engine import kernels
from multilinear.engine.arrays import DOUBLE, Array, DType, Shape, Tile
from multilinear.engine.data import Data
from multilinear.engine.sources.source import Source
from multilinear.engine.threads import run_all

#: The elements that are restored at a time.
SLAB = 1 << 19


@dataclass(frozen=True)
class WavesLayout(Decomposed):
    levels: Levels

    def is_valid(self, shape: Shape, dtype: DType) -> bool:
        levels = self.levels
        is_tame = max(abs(levels.one), abs(levels.bias)) < 1e6
        return is_tame and self.is_valid_at(levels.step, shape, dtype)

    def decode(
        self, content: bytes, shape: Shape, dtype: DType, base: Array | None, window: Tile
    ) -> Array:
        """All of it is decoded, since it is one stream."""
        padded = None
        if base is not None:
            padded = np.zeros(shape, base.dtype)
            padded[window] = base
        return Chunk.from_bytes(content, self, shape).to_array(shape, dtype, padded)[window]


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
        waves = wave_axes(layout.core_shape, layout.modes)
        for tensor in (self.core,) if self.mean is None else (self.mean, self.core):
            encoder.write(np.moveaxis(tensor, waves, range(len(waves)))[(None,) * (2 - len(waves))])
        return encoder.to_bytes()

    @classmethod
    def from_bytes(cls, content: bytes, layout: WavesLayout, shape: Shape) -> "Chunk":
        decoder, ranks = Decoder(content), layout.core_shape
        tiled, waves = layout.tiling.shape(shape), wave_axes(ranks, layout.modes)

        def read(shape: Shape) -> Array:
            ordered = [shape[axis] for axis in dict.fromkeys([*waves, *range(len(shape))])]
            tensor = decoder.read((*[1] * (2 - len(waves)), *ordered)).reshape(ordered)
            return np.moveaxis(tensor, range(len(waves)), waves)

        bases = {a: Basis(decoder.read((ranks[a], 1, tiled[a]))[:, 0].T) for a in layout.modes}
        mean = None if layout.mean_step is None else read((1, *ranks[1:]))
        return cls(layout, read(ranks), bases, mean)

    def to_array(self, shape: Shape, dtype: DType, base: Array | None) -> Array:
        """The block as it is given back: added to any `base`, in its dtype, rounded and clipped."""
        layout, out = self.layout, np.empty(shape, dtype)
        factors = {axis: basis.orthonormal().T for axis, basis in self.bases.items()}
        working = layout.working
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

            cropped = layout.tiling.joined(core)[windows.whole(out[rows].shape)]
            Source(cropped).map(finished, IN_CACHE, out[rows])

        # Samples that were transformed apart are restored a few at a time, while in cache.
        is_whole = 0 in (*layout.modes, *layout.tiling.axes)
        step = shape[0] if is_whole else max(1, SLAB // prod(shape[1:]))
        slabs = [slice(start, start + step) for start in range(0, shape[0], step)]
        run_all(restore, slabs if len(slabs) > 1 else [slice(None)])
        return out
