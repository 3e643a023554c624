"""A boosted cascade of multi-block local binary patterns, run on every window of a picture.

A pattern compares the sums of eight blocks with that of the block between them, which gives a
byte. Each stage adds up a vote for each of its patterns, and drops the windows that fall short.
The trained cascade is the frontal one that scikit-image ships. Its own scanner is not used, since
it takes several times as long and does not say how sure it is.
"""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from xml.etree import ElementTree

import numpy as np

from multilinear.engine.arrays import Array
from multilinear.faces.tally import searched

#: The side of a window, in pixels.
WINDOW = 24
#: So many windows survive the first stages that it is cheaper to compute them at every place.
DENSE_STAGES = 3
#: The (row, column) of each outer block, from the byte's highest bit to its lowest.
_RING = np.array([(0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0)])
#: Votes are whole numbers, so many to the unit, whose sums do not depend on their order.
VOTE = 2**24
_BITS = (128 >> np.arange(8)).astype(np.uint8)


@dataclass(frozen=True)
class Stage:
    #: (patterns, 4): the left, top, width and height of each pattern's first block.
    blocks: Array
    #: (patterns, 256): the vote for each value of the byte.
    votes: Array
    threshold: int


@cache
def stages() -> list[Stage]:
    content = (files("skimage") / "data" / "lbpcascade_frontalface_opencv.xml").read_bytes()
    root = ElementTree.fromstring(content)

    def table(parent: ElementTree.Element, tag: str, dtype: type) -> Array:
        return np.array([str(node.text).split() for node in parent.iter(tag)], dtype)

    blocks, found = table(root, "rect", int), []
    for stage in root.iterfind("cascade/stages/_"):
        nodes, leaves = table(stage, "internalNodes", int), table(stage, "leafValues", float)
        chosen = np.unpackbits(nodes[:, 3:].astype("<i4").view(np.uint8), 1, bitorder="little")
        votes = np.rint(VOTE * np.where(chosen, leaves[:, :1], leaves[:, 1:])).astype(np.int32)
        # Some thresholds equal a sum of votes, up to rounding.
        threshold = round(VOTE * (table(stage, "stageThreshold", float).item() - 1e-5))
        found.append(Stage(blocks[nodes[:, 2]], votes, threshold))
    return found


def scan(picture: Array, allowed: Array, least_depth: int) -> tuple[Array, Array, Array]:
    """The rows and columns of the windows that pass `least_depth` stages, and how many they pass.

    `picture` is 8-bit. `allowed` marks the top left corners to try, on every second row.
    """
    depths_in = _compiled_depths if searched.repays_compiling else _depths
    rows, columns, depths = depths_in(picture, allowed)
    deep = np.flatnonzero(depths >= least_depth)
    return 2 * rows[deep], columns[deep], depths[deep]


def _integral_of(picture: Array) -> Array:
    """Sums wrap around in 16 bits, but a block's own sum is small enough to come out right."""
    return np.pad(picture, (1, 0)).cumsum(0, np.uint16).cumsum(1, np.uint16)


def _compiled_depths(picture: Array, allowed: Array) -> tuple[Array, Array, Array]:
    from multilinear.faces.loops import integral_of, passed_stages

    (blocks, *table), integral = _in_one_table(), integral_of(picture)
    rows, columns = np.nonzero(allowed)
    places = (2 * integral.shape[1] * rows + columns).astype(np.uint32)
    corners = _corners(blocks, integral.shape[1]).reshape(16, -1).T.astype(np.uint32, order="C")
    if len(places) and places[-1] + corners.max() >= integral.size:
        raise IndexError("A window reaches beyond the picture.")
    return rows, columns, passed_stages(integral.ravel(), places, corners, *table)


@cache
def _in_one_table() -> tuple[Array, Array, Array, Array]:
    blocks, votes, thresholds = zip(*(vars(stage).values() for stage in stages()), strict=True)
    ends = np.cumsum([len(part) for part in blocks])
    return np.vstack(blocks), np.vstack(votes), ends, np.array(thresholds)


def _corners(blocks: Array, width: int) -> Array:
    """(4, 4, patterns): the offsets of the blocks' corners, in a flat picture of that `width`."""
    (left, top, wide, high), steps = blocks.T, np.arange(4)[:, None]
    return np.asarray((top + steps * high)[:, None] * width + left + steps * wide)


def _depths(picture: Array, allowed: Array) -> tuple[Array, Array, Array]:
    integral = _integral_of(picture)
    rows, columns = np.nonzero(_dense_survivors(integral, allowed))
    places = 2 * integral.shape[1] * rows + columns
    depths, alive = np.full(len(places), DENSE_STAGES), np.arange(len(places))
    for stage in stages()[DENSE_STAGES:]:
        if len(alive := alive[_passes(stage, integral, places[alive])]) == 0:
            break
        depths[alive] += 1
    return rows, columns, depths


def _dense_survivors(integral: Array, allowed: Array) -> Array:
    (height, width), alive = allowed.shape, allowed.copy()
    for stage in stages()[:DENSE_STAGES]:
        total = np.zeros(alive.shape, np.int32)
        for (left, top, wide, high), votes in zip(stage.blocks.tolist(), stage.votes, strict=True):
            strips = integral[high:] - integral[:-high]
            sums = (strips[:, wide:] - strips[:, :-wide])[top:, left:]
            centre, code = sums[high::2, wide:][:height, :width], np.zeros(alive.shape, np.uint8)
            for row, column in _RING.tolist():
                code += code
                outer = sums[row * high :: 2, column * wide :][:height, :width]
                code += (outer >= centre).view(np.uint8)
            total += votes.take(code)
        alive &= total >= stage.threshold
    return alive


def _passes(stage: Stage, integral: Array, places: Array) -> Array:
    corners = integral.take(_corners(stage.blocks, integral.shape[1])[..., None] + places)
    strips = corners[1:] - corners[:-1]
    sums = strips[:, 1:] - strips[:, :-1]
    bits = (sums[*_RING.T] >= sums[1, 1]).view(np.uint8)
    codes = (bits * _BITS[:, None, None]).sum(axis=0, dtype=np.uint8)
    votes = stage.votes.take(codes + 256 * np.arange(len(codes))[:, None])
    return np.asarray(votes.sum(axis=0) >= stage.threshold)
