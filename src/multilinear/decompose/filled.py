"""A working copy of a tensor whose holes a model fills, and the entries held out to judge it."""

from collections.abc import Callable
from dataclasses import replace
from math import log, prod
from typing import NamedTuple

import numpy as np

from multilinear.engine import kernels
from multilinear.engine.arrays import DOUBLE, SINGLE, Array, Tile
from multilinear.engine.blocks import Blocking, Patch, Terms, shape_of
from multilinear.engine.data import Data
from multilinear.engine.memory import release_pages
from multilinear.engine.sources.source import Source
from multilinear.engine.survey import needs_double, survey
from multilinear.errors import MultilinearError

#: The roles of the entries.
OBSERVED, HELD_OUT, HOLE = 0, 1, 2
#: The share of the observed entries that is held out, and how many of them are enough.
HELD_SHARE, ENOUGH_HELD = 0.1, 1000
#: The most shuffled copies of the holes that are joined to choose those held out.
MOST_COPIES = 4
#: With a step of 2, the fit to a slice that has no holes would swing for ever.
LONGEST_STEP = 1.6
_SMALL = Blocking(size=1 << 17)

#: A model's values at a tile, as a new array.
Model = Callable[[Tile], Array]


class Misfit(NamedTuple):
    """A model's squared distance from the entries that it saw, and from the filling."""

    seen: float
    filling: float


class Filled:
    """Working copies of a tensor, within the budget. `data` is ready after a `fill`."""

    def __init__(
        self, source: Source, holes: Array, max_error: float | None = None, *, holds_out: bool
    ) -> None:
        """`holes` is boolean, and broadcasts to the source's shape."""
        marks = Source(holes[(None,) * (len(source.shape) - holes.ndim)], source.memory)
        self._roles = np.broadcast_to(_roles(marks, holds_out), source.shape)
        #: Entries of this role and above are filled in.
        self._missing = HELD_OUT
        dtype = DOUBLE if needs_double(max_error) else kernels.working_dtype(source.dtype)
        known = Source(source.copy_to(source.scratch(source.shape, dtype)), source.memory)

        def clear(_: Array, tile: Tile) -> None:
            # As integers, since NaN times zero is NaN, and `where` is slow on scattered holes.
            bits = known.array[tile].view(f"i{dtype.itemsize}")
            bits *= self._roles_in(tile) != HOLE
            release_pages(bits)

        known.scan(clear, _SMALL)
        self._known, self.dtype = known, survey(known).data.dtype
        self._filled = Source(source.scratch(source.shape, self.dtype), source.memory)

        def totals(block: Array, tile: Tile) -> Terms:
            values, roles = kernels.cast(block, self.dtype), self._roles_in(tile)
            counts = (
                float(np.count_nonzero(which)) for which in (roles != HOLE, roles == HELD_OUT)
            )
            energies = map(kernels.sum_of_squares, (values, values * (roles == HELD_OUT)))
            return *counts, *energies, float(values.sum(dtype=DOUBLE))

        sums = known.reduce(totals, _SMALL)
        #: Of all the observed entries, and of those among them that are held out.
        self.count, self.held_count, self.energy, self.held_energy, total = sums
        if not self.count:
            raise MultilinearError(
                "Every entry is a hole. `mask` marks observed entries as True, and needs some."
            )
        self._mean = self.dtype.type(total / self.count)

    @property
    def data(self) -> Data:
        return Data(self._filled, self.dtype)

    @property
    def passes(self) -> float:
        return self._known.passes + self._filled.passes

    @property
    def seen_count(self) -> float:
        return float(self.count - (self.held_count if self._missing == HELD_OUT else 0))

    @property
    def long_step(self) -> float:
        """The step that makes up for the missing entries, as far as is safe in any pattern."""
        return min(LONGEST_STEP, prod(self._known.shape) / self.seen_count)

    def least_observed(self) -> float:
        """The share of the entries that is observed, in the slice where that is least."""
        shape, axes = self._known.shape, list(range(self._roles.ndim))

        def counts(block: Array, tile: Tile) -> Terms:
            seen = (block != HOLE).astype(SINGLE)
            return [Patch((shape[a],), (tile[a],), np.einsum(seen, axes, [a])) for a in axes]

        sums = Source(self._roles, self._known.memory).reduce(counts, _SMALL)
        return min(float(counted.min()) * len(counted) / prod(shape) for counted in sums)

    def hold_out(self, holding: bool) -> None:
        """Whether, from the next `fill` on, the held-out entries count as missing."""
        self._missing = HELD_OUT if holding else HOLE

    def mean(self, tile: Tile) -> Array:
        """The model that is the observed mean everywhere."""
        return np.full(shape_of(tile, self._known.shape), self._mean)

    def fill(self, model: Model, step: float = 1) -> float:
        """Put `model` in the holes, and give its squared distance from the entries that it saw.

        A `step` above 1 exaggerates that distance in the copy, so that the next fit goes further.
        """

        def filled(block: Array, tile: Tile) -> Terms:
            values, target = model(tile), self._filled.array[tile]
            gap = block - values
            gap *= self._roles_in(tile) < self._missing
            squares = kernels.sum_of_squares(gap)
            if step != 1:
                gap *= step
            np.add(values, gap, out=target)
            release_pages(target)
            return (squares,)

        return float(self._known.reduce(filled, _SMALL)[0])

    def misfit(self, model: Model) -> Misfit:
        def squares(block: Array, tile: Tile) -> Terms:
            gap = model(tile)
            gap -= block
            moved = gap * (self._roles_in(tile) >= self._missing)
            gap -= moved
            return kernels.sum_of_squares(gap), kernels.sum_of_squares(moved)

        return Misfit(*self._filled.reduce(squares, _SMALL))

    def held_out_misfit(self, model: Model) -> float:
        def squares(block: Array, tile: Tile) -> Terms:
            gap = model(tile)
            gap -= block
            gap *= self._roles_in(tile) == HELD_OUT
            return (kernels.sum_of_squares(gap),)

        return float(self._known.reduce(squares, _SMALL)[0])

    def _roles_in(self, tile: Tile) -> Array:
        roles = np.array(self._roles[tile])
        release_pages(self._roles[tile])
        return roles


def _roles(holes: Source, holds_out: bool) -> Array:
    """Each entry's role. Those held out mimic the holes, so that they are as hard to predict.

    Shuffling a mode's indices changes nothing for a Tucker model, so a shuffled copy of the holes
    is such a pattern: missing fibres stay fibres. Copies of a dense pattern are intersected. Those
    of a sparse one are joined, and made up to a useful number with single entries.
    """
    shape, size, rng = holes.shape, holes.array.size, np.random.default_rng(0)
    found = holes.scratch(shape, np.dtype(np.uint8))
    if not holds_out:
        return holes.map(lambda block, _: block * np.uint8(HOLE), _SMALL, found)
    missing = holes.reduce(lambda block, _: (float(np.count_nonzero(block)),), _SMALL)[0] / size
    # Where most entries are holes, the observed ones make the same kind of pattern.
    marked, share = (True, missing) if missing <= 0.5 else (False, 1 - missing)
    if share > HELD_SHARE:
        combine, copies = np.all, round(log(HELD_SHARE, share))
    else:
        combine, copies = np.any, round(HELD_SHARE / max(share, HELD_SHARE / MOST_COPIES))
    shuffles = [[rng.permutation(length) for length in shape] for _ in range(copies)]

    def shuffled(orders: list[Array], tile: Tile) -> Array:
        # Whole fibres first, which is several times faster than gathering single entries.
        rows = np.ix_(*(order[cut] for order, cut in zip(orders[:-1], tile, strict=False)))
        return np.asarray(holes.array[rows].take(orders[-1], axis=-1))

    def roles(block: Array, tile: Tile) -> Array:
        held = combine([shuffled(orders, tile) == marked for orders in shuffles], axis=0)
        release_pages(holes.array)
        return np.asarray(np.maximum(block * np.uint8(HOLE), held))

    holes.map(roles, replace(_SMALL, whole=(len(shape) - 1,)), found)
    lacking = min(HELD_SHARE * size, ENOUGH_HELD) - copies * share * size
    singles = rng.integers(size, size=max(0, int(lacking)))
    found.flat[singles] = np.maximum(found.flat[singles], HELD_OUT)
    return found
