"""Transform a block for the streams, and code it at any step."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from multilinear.codec import search, transform, windows
from multilinear.codec.layers import Codec
from multilinear.codec.streams.chunk import Packed, StreamsLayout
from multilinear.codec.streams.cosines import cosines, split_where_it_pays
from multilinear.codec.streams.grid import STREAM_SIZE, Grid
from multilinear.codec.streams.integers import pack_basis, pack_grid, pack_integers, unpack_integers
from multilinear.codec.transform import Tiling, Transformed
from multilinear.engine.arrays import Array, DType, Shape, Tile, replaced
from multilinear.engine.blocks import tiles
from multilinear.engine.threads import run_all, run_map

if TYPE_CHECKING:
    from multilinear.codec.streams.quantiser import Learned

#: The trellis's step, over that of a plain quantiser with the same error.
FINER = 0.6
#: Squared errors in the trellis's steps: entries under the first are lost, and the rest are off by
#: the second on average.
LOST, OFF = 1.0, 0.22
#: Trailing directions go if no entry along them reaches this many of those steps.
LEAST_KEPT = 2.2
#: The elements that are transformed at a time.
PIECE = 1 << 17


def _transformed(
    tiled: Array, tiling: Tiling, step: float, dtype: DType, share: float = 1.0
) -> Transformed:
    """As `transform.transform`, but tiles take the DCT, and lie whole in memory."""
    grid = Grid(tiled.shape, tiling, (), STREAM_SIZE)
    if not grid.has_tiles:
        return transform.transform(tiled, tiling, step, dtype, share)
    blocks, dct = grid.blocks_of(tiled), cosines(tiling.side, dtype)[0]
    core, transposed = np.empty(blocks.shape, dtype), dct.T.copy()

    def cosine_transform(piece: Tile) -> None:
        rows = np.ascontiguousarray(blocks[piece], dtype).reshape(-1, tiling.side) @ transposed
        np.matmul(dct, rows.reshape(core[piece].shape), out=core[piece])

    run_all(cosine_transform, tiles(core.shape, (core.ndim - 2, core.ndim - 1), PIECE))
    others = [k for k, axis in enumerate(grid.outer) if axis not in tiling.between_tiles]
    core, bases = transform.along(core, others[::-1], step, dtype, share)
    return core.transpose(np.argsort(grid.order).tolist()), {grid.order[k]: bases[k] for k in bases}


def _split(core: Array, tiling: Tiling, step: float) -> Array | None:
    """Give each tile of a core from `_transformed` its best bases, in place, and say which."""
    grid = Grid(core.shape, tiling, (), STREAM_SIZE)
    if not grid.has_tiles:
        return None
    stack = grid.blocks_of(core).reshape(-1, *grid.block_shape, copy=False)
    pieces = [stack[piece] for piece in tiles(stack.shape, (1, 2), PIECE)]
    choices = run_map(partial(split_where_it_pays, step=step), pieces)
    return np.concatenate(choices).reshape(grid.counts)


def _tried(tiled: Array, tiling: Tiling, step: float, dtype: DType, share: float) -> Transformed:
    core, bases = _transformed(tiled, tiling, step, dtype, share)
    _split(core, tiling, step)
    return core, bases


def _largest_along(core: Array, kept: tuple[int, ...]) -> Array:
    """The largest magnitudes over all the axes but the `kept` ones."""
    others = tuple(axis for axis in range(core.ndim) if axis not in kept)
    high, low = run_map(lambda pick: pick(core, others, keepdims=True), [np.max, np.min])
    return np.asarray(np.maximum(high, -low))


class _Prepared(search.Prepared):
    def _decompose(self, centred: Array) -> tuple[Tiling, Transformed]:
        tiling = transform.best_tiling(centred, self.step, _tried)
        return tiling, _transformed(tiling.cut(centred), tiling, self.step, centred.dtype)

    def _hold(self, core: Array) -> float:
        self._core, flat = core, core.ravel(order="K")
        self._learned: Learned | None = None
        #: By the core's shape, the bytes of its bases and its mean.
        self._heads: dict[Shape, list[bytes]] = {}
        places = transform.drawn(flat.size, transform.SAMPLED_ENTRIES)
        self._squares = np.square(flat[places], dtype=float)
        # At low rates, the step is far coarser than the first guess.
        steps = self.step * 2 ** np.arange(0, 2.3, 0.25)
        likely = [step for step in steps.tolist() if self.squared_error(step) <= self.aim]
        self._choices = _split(core, self.tiling, max(likely, default=self.step))
        self._squares = np.square(flat[places], dtype=float)
        largest = _largest_along(core, self.modes)
        if self.mean is not None:
            largest = np.maximum(largest, _largest_along(self.mean, self.modes) * 2 * self.step)
        #: For each direction of a mode, the largest entry along it or a later one.
        self._tails = {}
        for axis in self.modes:
            own = np.moveaxis(largest, axis, 0).reshape(core.shape[axis], -1).max(axis=1)
            self._tails[axis] = np.maximum.accumulate(own[::-1])[::-1]
        return float(largest.max())

    def squared_error(self, step: float) -> float:
        unit = (FINER * step) ** 2
        errors = np.where(self._squares < LOST * unit, self._squares, OFF * unit)
        return float(errors.mean()) * self._core.size

    def quantised(self, step: float) -> Packed:
        from multilinear.codec.streams.quantiser import packed_by_trellis

        step = FINER * float(step)
        ranks = {
            a: max(1, int((tail > LEAST_KEPT * step).sum())) for a, tail in self._tails.items()
        }
        kept = windows.whole(replaced(self._core.shape, ranks))
        core = self._core[kept]
        form = self.tiling, self.modes, core.shape, self.offset, self.mean_step, self.double
        layout = StreamsLayout(*form, step, STREAM_SIZE, ())
        if core.shape not in self._heads:
            heads = [pack_basis(self.bases[a].integers[:, : ranks[a]]) for a in self.modes]
            heads += [] if self.mean is None else [pack_grid(layout.mean_grid, self.mean[kept])]
            self._heads[core.shape] = heads
        heads, choices = self._heads[core.shape], self._choices
        streams, self._learned = packed_by_trellis(layout.grid, core, choices, step, self._learned)
        return Packed(replace(layout, sizes=tuple(map(len, heads))), b"".join([*heads, streams]))


STREAMS = Codec(StreamsLayout, search.encoders(_Prepared), pack_integers, unpack_integers)
