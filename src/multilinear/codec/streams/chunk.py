"""Restore any window of a chunk, a few streams at a time, while they are in cache."""

from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from math import prod

import numpy as np

from multilinear.codec import windows
from multilinear.codec.decomposed import Decomposed
from multilinear.codec.gaps import rounded
from multilinear.codec.streams.cosines import cosines
from multilinear.codec.streams.grid import Grid
from multilinear.codec.streams.integers import unpack_basis, unpack_grid
from multilinear.codec.streams.symbols import TRELLIS
from multilinear.codec.transform import Basis
from multilinear.engine import kernels
from multilinear.engine.arrays import DOUBLE, Array, DType, Factors, Shape, Tile
from multilinear.engine.data import Data
from multilinear.engine.sources.source import Source
from multilinear.engine.threads import run_all

TILE_SIDES = (8, 16, 32)
MOST_STREAMS, LARGEST_STREAM = 1 << 14, 1 << 22


@dataclass(frozen=True)
class StreamsLayout(Decomposed):
    """Its bytes are each basis, the mean if there is one, and then the core."""

    #: The trellis's step.
    step: float
    stream_size: int
    #: The lengths of all but the core.
    sizes: tuple[int, ...]

    @property
    def grid(self) -> Grid:
        return Grid(self.core_shape, self.tiling, self.modes, self.stream_size)

    @property
    def mean_grid(self) -> Grid:
        return replace(self.grid, shape=(1, *self.core_shape[1:]))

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
            and len(self.sizes) == len(self.modes) + (self.mean_step is not None)
            and all(size >= 0 for size in self.sizes)
        )

    def decode(
        self, content: bytes, shape: Shape, dtype: DType, base: Array | None, window: Tile
    ) -> Array:
        from multilinear.codec.streams.coder import Coder

        grid, working, (tiled_window, crop) = self.grid, self.working, self.tiling.around(window)
        *heads, core = (content[a:b] for a, b in pairwise([0, *accumulate(self.sizes), None]))
        factors, slabs = self._factors(heads, shape, tiled_window), grid.slabs(tiled_window)
        bases = cosines(self.tiling.side, working) if grid.has_tiles else None
        mean = None if self.mean_step is None else self._mean(heads[-1], self.mean_step, bases)
        coder = Coder(grid, TRELLIS, grid.has_tiles)
        read = coder.reader(core)
        # The compiled loop cannot store booleans or float16.
        is_direct = base is None and dtype.char not in "?e"
        out = np.empty(windows.extents(tiled_window), dtype if is_direct else working)

        def restore(region: Tile) -> None:
            values = coder.blocks(read, region, self.step, working, bases)
            if mean is not None:
                values += mean[region]
            values = grid.cropped(values, tiled_window)
            if len(slabs) > 1:
                values = kernels.contract(values, factors)
            else:  # The threads share each product instead.
                for axis in kernels.contraction_order(values.shape, factors):
                    values = Data(Source(values), working).project({axis: factors[axis]})
            place = list(tiled_window)
            for axis, cut in zip(grid.outer, region, strict=True):
                place[axis] = place[axis] if axis in self.modes else cut
            coder.put(values, out, windows.within(tuple(place), tiled_window), self.offset)

        run_all(restore, slabs)
        block = self.tiling.joined(out)[crop]
        if is_direct:
            return block
        return rounded(block if base is None else block + base.astype(DOUBLE), dtype).astype(dtype)

    def _factors(self, heads: list[bytes], shape: Shape, window: Tile) -> Factors:
        """What expands the core to a tiled `window`, by the axes' places in the grid's order."""
        factors, tiled, order = {}, self.tiling.shape(shape), self.grid.order
        for axis, head in zip(self.modes, heads, strict=False):
            basis = Basis(unpack_basis(head, tiled[axis], self.core_shape[axis])).orthonormal()
            factors[order.index(axis)] = basis[window[axis]].T.astype(self.working)
        return factors

    def _mean(self, content: bytes, step: float, bases: Array | None) -> Array:
        """As blocks, like those that the streams give."""
        grid, own = self.grid, self.mean_grid
        integers = unpack_grid(own, content, windows.whole(own.shape))
        mean = (grid.blocks_of(integers) * step).astype(self.working)
        mean = mean if bases is None else bases[0].T @ mean @ bases[0]
        return np.broadcast_to(mean, (*grid.counts, *grid.block_shape))


@dataclass(frozen=True, eq=False)
class Packed:
    layout: StreamsLayout
    content: bytes

    def to_bytes(self) -> bytes:
        return self.content

    def to_array(self, shape: Shape, dtype: DType, base: Array | None) -> Array:
        return self.layout.decode(self.content, shape, dtype, base, windows.whole(shape))
