"""Tucker decompositions refined by the sweep, of whole tensors and of ones with holes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from multilinear.algebra import kernels
from multilinear.algebra.types import Array, Factors
from multilinear.solvers import hosvd
from multilinear.solvers.data import Data
from multilinear.solvers.hosvd import Decomposition
from multilinear.solvers.smallest import smallest_hosvd, trimmed
from multilinear.solvers.start import sampled_start
from multilinear.solvers.sweep import StopRule, run_sweeps, sweep_once
from multilinear.sources.source import Source

#: A decomposition, and whether its iteration settled.
Outcome = tuple[Decomposition, bool]


def refine(data: Data, start: Factors, stop: StopRule) -> Outcome:
    fit = run_sweeps(data, start, stop)
    found = hosvd.with_factors(data, fit.factors, fit.squared_error)
    return hosvd.all_orthogonal(found, data.source.memory), fit.converged


def tucker_at_ranks(data: Data, ranks: Mapping[int, int], stop: StopRule) -> Outcome:
    return refine(data, sampled_start(data, ranks), stop)


def tucker_within(data: Data, budget: float, stop: StopRule) -> Outcome:
    """Sweeps lower the error, which may free a rank to cut, which calls for more sweeps."""
    best = smallest_hosvd(data, budget)
    while True:
        refined, converged = refine(data, best.factors, stop)
        best = trimmed(refined, data.shape, budget, data.source.memory)
        if best.size == refined.size:
            return refined, converged


class Completion:
    """A tensor with holes. Errors count its observed entries only.

    Holes are filled from the model and the model is swept on the filled tensor, in turn, which
    never raises the error. Momentum on the filling speeds that up, and is dropped if it does.
    """

    def __init__(self, filled: Array, holes: Array, memory: int) -> None:
        self._filled, self._memory = filled, memory
        self._holes = np.flatnonzero(holes)
        self._flat = filled.reshape(-1)
        self._flat[self._holes] = 0
        self.energy = kernels.sum_of_squares(filled)
        self._flat[self._holes] = filled.sum(dtype=float) / (filled.size - len(self._holes))

    def _data(self) -> Data:
        return Data(Source(self._filled, self._memory), self._filled.dtype)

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
            if start.size > (self._filled.size - len(self._holes)) / 4:
                final = smallest_hosvd(self._data(), budget)
                return self._iterate(final.factors, replace(stop, max_iter=1))[0], True
            rule = stop if target <= budget else replace(stop, tol=max(stop.tol, 1e-2))
            found, converged = self._iterate(start.factors, rule)
            if target <= budget:
                return found, converged
            target = max(budget, 0.7 * min(target, found.squared_error))

    def _iterate(self, start: Factors, stop: StopRule) -> Outcome:
        factors, holes = dict(start), self._holes
        floor = (16 * np.finfo(self._filled.dtype).eps) ** 2 * self.energy
        best: Decomposition | None = None
        previous, steps, converged = self._flat[holes], 0, False
        for _ in range(stop.max_iter):
            data, trial = self._data(), dict(factors)
            sweep_once(data, trial)
            found = hosvd.with_factors(data, trial, 0.0)
            model = found.to_array()
            filling = model.reshape(-1)[holes]
            residual = (self._filled - model).reshape(-1)
            residual[holes] = 0
            error = kernels.sum_of_squares(residual)
            gain = np.inf if best is None else best.squared_error - error
            if gain > 0:
                best, factors = replace(found, squared_error=error), trial
            # Only a step without momentum shows whether anything is left to gain.
            stalled = gain <= stop.tol * error
            if converged := bool(error <= floor or (stalled and steps <= 1)):
                break
            if gain <= 0:
                filling = previous
            steps = 1 if stalled else steps + 1
            self._flat[holes] = filling + (steps - 1) / (steps + 2) * (filling - previous)
            previous = filling
        if best is None:
            raise AssertionError("max_iter is at least 1")
        self._flat[holes] = previous
        return hosvd.all_orthogonal(best, self._memory), converged
