"""The step "describe": fixed features of grey images, from (n, rows, columns) to n rows."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from multilinear.engine.arrays import SINGLE, Array
from multilinear.engine.blocks import Blocking
from multilinear.engine.filters import blur_matrix, resize_matrix
from multilinear.engine.progress import stage
from multilinear.engine.sources.source import Source
from multilinear.faces.picture import relative_brightness
from multilinear.faces.prior import variation
from multilinear.subspaces.gabor import gabor_scale

#: The length of a sorted row, and the number of quantiles that describe the lighting.
SORTED_ROW, QUANTILES = 8, 16
GRADIENT_FEATURES = 12 * 6 * 6


def in_blocks(describe: Callable[[Array], Array], images: Array) -> Array:
    """`describe(images)`, in threads, on few enough images at a time to stay in cache."""
    first = describe(images[:1])
    if len(images) == 1:
        return first
    out = np.empty((len(images), first.shape[1]), first.dtype)
    with stage("Describing images"):
        return Source(images).map(lambda block, _: describe(block), Blocking((1, 2), 100_000), out)


def face_features(images: Array) -> Array:
    """Gabor magnitudes, sorted rows and quantiles, side by side. Sides are multiples of 4."""
    images = relative_brightness(images)
    return np.hstack([_texture(images), _sorted_rows(images), _quantiles(images)])


def aligned_face_features(faces: Array) -> Array:
    """The fine texture of aligned faces, less what varies within anybody's face."""
    return _unit(variation().discounted(fine_texture(faces)))


def fine_texture(faces: Array) -> Array:
    """As `_texture` at the three finest scales, each normalised by itself, whatever the focus."""
    magnitudes = _pooled_gabor(relative_brightness(faces), scales=3)
    return _unit(np.concatenate([_normalised(scale) for scale in magnitudes]).swapaxes(0, 1))


def gradient_features(images: Array) -> Array:
    """The strength of edges in each of 12 directions, on a 6 by 6 grid."""
    directions, side = 12, 36
    border = np.hstack([images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]])
    background = np.median(border, axis=1)[:, None, None]
    # A margin of background gives strokes that touch the frame their outer edge.
    margins = [(0, 0), *((1 + length // 24,) * 2 for length in images.shape[1:])]
    framed = np.pad((images - background).astype(SINGLE), margins)
    down, across = (
        _float32(resize_matrix, n, side) @ _float32(blur_matrix, side, side, 0.8)
        for n in framed.shape[1:]
    )
    dy, dx = np.gradient(down.T @ framed @ across, axis=(1, 2))
    strength, turns = np.hypot(dx, dy), np.arctan2(dy, dx) * (directions / 2 / np.pi)
    pool = _float32(blur_matrix, side, 6, 3.0)
    planes = []
    for direction in range(directions):
        gap = np.abs(turns - (direction - directions // 2))
        planes.append(pool.T @ (strength * (1 - np.minimum(gap, directions - gap)).clip(0)) @ pool)
    return _unit(np.stack(planes, axis=1) ** 0.4)


def _texture(images: Array) -> Array:
    """Gabor magnitudes of the log image, normalised at each place, so robust to lighting."""
    magnitudes = _pooled_gabor(images, scales=5)
    return _unit(_normalised(magnitudes.reshape(40, len(images), -1)).swapaxes(0, 1))


def _pooled_gabor(images: Array, scales: int) -> Array:
    """(scales, 8, n, places), with a place for every 4 by 4 pixels."""
    count, height, width = images.shape
    logs = np.log(images + 0.02)
    pooled = np.empty((scales, 8, count, height // 4, width // 4), SINGLE)
    for scale, out in enumerate(pooled):
        step = 2 if scale < 3 else 4
        rows, columns = height // step, width // step
        magnitudes = gabor_scale(logs, (rows, columns), scale, 8).reshape(-1, columns)
        across = magnitudes @ _float32(blur_matrix, columns, width // 4, 2 / step)
        down = _float32(blur_matrix, rows, height // 4, 2 / step).T
        np.matmul(down, across.reshape(8, count, rows, -1), out=out)
    return pooled.reshape(scales, 8, count, -1)


def _normalised(pooled: Array) -> Array:
    """(filters, n, places), in place: the root of each filter's share of its place's strength."""
    strength = np.sqrt(np.einsum("fnp,fnp->np", pooled, pooled))
    # The floor keeps flat regions, which hold only noise, from being raised to full strength.
    pooled /= strength + 0.5 * strength.mean(axis=1, keepdims=True) + 1e-4
    return np.asarray(np.sqrt(pooled, out=pooled))


def _sorted_rows(images: Array) -> Array:
    """Each row's pixel values in order of size, which a turn of the head changes little."""
    _, height, width = images.shape
    rows = np.sort(images, axis=2) @ _float32(resize_matrix, width, SORTED_ROW)
    return _unit(_float32(resize_matrix, height, height // 2).T @ rows - 1)


def _quantiles(images: Array) -> Array:
    ordered = np.sort(images.reshape(len(images), -1), axis=1)
    return ordered[:, (2 * np.arange(QUANTILES) + 1) * ordered.shape[1] // (2 * QUANTILES)]


@lru_cache(maxsize=64)
def _float32(matrix_of: Callable[..., Array], *arguments: float) -> Array:
    return matrix_of(*arguments).astype(SINGLE)


def _unit(features: Array) -> Array:
    rows = features.reshape(len(features), -1)
    norms = np.sqrt(np.vecdot(rows, rows))[:, None]
    return np.asarray(rows / np.where(norms > 0, norms, 1))
