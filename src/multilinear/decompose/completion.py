"""Tucker decompositions of a tensor with holes.

Holes are filled from a model, and the model is swept on the filled tensor, in turn. This is
expectation-maximisation, in which spare ranks overfit and put wild values in the holes. So a
direction of energy e is scaled by max(0, 1 - t / e), and the threshold t falls for as long as
held-out entries are predicted better. The result is a plain decomposition of the filled tensor.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import log

import numpy as np

from multilinear.decompose.hosvd import cheapest_order, smallest_hosvd, thin_ranks
from multilinear.decompose.rank_table import error_budget
from multilinear.decompose.result import Decomposition, Tucker, as_result
from multilinear.decompose.sweeps import refined, sweep_once, tucker_at_ranks
from multilinear.engine import kernels
from multilinear.engine.alternating import StopRule, alternate
from multilinear.engine.arrays import DOUBLE, Array, Tile
from multilinear.engine.blocks import Blocking, Terms, shape_of
from multilinear.engine.data import Data
from multilinear.engine.memory import release_pages
from multilinear.engine.sources.source import Source
from multilinear.engine.spectrum import SUBSPACE
from multilinear.engine.survey import needs_double, survey
from multilinear.errors import MultilinearError

#: A filling has settled once a step moves it by this share of the squared error. Going on toward
#: the limit gains little, and lets slices with few observed entries drift.
SETTLED = 3e-3
#: Held-out squared errors within this share of each other count as equal.
TIE = 4e-3
#: The search ends after so many thresholds in a row that predict no better.
PATIENCE = 2
#: The roles of the entries.
OBSERVED, HELD_OUT, HOLE = 0, 1, 2
#: The share of the observed entries that is held out, and how many of them are enough.
HELD_SHARE, ENOUGH_HELD = 0.1, 1000
#: The most shuffled copies of the holes that are joined to choose those held out.
MOST_COPIES = 4
_SMALL = Blocking(size=1 << 18)

#: A model's values at a tile.
Model = Callable[[Tile], Array]


@dataclass(frozen=True)
class _Misfit:
    """A model's squared distance from the entries that it saw, those held out, and the filling."""

    seen: float
    held_out: float
    filling: float


@dataclass(frozen=True, eq=False)
class _Filler:
    """A shrunk model that fills the holes."""

    #: Its `values` are from before the shrinking.
    model: Decomposition
    threshold: float
    misfit: _Misfit
    #: The sweeps since the momentum was last reset.
    streak: int = 0


def complete(
    source: Source,
    holes: Array,
    ranks: Mapping[int, int],
    max_error: float | None,
    stop: StopRule,
) -> tuple[Tucker, bool]:
    """The decomposition at `ranks` or within `max_error`, and whether its sweeps converged."""
    tensor = _Filled(source, holes, max_error)
    search = _Search(tensor, stop)
    if max_error is None:
        found, unseen = search.at_ranks(ranks)
    else:
        found, unseen = search.within(error_budget(max_error, tensor.energy))
    held_out_error = search.held_out_error(found.ranks, unseen) if tensor.held_energy else None
    result = as_result(found, tensor.energy, source.passes + tensor.passes)
    return replace(result, held_out_error=held_out_error), search.sweeps_left > 0


class _Search:
    """One search for a filling, of at most `stop.max_iter` sweeps.

    It gives a result, whose error counts observed entries only, and the shrunk model that had not
    seen the held-out entries.
    """

    def __init__(self, tensor: "_Filled", stop: StopRule) -> None:
        self._tensor, self._stop, self.sweeps_left = tensor, stop, stop.max_iter
        self._rounding = (16 * np.finfo(tensor.data.dtype).eps) ** 2 * tensor.energy

    def at_ranks(self, ranks: Mapping[int, int]) -> tuple[Decomposition, Decomposition]:
        unseen, filler = self._fill(ranks)
        return self._observed(self._plain(ranks, filler, self._stop)), unseen

    def within(self, budget: float) -> tuple[Decomposition, Decomposition]:
        """The smallest model whose squared error on the observed entries is within `budget`."""
        data = self._tensor.data
        unseen, _ = self._fill(thin_ranks(data.shape), enough=budget / 4)
        # The first try is sure to meet the budget, since it counts its distance from the filling
        # as error too. Later ones allow for that distance.
        best, allowance = None, budget
        for _ in range(4):
            start = smallest_hosvd(data, allowance)
            if best and start.size >= best.size:
                break
            found = self._observed(refined(data, start, self._stop)[0])
            if best and found.squared_error > budget:
                break
            best, allowance = found, start.squared_error * budget / (found.squared_error or 1)
        return best or found, unseen

    def held_out_error(self, ranks: Mapping[int, int], unseen: Decomposition) -> float:
        """The relative error on the held-out entries, of a fit that did not see them."""
        self._tensor.hold_out(True)
        self._tensor.fill(unseen.part)
        misfit = self._tensor.misfit(self._plain(ranks, unseen, StopRule(max_iter=2)).part)
        return float((misfit.held_out / self._tensor.held_energy) ** 0.5)

    def _fill(self, most: Mapping[int, int], enough: float = 0) -> tuple[Decomposition, ...]:
        """Fill the holes from a model of ranks up to `most`, whose error need not pass `enough`.

        Returns that model as it was without the held-out entries, and as it is with them.
        """
        best = filler = self._swept(None, np.inf, most)
        self._tensor.fill(filler.model.part)
        least, failures = filler.misfit.held_out, 0
        while failures < PATIENCE and filler.misfit.seen > max(enough, self._rounding):
            filler = self._settled(filler, _next_threshold(filler), most)
            error = filler.misfit.held_out
            failures = 0 if error < least * (1 - TIE) else failures + 1
            least = min(least, error)
            best = filler if error <= least * (1 + TIE) else best
        self._tensor.hold_out(False)
        self._tensor.fill(best.model.part)
        return best.model, self._settled(best, best.threshold, most).model

    def _settled(self, start: _Filler, threshold: float, most: Mapping[int, int]) -> _Filler:
        """Sweep, shrink and fill until the filling stays put, with momentum while that helps."""

        def update(last: _Filler) -> _Filler:
            now = self._swept(last.model, threshold, most)
            helps = now.misfit.filling < last.misfit.filling and not filling_settled(last, now)
            streak = last.streak + 1 if helps else 1
            self._tensor.fill(_ahead(last.model, now.model, momentum=(streak - 1) / (streak + 2)))
            return replace(now, streak=streak)

        def filling_settled(_: _Filler, now: _Filler) -> bool:
            return bool(now.misfit.filling <= max(SETTLED * now.misfit.seen, self._rounding))

        return alternate(update, replace(start, streak=0), filling_settled, self.sweeps_left)[0]

    def _swept(
        self, last: Decomposition | None, threshold: float, most: Mapping[int, int]
    ) -> _Filler:
        """One sweep, after which a direction of energy e keeps 1 - threshold / e of its size."""
        self.sweeps_left -= 1
        data, ranks, factors = self._tensor.data, {}, dict(last.factors if last else {})
        for axis in cheapest_order(data.shape, most):
            strong = int(np.sum(last.values[axis] > threshold)) if last else 1
            ranks[axis] = min(most[axis], strong + max(2, strong // 3))
        spectra = sweep_once(data, ranks, factors, SUBSPACE)
        core, values = data.project(factors), {a: found.values for a, found in spectra.items()}
        for axis, energies in values.items():
            kept, is_strong = np.zeros_like(energies, core.dtype), energies > threshold
            kept[is_strong] = 1 - threshold / energies[is_strong]
            # The first direction carries the mean, near which a slice of holes should stay.
            kept[0] = 1
            core *= kept.reshape(-1, *[1] * (core.ndim - axis - 1))
        model = Decomposition(core, factors, 0.0, values)
        return _Filler(model, threshold, self._tensor.misfit(model.part))

    def _plain(
        self, ranks: Mapping[int, int], near: Decomposition, stop: StopRule
    ) -> Decomposition:
        """The filled tensor's decomposition, starting from `near` if that has these ranks."""
        start = near.factors if near.ranks == ranks else None
        return tucker_at_ranks(self._tensor.data, ranks, stop, start)[0]

    def _observed(self, found: Decomposition) -> Decomposition:
        return replace(found, squared_error=self._tensor.misfit(found.part).seen)


class _Filled:
    """Working copies of a tensor, within the budget. Its holes start at the observed mean."""

    def __init__(self, source: Source, holes: Array, max_error: float | None) -> None:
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
                "Every entry is a hole. `mask` marks observed entries as True, and needs some."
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

    def misfit(self, model: Model) -> _Misfit:
        def squares(block: Array, tile: Tile) -> Terms:
            values, roles = model(tile), self._roles_in(tile)
            moved, missing = values - block, roles >= self._missing
            values = values - self._known.array[tile]
            release_pages(self._known.array[tile])
            parts = moved * ~missing, values * (roles == HELD_OUT), moved * missing
            return [kernels.sum_of_squares(part) for part in parts]

        return _Misfit(*self._filled.reduce(squares, _SMALL))

    def _roles_in(self, tile: Tile) -> Array:
        roles = np.array(self._roles[tile])
        release_pages(self._roles[tile])
        return roles


def _roles(holes: Source) -> Array:
    """Each entry's role. Those held out mimic the holes, so that they are as hard to predict.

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


def _next_threshold(filler: _Filler) -> float:
    """Low enough to let in another direction, or much lower if the ranks have room for none."""
    weak = [value for values in filler.model.values.values() for value in values[1:].tolist()]
    shut_out = [value for value in weak if value <= filler.threshold]
    if not shut_out:
        return filler.threshold / 10 if weak else 0.0
    return float(min(filler.threshold, 1.5 * max(shut_out)) / 2.5)


def _ahead(before: Decomposition, now: Decomposition, momentum: float) -> Model:
    if not momentum:
        return now.part
    ahead = replace(now, core=now.core * (1 + momentum))
    behind = replace(before, core=before.core * momentum)
    return lambda tile: ahead.part(tile) - behind.part(tile)
