"""An array as a grid of blocks, and that grid cut into boxes, each of which is one stream."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product
from math import prod
from typing import Any

import numpy as np

from multilinear.codec import windows
from multilinear.codec.streams.symbols import MARGIN
from multilinear.codec.transform import LONGEST_MODE, Tiling
from multilinear.engine.arrays import Array, Shape, Tile

#: Its values fit in the cache, and starting a stream costs little beside them.
STREAM_SIZE = 1 << 19


@dataclass(frozen=True)
class Grid:
    """Two axes of a tiled array, or of its core, run within each block. The others count blocks."""

    #: The tiled shape, with the ranks of the `modes`, which are the transformed axes.
    shape: Shape
    tiling: Tiling
    modes: tuple[int, ...]
    #: The entries in a stream, at most, unless one block has more.
    stream_size: int

    @property
    def has_tiles(self) -> bool:
        return len(self.tiling.axes) == 2

    @cached_property
    def inner(self) -> list[int]:
        """The axes of a block: those within a tile, or else the longest transformed ones."""
        if self.has_tiles:
            return [axis + 1 for axis in self.tiling.between_tiles]
        axes = [a for a, n in enumerate(self.shape) if n <= LONGEST_MODE]
        axes = [axis for axis in axes if axis not in self.tiling.between_tiles]
        return sorted(sorted(axes, key=lambda a: (a in self.modes, self.shape[a]))[-2:])

    @cached_property
    def outer(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis not in self.inner]

    @property
    def order(self) -> list[int]:
        return [*self.outer, *self.inner]

    @cached_property
    def counts(self) -> Shape:
        return tuple(self.shape[axis] for axis in self.outer)

    @cached_property
    def block_shape(self) -> tuple[int, int]:
        *_, rows, columns = (1, 1, *(self.shape[axis] for axis in self.inner))
        return rows, columns

    @cached_property
    def box(self) -> Shape:
        """Short along each axis that is not transformed, so that a slice meets few boxes."""
        box, (rows, columns) = list(self.counts), self.block_shape
        most = max(1, self.stream_size // ((rows + MARGIN) * (columns + MARGIN)))
        while prod(box) > most:
            long = [k for k, length in enumerate(box) if length > 1]
            k = max(long, key=lambda k: (self.outer[k] not in self.modes, box[k]))
            box[k] = -(-box[k] // 2)
        return tuple(box)

    @property
    def box_counts(self) -> Shape:
        return tuple(-(-count // side) for count, side in zip(self.counts, self.box, strict=True))

    def boxes(self, region: Tile | None = None) -> list[Tile]:
        """Those that meet a `region` of the grid, or all, in the order of their streams."""
        cuts = []
        for k, (count, side) in enumerate(zip(self.counts, self.box, strict=True)):
            span = range(count)[region[k] if region else slice(None)]
            starts = range(span.start // side * side, span.stop, side)
            cuts.append([slice(start, min(start + side, count)) for start in starts])
        return list(product(*cuts))

    def in_streams_of(self, size: int) -> "Grid":
        return replace(self, stream_size=size)

    def slabs(self, window: Tile) -> list[Tile]:
        """Regions of the grid that can be transformed back apart, and cover a tiled `window`."""
        cuts = []
        for axis, count, side in zip(self.outer, self.counts, self.box, strict=True):
            start, stop = window[axis].start, window[axis].stop
            edges = [start, *range(start // side * side + side, stop, side), stop]
            cuts.append(
                [slice(*ends) for ends in pairwise((0, count) if axis in self.modes else edges)]
            )
        return list(product(*cuts))

    def number_of(self, box: Tile) -> int:
        number = 0
        for cut, side, count in zip(box, self.box, self.box_counts, strict=True):
            number = number * count + cut.start // side
        return number

    def neighbours(self, box: Tile) -> Array:
        """Each block's neighbours in its box, as the loops want them."""
        shape = windows.extents(box)
        if shape not in self._neighbours:
            count = prod(shape)
            blocks, found = np.arange(count).reshape(shape), np.full((3, *shape), count)
            for which, k in self._directions.items():
                lead = (slice(None),) * k
                found[which][(*lead, slice(1, None))] = blocks[(*lead, slice(-1))]
            # Where the block to the left or the one above is missing, the other counts twice.
            found[:2] = np.where(found[:2] == count, found[1::-1], found[:2])
            self._neighbours[shape] = np.ascontiguousarray(found.reshape(3, -1).T)
        return self._neighbours[shape]

    @cached_property
    def _neighbours(self) -> dict[Shape, Array]:
        return {}

    @cached_property
    def _directions(self) -> dict[int, int]:
        """The axes of the grid that lead left (0), up (1) and to the block before (2)."""
        flat = [self.outer.index(axis) for axis in self.tiling.between_tiles if self.has_tiles]
        rest = [k for k, side in enumerate(self.box) if side > 1 and k not in flat]
        rest.sort(key=lambda k: self.outer[k] in self.modes)
        before = {2: rest.pop()} if rest else {}
        return dict(enumerate(reversed(flat or rest[-2:]))) | before

    def blocks_of(self, tiled: Array) -> Array:
        """A view whose first axes are the grid's, and whose last two are a block's."""
        outer = [slice(None)] * len(self.outer)
        return tiled.transpose(self.order)[(*outer, *[None] * (2 - len(self.inner)))]

    def cropped(self, blocks: Array, window: Tile) -> Array:
        """`blocks` with their axes in `order`, and cut to `window` where that needs no basis."""
        cuts = [slice(None) if axis in self.modes else window[axis] for axis in self.inner]
        index: Any = (..., *[0] * (2 - len(cuts)), *cuts)
        cropped: Array = blocks[index]
        return cropped
