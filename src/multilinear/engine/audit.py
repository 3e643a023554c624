"""Find out, during a pass, whether a factor that came from a few samples misses anything large.

A uniform sample can miss a few heavy fibres. Here every fibre's missed energy is measured, and
fibres are drawn in proportion to it (Deshpande and Vempala's adaptive sampling). So whatever
holds a visible share of that energy is drawn many times, however few fibres it lies in.
"""

from dataclasses import dataclass
from math import ceil, prod

import numpy as np

from multilinear.engine.arrays import DOUBLE, Array, Shape

#: The fibres that are drawn in all, for each entry of a fibre, and the fewest from one piece.
DRAWS_PER_ENTRY, FEWEST_DRAWS = 16, 16
#: Sweeps are taken to see a direction fairly if the other factors keep this share of its energy.
VISIBLE_SHARE = 0.4
#: Beyond that, a direction may hide this share of the energy of the weakest one that is kept.
HARMLESS_SHARE = 0.5


@dataclass(eq=False)
class Audit:
    """What `factor` misses along `axis`. An `Unfolding` fills in `missed` on its way."""

    axis: int
    factor: Array
    #: An unbiased estimate of the Gram matrix of the fibres' parts outside the factor.
    missed: Array | None = None

    def draws_per_element(self, shape: Shape) -> float:
        return DRAWS_PER_ENTRY * shape[self.axis] / prod(shape)

    def confirms(self, visible: Array | None, weakest: float) -> bool:
        """Whether no direction outside the factor is both strong and hidden from the sweeps.

        `visible` is the axis's Gram matrix once the other modes are projected, and `weakest` the
        last eigenvalue of it that is kept.
        """
        if self.missed is None or visible is None:
            return False
        outside = visible - self.factor @ (self.factor.T @ visible)
        outside -= (outside @ self.factor) @ self.factor.T
        slack = outside / VISIBLE_SHARE - self.missed
        slack[np.diag_indices(len(slack))] += HARMLESS_SHARE * weakest
        try:
            np.linalg.cholesky(slack)
        except np.linalg.LinAlgError:
            return False
        return True


def missed_fibres(
    piece: Array, product: Array, axis: int, factor: Array, gain: float, rate: float
) -> Array:
    """Rows whose Gram matrix estimates that of what `factor` misses of `piece` along `axis`.

    `product` is `piece` contracted with `factor`, which is orthonormal but for `gain`.
    """
    before, count = prod(piece.shape[:axis]), max(FEWEST_DRAWS, ceil(rate * piece.size))
    fibres, kept = (x.reshape(before, x.shape[axis], -1) for x in (piece, product))
    whole, inside = (np.einsum("ijk,ijk->ik", x, x).ravel() for x in (fibres, kept))
    # The floor gives a chance to fibres whose missed energy is lost in rounding.
    weights = np.maximum(whole - inside / gain**2, 1e-6 * whole)
    running = np.cumsum(weights, dtype=DOUBLE)
    if not (step := running[-1] / count):
        return np.empty((0, len(factor)), piece.dtype)
    marks = (np.arange(count) + np.random.default_rng(running[-1].view(np.uint64)).random()) * step
    drawn = np.searchsorted(running, marks.clip(max=running[-1]))
    outer, inner = np.divmod(drawn, fibres.shape[2])
    rows = fibres[outer, :, inner] - kept[outer, :, inner] @ factor.T / gain**2
    return np.asarray(rows * np.sqrt(step / weights[drawn, None]), piece.dtype)
