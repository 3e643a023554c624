"""Higher-order orthogonal iteration: the sweeps under CSA, MPCA, Tucker and completion.

Given the other factors, the best U_k holds the leading left singular vectors of the mode-k
unfolding of X multiplied by every other U_jᵀ. A sweep replaces each factor in turn.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from math import isnan, nan, prod

import numpy as np

from multilinear.decompose.hosvd import all_orthogonal, cheapest_order, with_factors
from multilinear.decompose.pilot import (
    MisleadingSampleError,
    pilot_factor,
    pilot_order,
    pilot_settled,
    suits_pilot,
)
from multilinear.decompose.result import Decomposition
from multilinear.decompose.roomy_cores import RoomyCores
from multilinear.engine import kernels
from multilinear.engine.alternating import (
    DEFAULT_TOLERANCE,
    StopRule,
    alternate,
    objective_settled,
    similarity_settled,
)
from multilinear.engine.arrays import DOUBLE, Array, Factors
from multilinear.engine.audit import Audit
from multilinear.engine.data import Data
from multilinear.engine.progress import stage
from multilinear.engine.spectrum import EXACT, SUBSPACE, Accuracy, Keep, Spectrum, leading
from multilinear.engine.unfolding import Unfolding

#: Below this share of the energy, rounding shows in an error that is followed by its gains.
GAINS_FLOOR = 1e-5
#: On fewer elements, a sweep of the data costs hardly more than one of its cores.
WORTH_CORES = 1_000_000

#: A decomposition, and whether its iteration settled.
Outcome = tuple[Decomposition, bool]


@dataclass(frozen=True)
class Sweep:
    """The state after one sweep: each factor's similarity to its predecessor, and the error."""

    similarity: dict[int, float]
    squared_error: float
    #: The energy that each update recovered, where that is known.
    gains: tuple[float, ...] = ()


@dataclass(frozen=True)
class Fit:
    """Orthonormal factors by axis, and the sweeps that led to them."""

    factors: dict[int, Array]
    history: tuple[Sweep, ...]
    converged: bool = False

    @classmethod
    def outright(cls, factors: Factors, squared_error: float) -> "Fit":
        """Factors that need no more sweeps, as if one sweep from the identity had found them."""
        similarity = {axis: _similarity(u, np.eye(*u.shape)) for axis, u in factors.items()}
        return cls(dict(factors), (Sweep(similarity, squared_error),), converged=True)

    @property
    def squared_error(self) -> float:
        return self.history[-1].squared_error


def run_sweeps(
    data: Data,
    ranks: Mapping[int, int],
    stop: StopRule,
    start: Factors | None = None,
    bases: Factors | None = None,
) -> Fit:
    """Sweep until `stop` holds.

    With no `start`, the first sweep is the sequential HOSVD. No update raises the error, so the
    result is never worse than that. `bases` holds the leading directions of the modes' whole
    unfoldings, if they are known. In a large collection the first factor, by far the dearest,
    comes from a few fibres, unless an audit of all of them shows that it misleads.
    """
    if not ranks:
        return Fit({}, (Sweep({}, 0.0),), converged=True)
    order = list(start) if start else cheapest_order(data.shape, ranks)
    ranks = {axis: ranks[axis] for axis in order}
    can_audit = stop.rule == "objective" and stop.max_iter > 1 and not (start or bases)
    if can_audit and suits_pilot(data, order := pilot_order(data.shape, ranks)):
        with suppress(MisleadingSampleError):
            if audit := pilot_factor(data, order[0], ranks[order[0]]):
                return _from_pilot(data, {axis: ranks[axis] for axis in order}, stop, audit)
    begun = Fit(dict(start or {}), ())
    return _sweeps(data, ranks, stop, begun, {} if start else _first_factor(ranks, bases))


def _sweeps(
    data: Data, ranks: Mapping[int, int], stop: StopRule, begun: Fit, first_update: Factors
) -> Fit:
    """Go on from `begun`. `first_update` holds the first update's result, if it is known."""
    on_objective, accuracy = stop.rule == "objective", _accuracy(ranks, stop)
    spectra: dict[int, Spectrum] = {}
    # The HOSVD of one matrix is its SVD, which nothing improves.
    is_svd = not begun.factors and sum(length > 1 for length in data.shape) <= 2

    def update(fit: Fit) -> Fit:
        nonlocal spectra
        if spectra and len(fit.history) > 1 and accuracy is SUBSPACE:
            fit = _swept_on_cores(data, spectra, fit, stop)
        known = {} if fit.history else first_update
        factors = {**fit.factors, **known}
        unknown = {axis: rank for axis, rank in ranks.items() if axis not in known}
        spectra = sweep_once(data, unknown, factors, accuracy)
        gains = _gains(spectra, fit.factors) if fit.history else ()
        sweep = _measured(data, fit, factors, spectra, gains)
        if fit.history and sweep.squared_error > fit.squared_error:  # Only rounding raises it.
            if on_objective:
                return replace(fit, converged=True)
            sweep = replace(sweep, squared_error=fit.squared_error)
        return Fit(factors, (*fit.history, sweep))

    def has_converged(_: Fit, fit: Fit) -> bool:
        last = fit.history[-1]
        if not on_objective:
            return similarity_settled(len(fit.history), min(last.similarity.values()), stop.tol)
        if len(ranks) == 1 or is_svd or fit.converged or _is_rounding(data, last.squared_error):
            return True
        return objective_settled([s.squared_error for s in fit.history[-3:]], last.gains, stop.tol)

    fit, _, converged = alternate(update, begun, has_converged, stop.max_iter - len(begun.history))
    return Fit(fit.factors, fit.history, converged)


def _swept_on_cores(data: Data, spectra: Mapping[int, Spectrum], fit: Fit, stop: StopRule) -> Fit:
    """`fit` once sweeps of its cores have settled. They count as part of its last sweep."""
    if prod(data.shape) < WORTH_CORES or fit.squared_error <= 2 * GAINS_FLOOR * data.energy:
        return fit
    gains = fit.history[1].gains
    if len(fit.history) < 4 and gains and gains[-1] < stop.tol * fit.squared_error:
        return fit  # The second sweep ended with so small a gain that a few more will settle it.
    if not (cores := RoomyCores.of(data, spectra, fit.squared_error)).bases:
        return fit
    ranks = {axis: len(found.values) for axis, found in spectra.items()}

    def update(inner: Fit) -> Fit:
        factors = dict(inner.factors)
        gained = _gains(sweep_once(cores.data, ranks, factors, SUBSPACE), inner.factors)
        sweep = Sweep({}, inner.squared_error - sum(gained))
        return Fit(factors, (*inner.history, sweep)) if gained else inner

    def has_converged(before: Fit, inner: Fit) -> bool:
        errors = [sweep.squared_error for sweep in inner.history[-3:]]
        return inner is before or objective_settled(errors, (), stop.tol)

    start = Fit(cores.inward(fit.factors), fit.history[-1:])
    inner = alternate(update, start, has_converged, stop.max_iter)[0]
    last = replace(fit.history[-1], squared_error=inner.squared_error)
    return Fit(cores.outward(inner.factors), (*fit.history[:-1], last))


def _from_pilot(data: Data, ranks: Mapping[int, int], stop: StopRule, audit: Audit) -> Fit:
    """One sweep from the pilot's factor, one that replaces it, and more if those show the need."""
    accuracy, factors = _accuracy(ranks, stop), {audit.axis: audit.factor}
    others = {axis: rank for axis, rank in ranks.items() if axis != audit.axis}
    with stage("Sweep 1"):
        spectra = sweep_once(data, others, factors, accuracy, audit)
        first = Fit(factors, (_measured(data, Fit({}, ()), factors, spectra, ()),))
    with stage("Sweep 2"):
        cores = RoomyCores.of(data, spectra, first.squared_error)
        after = dict(before := cores.inward(factors))
        spectra = sweep_once(cores.data, {audit.axis: ranks[audit.axis]}, after, accuracy, audit)
        gains, may_stop = _gains(spectra, before), len(others) == 1 and not cores.bases
        if not (may_stop and pilot_settled(data, first.squared_error, gains, stop.tol)):
            spectra |= sweep_once(cores.data, others, after, accuracy)
            gains = _gains(spectra, before)
        after = cores.outward(after)
        fit = Fit(after, (*first.history, _measured(data, first, after, spectra, gains)))
    error = fit.squared_error
    if _is_rounding(data, error) or pilot_settled(data, error, gains, stop.tol):
        return replace(fit, converged=True)
    return _sweeps(data, ranks, stop, fit, {})


def _accuracy(ranks: Mapping[int, int], stop: StopRule) -> Accuracy:
    # One factor alone is found outright, so nothing later would correct a loose solution.
    is_loose = stop.rule == "objective" and stop.tol >= DEFAULT_TOLERANCE["objective"]
    return SUBSPACE if is_loose and len(ranks) > 1 else EXACT


def sweep_once(
    data: Data,
    ranks: Mapping[int, int],
    factors: dict[int, Array],
    accuracy: Accuracy = EXACT,
    audit: Audit | None = None,
) -> dict[int, Spectrum]:
    """Update `factors` in place, in the order of `ranks`. A mode without one yet is left whole.

    An `audit` is filled in by the first update that uses its factor, and judged by the one that
    replaces it.
    """
    spectra, tensor = {}, _PartialProduct(data, list(ranks))
    for axis, rank in ranks.items():
        matrix = tensor.times_all_but(axis, factors)
        if audit and list(factors) == [audit.axis]:
            matrix = replace(matrix, audit=audit)
        found = leading(matrix, Keep(rank), accuracy, _warm_start(factors.get(axis), rank))
        if audit and axis == audit.axis and not audit.confirms(found.gram, found.values[-1]):
            raise MisleadingSampleError
        spectra[axis], factors[axis] = found, found.vectors
    return spectra


def tucker_at_ranks(
    data: Data, ranks: Mapping[int, int], stop: StopRule, start: Factors | None = None
) -> Outcome:
    """The sweeps' factors with their core, rotated to be all-orthogonal."""
    fit = run_sweeps(data, ranks, stop, start)
    found = with_factors(data, fit.factors, fit.squared_error)
    return all_orthogonal(found, data.source.memory), fit.converged


def refined(data: Data, start: Decomposition, stop: StopRule) -> Outcome:
    """Sweeps from `start`. Where its error is near rounding, they may lose to it, and it stays."""
    found, converged = tucker_at_ranks(data, start.ranks, stop, start.factors)
    if found.squared_error > start.squared_error:
        found = all_orthogonal(start, data.source.memory)
    return found, converged


class _PartialProduct:
    """The data times the factors that a sweep has finished, which spares later modes a pass."""

    def __init__(self, data: Data, order: list[int]) -> None:
        self._data, self._order = data, order
        self._applied: set[int] = set()

    def times_all_but(self, axis: int, factors: Factors) -> Unfolding:
        """The unfolding along `axis` of the data multiplied by every other factor."""
        earlier = self._order[: self._order.index(axis)]
        finished = {other: factors[other] for other in earlier if other not in self._applied}
        if finished and axis != self._order[-1] and self._fits_cache(finished):
            self._data, self._applied = self._data.shrunk(finished), set(earlier)
        others = {other: u for other, u in factors.items() if other not in {axis, *self._applied}}
        if others and 0 in {axis, *others} and not self._data.is_small:
            # With the samples projected too, no axis is left to sum blocks over.
            return Unfolding(self._data.shrunk(others), (axis,))
        return Unfolding(self._data, (axis,), others)

    def _fits_cache(self, factors: Factors) -> bool:
        size = prod(kernels.projected_shape(self._data.shape, factors)) * self._data.dtype.itemsize
        return size <= self._data.source.cache_bytes


def _first_factor(ranks: Mapping[int, int], bases: Factors | None) -> dict[int, Array]:
    """The first update sees the whole tensor, so a known basis of its mode is its result."""
    axis = next(iter(ranks))
    return {axis: bases[axis][:, : ranks[axis]]} if bases and len(ranks) > 1 else {}


def _warm_start(factor: Array | None, rank: int) -> Array | None:
    """The last factor, unless it is columns of the identity, a worse guess than random ones."""
    return factor if factor is not None and np.count_nonzero(factor) > rank else None


def _measured(
    data: Data,
    before: Fit,
    factors: Factors,
    spectra: Mapping[int, Spectrum],
    gains: tuple[float, ...],
) -> Sweep:
    """The record of a sweep. A small error takes a pass to measure, unless the gains give it."""
    previous = before.factors or {axis: np.eye(*u.shape) for axis, u in factors.items()}
    similarity = {axis: _similarity(factors[axis], previous[axis]) for axis in factors}
    if gains:
        error = before.squared_error - sum(gains)
        if error > max(GAINS_FLOOR * data.energy, before.history[0].squared_error / 2):
            return Sweep(similarity, error, gains)
    *_, last = spectra.values()
    return Sweep(similarity, data.lost_energy(factors, lost_by(data, last), last.steadiness), gains)


def lost_by(data: Data, update: Spectrum) -> float:
    """The squared error after `update`, as a difference of energies."""
    return data.energy - (update.energy - update.discarded)


def _is_rounding(data: Data, squared_error: float) -> bool:
    return bool(squared_error <= (8 * np.finfo(data.dtype).eps) ** 2 * data.energy)


def _similarity(new: Array, old: Array) -> float:
    return min(1.0, float(np.abs(np.einsum("ij,ij->j", new, old, dtype=DOUBLE)).mean()))


def _gains(spectra: Mapping[int, Spectrum], previous: Factors) -> tuple[float, ...]:
    """The energy that each update recovered, if that is known for all of them."""
    gains = tuple(gain_over(found, previous[axis]) for axis, found in spectra.items())
    return () if any(map(isnan, gains)) else gains


def gain_over(update: Spectrum, old: Array) -> float:
    """The energy that `update` keeps beyond what `old` did, or NaN if it formed no Gram matrix.

    Both factors are judged by the same matrix, so that its rounding cancels.
    """
    gram, new = update.gram, update.vectors
    if gram is None or not old.dtype == new.dtype == DOUBLE:
        return nan
    return max(0.0, float(np.vdot(new, gram @ new) - np.vdot(old, gram @ old)))
