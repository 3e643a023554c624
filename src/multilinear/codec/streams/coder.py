"""A grid of blocks as bytes: a model and the streams' lengths under zlib, and then the streams."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from multilinear.codec import windows
from multilinear.codec.gaps import limits
from multilinear.codec.streams import loops
from multilinear.codec.streams.grid import Grid
from multilinear.codec.streams.model import MOST_BYTES, Model, fitted_roots, weights_of
from multilinear.codec.streams.symbols import CONTEXTS, FEATURES, KINDS, TOKENS
from multilinear.engine.arrays import Array, DType, Tile
from multilinear.engine.threads import run_all, run_map

#: Weights are fitted to about this many numbers.
EXAMPLES = 100_000
_NO_STARTS, _NO_WORDS = np.zeros((0, TOKENS + 1), np.int32), np.zeros(0, np.uint16)
_NO_EXAMPLES = np.zeros((0, FEATURES + 2), np.int32)


@dataclass(frozen=True, eq=False)
class Listed:
    """The numbers of one stream, and its blocks' neighbours."""

    numbers: Array
    neighbours: Array


@dataclass(frozen=True, eq=False)
class Coder:
    grid: Grid
    trellis: Array
    #: Whether the blocks are transformed tiles, each with a choice of bases and a predicted mean.
    has_choice: bool

    def room(self, blocks: int) -> Array:
        """For the numbers of so many blocks."""
        return np.empty(blocks * (prod(self.grid.block_shape) + 2), np.int64)

    def contexts(self, listed: Listed, roots: Array, examples: Array = _NO_EXAMPLES) -> Array:
        contexts = np.empty(len(listed.numbers), np.uint8)
        self._walk(listed, contexts, roots, _NO_STARTS, _NO_WORDS, examples)
        return contexts

    def roots(self, sample: Sequence[Listed], count: int = EXAMPLES) -> Array:
        """The weights that predict these streams best, from about `count` of their numbers."""
        total = sum(len(listed.numbers) for listed in sample)

        def examples_of(listed: Listed) -> Array:
            wanted = count * len(listed.numbers) // total + 1
            examples = np.zeros((wanted, FEATURES + 2), np.int32)
            self.contexts(listed, np.zeros((KINDS, FEATURES), np.uint8), examples)
            # The last feature is constant, so rows that were not filled lack it.
            return np.asarray(examples[examples[:, FEATURES - 1] > 0])

        return fitted_roots(np.concatenate(run_map(examples_of, sample)))

    def counts(self, streams: Iterable[tuple[Listed, Array]]) -> Array:
        """Of each token in each context."""
        counts = np.zeros((CONTEXTS, TOKENS), np.int64)
        for listed, contexts in streams:
            loops.tally(listed.numbers, contexts, counts)
        return counts

    def pack(self, listing: Callable[[Tile], Listed], roots: Array) -> bytes:
        def with_contexts(box: Tile) -> tuple[Listed, Array]:
            listed = listing(box)
            return listed, self.contexts(listed, roots)

        streams = run_map(with_contexts, self.grid.boxes())
        model = Model.of(roots, self.counts(streams))
        starts = model.starts

        def written(stream: tuple[Listed, Array]) -> bytes:
            words = np.empty(4 * len(stream[1]) + 3, np.uint16)
            count = loops.write(stream[0].numbers, stream[1], starts, words)
            return words[:count].astype("<u2").tobytes()

        contents = run_map(written, streams)
        lengths = np.array([len(content) // 2 for content in contents], "<u4")
        head = lengths.view(np.uint8).reshape(-1, 4).T.tobytes() + model.to_bytes()
        return b"".join([zlib.compress(head, 9, -15), *contents])

    def reader(self, content: bytes) -> Callable[[Tile], Listed]:
        """What gives the numbers of any box. Bad bytes raise ValueError."""
        count, unzip = prod(self.grid.box_counts), zlib.decompressobj(-15)
        try:
            head = np.frombuffer(unzip.decompress(content, 4 * count + MOST_BYTES + 1), np.uint8)
        except zlib.error as error:
            raise ValueError(error) from error
        lengths = head[: 4 * count].reshape(4, count).T.copy().view("<u4")[:, 0]
        model, ends = Model.from_bytes(head[4 * count :]), lengths.cumsum(dtype=np.int64)
        words, starts = np.frombuffer(unzip.unused_data, "<u2"), model.starts
        if ends[-1] != len(words):
            raise ValueError("its streams do not have their stated lengths")

        def read(box: Tile) -> Listed:
            number, neighbours = self.grid.number_of(box), self.grid.neighbours(box)
            # A word is fetched before it is known to be needed, so a spare one comes first.
            own = np.append(np.uint16(0), words[ends[number] - lengths[number] : ends[number]])
            listed = Listed(self.room(len(neighbours)), neighbours)
            contexts = np.empty(len(listed.numbers), np.uint8)
            if self._walk(listed, contexts, model.roots, starts, own, _NO_EXAMPLES) < 0:
                raise ValueError("a coded value is out of range")
            return listed

        return read

    def blocks(
        self,
        read: Callable[[Tile], Listed],
        region: Tile,
        step: float,
        dtype: DType,
        bases: Array | None = None,
    ) -> Array:
        """The values in a `region` of the grid. Tiles are transformed back by their `bases`."""
        grid, shape = self.grid, windows.extents(region)
        numbered = np.arange(prod(shape)).reshape(shape)
        blocks = np.empty((numbered.size, *grid.block_shape), dtype)
        bases = np.zeros((0, 1, 1), dtype) if bases is None else bases

        def expand(box: Tile) -> None:
            listed, places = read(box), np.full(windows.extents(box), -1)
            places[windows.within(region, box)] = numbered[windows.within(box, region)]
            numbers, neighbours = listed.numbers, listed.neighbours
            loops.expand(numbers, neighbours, self.trellis, step, bases, places.ravel(), blocks)

        run_all(expand, grid.boxes(region))
        return blocks.reshape(*shape, *grid.block_shape)

    def put(self, blocks: Array, out: Array, place: Tile, offset: float) -> None:
        """Add `offset` to `blocks`, round and clip them, and put them in a C-ordered `out`."""
        target = self.grid.blocks_of(out[place])
        *between, down, across = (stride // out.itemsize for stride in target.strides)
        corners = np.array([np.ravel_multi_index([cut.start for cut in place], out.shape)])
        for count, stride in zip(target.shape, between, strict=False):
            corners = (corners[:, None] + stride * np.arange(count)).ravel()
        stack = np.ascontiguousarray(blocks).reshape(len(corners), *target.shape[-2:])
        terms, is_whole = np.array([offset, *limits(out.dtype)], stack.dtype), out.dtype.kind != "f"
        loops.scatter(stack, corners, (down, across), terms, is_whole, out.reshape(-1))

    def _walk(
        self,
        listed: Listed,
        contexts: Array,
        roots: Array,
        starts: Array,
        words: Array,
        examples: Array,
    ) -> int:
        form, weights = (*self.grid.block_shape, self.has_choice), weights_of(roots)
        numbers, neighbours, trellis = listed.numbers, listed.neighbours, self.trellis
        return loops.walk(
            numbers, contexts, neighbours, form, trellis, weights, starts, words, examples
        )
