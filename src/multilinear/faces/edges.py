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
    logs, (slope, directions, pool, surround) = in_logs(picture.cuts(frames, SIDE)), _filters()
    across, down, strength = gradients = np.empty((3, *logs.shape), SINGLE)
    np.matmul(logs, slope.T, out=across)
    np.matmul(slope, logs, out=down)
    np.sqrt(down * down + across * across, out=strength)
    along = directions @ gradients.reshape(3, len(frames), -1).swapaxes(0, 1)
    pooled = np.maximum(along, 0, out=along).reshape(-1, SIDE) @ pool
    cells = pool.T @ pooled.reshape(len(frames), DIRECTIONS, SIDE, CELLS)
    nearby = surround.T @ cells.sum(axis=1, keepdims=True) @ surround
    cells /= nearby + 0.2 * nearby.mean(axis=(2, 3), keepdims=True) + 1e-3
    rows = np.sqrt(cells).reshape(len(frames), -1)
    return np.hstack([rows, np.ones((len(rows), 1), SINGLE)])


@cache
def _filters() -> list[Array]:
    angles = 2 * np.pi / DIRECTIONS * np.arange(DIRECTIONS)
    # Each direction takes the part of the gradient that lies within 45 degrees or so of it.
    directions = np.c_[np.cos(angles), np.sin(angles), np.full(DIRECTIONS, -0.7)]
    slope = np.asarray(np.gradient(np.eye(SIDE), axis=0))
    pool, surround = blur_matrix(SIDE, CELLS, 0.45 * SIDE / CELLS), blur_matrix(CELLS, CELLS, 1.5)
    return [part.astype(SINGLE) for part in (slope, directions, pool, surround)]
