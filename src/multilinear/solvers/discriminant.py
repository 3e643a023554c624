"""Directions along which classes lie far apart, for their spread."""

from dataclasses import dataclass

import numpy as np

from multilinear.algebra import eigen
from multilinear.algebra.types import Array

#: The least shrinkage, so that a scatter with no spread along some direction can be inverted.
SHRINKAGE_FLOOR = 1e-12


@dataclass(frozen=True)
class Spread:
    """A within-class covariance that is safe to invert, and the shrinkage that made it so."""

    covariance: Array
    shrinkage: float


def shrunk_spread(
    scatter: Array, between: Array, freedom: int, shrinkage: float | None, *, per_feature: bool
) -> Spread:
    """Blend the within-class scatter with a diagonal, by `shrinkage` or as much as is called for.

    `between` holds the diagonal of the between-class scatter, which sets the scale where nothing
    varies within classes. With `per_feature` the diagonal is the scatter's own, so that units do
    not matter; otherwise it is a multiple of the identity, so that rotations do not.

    The automatic amount is the oracle-approximating one of Chen, Wiesel, Eldar and Hero. Unlike
    Ledoit and Wolf's, it needs only the scatter, and so comes out the same from any batches.
    """
    size = len(scatter)
    target = scatter.diagonal() + 1e-6 * between
    target = target if per_feature else np.full(size, target.mean())
    scale = np.sqrt(np.where(target > 0, target, target.max() or 1.0))
    if shrinkage is None:
        standard = scatter / np.outer(scale, scale)
        squares, trace = np.vdot(standard, standard), standard.trace()
        excess = (freedom + 1) * (squares - trace**2 / size)
        shrinkage = min(1.0, (squares + trace**2) / excess) if excess > 0 else 1.0
    blend = max(shrinkage, SHRINKAGE_FLOOR)
    covariance = (1 - blend) * scatter
    covariance[np.diag_indices(size)] += blend * scale**2
    return Spread(covariance / max(freedom, 1), float(shrinkage))


def discriminants(spread: Spread, between: Array, count: int) -> tuple[Array, Array]:
    """The `count` best directions, each of unit within-class variance, and their separations.

    The Gram matrix of the rows of `between` is the between-class scatter. A direction that
    separates nothing is zero.
    """
    if len(between) > between.shape[1]:
        between = np.asarray(np.linalg.qr(between, mode="r"))
    solved = np.linalg.solve(spread.covariance, between.T)
    values, mix = eigen.all_eigenpairs(between @ solved)
    values = np.where(values > 1e-12 * values[0], values, 0)[:count]
    scale = np.divide(1, np.sqrt(values), out=np.zeros(count), where=values > 0)
    return solved @ (mix[:, :count] * scale), values


def fisher_scores(between: Array, within: Array) -> Array:
    """Between-class over within-class sum of squares, per feature; 0 for a constant feature."""
    spread = within + 1e-12 * between
    return np.asarray(np.divide(between, spread, out=np.zeros(len(spread)), where=spread > 0))
