"""A tensor with holes, some observed entries that are held out to stand for them, and a filling."""

from collections.abc import Callable
from dataclasses import dataclass
from math import log

import numpy as np

from multilinear.algebra import kernels
from multilinear.algebra.tiles import shape_of
from multilinear.algebra.types import DOUBLE, Array, Tile
from multilinear.errors import MultilinearError
from multilinear.solvers.data import Data
from multilinear.solvers.survey import needs_double, survey
from multilinear.sources.blocks import Blocking, Terms
from multilinear.sources.pages import release_pages
from multilinear.sources.source import Source

#: A model's values at a tile.
Model = Callable[[Tile], Array]

OBSERVED, HELD_OUT, HOLE = 0, 1, 2
#: The share of the observed entries that is held out, and how many of them are enough.
HELD_SHARE, ENOUGH_HELD = 0.1, 1000
MOST_COPIES = 4
_SMALL = Blocking(size=1 << 18)


@dataclass(frozen=True)
class Misfit:
    """A model's squared distance from the entries that it saw, those held out, and the filling."""

    seen: float
    held_out: float
    filling: float


class Filled:
    """Working copies of a tensor, within the budget. Its holes start at the observed mean."""

    def __init__(self, source: Source, holes: Array, max_error: float | None = None) -> None:
        """`holes` is boolean, and broadcasts to the source's shape."""
        holes = holes.reshape(*[1] * (len(source.shape) - holes.ndim), *holes.shape)
        self._roles = np.broadcast_to(_roles(Source(holes, source.memory)), source.shape)
        #: Entries of this role and above are filled in.
        self._missing = HELD_OUT
        dtype = DOUBLE if needs_double(max_error) else kernels.working_dtype(source.dtype)
        known = Source(source.copy_to(source.scratch(source.shape, dtype)), source.memory)
        known.map(lambda b, tile: np.where(self._roles_in(tile) == HOLE, 0, b), _SMALL, known.array)
        self._known, dtype = known, survey(known).data.dtype
        self._filled = Source(source.scratch(source.shape, dtype), source.memory)

        def totals(block: Array, tile: Tile) -> Terms:
            values, roles = kernels.cast(block, DOUBLE), self._roles_in(tile)
            held = kernels.sum_of_squares(values * (roles == HELD_OUT))
            count = float(np.count_nonzero(roles != HOLE))
            return kernels.sum_of_squares(values), held, float(values.sum()), count

        self.energy, self.held_energy, total, count = known.reduce(totals, _SMALL)
        if not count:
            raise MultilinearError(
                "A mask holds True for observed entries, of which it needs some."
            )
        self.fill(lambda tile: np.full(shape_of(tile, source.shape), total / count, dtype))

    @property
    def data(self) -> Data:
        return Data(self._filled, self._filled.dtype)

    @property
    def passes(self) -> float:
        return self._known.passes + self._filled.passes

    def hold_out(self, holding: bool) -> None:
        """Whether, from the next `fill` on, the held-out entries count as missing."""
        self._missing = HELD_OUT if holding else HOLE

    def fill(self, model: Model) -> None:
        def filled(block: Array, tile: Tile) -> Array:
            # Several times faster than `where` on scattered holes.
            missing = self._roles_in(tile) >= self._missing
            values = model(tile) * missing
            values += block * ~missing
            return values

        self._known.map(filled, _SMALL, self._filled.array)

    def misfit(self, model: Model) -> Misfit:
        def squares(block: Array, tile: Tile) -> Terms:
            values, roles = model(tile), self._roles_in(tile)
            moved, missing = values - block, roles >= self._missing
            values = values - self._known.array[tile]
            release_pages(self._known.array[tile])
            parts = moved * ~missing, values * (roles == HELD_OUT), moved * missing
            return [kernels.sum_of_squares(part) for part in parts]

        return Misfit(*self._filled.reduce(squares, _SMALL))

    def _roles_in(self, tile: Tile) -> Array:
        roles = np.array(self._roles[tile])
        release_pages(self._roles[tile])
        return roles


def _roles(holes: Source) -> Array:
    """Each entry's role. Those held out lie in the pattern of the holes, and so are as hard.

    Shuffling a mode's indices changes nothing for a Tucker model, so a shuffled copy of the holes
    is such a pattern: missing fibres stay fibres. Copies of a dense pattern are intersected. Those
    of a sparse one are joined, and made up to a useful number with single entries.
    """
    shape, size, rng = holes.shape, holes.array.size, np.random.default_rng(0)
    missing = holes.reduce(lambda block, _: (float(np.count_nonzero(block)),), _SMALL)[0] / size
    # Where most entries are holes, the observed ones make the same kind of pattern.
    marked, share = (True, missing) if missing <= 0.5 else (False, 1 - missing)
    if share > HELD_SHARE:
        combine, copies = np.all, round(log(HELD_SHARE, share))
    else:
        combine, copies = np.any, round(HELD_SHARE / max(share, HELD_SHARE / MOST_COPIES))
    shuffles = [[rng.permutation(length) for length in shape] for _ in range(copies)]

    def roles(block: Array, tile: Tile) -> Array:
        places = ([order[tile[axis]] for axis, order in enumerate(s)] for s in shuffles)
        held = combine([holes.array[np.ix_(*place)] == marked for place in places], axis=0)
        release_pages(holes.array)
        return np.where(block, np.uint8(HOLE), held)

    found = holes.map(roles, _SMALL, holes.scratch(shape, np.dtype(np.uint8)))
    lacking = min(HELD_SHARE * size, ENOUGH_HELD) - copies * share * size
    singles = rng.integers(size, size=max(0, int(lacking)))
    found.flat[singles] = np.maximum(found.flat[singles], HELD_OUT)
    return found
