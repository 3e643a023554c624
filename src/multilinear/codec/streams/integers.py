"""Whole numbers with no loss and no transform: a patch's steps, a basis, or a mean."""

from math import prod

import numpy as np

from multilinear.codec import windows
from multilinear.codec.streams.grid import STREAM_SIZE, Grid
from multilinear.codec.streams.symbols import NO_TRELLIS
from multilinear.codec.transform import LONGEST_MODE, Tiling, image_axes
from multilinear.codec.waves import entropy
from multilinear.engine.arrays import DOUBLE, Array, Shape, Tile

#: Fewer numbers than this would not repay the bytes of a model, and are coded in waves.
FEWEST = 4000


def _tiled(shape: Shape) -> Grid:
    axes = image_axes(shape)
    if min(shape[axis] for axis in axes) < 64:
        # An axis that is too long for a block is cut into runs.
        longest = int(np.argmax(shape))
        axes = (longest,) if shape[longest] > LONGEST_MODE else ()
    tiling = Tiling(axes, 16 if len(axes) == 2 else 64)
    return Grid(tiling.shape(shape), tiling, (), STREAM_SIZE)


def pack_integers(integers: Array) -> bytes:
    grid = _tiled(integers.shape)
    return pack_grid(grid, grid.tiling.cut(integers, "constant"))


def unpack_integers(content: bytes, shape: Shape, window: Tile) -> Array:
    grid = _tiled(shape)
    tiled, crop = grid.tiling.around(window)
    return grid.tiling.joined(unpack_grid(grid, content, tiled))[crop]


def pack_basis(integers: Array) -> bytes:
    return pack_grid(_of_basis(*integers.shape), integers.T[:, None, :])


def unpack_basis(content: bytes, length: int, rank: int) -> Array:
    grid = _of_basis(length, rank)
    return unpack_grid(grid, content, windows.whole(grid.shape))[:, 0].T


def _of_basis(length: int, rank: int) -> Grid:
    """One block. In waves, this shape has each column predicted from the one before."""
    return Grid((rank, 1, length), Tiling(), (0, 2), STREAM_SIZE)


def pack_grid(grid: Grid, integers: Array) -> bytes:
    if integers.size < FEWEST:
        return entropy.pack_integers(integers)
    from multilinear.codec.streams.quantiser import packed_exactly

    return packed_exactly(grid, integers)


def unpack_grid(grid: Grid, content: bytes, window: Tile) -> Array:
    if prod(grid.shape) < FEWEST:
        return entropy.unpack_integers(content, grid.shape, window)
    from multilinear.codec.streams.coder import Coder

    coder, region = Coder(grid, NO_TRELLIS, False), tuple(window[axis] for axis in grid.outer)
    # Without a trellis, each number stands for two steps.
    values = coder.blocks(coder.reader(content), region, 0.5, DOUBLE)
    return grid.cropped(values, window).transpose(np.argsort(grid.order).tolist())
