"""Cut a shape into boxes."""

from collections.abc import Collection
from itertools import pairwise, product
from math import prod

from multilinear.algebra.types import Shape, Tile

#: Elements that are cast at a time: few enough to be multiplied while still in cache.
CACHE_ELEMENTS = 1 << 20


def tiles(shape: Shape, whole: Collection[int], size: int) -> list[Tile]:
    """Boxes of about `size` elements that cover `shape` and never cut the axes in `whole`.

    Outer axes are cut first, so a box of a C-ordered array is as contiguous as it can be.
    """
    cuts = [[slice(None)] for _ in shape]
    held = prod(shape[axis] for axis in whole)
    for axis in reversed(range(len(shape))):
        if axis in whole:
            continue
        length = shape[axis]
        count = min(length, -(-length * held // size))
        if count > 1:
            edges = [length * i // count for i in range(count + 1)]
            cuts[axis] = [slice(start, stop) for start, stop in pairwise(edges)]
            held = size
        else:
            held *= length
    return list(product(*cuts))
