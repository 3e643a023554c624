"""Tucker decompositions refined by the sweep."""

from collections.abc import Mapping

from multilinear.algebra.types import Factors
from multilinear.solvers import hosvd
from multilinear.solvers.data import Data
from multilinear.solvers.hosvd import Decomposition
from multilinear.solvers.smallest import smallest_hosvd, trimmed
from multilinear.solvers.start import sampled_start
from multilinear.solvers.sweep import StopRule, run_sweeps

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
