"""A few samples of a large collection, which spare a fit its dearest Gram matrix.

Nothing that they suggest is trusted: see `engine.audit`.
"""

from collections.abc import Mapping, Sequence
from math import prod

from multilinear.decompose.hosvd import SHORT_MODE, cheapest_order
from multilinear.engine.arrays import HOST, Shape, spread
from multilinear.engine.audit import Audit
from multilinear.engine.data import Data
from multilinear.engine.sources.source import Source
from multilinear.engine.spectrum import SUBSPACE, Keep, leading
from multilinear.engine.unfolding import Unfolding

#: A pilot has this many samples, or more to have so many fibres for each entry of a fibre.
PILOT_SAMPLES, FIBRES_PER_ENTRY = 24, 16
#: It is at most this share of the collection, but never fewer samples than this.
LARGEST_SHARE, FEWEST_SAMPLES = 1 / 16, 8
#: On fewer elements, or shorter fibres, the exact Gram matrix costs no more than a pilot.
FEWEST_ELEMENTS, SHORTEST_FIBRE = 10_000_000, 64
#: Fits that lose more than this have many minima of nearly equal error, so they get no pilot.
LARGEST_ERROR = 0.3
#: The most that the other factors may gain, over what the pilot's own replacement did.
WEAK_COUPLING = 0.005
#: An audit holds several Gram matrices of a mode.
AUDIT_BYTES_PER_ENTRY = 64


class MisleadingSampleError(Exception):
    """A pass over all the data has contradicted the pilot, so the fit starts again without."""


def pilot_order(shape: Shape, ranks: Mapping[int, int]) -> list[int]:
    """The cheapest order, but with short modes last: their Gram matrices are not worth sparing."""
    return sorted(cheapest_order(shape, ranks), key=lambda axis: shape[axis] <= SHORT_MODE)


def pilot_sample(data: Data, order: Sequence[int], times: int = 1) -> Data | None:
    """Random samples, if they are worth drawing for a fit of the axes in `order`.

    `times` multiplies their number, for a pilot that has more to find than one factor.
    """
    source, count, length = data.source, data.shape[0], data.shape[order[0]]
    if len(order) < 2 or 0 in order or data.groups is not None or source.backend is not HOST:
        return None
    if prod(data.shape) < FEWEST_ELEMENTS or length < SHORTEST_FIBRE:
        return None
    fibres_each = prod(data.shape[1:]) // length
    wanted = max(PILOT_SAMPLES, FIBRES_PER_ENTRY * length // fibres_each)
    drawn = times * min(wanted, int(LARGEST_SHARE * count))
    longest = max(data.shape[axis] for axis in order)
    if drawn < times * FEWEST_SAMPLES or AUDIT_BYTES_PER_ENTRY * longest**2 > source.memory:
        return None
    # The samples stay in memory beside the passes that follow.
    if drawn * prod(data.shape[1:]) * source.dtype.itemsize > source.memory // 6:
        return None
    pixels = source.subset(spread(count, drawn)).on_host()
    return Data(Source(pixels, source.memory), data.dtype, data.mean)


def pilot_factor(sample: Data, ranks: Mapping[int, int]) -> Audit:
    """The first factor of the samples' sequential HOSVD, yet to be audited."""
    axis, rank = next(iter(ranks.items()))
    found = leading(Unfolding(sample, (axis,)), Keep(rank), SUBSPACE)
    if found.discarded > LARGEST_ERROR**2 * found.energy:
        raise MisleadingSampleError
    return Audit(axis, found.vectors)


def require_weak_coupling(pilot_gain: float, induced_gain: float) -> None:
    """Give up a pilot whose replacement, which gained `pilot_gain`, moved the other factors much.

    The modes are then so entangled that the exact start could end in a better minimum.
    """
    if not induced_gain <= WEAK_COUPLING * pilot_gain:
        raise MisleadingSampleError


def pilot_settled(data: Data, squared_error: float, gains: Sequence[float], tol: float) -> bool:
    """Whether the error is within 1 + `tol` of its limit, once a sweep has replaced the pilot.

    With weak coupling, what is left to gain is far less than what the later updates gained.
    """
    if not gains or squared_error > 2 * LARGEST_ERROR**2 * data.energy:
        raise MisleadingSampleError
    require_weak_coupling(gains[0], sum(gains[1:]))
    return sum(gains[1:]) <= 4 * tol * squared_error
