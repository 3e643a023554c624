"""Places that may hold a face: clusters of a cascade's windows, at four sizes an octave."""

import threading
from bisect import bisect_left
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from math import exp
from pathlib import Path
from typing import Any

import numpy as np

from multilinear.engine.arrays import Array
from multilinear.faces.cascade import WINDOW, scan, stages
from multilinear.faces.picture import Frame, Picture, evenly_lit

SIZES_AN_OCTAVE = 4
#: Turned, tilted and shaded faces seldom pass every stage, so a window counts from this many on.
LEAST_DEPTH = 12
#: A window that passes one stage fewer counts this much less.
DISCOUNT = 0.7
#: Faces may reach this share of a window beyond the picture's edge.
MARGIN = WINDOW // 6
#: Changes of brightness over more than this radius are taken for shading.
SHADING = WINDOW / 4
LEAST_SUPPORT, LEAST_PROFILE_SUPPORT = 0.15, 7

#: An OpenCV classifier serves one thread at a time.
_OPENCV_TURN = threading.Lock()


@dataclass(frozen=True)
class Proposal:
    frame: Frame
    #: How many windows agree on it, where one that passes every stage counts 1.
    support: float

    def moved(self, shift: complex, stretch: complex) -> "Proposal":
        return Proposal(self.frame.moved(shift, stretch), self.support)


def frontal_proposals(picture: Picture, widths: Array, unshaded: bool = False) -> list[Proposal]:
    """Faces of about those `widths`, turned by up to about 45 degrees. The likeliest is first."""
    return _clusters(_windows(picture, widths, unshaded))


def support_in_place(picture: Picture, frames: list[Frame]) -> Array:
    """The cascade's support for each aligned face and for its mirror image, as a geometric mean.

    Alignment helps a tilted face. Clutter that passed by accident seldom passes when mirrored.
    """
    side, tiles = WINDOW + 6, []
    zooms = np.log(np.array([0.88, 1, 1.14]) * side / WINDOW)
    for frame in frames:
        cuts = picture.cuts([frame.moved(0, zoom) for zoom in zooms], side)
        cuts = ((cuts - cuts.min()) * (255 / (np.ptp(cuts) or 1))).astype(np.uint8)
        # As the three colours of one picture, they are lit in one call.
        lit = list(evenly_lit(cuts.transpose(1, 2, 0), SHADING).transpose(2, 0, 1))
        tiles += lit + [cut[:, ::-1] for cut in lit]
    which, _, _, weights = _scan_together(tiles, least_depth=6)
    both_ways = np.bincount(which // len(zooms), weights, 2 * len(frames)).reshape(-1, 2)
    return np.asarray(np.sqrt((both_ways + 0.02).prod(axis=1)))


def profile_proposals(picture: Picture, smallest: float) -> list[Frame]:
    """Faces seen from the side, by OpenCV's cascade. Without OpenCV there are none."""
    if (cascade := opencv_profile_cascade()) is None:
        return []
    scale, frames = 2 * WINDOW / smallest, []
    pixels = picture.in_bytes(scale)
    # It knows heads that face one way only.
    for way in (1, -1):
        with _OPENCV_TURN:
            view, size = pixels[:, ::way].copy(), (2 * WINDOW, 2 * WINDOW)
            boxes = cascade.detectMultiScale(view, 1.15, LEAST_PROFILE_SUPPORT, minSize=size)
        for left, top, width, _ in sorted(map(tuple, boxes)):
            column = way * (left + 0.42 * width) % pixels.shape[1]
            frames.append(
                Frame(complex(column, top + 0.53 * width) / scale, 0.86 * width / scale + 0j)
            )
    return frames


@cache
def opencv_profile_cascade() -> Any:
    """None where OpenCV, or its cascades, are not installed.

    OpenCV's several distributions overwrite each other, so we use the user's and require none.
    """
    try:
        cv2 = import_module("cv2")
        path = Path(cv2.data.haarcascades, "haarcascade_profileface.xml")
        return cv2.CascadeClassifier(str(path)) if path.is_file() else None
    except (ImportError, AttributeError):
        return None


def _windows(picture: Picture, widths: Array, unshaded: bool) -> Array:
    """(n, 4): the column, row, width and weight of each window of those `widths` that counts."""
    levels = [_with_margin(picture.in_bytes(WINDOW / width)) for width in widths]
    if unshaded:
        levels = [evenly_lit(level, SHADING) for level in levels]
    which, rows, columns, weights = _scan_together(levels, LEAST_DEPTH)
    centres = (np.stack([columns, rows]) + WINDOW / 2 - MARGIN) / WINDOW * widths[which]
    return np.column_stack([*centres, widths[which], weights])


def _with_margin(level: Array) -> Array:
    """As `numpy.pad` with "edge", in a third of the time."""
    rows, columns = (np.arange(-MARGIN, length + MARGIN) for length in level.shape)
    return level.take(rows, 0, mode="clip").take(columns, 1, mode="clip")


def _scan_together(levels: list[Array], least_depth: int) -> tuple[Array, Array, Array, Array]:
    """Each window's level, row, column and weight. One scan takes the levels one above another."""
    tops = np.cumsum([0, *(len(level) + len(level) % 2 for level in levels)])
    stacked = np.zeros((tops[-1], max(level.shape[1] for level in levels)), np.uint8)
    allowed = np.zeros(((len(stacked) - WINDOW) // 2 + 1, stacked.shape[1] - WINDOW + 1), bool)
    for level, top in zip(levels, tops, strict=False):
        height, width = level.shape
        stacked[top : top + height, :width] = level
        allowed[top // 2 : (top + height - WINDOW) // 2 + 1, : width - WINDOW + 1] = True
    rows, columns, depths = scan(stacked, allowed, least_depth)
    which = np.searchsorted(tops, rows, "right") - 1
    return which, rows - tops[which], columns, DISCOUNT ** (len(stages()) - depths)


def _clusters(found: Array) -> list[Proposal]:
    """The weighted mean of each crowd of windows, the best supported first."""
    found = found[np.argsort(found[:, 1], kind="stable")]
    places, weights = np.c_[found[:, :2], np.log(found[:, 2])], found[:, 3].copy()
    rows, seeds, proposals = found[:, 1].tolist(), np.argsort(-weights, kind="stable"), []

    def taken_near(column: float, row: float, log_width: float) -> tuple[Array, slice]:
        """The weights in a band of rows of the windows there, which then weigh nothing more."""
        reach = 0.2 * exp(log_width)
        band = slice(bisect_left(rows, row - reach), bisect_left(rows, row + reach))
        across, down, zoom = np.square(places[band] - (column, row, log_width)).T
        taken = weights[band] * ((across + down <= reach**2) & (zoom < 0.4**2))
        weights[band] -= taken
        return taken, band

    for seed in seeds[weights[seeds] >= LEAST_SUPPORT / 10].tolist():
        if weights[seed]:
            crowd, band = taken_near(*places[seed].tolist())
            column, row, log_width = (crowd @ places[band] / (support := crowd.sum())).tolist()
            support += taken_near(column, row, log_width)[0].sum()
            if support >= LEAST_SUPPORT:
                frame = Frame(complex(column, row), complex(exp(log_width)))
                proposals.append(Proposal(frame, float(support)))
    return sorted(proposals, key=lambda proposal: -proposal.support)
