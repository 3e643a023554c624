"""Tell rows that hold one colour plane after another from rows of interleaved colours."""

import numpy as np

from multilinear.engine.arrays import Array, Shape

#: About this many values of the first samples are looked at.
ENOUGH_VALUES = 200_000


def holds_planes(rows: Array, shape: Shape) -> bool:
    """Whether pictures of (rows, columns, bands) are clearly smoother when read as planes.

    Read in the wrong order, neighbouring pixels come from different places or colours.
    """
    height, width, bands = shape
    values = np.asarray(rows, float)
    if min(height, width) < 2 or not np.isfinite(values).all():
        return False
    interleaved = values.reshape(-1, height, width, bands)
    planar = np.moveaxis(values.reshape(-1, bands, height, width), 1, -1)
    # Noise is as rough either way, give or take chance.
    margin = max(0.05, 4 / np.sqrt(values.size))
    return all(
        np.abs(np.diff(planar, axis=axis)).mean()
        < (1 - margin) * np.abs(np.diff(interleaved, axis=axis)).mean()
        for axis in (1, 2)
    )
