"""Quantise a core by trellis, weighing each entry's error against its bits, and pack it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from multilinear.codec.streams import loops
from multilinear.codec.streams.coder import EXAMPLES, Coder, Listed
from multilinear.codec.streams.grid import Grid
from multilinear.codec.streams.model import bits_of
from multilinear.codec.streams.symbols import NO_TRELLIS, TRELLIS
from multilinear.engine.arrays import Array, Tile
from multilinear.engine.threads import run_map

#: A bit is worth this much squared error, in the trellis's steps.
PRICE = 0.25
#: The draft that gives the trellis its contexts is in double steps. It rounds up from 1 - LIFT, and
#: a block of it ends with the last entry over LEAST.
LIFT, LEAST = 0.55, 0.75
#: Weights and prices are learned from streams of this size, until so many numbers have been seen.
SAMPLE_STREAM, SAMPLE_NUMBERS, MOST_SAMPLED = 1 << 16, 120_000, 48
#: They are learned again for a step that differs by this factor.
NEAR = 1.3


@dataclass(frozen=True, eq=False)
class Learned:
    """From a sample at one step. It serves for any step near that."""

    step: float
    roots: Array
    prices: Array


class Lister:
    """Lists the numbers of any box of a core. With `choices`, its blocks are transformed tiles."""

    def __init__(self, grid: Grid, core: Array, choices: Array | None, trellis: Array) -> None:
        self.grid, self._blocks, self._choices = grid, grid.blocks_of(core), choices
        self.coder = Coder(grid, trellis, choices is not None)

    def rounded(self, step: float, least: float, lift: float, box: Tile) -> Listed:
        return self._rounded(self._stack(box), box, step, least, lift)

    def by_trellis(self, step: float, learned: Learned, box: Tile) -> Listed:
        blocks, coder = self._stack(box), self.coder
        draft = self._rounded(blocks, box, 2 * step, LEAST, LIFT)
        contexts, room = coder.contexts(draft, learned.roots), np.empty_like(draft.numbers)
        neighbours, prices = draft.neighbours, learned.prices
        count = loops.quantise(
            blocks, neighbours, coder.has_choice, step, draft.numbers, contexts, prices, room
        )
        return Listed(room[:count], neighbours)

    def sample(self, listing: Callable[[Tile], Listed]) -> tuple[list[Tile], list[Listed]]:
        """Small boxes from all over the grid, and their numbers."""
        boxes, chosen, lists = self.grid.in_streams_of(SAMPLE_STREAM).boxes(), [], []
        for number in np.random.default_rng(0).permutation(len(boxes))[:MOST_SAMPLED]:
            chosen.append(boxes[number])
            lists.append(listing(boxes[number]))
            if sum(len(listed.numbers) for listed in lists) > SAMPLE_NUMBERS:
                break
        return chosen, lists

    def _stack(self, box: Tile) -> Array:
        return np.ascontiguousarray(self._blocks[box]).reshape(-1, *self.grid.block_shape)

    def _rounded(self, blocks: Array, box: Tile, step: float, least: float, lift: float) -> Listed:
        choices = np.zeros(0, np.int64) if self._choices is None else self._choices[box].flatten()
        neighbours, room = self.grid.neighbours(box), self.coder.room(len(blocks))
        count = loops.rounded(blocks, choices, neighbours, step, least, lift, room)
        return Listed(room[:count].copy(), neighbours)


def packed_by_trellis(
    grid: Grid, core: Array, choices: Array | None, step: float, learned: Learned | None
) -> tuple[bytes, Learned]:
    lister = Lister(grid, core, choices, TRELLIS)
    if learned is None or not 1 / NEAR < step / learned.step < NEAR:
        learned = _learned(lister, step)
    return lister.coder.pack(partial(lister.by_trellis, step, learned), learned.roots), learned


def _learned(lister: Lister, step: float) -> Learned:
    """Prices decide the numbers and the numbers decide the prices, so a draft starts them off."""
    coder = lister.coder

    def learned_from(lists: list[Listed], examples: int) -> Learned:
        roots = coder.roots(lists, examples)
        counts = coder.counts((listed, coder.contexts(listed, roots)) for listed in lists)
        return Learned(step, roots, PRICE * bits_of(counts))

    boxes, drafts = lister.sample(partial(lister.rounded, 2 * step, LEAST, LIFT))
    rough = learned_from(drafts, EXAMPLES // 5)
    return learned_from(run_map(partial(lister.by_trellis, step, rough), boxes), EXAMPLES)


def packed_exactly(grid: Grid, integers: Array) -> bytes:
    lister = Lister(grid, np.asarray(integers, np.float64), None, NO_TRELLIS)
    listing = partial(lister.rounded, 1.0, 0.5, 0.5)
    return lister.coder.pack(listing, lister.coder.roots(lister.sample(listing)[1]))
