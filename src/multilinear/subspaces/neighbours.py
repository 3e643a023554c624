"""Each point's nearest neighbours, in time close to linear.

Few points are all compared with each other. Many are cut into small leaves by random projection
trees (Dasgupta and Freund, 2008), and compared within each leaf. What one tree parts, another
keeps together, so most neighbours are exact and the rest are nearly as close.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from multilinear.engine.arrays import Array
from multilinear.engine.threads import run_all, run_map

#: The most points in a leaf, and the number of trees.
LEAF, TREES = 512, 10
#: Up to so many points, comparing every pair costs no more than the trees do.
EXACT_UP_TO = 2 * LEAF * TREES
#: The most distances that a thread holds at a time.
DISTANCES_AT_ONCE = 1 << 18


class Neighbours(NamedTuple):
    """One row per point, nearest first. Where too few exist, the rest are -1 and infinity."""

    indices: Array
    squared_distances: Array

    @classmethod
    def none(cls, points: Array, count: int) -> "Neighbours":
        shape = (len(points), count)
        return cls(np.full(shape, -1), np.full(shape, np.inf, points.dtype))


def nearest(points: Array, count: int, groups: Array | None = None) -> Neighbours:
    """The `count` nearest other rows of floating-point `points`; with `groups`, in other groups."""
    found, everyone = Neighbours.none(points, count), np.arange(len(points))
    if len(points) <= max(EXACT_UP_TO, 8 * count):
        _compare(points, everyone, groups, found)
        return found
    for leaves in run_map(lambda seed: list(_leaves(points, seed, 4 * count)), range(TREES)):
        run_all(lambda leaf: _compare(points, leaf, groups, found), leaves)
    if groups is not None:
        _meet_other_groups(points, groups, found)
    return found


def nearest_within(points: Array, count: int, groups: Array) -> Neighbours:
    """The `count` nearest other rows in each point's own group."""
    found, order = Neighbours.none(points, count), np.argsort(groups, kind="stable")
    for members in np.split(order, np.bincount(groups).cumsum()[:-1]):
        indices, found.squared_distances[members] = nearest(points[members], count)
        found.indices[members] = np.where(indices >= 0, members[indices], -1)
    return found


def _leaves(points: Array, seed: int, smallest: int) -> Iterator[Array]:
    """Halve the points across the line between two of them, until each part is small."""
    rng, parts = np.random.default_rng(seed), [np.arange(len(points))]
    while parts:
        if len(part := parts.pop()) <= max(LEAF, 2 * smallest):
            yield part
            continue
        first, second = points[rng.choice(part, 2, replace=False)]
        slabs = np.array_split(part, -(-len(part) // LEAF))
        heights = np.concatenate([points[slab] @ (first - second) for slab in slabs])
        parts += np.array_split(part[np.argpartition(heights, len(part) // 2)], 2)


def _meet_other_groups(points: Array, groups: Array, found: Neighbours) -> None:
    """Deep inside a large group, no leaf holds an outsider. Such points meet a few at random."""
    rng, lonely = np.random.default_rng(0), found.indices[:, -1] < 0
    for group in np.unique(groups[lonely]):
        outsiders = rng.permutation(np.flatnonzero(groups != group))[: 2 * LEAF]
        _compare(points, np.flatnonzero(lonely & (groups == group)), groups, found, outsiders)


def _compare(
    points: Array, rows: Array, groups: Array | None, found: Neighbours, others: Array | None = None
) -> None:
    """Improve the neighbours of `rows` by `others`, which by default are those same points."""
    others = rows if others is None else others
    if not len(others):
        return
    # About a point nearby, so that the products round as the distances do.
    origin = points[others[0]]
    candidates = points[others] - origin
    lengths, count = np.vecdot(candidates, candidates), min(len(others), found.indices.shape[1])

    def improve(part: Array) -> None:
        own = points[rows[part]] - origin
        distances = (-2 * own) @ candidates.T
        distances += lengths
        if groups is None:
            distances[np.arange(len(part)), part] = np.inf
        else:
            distances[groups[rows[part], None] == groups[others]] = np.inf
        best = np.argpartition(distances, count - 1)[:, :count]
        squares = np.take_along_axis(distances, best, 1) + np.vecdot(own, own)[:, None]
        _merge(found, rows[part], others[best], squares.clip(0))

    slabs = min(len(rows), -(-len(rows) * len(others) // DISTANCES_AT_ONCE))
    parts = np.array_split(np.arange(len(rows)), slabs)
    improve(parts[0]) if len(parts) == 1 else run_all(improve, parts)


def _merge(found: Neighbours, rows: Array, indices: Array, squares: Array) -> None:
    """Keep the nearest of the old and the new neighbours of `rows`, each once."""
    count = found.indices.shape[1]
    indices = np.hstack([found.indices[rows], indices])
    squares = np.hstack([found.squared_distances[rows], squares])
    row, order = np.arange(len(rows))[:, None], np.argsort(indices)
    indices, squares = indices[row, order], squares[row, order]
    squares[:, 1:][indices[:, 1:] == indices[:, :-1]] = np.inf
    best = np.argsort(squares, kind="stable")[:, :count]
    found.squared_distances[rows] = squares = squares[row, best]
    found.indices[rows] = np.where(squares < np.inf, indices[row, best], -1)
