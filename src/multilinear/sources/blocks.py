"""What a kernel asks of its blocks, how they are cut to fit, and how results are summed."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, TypeVar

import numpy as np

from multilinear.algebra.buffers import temporary
from multilinear.algebra.tiles import CACHE_ELEMENTS, inside, tiles
from multilinear.algebra.types import DOUBLE, Array, Shape, Tile

Result = TypeVar("Result")
#: A pure function of a block and its place in the whole array. It may run in another process,
#: or on a GPU: it must change nothing, and hold no source.
Kernel = Callable[[Array, Tile], Result]

#: Handing a block to another thread costs more than this many elements take to process.
SMALLEST_SHARE = 1 << 16
#: A kernel's temporaries, in bytes per element that it works on.
WORK_BYTES = 24


@dataclass(frozen=True)
class Blocking:
    """How a kernel wants its blocks.

    `whole` lists the axes that it must see entire. `size` is the number of elements that it
    would like to work on at a time, from at least `samples` samples. `shrink` is how many stored
    elements each of those comes from, and `fixed_bytes` is what a call needs whatever its block.
    """

    whole: Collection[int] = ()
    size: int = CACHE_ELEMENTS
    shrink: float = 1
    fixed_bytes: int = 0
    samples: int = 1

    def takes_whole(self, shape: Shape, memory: int) -> bool:
        """Whether the work is too little to share out."""
        return prod(shape) / min(1, self.shrink) < min(2 * SMALLEST_SHARE, memory // 64)

    def plan(self, shape: Shape, itemsize: int, memory: int, cores: int) -> tuple[list[Tile], int]:
        """The blocks, and how many threads can work on them within half of `memory`."""
        total = prod(shape)
        # Past 250 MB, more room buys no speed.
        room = min(memory // 2, max(250_000_000, 4 * self.fixed_bytes))
        element_bytes = WORK_BYTES / self.shrink + itemsize
        smallest = max(
            prod(shape[axis] for axis in self.whole), SMALLEST_SHARE * min(1, self.shrink)
        )
        affordable = room // int(smallest * element_bytes + self.fixed_bytes)
        workers = max(1, min(cores, affordable, int(total / min(1, self.shrink)) // SMALLEST_SHARE))
        share = max(room / workers - self.fixed_bytes, room / workers / 2)
        size = max(1, int(min(self.size * self.shrink, share / element_bytes)))
        count = workers * -(-total // (size * workers))
        return tiles(shape, self.whole, -(-total // count), self.samples), workers


def placed(kernel: Kernel[Result], box: Tile) -> Kernel[Result]:
    """`kernel`, for blocks that are cut from the part of an array at `box`."""
    return lambda block, tile: kernel(block, inside(box, tile))


@dataclass(frozen=True)
class Patch:
    """A term that is zero outside `index` of an array of `shape`."""

    shape: Shape
    index: tuple[slice | Array, ...]
    values: Array


@dataclass(frozen=True)
class Span:
    """A term whose sum is the least and the greatest value."""

    low: float
    high: float

    def __add__(self, other: "Span") -> "Span":
        return Span(min(self.low, other.low), max(self.high, other.high))


Terms = Sequence[Array | float | Patch | Span]


class Sums(list[Any]):
    """One float64 total per term."""

    def add(self, terms: Terms) -> None:
        for position, term in enumerate(terms):
            if position == len(self) and not isinstance(term, Patch):
                self.append(_in_double(term) if isinstance(term, np.ndarray) else term)
            elif isinstance(term, Patch):
                if position == len(self):
                    self.append(np.zeros(term.shape))
                self[position][term.index] += term.values
            else:
                self[position] += term


def _in_double(term: Array) -> Array:
    copy = temporary(term.shape, DOUBLE)
    copy[...] = term
    return copy
