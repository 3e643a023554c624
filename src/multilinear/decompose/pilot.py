"""A regular sample of a large collection's fibres, which spares a fit its dearest Gram matrices.

Neighbouring fibres are alike and whole samples are not, so every sample gives a few. Nothing that
they suggest is trusted: see `engine.audit`.
"""

from collections.abc import Mapping, Sequence
from math import gcd, log, prod

import numpy as np

from multilinear.decompose.hosvd import SHORT_MODE, cheapest_order
from multilinear.engine import numpy_kernels
from multilinear.engine.arrays import DOUBLE, HOST, Array, Shape, Tile
from multilinear.engine.audit import Audit
from multilinear.engine.blocks import Blocking, Terms
from multilinear.engine.data import Data, sample_axes
from multilinear.engine.eigen import fix_signs, leading_eigenpairs
from multilinear.engine.integer_kernels import SHORTEST, mirrored
from multilinear.engine.spectrum import SUBSPACE
from multilinear.engine.unfolding import GRAM_ROWS

#: A pilot factor comes from this many fibres for each of its columns, and for each of its rows.
FIBRES_PER_RANK, FIBRES_PER_ENTRY = 1000, 8
#: On fewer elements, or shorter fibres, the exact Gram matrix costs no more than a pilot.
FEWEST_ELEMENTS, SHORTEST_FIBRE = 10_000_000, 64
#: Fits that lose more than this have many minima of nearly equal error, so they get no pilot.
LARGEST_ERROR = 0.3
#: The most that replacing the pilot may gain, as a share of the squared error.
LARGEST_GAIN = 0.04
#: The most that the other factors may then gain, over what that replacement did.
WEAK_COUPLING = 0.05
#: They are taken to gain less than this share, where no pass measures it.
LIKELY_COUPLING = 0.025
#: An audit holds several Gram matrices of a mode.
AUDIT_BYTES_PER_ENTRY = 64


class MisleadingSampleError(Exception):
    """A pass over all the data has contradicted the pilot, so the fit starts again without."""


def pilot_order(shape: Shape, ranks: Mapping[int, int]) -> list[int]:
    """The cheapest order, but with short modes last: their Gram matrices are not worth sparing."""
    return sorted(cheapest_order(shape, ranks), key=lambda axis: shape[axis] <= SHORT_MODE)


def suits_pilot(data: Data, order: Sequence[int]) -> bool:
    """Whether a fit of the axes in `order` can have a pilot, and is large enough to gain by one."""
    source, shape = data.source, data.shape
    if len(order) < 2 or 0 in order or data.groups is not None or source.backend is not HOST:
        return False
    is_large = prod(shape) >= FEWEST_ELEMENTS and shape[order[0]] >= SHORTEST_FIBRE
    audit_bytes = AUDIT_BYTES_PER_ENTRY * max(shape[axis] for axis in order) ** 2
    sample_bytes = prod(shape[1:]) * source.dtype.itemsize
    return is_large and max(audit_bytes, 6 * sample_bytes) <= source.memory


def fibre_step(shape: Shape, axis: int, count: int) -> int:
    """The step that takes about `count` fibres, and falls on other places in successive samples."""
    each = prod(shape[1:]) // shape[axis]
    wanted = max(1, shape[0] * each / count)
    steps = (step for step in range(int(wanted / 2) + 1, int(wanted) + 64) if gcd(step, each) == 1)
    return min(steps, key=lambda step: abs(log(step / wanted)))


def sampled_grams(data: Data, steps: Mapping[int, int]) -> dict[int, Array]:
    """For each axis, an estimate of its Gram matrix from one fibre in so many, all in one pass."""
    centring, shape, is_exact = data.centring, data.shape, data.is_many_bytes and data.mean is None

    def grams(block: Array, tile: Tile) -> Terms:
        shift, terms = centring.shift(block, tile), []
        for axis, step in steps.items():
            each = prod(shape[1:]) // shape[axis]
            places = np.arange(-(tile[0].start or 0) * each % step, len(block) * each, step)
            rows = numpy_kernels.fibres_at(block, axis, places)
            if not (is_exact and shape[axis] >= SHORTEST and len(rows)):
                mean = None if shift is None else numpy_kernels.fibres_at(shift, axis, places)
                rows = numpy_kernels.cast(rows, centring.dtype, mean)
            terms.append(numpy_kernels.upper_gram(rows))
        return terms

    longest = max(steps, key=shape.__getitem__)
    sizes = GRAM_ROWS * shape[longest], min(steps.values()), shape[longest] ** 2 * DOUBLE.itemsize
    totals = data.source.reduce(grams, Blocking(sample_axes(shape), *sizes))
    return {axis: steps[axis] * mirrored(total) for axis, total in zip(steps, totals, strict=True)}


def pilot_factor(data: Data, axis: int, rank: int) -> Audit | None:
    """An HOSVD's first factor, yet to be audited. None if it would need most of the fibres."""
    count = max(FIBRES_PER_RANK * rank, FIBRES_PER_ENTRY * data.shape[axis])
    if (step := fibre_step(data.shape, axis, count)) == 1:
        return None
    gram = sampled_grams(data, {axis: step})[axis]
    values, vectors = leading_eigenpairs(gram, rank, SUBSPACE.tolerance)
    if values[:rank].sum() <= (1 - LARGEST_ERROR**2) * gram.trace():
        return None
    return Audit(axis, fix_signs(vectors[:, :rank].copy()))


def pilot_settled(data: Data, squared_error: float, gains: Sequence[float], tol: float) -> bool:
    """Whether the error is within 1 + `tol` of its limit, once an update has replaced the pilot.

    `gains` starts with that update's. If the next ones gained much, the modes are so entangled
    that the exact start could end in a better minimum. If not, what is left to gain is far less.
    """
    if not gains or squared_error > 2 * LARGEST_ERROR**2 * data.energy:
        raise MisleadingSampleError
    if gains[0] > LARGEST_GAIN * squared_error:
        raise MisleadingSampleError
    if len(gains) == 1:
        return LIKELY_COUPLING * gains[0] <= 2 * tol * squared_error
    if not sum(gains[1:]) <= WEAK_COUPLING * gains[0] + tol * squared_error / 10:
        raise MisleadingSampleError
    return sum(gains[1:]) <= 4 * tol * squared_error
