"""The one sweep: improve each factor in turn, given the others, until the error settles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from multilinear.decompose.hosvd import (
    all_orthogonal,
    cheapest_order,
    smallest_hosvd,
    trimmed,
    with_factors,
)
from multilinear.decompose.result import Decomposition
from multilinear.engine import kernels
from multilinear.engine.alternating import DEFAULT_TOLERANCE, StopRule
from multilinear.engine.arrays import DOUBLE, Array, Factors, Shape
from multilinear.engine.data import Data
from multilinear.engine.progress import stage
from multilinear.engine.spectrum import EXACT, SUBSPACE, Accuracy, Keep, Spectrum, leading
from multilinear.engine.unfolding import Unfolding

#: Below this share of the energy, rounding shows in an error that is followed by its gains.
GAINS_FLOOR = 1e-5

#: A decomposition, and whether its iteration settled.
Outcome = tuple[Decomposition, bool]


@dataclass(frozen=True)
class Sweep:
    """The state after one sweep: each factor's similarity to its predecessor, and the error."""

    similarity: dict[int, float]
    squared_error: float


@dataclass(frozen=True)
class Fit:
    """Orthonormal factors by axis, and the sweeps that led to them."""

    factors: dict[int, Array]
    history: tuple[Sweep, ...]
    converged: bool

    @classmethod
    def outright(cls, axis: int, factor: Array, squared_error: float) -> "Fit":
        """A single factor, as one sweep from the identity would have found it."""
        sweep = Sweep({axis: _similarity(factor, np.eye(*factor.shape))}, squared_error)
        return cls({axis: factor}, (sweep,), converged=True)

    @property
    def squared_error(self) -> float:
        return self.history[-1].squared_error


def identity_start(shape: Shape, ranks: Mapping[int, int]) -> dict[int, Array]:
    """The published start: the first columns of the identity."""
    return {axis: np.eye(shape[axis], ranks[axis]) for axis in sorted(ranks)}


def run_sweeps(
    data: Data,
    ranks: Mapping[int, int],
    stop: StopRule,
    start: Factors | None = None,
    bases: Factors | None = None,
) -> Fit:
    """Sweep until `stop` holds.

    With no `start`, the first sweep is the sequential HOSVD. No update raises the error, so the
    result is never worse than that. A start from a sample of the data could promise nothing.
    `bases` holds the leading directions of the modes' whole unfoldings, if they are known.
    """
    if not ranks:
        return Fit({}, (Sweep({}, 0.0),), converged=True)
    order = list(start) if start else cheapest_order(data.shape, ranks)
    factors, ranks = dict(start or {}), {axis: ranks[axis] for axis in order}
    on_objective = stop.rule == "objective"
    # One factor alone is found outright, so nothing later would correct a loose solution.
    loose = on_objective and len(ranks) > 1 and stop.tol >= DEFAULT_TOLERANCE["objective"]
    history: list[Sweep] = []
    for number in range(1, stop.max_iter + 1):
        previous = dict(factors) or identity_start(data.shape, ranks)
        with stage(f"Sweep {number}"):
            updates = ranks
            if bases and not factors and len(ranks) > 1:
                factors[order[0]] = bases[order[0]][:, : ranks[order[0]]]
                updates = {axis: ranks[axis] for axis in order[1:]}
            spectra = sweep_once(data, updates, factors, SUBSPACE if loose else EXACT)
            gains = _gains(spectra, previous) if history else []
            error = _squared_error(data, factors, spectra[order[-1]], history, gains)
        if history and error > history[-1].squared_error:
            # Only rounding can raise it.
            if on_objective:
                return Fit(previous, tuple(history), converged=True)
            error = history[-1].squared_error
        similarity = {axis: _similarity(factors[axis], previous[axis]) for axis in factors}
        history.append(Sweep(similarity, error))
        if not on_objective:
            done = number > 2 and min(similarity.values()) > 1 - stop.tol
        elif len(factors) == 1 or error <= (8 * np.finfo(data.dtype).eps) ** 2 * data.energy:
            done = True
        else:
            done = _still_to_gain(history, gains) <= 2 * stop.tol * error
        if done:
            return Fit(factors, tuple(history), converged=True)
    return Fit(factors, tuple(history), converged=False)


def sweep_once(
    data: Data, ranks: Mapping[int, int], factors: dict[int, Array], accuracy: Accuracy = EXACT
) -> dict[int, Spectrum]:
    """Replace each of `factors`, in place and in the order of `ranks`, by the best one given
    the others. A mode that has no factor yet is left whole."""
    spectra: dict[int, Spectrum] = {}
    applied: set[int] = set()
    for axis, rank in ranks.items():
        # Applying the finished factors once spares each later mode a pass over the data.
        finished = {other: factors[other] for other in spectra if other not in applied}
        if finished and len(spectra) < len(ranks) - 1 and _fits_cache(data, finished):
            data, applied = data.shrunk(finished), set(spectra)
        others = {other: u for other, u in factors.items() if other not in {axis, *applied}}
        if others and 0 in {axis, *others} and not data.is_small:
            # With the samples projected too, no axis is left to sum blocks over.
            matrix = Unfolding(data.shrunk(others), (axis,))
        else:
            matrix = Unfolding(data, (axis,), others)
        # Columns of the identity are a worse guess than random ones.
        guess = factors[axis] if np.count_nonzero(factors.get(axis, 0)) > rank else None
        spectra[axis] = leading(matrix, Keep(rank), accuracy, guess)
        factors[axis] = spectra[axis].vectors
    return spectra


def _fits_cache(data: Data, factors: Factors) -> bool:
    size = prod(kernels.projected_shape(data.shape, factors)) * data.dtype.itemsize
    return size <= data.source.cache_bytes


def _similarity(new: Array, old: Array) -> float:
    return min(1.0, float(np.abs(np.einsum("ij,ij->j", new, old, dtype=DOUBLE)).mean()))


def _gains(spectra: Mapping[int, Spectrum], previous: Factors) -> list[float]:
    """The energy that each update recovered, if every one of them formed a Gram matrix.

    The old and the new factor are judged by the same matrix, so that its rounding cancels.
    """
    gains = []
    for axis, found in spectra.items():
        old, new = previous[axis], found.vectors
        if found.gram is None or not old.dtype == new.dtype == DOUBLE:
            return []
        gains.append(
            max(0.0, float(np.vdot(new, found.gram @ new) - np.vdot(old, found.gram @ old)))
        )
    return gains


def _squared_error(
    data: Data, factors: Factors, last: Spectrum, history: list[Sweep], gains: list[float]
) -> float:
    """The error after a sweep. A small one takes a pass to measure, unless the gains give it."""
    if gains:
        error = history[-1].squared_error - sum(gains)
        if error > max(GAINS_FLOOR * data.energy, history[0].squared_error / 2):
            return error
    return data.lost_energy(factors, data.energy - (last.energy - last.discarded))


def _still_to_gain(history: Sequence[Sweep], gains: list[float]) -> float:
    """What all later sweeps would recover, if the gains go on falling at their latest rate.

    The margins are wide, because convergence slows down as the easy directions settle.
    """
    if len(history) == 1:
        return np.inf
    *earlier, last = -np.diff([sweep.squared_error for sweep in history[-3:]])
    if earlier and earlier[0] > last:
        margin = 20 * last / (earlier[0] - last)
    elif not earlier and gains and gains[0] > gains[-1]:
        # After the second sweep, the only trend is that from its first update to its last.
        margin = 200 * gains[-1] / (gains[0] - gains[-1])
    else:
        margin = 1000
    return float(last * np.clip(margin, 1, 1000))


def tucker_at_ranks(
    data: Data, ranks: Mapping[int, int], stop: StopRule, start: Factors | None = None
) -> Outcome:
    fit = run_sweeps(data, ranks, stop, start)
    found = with_factors(data, fit.factors, fit.squared_error)
    return all_orthogonal(found, data.source.memory), fit.converged


def refined(data: Data, start: Decomposition, stop: StopRule) -> Outcome:
    """Sweeps from `start`. Where its error is near rounding, they may lose to it, and it stays."""
    found, converged = tucker_at_ranks(data, start.ranks, stop, start.factors)
    if found.squared_error > start.squared_error:
        found = all_orthogonal(start, data.source.memory)
    return found, converged


def tucker_within(data: Data, budget: float, stop: StopRule) -> Outcome:
    """Sweeps lower the error, which may free a rank to cut, which calls for more sweeps."""
    best = smallest_hosvd(data, budget)
    while True:
        found, converged = refined(data, best, stop)
        best = trimmed(found, data.shape, budget, data.source.memory)
        if best.size == found.size:
            return found, converged
