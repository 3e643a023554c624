"""Tucker decompositions of a tensor with holes.

Holes are filled from a model, and the model is swept on the filled tensor, in turn. Left at that,
spare ranks learn to fit the observed entries with wild values in the holes. So the model that
fills has its weak directions shrunk, by a threshold that falls for as long as held-out entries are
predicted better. The result is then a plain decomposition of the filled tensor.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from multilinear.solvers import hosvd
from multilinear.solvers.holes import Filled, Misfit, Model
from multilinear.solvers.hosvd import Decomposition
from multilinear.solvers.smallest import smallest_hosvd
from multilinear.solvers.spectrum import SUBSPACE
from multilinear.solvers.sweep import StopRule, sweep_once
from multilinear.solvers.tucker import refined, tucker_at_ranks

#: A filling has settled once a step moves it by this share of the squared error. Going on toward
#: the limit gains little, and lets slices with few observed entries drift.
SETTLED = 3e-3
#: Held-out squared errors within this share of each other count as equal.
TIE = 4e-3
#: The search ends after so many thresholds in a row that predict no better.
PATIENCE = 2


@dataclass(frozen=True, eq=False)
class Completed:
    #: Its error counts observed entries only.
    found: Decomposition
    #: The relative error on the held-out entries, of a fit that did not see them.
    held_out_error: float | None
    converged: bool


@dataclass(frozen=True, eq=False)
class _Filler:
    #: Its `values` are from before the shrinking.
    model: Decomposition
    threshold: float
    misfit: Misfit


class Completion:
    """One search for a filling, of at most `stop.max_iter` sweeps."""

    def __init__(self, tensor: Filled, stop: StopRule) -> None:
        self._tensor, self._stop, self._sweeps_left = tensor, stop, stop.max_iter
        self._rounding = (16 * np.finfo(tensor.data.dtype).eps) ** 2 * tensor.energy

    def at_ranks(self, ranks: Mapping[int, int]) -> Completed:
        unseen, filler = self._fill(ranks)
        return self._judged(self._observed(self._plain(ranks, filler, self._stop)), unseen)

    def within(self, budget: float) -> Completed:
        """The smallest model whose squared error on the observed entries is within `budget`."""
        data = self._tensor.data
        unseen, _ = self._fill(hosvd.thin_ranks(data.shape), enough=budget / 4)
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
        return self._judged(best or found, unseen)

    def _fill(self, most: Mapping[int, int], enough: float = 0) -> tuple[Decomposition, ...]:
        """Fill the holes from a model of ranks up to `most`, whose error need not pass `enough`.

        Returns that model as it was without the held-out entries, and as it is with them.
        """
        best = filler = self._settled(None, np.inf, most)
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

    def _settled(self, last: _Filler | None, threshold: float, most: Mapping[int, int]) -> _Filler:
        """Sweep, shrink and fill until the filling stays put, with momentum while that helps."""
        tensor, run = self._tensor, 0
        while not (last and self._sweeps_left <= 0):
            self._sweeps_left -= 1
            model = self._shrunk_model(last.model if last else None, threshold, most)
            now = _Filler(model, threshold, tensor.misfit(model.part))
            moved = now.misfit.filling
            if last is None or moved <= max(SETTLED * now.misfit.seen, self._rounding):
                tensor.fill(model.part)
                return now
            run = run + 1 if moved < last.misfit.filling else 1
            tensor.fill(_ahead(last.model, model, momentum=(run - 1) / (run + 2)))
            last = now
        return last

    def _shrunk_model(
        self, last: Decomposition | None, threshold: float, most: Mapping[int, int]
    ) -> Decomposition:
        """One sweep, after which a direction of energy e keeps 1 - threshold / e of its size."""
        data, ranks, factors = self._tensor.data, {}, dict(last.factors if last else {})
        for axis in hosvd.cheapest_order(data.shape, most):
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
        return Decomposition(core, factors, 0.0, values)

    def _plain(
        self, ranks: Mapping[int, int], near: Decomposition, stop: StopRule
    ) -> Decomposition:
        """The filled tensor's decomposition, starting from `near` if that has these ranks."""
        start = near.factors if near.ranks == ranks else None
        return tucker_at_ranks(self._tensor.data, ranks, stop, start)[0]

    def _observed(self, found: Decomposition) -> Decomposition:
        return replace(found, squared_error=self._tensor.misfit(found.part).seen)

    def _judged(self, found: Decomposition, unseen: Decomposition) -> Completed:
        tensor, error = self._tensor, None
        if tensor.held_energy:
            tensor.hold_out(True)
            tensor.fill(unseen.part)
            misfit = tensor.misfit(self._plain(found.ranks, unseen, StopRule(max_iter=2)).part)
            error = (misfit.held_out / tensor.held_energy) ** 0.5
        return Completed(found, error, self._sweeps_left > 0)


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
