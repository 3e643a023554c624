"""Restore any window of a chunk, a few streams at a time, while they are in cache."""

from dataclasses import dataclass
from math import prod

import numpy as np

from multilinear.codec import windows
from multilinear.codec.decomposed import Decomposed, read_along
from multilinear.codec.gaps import rounded
from multilinear.codec.streams.cosines import cosines
from multilinear.codec.streams.grid import Grid
from multilinear.codec.streams.symbols import TRELLIS
from multilinear.codec.waves.entropy import Decoder
from multilinear.engine import kernels
from multilinear.engine.arrays import DOUBLE, Array, DType, Shape, Tile
from multilinear.engine.data import Data
from multilinear.engine.sources.source import Source
from multilinear.engine.threads import run_all

TILE_SIDES = (8, 16, 32)
MOST_STREAMS, LARGEST_STREAM = 4096, 1 << 22


@dataclass(frozen=True)
class StreamsLayout(Decomposed):
    """Its bytes are the bases and any mean, coded in waves, and then the core's streams."""

    #: The trellis's step.
    step: float
    stream_size: int
    #: The length of the bases and the mean.
    head: int

    @property
    def grid(self) -> Grid:
        return Grid(self.core_shape, self.tiling, self.modes, self.stream_size)

    def is_valid(self, shape: Shape, dtype: DType) -> bool:
        if not (self.is_valid_at(self.step, shape, dtype) and len(self.tiling.axes) <= 2):
            return False
        grid, fixed = self.grid, set(self.tiling.between_tiles)
        fixed |= set(grid.inner if grid.has_tiles else ())
        return (
            (not grid.has_tiles or self.tiling.side in TILE_SIDES)
            and not fixed & set(self.modes)
            and 0 < self.stream_size <= LARGEST_STREAM
            and prod(grid.box_counts) <= MOST_STREAMS
            and self.head >= 0
        )

    def decode(
        self, content: bytes, shape: Shape, dtype: DType, base: Array | None, window: Tile
    ) -> Array:
        from multilinear.codec.streams.coder import Coder

        grid, working, decoder = self.grid, self.working, Decoder(content[: self.head])
        tiled_window, crop = self.tiling.around(window)
        factors = {
            grid.order.index(axis): basis.orthonormal()[tiled_window[axis]].T
            for axis, basis in self.read_bases(decoder, shape).items()
        }
        side = self.tiling.side
        bases = cosines(side, working) if grid.has_tiles else np.zeros((0, 1, 1), working)
        mean, coder = self._mean(decoder, bases), Coder(grid, TRELLIS, grid.has_tiles)
        read = coder.reader(content[self.head :])
        is_direct = base is None and dtype.char not in "?e"
        out = np.empty(windows.extents(tiled_window), dtype if is_direct else working)

        def restore(region: Tile) -> None:
            values = np.empty((*windows.extents(region), *grid.block_shape), working)
            coder.fill(values, read, region, self.step, bases)
            if mean is not None:
                values += mean[region]
            values, cuts = (
                grid.cropped(values, tiled_window),
                dict(zip(grid.outer, region, strict=True)),
            )
            for axis in kernels.contraction_order(values.shape, factors):
                values = Data(Source(values), working).project({axis: factors[axis]})
            place = tuple(
                cut if a in self.modes else cuts.get(a, cut) for a, cut in enumerate(tiled_window)
            )
            coder.put(values, out, windows.within(place, tiled_window), self.offset)

        run_all(restore, grid.slabs(tiled_window))
        block = self.tiling.joined(out)[crop]
        if is_direct:
            return block
        return rounded(block if base is None else block + base.astype(DOUBLE), dtype).astype(dtype)

    def _mean(self, decoder: Decoder, bases: Array) -> Array | None:
        """As blocks, like those that the streams give."""
        if self.mean_step is None:
            return None
        grid = self.grid
        integers = read_along(decoder, (1, *self.core_shape[1:]), tuple(grid.inner))
        mean = (grid.blocks_of(integers) * self.mean_step).astype(self.working)
        mean = bases[0].T @ mean @ bases[0] if grid.has_tiles else mean
        return np.broadcast_to(mean, (*grid.counts, *grid.block_shape))


@dataclass(frozen=True, eq=False)
class Packed:
    layout: StreamsLayout
    content: bytes

    def to_bytes(self) -> bytes:
        return self.content

    def to_array(self, shape: Shape, dtype: DType, base: Array | None) -> Array:
        return self.layout.decode(self.content, shape, dtype, base, windows.whole(shape))
