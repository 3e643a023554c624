"""The one sweep: improve each factor in turn, given the others, until the error settles."""

from dataclasses import dataclass
from math import prod
from numbers import Real
from typing import Literal

import numpy as np

from multilinear.algebra import kernels
from multilinear.algebra.ranks import is_count
from multilinear.algebra.types import DOUBLE, SINGLE, Array, Factors
from multilinear.errors import MultilinearError
from multilinear.solvers import forecast
from multilinear.solvers.data import Data
from multilinear.solvers.spectrum import EXACT, SUBSPACE, Accuracy, Keep, Spectrum, leading
from multilinear.solvers.unfolding import Unfolding
from multilinear.sources.progress import stage

DEFAULT_TOLERANCE = {"objective": 5e-5, "similarity": 1e-3}
#: The samples on which float32's bias is measured.
BIAS_SAMPLES = 8


@dataclass(frozen=True)
class StopRule:
    """When to stop.

    "objective": once the error is forecast to be within 1 + `tol` times its limit.
    "similarity": as published, after sweep 2, once every mode's similarity exceeds 1 - `tol`.
    """

    rule: Literal["objective", "similarity"] = "objective"
    tol: float = DEFAULT_TOLERANCE["objective"]
    max_iter: int = 100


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


def stop_rule(stop: Literal["objective", "similarity"], tol: float | None, limit: int) -> StopRule:
    """Check the options that end a fit."""
    if stop not in DEFAULT_TOLERANCE:
        raise MultilinearError(f"stop must be 'objective' or 'similarity', not {stop!r}.")
    if tol is not None and not (isinstance(tol, Real) and 0 <= tol < 1):
        raise MultilinearError(f"tol must be at least 0 and under 1, not {tol!r}.")
    if not is_count(limit):
        raise MultilinearError(f"max_iter must be a whole number of 1 or more, not {limit!r}.")
    return StopRule(stop, DEFAULT_TOLERANCE[stop] if tol is None else tol, limit)


def run_sweeps(data: Data, start: Factors, stop: StopRule) -> Fit:
    """Alternate from `start` until `stop` holds."""
    factors = dict(start)
    if not factors:
        return Fit(factors, (Sweep({}, 0.0),), converged=True)
    on_objective = stop.rule == "objective"
    # One factor alone is found outright, so nothing later would correct a loose solution.
    loose = on_objective and len(factors) > 1 and stop.tol >= DEFAULT_TOLERANCE["objective"]
    history: list[Sweep] = []
    gains: list[float] = []
    for number in range(1, stop.max_iter + 1):
        previous = dict(factors)
        with stage(f"Sweep {number}"):
            spectra = sweep_once(data, factors, SUBSPACE if loose else EXACT)
            kept = [found.energy - found.discarded for found in spectra.values()]
            error = _squared_error(data, factors, data.energy - kept[-1])
            if history:
                # A rise can only be rounding in the measurement.
                error = min(error, history[-1].squared_error)
            gains.append(history[-1].squared_error - error if history else kept[-1] - kept[0])
            similarity = {axis: _similarity(factors[axis], previous[axis]) for axis in factors}
            history.append(Sweep(similarity, error))
            if not on_objective:
                done = number > 2 and min(similarity.values()) > 1 - stop.tol
            elif len(factors) == 1 or error <= (8 * np.finfo(data.dtype).eps) ** 2 * data.energy:
                done = True
            elif number == 1:
                left = forecast.from_rehearsal(data, previous, spectra, gains[0])
                done = left <= 2 * stop.tol * error
            else:
                done = forecast.from_trend(*gains[-2:]) <= 2 * stop.tol * error
        if done:
            return Fit(factors, tuple(history), converged=True)
    return Fit(factors, tuple(history), converged=False)


def sweep_once(
    data: Data, factors: dict[int, Array], accuracy: Accuracy = EXACT
) -> dict[int, Spectrum]:
    """Replace each of `factors`, in place, by the best one given the others."""
    axes = sorted(factors)
    spectra = {}
    unapplied = axes
    for position, axis in enumerate(axes):
        # Applying the finished factors once spares each later mode a pass over the data.
        finished = {other: factors[other] for other in unapplied if other < axis}
        if finished and position < len(axes) - 1 and _fits_cache(data, finished):
            data, unapplied = data.shrunk(finished), axes[position:]
        others = {other: factors[other] for other in unapplied if other != axis}
        if 0 in factors and others and not data.is_small:
            # With the samples projected too, no axis is left to sum blocks over.
            matrix = Unfolding(data.shrunk(others), (axis,))
        else:
            matrix = Unfolding(data, (axis,), others)
        rank = factors[axis].shape[1]
        # Columns of the identity are a worse guess than random ones.
        guess = factors[axis] if np.count_nonzero(factors[axis]) > rank else None
        spectra[axis] = leading(matrix, Keep(rank), accuracy, guess)
        factors[axis] = spectra[axis].vectors
    return spectra


def _fits_cache(data: Data, factors: Factors) -> bool:
    size = prod(kernels.projected_shape(data.shape, factors)) * data.dtype.itemsize
    return size <= data.source.cache_bytes


def _similarity(new: Array, old: Array) -> float:
    return min(1.0, float(np.abs(np.einsum("ij,ij->j", new, old, dtype=DOUBLE)).mean()))


def _squared_error(data: Data, factors: Factors, estimate: float) -> float:
    """The error of `factors`, given `estimate`: the total energy minus the kept.

    Where the estimate is too small to trust, its bias is measured on a few samples. That spares
    a pass over them all, unless the bias turns out to be large.
    """
    can_sample = 0 not in factors and data.shape[0] >= 8 * BIAS_SAMPLES and data.dtype == SINGLE
    *_, axis = sorted(factors)
    can_sample = can_sample and data.shape[axis] <= 2048
    if can_sample and estimate > 1e-4 * data.energy and not data.can_subtract(estimate):
        few = data.random_samples(BIAS_SAMPLES)
        others = {other: factor for other, factor in factors.items() if other != axis}
        gram, projected = Unfolding(few, (axis,), others).gram()
        discarded = gram.trace() - np.vdot(factors[axis], gram @ factors[axis])
        bias = few.energy - projected + float(discarded) - few.residual(factors)
        if few.energy > 0 and abs(bias) / few.energy < 3e-4 * estimate / data.energy:
            return estimate - bias * data.energy / few.energy
    return data.lost_energy(factors, estimate)
