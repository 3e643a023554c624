"""A map of thumbnails: each in a cell of its own, as near to its place as the others allow."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from multilinear.engine.arrays import Array

#: There are so many cells to an image. The empty ones show where the gaps are.
ROOM = 1.4


def mosaic(places: Array) -> tuple[int, Array]:
    """The side of a square grid, and each place's (row, column) in it, from 1."""
    side = int(np.ceil(np.sqrt(ROOM * len(places))))
    # Halfway between the coordinates and their ranks, so that no outlier squeezes the rest.
    low, high = np.quantile(places, [0.01, 0.99], axis=0)
    scaled = ((places - low) / np.where(high > low, high - low, 1)).clip(0, 1)
    across, up = (scaled + places.argsort(axis=0).argsort(axis=0) / (len(places) - 1)).T / 2
    rows, columns = np.divmod(np.arange(side**2), side)
    costs = (rows - (side - 1) * (1 - up[:, None])) ** 2 + (
        columns - (side - 1) * across[:, None]
    ) ** 2
    cells = linear_sum_assignment(costs)[1]
    return side, 1 + np.c_[rows[cells], columns[cells]]
