"""Tucker decompositions refined by the sweep."""

from collections.abc import Mapping

from multilinear.algebra.types import Factors
from multilinear.solvers import hosvd
from multilinear.solvers.data import Data
from multilinear.solvers.hosvd import Decomposition
from multilinear.solvers.smallest import smallest_hosvd, trimmed
from multilinear.solvers.sweep import StopRule, run_sweeps

#: A decomposition, and whether its iteration settled.
Outcome = tuple[Decomposition, bool]


def tucker_at_ranks(
    data: Data, ranks: Mapping[int, int], stop: StopRule, start: Factors | None = None
) -> Outcome:
    fit = run_sweeps(data, ranks, stop, start)
    found = hosvd.with_factors(data, fit.factors, fit.squared_error)
    return hosvd.all_orthogonal(found, data.source.memory), fit.converged


def refined(data: Data, start: Decomposition, stop: StopRule) -> Outcome:
    """Sweeps from `start`. Where its error is near rounding, they may lose to it, and it stays."""
    found, converged = tucker_at_ranks(data, start.ranks, stop, start.factors)
    if found.squared_error > start.squared_error:
        found = hosvd.all_orthogonal(start, data.source.memory)
    return found, converged


def tucker_within(data: Data, budget: float, stop: StopRule) -> Outcome:
    """Sweeps lower the error, which may free a rank to cut, which calls for more sweeps."""
    best = smallest_hosvd(data, budget)
    while True:
        found, converged = refined(data, best, stop)
        best = trimmed(found, data.shape, budget, data.source.memory)
        if best.size == found.size:
            return found, converged
