"""The bases of a tile. Along each axis, it takes the DCT of the whole, of halves or of quarters."""

from functools import cache

import numpy as np

from multilinear.codec.streams.symbols import SPLITS
from multilinear.codec.transform import KNEE
from multilinear.engine.arrays import SINGLE, Array, DType

#: A split must save this many of the estimated bits.
SPLIT_BITS = 3.5
FEWEST_ENTRIES = 5


def _dct(length: int) -> Array:
    waves = np.cos(np.pi * np.outer(np.arange(length), np.arange(length) + 0.5) / length)
    return np.asarray(waves / np.linalg.norm(waves, axis=1, keepdims=True))


@cache
def cosines(side: int, dtype: DType) -> Array:
    """By split, an orthonormal matrix with a wave in each row, from the slowest to the fastest."""
    bases = np.empty((SPLITS, side, side))
    for split, basis in enumerate(bases):
        parts = 1 << split
        waves = np.einsum("pq,fx->fpqx", np.eye(parts), _dct(side // parts)).reshape(
            -1, parts, side
        )
        # The parts' means are transformed again, so that every basis starts with the tile's mean.
        waves[0] = _dct(parts) @ waves[0]
        basis[...] = waves.reshape(side, side)
    return bases.astype(dtype)


def split_where_it_pays(tiles: Array, step: float) -> Array:
    """Turn a stack of whole DCTs, in place, to the bases that suit each. Returns their choices."""
    bases, choices = cosines(tiles.shape[-1], np.dtype(float)), np.zeros(len(tiles), np.int64)
    turns = (bases @ bases[0].T).astype(tiles.dtype)
    # A tile with only a few entries to code cannot repay a split.
    busy = np.flatnonzero(np.count_nonzero(np.abs(tiles) > step / 2, axis=(1, 2)) > FEWEST_ENTRIES)
    best = tiles[busy]
    costs = _bits(best, step)
    for weight in (SPLITS, 1):
        start, chosen = best.copy(), np.zeros(len(busy), np.int64)
        for split in range(1, SPLITS):
            turned = start @ turns[split].T.copy() if weight == 1 else turns[split] @ start
            found = _bits(turned, step)
            wins = found + SPLIT_BITS * (chosen == 0) < costs
            best[wins], costs[wins], chosen[wins] = turned[wins], found[wins], split
        choices[busy] += weight * chosen
    tiles[busy] = best
    return choices


def _bits(tiles: Array, step: float) -> Array:
    """About each tile's `estimated_bits`, plus a constant. A float's bits are a quick logarithm."""
    terms = (tiles * (KNEE / step)).astype(SINGLE, copy=False)
    terms *= terms
    terms += 1
    logs = terms.view(np.int32)
    logs >>= 13
    return np.asarray(np.einsum("nuv->n", logs) / 2048)
