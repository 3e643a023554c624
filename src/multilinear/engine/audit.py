"""Find out, during a pass, whether a factor that came from a few fibres misses anything large.

A uniform sample can miss a few heavy fibres. Here every fibre's missed energy is measured, and
fibres are drawn in proportion to it (Deshpande and Vempala's adaptive sampling). So whatever
holds a visible share of that energy is drawn many times, however few fibres it lies in.
"""

from dataclasses import dataclass, field
from math import ceil

import numpy as np

from multilinear.engine.arrays import DOUBLE, Array
from multilinear.engine.numpy_kernels import fibre_squares, fibres_at

#: The fibres that are drawn in all, for each entry of a fibre, and the fewest from one block.
DRAWS_PER_ENTRY, FEWEST_DRAWS = 16, 8
#: Sweeps are taken to see a direction fairly if the other factors keep this share of its energy.
VISIBLE_SHARE = 0.4
#: Beyond that, a direction may hide this share of the energy of the weakest one that is kept.
HARMLESS_SHARE = 0.5


@dataclass(eq=False)
class Audit:
    """What `factor` misses along `axis`. `projected_sum` fills in `missed` on its way."""

    axis: int
    factor: Array
    #: An unbiased estimate of the Gram matrix of the fibres' parts outside the factor.
    missed: Array | None = None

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


@dataclass(eq=False)
class Drawn:
    """Rows that stand for their Gram matrix. As a term of a sum, they are multiplied in bulk."""

    rows: list[Array] = field(default_factory=list)
    folded: Array | float = 0.0

    def __add__(self, other: "Drawn") -> "Drawn":
        both = Drawn(self.rows + other.rows, self.folded + other.folded)
        return Drawn([], both.gram()) if sum(map(len, both.rows)) > 2048 else both

    def gram(self) -> Array:
        if not self.rows:
            return np.asarray(self.folded)
        rows = np.concatenate(self.rows)
        return np.asarray(np.add(rows.T @ rows, self.folded, dtype=DOUBLE))


def missed_fibres(
    block: Array,
    mean: Array | None,
    squares: Array,
    axis: int,
    factor: Array,
    product: Array,
    count: float,
) -> Array:
    """Rows whose Gram matrix estimates that of what `factor` misses of `block - mean`.

    `squares` is the energy of each fibre along `axis`, and `product` their contraction with
    `factor`, whose columns are orthogonal and equally long.
    """
    count, scale = max(FEWEST_DRAWS, ceil(count)), float(factor[:, 0] @ factor[:, 0])
    # The floor gives a chance to fibres whose missed energy is lost in rounding.
    weights = np.maximum(squares - fibre_squares(product, axis) / scale, 1e-6 * squares).ravel()
    running = np.cumsum(weights, dtype=DOUBLE)
    if not (step := running[-1] / count):
        return np.empty((0, len(factor)), product.dtype)
    marks = (np.arange(count) + np.random.default_rng(running[-1].view(np.uint64)).random()) * step
    drawn = np.searchsorted(running, marks.clip(max=running[-1]))
    rows = fibres_at(block, axis, drawn) - fibres_at(product, axis, drawn) @ factor.T / scale
    if mean is not None:
        rows -= fibres_at(mean, axis, drawn)
    return np.asarray(rows * np.sqrt(step / weights[drawn, None]), product.dtype)
