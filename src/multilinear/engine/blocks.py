"""Plans made from shapes: the blocks of an array and the order of products. Also their sums."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from math import prod
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from multilinear.engine.arrays import DOUBLE, Array, Factors, Shape, Tile
from multilinear.engine.memory import temporary

#: Elements that are cast at a time: few enough to be multiplied while still in cache.
CACHE_ELEMENTS = 1 << 20
#: Contiguous runs of fewer elements than this make both BLAS and NumPy's copy loops slow.
SHORT_RUN = 8
#: Handing a block to another thread costs more than this many elements take to process.
SMALLEST_SHARE = 1 << 16
#: A kernel's temporaries, in bytes per element that it works on.
WORK_BYTES = 24

Result = TypeVar("Result")
#: A pure function of a block and its place in the whole array. It may run in another process,
#: or on a GPU: it must change nothing, and hold no source.
Kernel = Callable[[Array, Tile], Result]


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


def contraction_order(shape: Shape, factors: Factors) -> list[int]:
    """The axes by how much of the tensor each removes per unit of work, best first."""

    def payoff(axis: int) -> float:
        length, rank = factors[axis].shape
        is_slow = length < 2 * SHORT_RUN or 1 < prod(shape[axis + 1 :]) < SHORT_RUN
        # Costs are in ranks: a product pays about 16 for its memory traffic, 100 on short runs.
        return float((1 - rank / length) / (rank + (100 if is_slow else 16)))

    return sorted(factors, key=payoff, reverse=True) if len(factors) > 1 else list(factors)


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
        """The blocks, and how many threads can work on them in a third of `memory`."""
        total = prod(shape)
        # Past 250 MB, more room buys no speed.
        room = min(memory // 3, max(250_000_000, 4 * self.fixed_bytes))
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


class Summable(Protocol):
    """Any other term that knows its own sum, such as a `Span`."""

    def __add__(self, other: Self, /) -> Self: ...


Terms = Sequence[Array | float | Patch | Summable]


class Sums(list[Any]):
    """One float64 total per term."""

    def add(self, terms: Terms) -> None:
        for position, term in enumerate(terms):
            if isinstance(term, Patch):
                if position == len(self):
                    self.append(np.zeros(term.shape))
                self[position][term.index] += term.values
            elif position == len(self):
                self.append(_in_double(term) if isinstance(term, np.ndarray) else term)
            else:
                self[position] += term


def _in_double(term: Array) -> Array:
    copy = temporary(term.shape, DOUBLE)
    copy[...] = term
    return copy
