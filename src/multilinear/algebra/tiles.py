"""Cut a shape into boxes."""

from collections.abc import Collection
from itertools import pairwise, product
from math import prod

from multilinear.algebra.types import Shape, Tile

#: Elements that are cast at a time: few enough to be multiplied while still in cache.
CACHE_ELEMENTS = 1 << 20


def tiles(shape: Shape, whole: Collection[int], size: int, samples: int = 1) -> list[Tile]:
    """Boxes of about `size` elements that cover `shape` and never cut the axes in `whole`.

    Outer axes are cut first, so a box of a C-ordered array is as contiguous as it can be. Inner
    ones are cut too where a box would otherwise span fewer than `samples` along axis 0.
    """
    if prod(shape) <= size:
        return [(slice(None),) * len(shape)]
    if samples > 1 and 0 not in whole and size < samples * prod(shape[1:]):
        inner = tiles((min(samples, shape[0]), *shape[1:]), {0, *whole}, size)
        runs = _cuts(shape[0], -(-shape[0] // samples))
        return [(run, *tile[1:]) for run in runs for tile in inner]
    cuts = [[slice(None)] for _ in shape]
    held = prod(shape[axis] for axis in whole)
    for axis in reversed(range(len(shape))):
        if axis in whole:
            continue
        length = shape[axis]
        cuts[axis] = _cuts(length, min(length, -(-length * held // size)))
        held = size if len(cuts[axis]) > 1 else held * length
    return list(product(*cuts))


def _cuts(length: int, count: int) -> list[slice]:
    if count == 1:
        return [slice(None)]
    return [slice(*ends) for ends in pairwise(length * i // count for i in range(count + 1))]


def inside(box: Tile, tile: Tile) -> Tile:
    """Where `tile`, which counts from the corner of `box`, lies in the whole array."""

    def moved(outer: slice, inner: slice) -> slice:
        if outer.start is None or inner.start is None:
            return inner if outer.start is None else outer
        return slice(outer.start + inner.start, outer.start + inner.stop)

    return tuple(map(moved, box, tile))


def shape_of(tile: Tile, shape: Shape) -> Shape:
    """The shape of `array[tile]`, for an array of `shape`. Surplus slices are ignored."""
    lengths = (len(range(length)[cut]) for cut, length in zip(tile, shape, strict=False))
    return (*lengths, *shape[len(tile) :])
