"""An array of whole numbers in streams, with no loss and no transform."""

import numpy as np

from multilinear.codec import windows
from multilinear.codec.streams.grid import STREAM_SIZE, Grid
from multilinear.codec.streams.symbols import NO_TRELLIS
from multilinear.codec.transform import LONGEST_MODE, Tiling, image_axes
from multilinear.engine.arrays import Array, Shape, Tile


def _grid(shape: Shape) -> Grid:
    axes = image_axes(shape)
    if min(shape[axis] for axis in axes) < 64:
        # An axis that is too long for a block is cut into runs.
        longest = int(np.argmax(shape))
        axes = (longest,) if shape[longest] > LONGEST_MODE else ()
    tiling = Tiling(axes, 16 if len(axes) == 2 else 64)
    return Grid(tiling.shape(shape), tiling, (), STREAM_SIZE)


def pack_integers(integers: Array) -> bytes:
    from multilinear.codec.streams.quantiser import packed_exactly

    grid = _grid(integers.shape)
    return packed_exactly(grid, grid.tiling.cut(integers, "constant"))


def unpack_integers(content: bytes, shape: Shape, window: Tile) -> Array:
    from multilinear.codec.streams.coder import Coder

    grid = _grid(shape)
    coder, (tiled, crop) = Coder(grid, NO_TRELLIS, False), grid.tiling.around(window)
    region = tuple(tiled[axis] for axis in grid.outer)
    values = np.empty((*windows.extents(region), *grid.block_shape))
    coder.fill(values, coder.reader(content), region, 0.5, np.zeros((0, 1, 1)))
    ordered = grid.cropped(values, tiled)
    return grid.tiling.joined(ordered.transpose(np.argsort(grid.order).tolist()))[crop]
