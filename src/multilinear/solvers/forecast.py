"""How much energy further sweeps would still recover."""

from collections.abc import Mapping
from math import prod

import numpy as np

from multilinear.algebra.types import Array, Factors
from multilinear.solvers import krylov
from multilinear.solvers.data import Data
from multilinear.solvers.spectrum import SUBSPACE, Spectrum
from multilinear.solvers.unfolding import Unfolding

#: A second sweep is rehearsed on one sample in 32, but on no fewer and, if large, no more.
REHEARSAL_SAMPLES, ENOUGH_SAMPLES = 24, 128


def from_trend(before: float, last: float) -> float:
    """The sum of all later gains, given the last two, with a wide margin.

    The margin is there because convergence slows down as the easy directions settle.
    """
    if last <= 0:
        return 0.0
    if last >= before:
        return 1000 * last
    rate = last / before
    return last * max(1.0, 20 * rate / (1 - rate))


def from_rehearsal(
    data: Data, start: Factors, spectra: Mapping[int, Spectrum], first_gain: float
) -> float:
    """The gain after a first sweep, from a second one rehearsed on a few samples.

    Each factor was fitted while the later ones still held their start. The change that their
    update makes to its Gram matrix is measured on the few and scaled up. Sampling noise adds to
    the forecast on average, so a doubt ends in a real sweep.
    """
    if 0 in start or data.shape[0] < 4 * REHEARSAL_SAMPLES:
        return np.inf
    enough = max(ENOUGH_SAMPLES, 30_000_000 // prod(data.shape[1:]))
    few = data.random_samples(max(REHEARSAL_SAMPLES, min(data.shape[0] // 32, enough)))
    few.known_energy = 0.0  # Not needed, so not measured.
    gain = 0.0
    for axis in sorted(start)[:-1]:
        gram = spectra[axis].gram
        if gram is None:
            return np.inf
        now = {other: spectra[other].vectors for other in start if other != axis}
        then = {other: start[other] if other > axis else now[other] for other in now}
        change = Unfolding(few, (axis,), now).gram()[0]
        change -= Unfolding(few, (axis,), then).gram()[0]
        change *= data.shape[0] / few.shape[0]
        gain += _gain_from_change(spectra[axis], gram, change)
    return from_trend(first_gain, gain)


def _gain_from_change(found: Spectrum, gram: Array, change: Array) -> float:
    """How much more of `gram + change` its own leading vectors hold than `found`'s do."""
    kept, rank = found.vectors, len(found.values)
    if found.further is None:
        changed = gram + change
        values = krylov.leading_eigenpairs(changed, rank, SUBSPACE.tolerance, kept)[0]
        return float(values[:rank].sum() - np.vdot(kept, changed @ kept))
    # Second-order perturbation, in the form that stays finite where eigenvalues tie.
    values, vectors = found.further
    coupling = np.ascontiguousarray(vectors.T) @ (change @ kept)
    half_gaps = (found.values - values[:, None]) / 2
    return float((np.hypot(half_gaps, coupling) - half_gaps).sum())
