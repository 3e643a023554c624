"""A source hands out blocks of an array to kernels. No solver knows where the array lives."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from multilinear.algebra.tiles import CACHE_ELEMENTS, tiles
from multilinear.algebra.types import DOUBLE, Array, DType, Shape, Tile
from multilinear.errors import MultilinearError
from multilinear.sources.memory import (
    DEFAULT_MEMORY,
    allocate,
    parse_memory,
    release_pages,
    shared_mapping,
)
from multilinear.sources.threads import own_cores, run_all

Result = TypeVar("Result")

#: Handing a block to another thread costs more than this many elements take to process.
SMALLEST_SHARE = 1 << 16
#: A kernel's temporaries, in bytes per element that it works on.
WORK_BYTES = 24


@dataclass(frozen=True)
class Blocking:
    """How a kernel wants its blocks.

    `whole` lists the axes that it must see entire. `size` is the number of elements that it
    would like to work on at a time. `shrink` is how many stored elements each of those comes
    from, and `fixed_bytes` is what one call needs whatever its block.
    """

    whole: Collection[int] = ()
    size: int = CACHE_ELEMENTS
    shrink: float = 1
    fixed_bytes: int = 0


@dataclass(frozen=True)
class Source:
    """An array or memory map, read in blocks by several threads within `memory` bytes."""

    array: Array
    memory: int = DEFAULT_MEMORY
    #: The indices along axis 0 that belong to this source; None means all of them.
    chosen: Array | None = None

    @property
    def shape(self) -> Shape:
        rows = self.array if self.chosen is None else self.chosen
        return (len(rows), *self.array.shape[1:])

    @property
    def dtype(self) -> DType:
        return self.array.dtype

    @property
    def cache_bytes(self) -> int:
        """The most that a solver should hold of data that it could also recompute."""
        return min(100_000_000, self.memory // 4)

    def within(self, memory: int | str | None) -> "Source":
        """The same data under another budget, if one is given."""
        return self if memory is None else replace(self, memory=parse_memory(memory))

    def copy_to(self, out: Array) -> Array:
        return self.map(lambda block, _: block, Blocking(), out) if out.size else out

    def to_array(self) -> Array:
        """A C-ordered copy in memory."""
        return self.copy_to(np.empty(self.shape, self.dtype))

    def subset(self, indices: Array) -> "Source":
        """The samples at `indices`, still unread."""
        return replace(self, chosen=indices if self.chosen is None else self.chosen[indices])

    def scratch(self, shape: Shape, dtype: DType) -> Array:
        """Room for an intermediate result, on disk if the budget demands it."""
        return allocate(shape, dtype, self.memory // 4)

    def scan(
        self,
        kernel: Callable[[Array, Tile], Result],
        blocking: Blocking,
        consume: Callable[[Result], None] = lambda _: None,
    ) -> None:
        """Call `kernel(block, tile)` on every block, and `consume` on the results in order."""

        def work(tile: Tile) -> Result:
            if self.chosen is None:
                block = self.array[tile]
            else:
                block = self._gather(self.array[(slice(None), *tile[1:])], [self.chosen[tile[0]]])
            result = kernel(block, tile)
            self.release(self.array)
            return result

        with own_cores() as cores:
            plan, workers = self._plan(blocking, cores)
            run_all(work, plan, consume, workers)

    def reduce(
        self, kernel: Callable[[Array, Tile], Sequence[Array | float]], blocking: Blocking
    ) -> list[Any]:
        """The float64 sums, over the blocks, of each term that `kernel` returns."""
        sums: list[Any] = []

        def add(terms: Sequence[Array | float]) -> None:
            if not sums:
                sums.extend(np.array(term, DOUBLE) for term in terms)
                return
            for total, term in zip(sums, terms, strict=True):
                total += term

        self.scan(kernel, blocking, add)
        return sums

    def map(self, kernel: Callable[[Array, Tile], Array], blocking: Blocking, out: Array) -> Array:
        """Fill `out` with each block's result. Axes that are cut must lead to the same axes."""

        def store(block: Array, tile: Tile) -> None:
            target = out[tile[: out.ndim]]
            target[...] = kernel(block, tile).reshape(target.shape)
            self.release(out)

        self.scan(store, blocking)
        return out

    def fibres(self, axis: int, positions: Sequence[Array]) -> Array:
        """One row per fibre along `axis`; `positions` holds their indices on the other axes."""
        if self.chosen is not None:
            positions = [self.chosen[positions[0]], *positions[1:]]
        return self._gather(np.moveaxis(self.array, axis, -1), positions)

    def _gather(self, view: Array, positions: Sequence[Array]) -> Array:
        if not self._is_over_budget(self.array):
            return np.asarray(view[tuple(positions)])
        # A scattered read can map in 2 MB around itself, so let go of the pages often.
        parts, step = [], max(1, self.memory // 32_000_000)
        for start in range(0, len(positions[0]), step):
            parts.append(view[tuple(index[start : start + step] for index in positions)])
            release_pages(self.array)
        return np.concatenate(parts)

    def release(self, array: Array) -> None:
        """Give back the resident pages of `array` if it is a memory map beyond the budget."""
        if self._is_over_budget(array):
            release_pages(array)

    def _is_over_budget(self, array: Array) -> bool:
        return array.nbytes > self.memory // 4 and shared_mapping(array) is not None

    def _plan(self, blocking: Blocking, cores: int) -> tuple[list[Tile], int]:
        total = prod(self.shape)
        # Past 250 MB, more room buys no speed.
        room = min(self.memory // 2, max(250_000_000, 4 * blocking.fixed_bytes))
        element_bytes = WORK_BYTES / blocking.shrink + self.dtype.itemsize
        smallest = max(prod(self.shape[axis] for axis in blocking.whole), SMALLEST_SHARE)
        affordable = room // int(smallest * element_bytes + blocking.fixed_bytes)
        workers = max(1, min(cores, affordable, total // SMALLEST_SHARE))
        share = max(room / workers - blocking.fixed_bytes, room / workers / 2)
        size = max(1, int(min(blocking.size * blocking.shrink, share / element_bytes)))
        count = workers * -(-total // (size * workers))
        return tiles(self.shape, blocking.whole, -(-total // count)), workers


def array_source(data: ArrayLike, memory: int = DEFAULT_MEMORY) -> Source:
    """Wrap real numbers, without copying or converting them."""
    if np.ma.is_masked(data):
        raise MultilinearError("The array has masked entries. Fill them, or pass them as a mask.")
    array = np.asarray(data)
    if array.dtype.kind not in "biuf":
        raise MultilinearError(f"Expected real numbers, got an array of {array.dtype}.")
    if array.ndim == 0 or array.size == 0:
        raise MultilinearError(f"Expected an array with data in it, got shape {array.shape}.")
    return Source(array, memory)
