"""The directions of edges in a coarse cut, by which a face is aligned and told from clutter."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from multilinear.engine.arrays import SINGLE, Array
from multilinear.engine.filters import blur_matrix
from multilinear.faces.picture import Frame, Picture, in_logs

SIDE, CELLS, DIRECTIONS = 32, 10, 8


def edges_under(picture: Picture, frames: Sequence[Frame]) -> Array:
    """A row for each frame: the strength of each direction in each cell, and then a 1."""
    cuts = np.stack([picture.cut(frame, SIDE) for frame in frames])
    down, across = np.gradient(in_logs(cuts), axis=(1, 2))
    pool, surround, cosines, sines = _filters()
    # Each direction takes the part of the gradient that lies within 45 degrees or so of it.
    along = cosines * across[:, None] + sines * down[:, None]
    strength = np.sqrt(down * down + across * across)
    cells = pool.T @ np.maximum(along - 0.7 * strength[:, None], 0) @ pool
    nearby = surround.T @ cells.sum(axis=1, keepdims=True) @ surround
    cells /= nearby + 0.2 * nearby.mean(axis=(2, 3), keepdims=True) + 1e-3
    rows = np.sqrt(cells).reshape(len(frames), -1)
    return np.hstack([rows, np.ones((len(rows), 1), SINGLE)])


@cache
def _filters() -> list[Array]:
    angles = 2 * np.pi / DIRECTIONS * np.arange(DIRECTIONS)[:, None, None]
    pool, surround = blur_matrix(SIDE, CELLS, 0.45 * SIDE / CELLS), blur_matrix(CELLS, CELLS, 1.5)
    return [part.astype(SINGLE) for part in (pool, surround, np.cos(angles), np.sin(angles))]
