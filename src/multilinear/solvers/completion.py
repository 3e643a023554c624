"""Tucker decompositions of a tensor with holes."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from multilinear.algebra import kernels
from multilinear.algebra.types import DOUBLE, Array, Factors, Tile
from multilinear.errors import MultilinearError
from multilinear.solvers import hosvd
from multilinear.solvers.data import Data
from multilinear.solvers.hosvd import Decomposition
from multilinear.solvers.smallest import smallest_hosvd
from multilinear.solvers.start import sampled_start
from multilinear.solvers.survey import needs_double, survey
from multilinear.solvers.sweep import StopRule, sweep_once
from multilinear.solvers.tucker import Outcome
from multilinear.sources.blocks import Blocking, Kernel
from multilinear.sources.pages import release_pages
from multilinear.sources.source import Source

_SMALL = Blocking(size=1 << 18)


class Completion:
    """A working copy of a tensor, within the budget. Errors count its observed entries only.

    Holes are filled from the model and the model is swept on the filled tensor, in turn, which
    never raises the error. Momentum on the filling speeds that up, and is dropped if it does.
    """

    def __init__(self, source: Source, holes: Array, max_error: float | None = None) -> None:
        """`holes` is boolean, and broadcasts to the source's shape."""
        self._holes = np.broadcast_to(holes, source.shape)
        dtype = DOUBLE if needs_double(max_error) else kernels.working_dtype(source.dtype)
        self._filled = Source(source.copy_to(source.scratch(source.shape, dtype)), source.memory)
        self._update(lambda block, tile: np.where(self._holes_in(tile), 0, block))
        if survey(self._filled).data.dtype != dtype:
            wider = self._filled.copy_to(source.scratch(source.shape, DOUBLE))
            self._filled = Source(wider, source.memory)

        def totals(block: Array, tile: Tile) -> tuple[float, float, float]:
            observed = block.size - np.count_nonzero(self._holes_in(tile))
            return kernels.sum_of_squares(block), float(block.sum(dtype=float)), float(observed)

        self.energy, total, self._observed = self._filled.reduce(totals, _SMALL)
        if not self._observed:
            raise MultilinearError(
                "A mask holds True for observed entries, of which it needs some."
            )
        self._fill(lambda _: total / self._observed)

    def at_ranks(self, ranks: Mapping[int, int], stop: StopRule) -> Outcome:
        """Ranks rise in steps: a model with room to spare would learn the first crude filling."""
        for divisor in (8, 4, 2):
            lower = {axis: -(-rank // divisor) for axis, rank in ranks.items()}
            self._iterate(sampled_start(self._data(), lower), StopRule(tol=0.01, max_iter=10))
        return self._iterate(sampled_start(self._data(), ranks), stop)

    def within(self, budget: float, stop: StopRule) -> Outcome:
        """Lower the error in steps, so that ranks are chosen on an ever better filling.

        A model with nearly as many numbers as there are observations would meet them at the cost
        of wild values in the holes. From there on the filling is kept, and only fitted.
        """
        target = max(budget, self.energy / 4)
        while True:
            start = smallest_hosvd(self._data(), target)
            if start.size > self._observed / 4:
                final = smallest_hosvd(self._data(), budget)
                return self._iterate(final.factors, replace(stop, max_iter=1))[0], True
            rule = stop if target <= budget else replace(stop, tol=max(stop.tol, 1e-2))
            found, converged = self._iterate(start.factors, rule)
            if target <= budget:
                return found, converged
            target = max(budget, 0.7 * min(target, found.squared_error))

    @property
    def passes(self) -> float:
        return self._filled.passes

    def _iterate(self, start: Factors, stop: StopRule) -> Outcome:
        floor = (16 * np.finfo(self._filled.dtype).eps) ** 2 * self.energy
        best = previous = self._swept(start)
        steps, converged = 1, bool(best.squared_error <= floor)
        for _ in range(0 if converged else stop.max_iter - 1):
            self._fill_ahead(previous, best, momentum=(steps - 1) / (steps + 2))
            trial, previous = self._swept(best.factors), best
            gain = best.squared_error - trial.squared_error
            best = trial if gain > 0 else best
            # Only a step without momentum shows whether anything is left to gain.
            stalled = gain <= stop.tol * trial.squared_error
            if converged := bool(trial.squared_error <= floor or (stalled and steps <= 1)):
                break
            steps = 1 if stalled else steps + 1
        self._fill(best.part)
        return hosvd.all_orthogonal(best, self._filled.memory), converged

    def _swept(self, start: Factors) -> Decomposition:
        data, factors = self._data(), dict(start)
        sweep_once(data, factors)
        found = hosvd.with_factors(data, factors, 0.0)

        def lost(block: Array, tile: Tile) -> tuple[float]:
            difference = block - found.part(tile)
            difference *= ~self._holes_in(tile)
            return (kernels.sum_of_squares(difference),)

        return replace(found, squared_error=self._filled.reduce(lost, _SMALL)[0])

    def _fill_ahead(self, before: Decomposition, now: Decomposition, momentum: float) -> None:
        if not momentum:
            return self._fill(now.part)
        ahead = replace(now, core=now.core * (1 + momentum))
        behind = replace(before, core=before.core * momentum)
        return self._fill(lambda tile: ahead.part(tile) - behind.part(tile))

    def _fill(self, values: Callable[[Tile], Array | float]) -> None:
        def filled(block: Array, tile: Tile) -> Array:
            # Several times faster than `where` on scattered holes.
            change = values(tile) - block
            change *= self._holes_in(tile)
            change += block
            return change

        self._update(filled)

    def _update(self, kernel: Kernel[Array]) -> None:
        self._filled.map(kernel, _SMALL, self._filled.array)

    def _holes_in(self, tile: Tile) -> Array:
        holes = np.array(self._holes[tile])
        release_pages(self._holes[tile])
        return holes

    def _data(self) -> Data:
        return Data(self._filled, self._filled.dtype)
