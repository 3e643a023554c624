"""Cut a block's images into small square tiles, which suits pictures that are not aligned."""

from dataclasses import dataclass

import numpy as np

from multilinear.algebra.types import Array, Shape


@dataclass(frozen=True)
class Tiling:
    """Each of `axes` becomes two: which tile, and where in the tile."""

    axes: tuple[int, ...] = ()
    side: int = 1

    def shape(self, shape: Shape) -> Shape:
        split = (
            (-(-n // self.side), self.side) if a in self.axes else (n,) for a, n in enumerate(shape)
        )
        return tuple(length for lengths in split for length in lengths)

    @property
    def between_tiles(self) -> tuple[int, ...]:
        """The axes of the tiled shape that count tiles."""
        return tuple(axis + position for position, axis in enumerate(self.axes))

    def cut(self, block: Array) -> Array:
        padding = [(0, -n % self.side * (a in self.axes)) for a, n in enumerate(block.shape)]
        padded = np.pad(block, padding, "edge") if np.any(padding) else block
        return padded.reshape(self.shape(block.shape))

    def joined(self, tiled: Array, shape: Shape) -> Array:
        padded = [n + -n % self.side * (a in self.axes) for a, n in enumerate(shape)]
        return tiled.reshape(padded)[tuple(map(slice, shape))]


def image_axes(shape: Shape) -> tuple[int, ...]:
    """The axes that look like an image's rows and columns: the last two, colour aside."""
    last = len(shape) - (len(shape) > 2 and shape[-1] <= 4)
    return tuple(range(max(0, last - 2), last))
