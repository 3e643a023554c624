"""Fit a frame to a subspace of faces, by Lucas and Kanade's method.

With x the cut under the frame, J its derivative by the frame's four parameters and B the
subspace, each step takes the move d that, with some c, makes |x + J d - B c| least.
"""

from functools import cache

import numpy as np

from multilinear.engine.arrays import SINGLE, Array
from multilinear.engine.filters import blur_matrix
from multilinear.faces.picture import Frame, Picture, grid, in_logs

SIDE, STEPS = 32, 4
#: Keeps the frame near its start where the face resembles nothing in the subspace.
STIFFNESS = 3.0


def contrast(cuts: Array) -> Array:
    """Local contrast, which the light changes little. The last two axes are SIDE long."""
    fine, coarse, window = _filters()
    logs = in_logs(cuts)
    detail = fine.T @ logs @ fine - coarse.T @ logs @ coarse
    strength = np.sqrt(coarse.T @ np.square(detail) @ coarse)
    floor = 0.7 * strength.mean(axis=(-2, -1), keepdims=True) + 1e-4
    return np.asarray(window * detail / (strength + floor))


def subspace_of(cuts: Array, rank: int) -> Array:
    """(rank at most, SIDE * SIDE): orthonormal rows that span most of the cuts' contrast."""
    rows = contrast(cuts).reshape(len(cuts), -1)
    values, vectors = np.linalg.eigh(rows @ rows.T)
    kept = np.flatnonzero(values > 1e-4 * values[-1])[::-1][:rank]
    return np.asarray((vectors[:, kept] / np.sqrt(values[kept])).T @ rows)


def refined(picture: Picture, frame: Frame, subspace: Array) -> Frame:
    points, travelled = grid(SIDE, SIDE), np.zeros(4)
    for _ in range(STEPS):
        cut = contrast(picture.cut(frame, SIDE))
        nearest = (subspace @ cut.ravel() @ subspace).reshape(cut.shape)
        # The mean of both gradients converges faster than either.
        down, across = np.gradient(SIDE * (cut + nearest) / 2)
        radial = (across + 1j * down) * points.conj()
        jacobian = np.stack([across, down, radial.real, radial.imag]).reshape(4, -1)
        jacobian -= jacobian @ subspace.T @ subspace
        stiffness = STIFFNESS * np.vdot(cut, cut) + 1e-6
        slope = jacobian @ (cut - nearest).ravel() + stiffness * travelled
        move = -np.linalg.solve(jacobian @ jacobian.T + stiffness * np.eye(4), slope)
        frame, travelled = frame.moved(*move.view(complex)), travelled + move
    return frame


@cache
def _filters() -> list[Array]:
    window = np.exp(-((np.abs(grid(SIDE, SIDE)) / 0.52) ** 6))
    parts = blur_matrix(SIDE, SIDE, 0.7), blur_matrix(SIDE, SIDE, 3.0), window
    return [part.astype(SINGLE) for part in parts]
