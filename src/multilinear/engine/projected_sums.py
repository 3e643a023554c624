"""One pass that projects the data and sums a quadratic function of it, such as a Gram matrix.

Errors are differences of such sums, so their rounding must not be biased. On flat backgrounds
products round the same way every time. Each block's first factor therefore gets a gain of its own,
which is divided out afterwards, so that the blocks' rounding errors differ and average out.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import prod, sqrt
from random import Random
from typing import NamedTuple

import numpy as np

from multilinear.engine import kernels, numpy_kernels
from multilinear.engine.arrays import DOUBLE, SINGLE, Array, Factors, Tile, replaced, to_host
from multilinear.engine.audit import DRAWS_PER_ENTRY, Audit, Drawn, missed_fibres
from multilinear.engine.blocks import Blocking, Terms
from multilinear.engine.data import Centring, Data

#: Dithering is trusted to divide the bias by at most this.
MOST_STEADINESS = 16


class Product(NamedTuple):
    """A sum over blocks, and the energy of what was summed."""

    total: Array
    energy: float
    #: By how much dithering divided the bias of both.
    steadiness: float = 1


def projected_sum(
    data: Data,
    factors: Factors,
    quadratic: Callable[[Array, Tile], Array],
    blocking: Blocking,
    audits: Sequence[Audit] = (),
    smallest_block: int = 0,
) -> Product:
    """The sum of `quadratic` over the projected blocks. `audits` are filled in on the way."""
    centring, measure, working = data.centring, data.lacks_energy, data.put_factors(factors)
    # Per element of the data, how many fibres each audit draws.
    rates = {a.axis: DRAWS_PER_ENTRY * data.shape[a.axis] / prod(data.shape) for a in audits}
    dithers = bool(factors) and data.can_dither
    in_integers = bool(factors) and data.projects_in_integers
    if dithers:
        # Dithering needs many blocks to average over.
        share = int(prod(data.shape) / blocking.shrink / MOST_STEADINESS**2)
        blocking = replace(blocking, size=min(blocking.size, max(share, smallest_block)))
    order = kernels.contraction_order(data.shape, factors)

    def terms(block: Array, tile: Tile) -> Terms:
        gain, chosen = 1.0, {axis: working[axis] for axis in order}
        if dithers:
            gain += Random(str(tile)).random()
            chosen[order[0]] = (gain * factors[order[0]]).astype(SINGLE)
        drawn: dict[int, Array] = {}
        if rates:
            projected, before, drawn = _audited(centring, block, tile, chosen, rates, in_integers)
        else:
            projected, before = centring.project(
                block, tile, chosen, measure=measure, in_integers=in_integers
            )
        missed = [Drawn([drawn[axis] / (1 if axis == order[0] else gain)]) for axis in rates]
        after, total = kernels.sum_of_squares(projected) / gain**2, quadratic(projected, tile)
        total = to_host(total) if gain == 1 else np.multiply(total, gain**-2, dtype=DOUBLE)
        return total, after, after**2, before, *missed

    total, energy, squares, before, *drawn = data.source.reduce(terms, blocking)
    data.record_energy(before)
    for audit, rows in zip(audits, drawn, strict=True):
        audit.missed = rows.gram()
    steadiness = min(MOST_STEADINESS, energy / sqrt(squares)) if dithers and squares else 1.0
    return Product(total, energy, steadiness)


def _audited(
    centring: Centring,
    block: Array,
    tile: Tile,
    factors: Factors,
    rates: Mapping[int, float],
    in_integers: bool,
) -> tuple[Array, float, dict[int, Array]]:
    """A NumPy block's projection, a mode at a time, its energy, and the fibres that are drawn."""
    size, mean, drawn = block.size, centring.shift(block, tile), {}
    energies: list[float] = []
    for axis, factor in factors.items():
        squares = np.empty(replaced(block.shape, {axis: 1})) if axis in rates else None
        product, energy = numpy_kernels.project(
            block,
            {axis: factor},
            centring.dtype,
            mean,
            measure=not energies,
            squares=squares,
            in_integers=in_integers,
        )
        if squares is not None:
            drawn[axis] = missed_fibres(
                block, mean, squares, axis, factor, product, rates[axis] * size
            )
        energies.append(energy)
        block, mean, in_integers = product, None, False
    return block, energies[0], drawn
