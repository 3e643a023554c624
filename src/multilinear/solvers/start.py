"""Where the sweep starts."""

from collections.abc import Mapping
from math import prod

import numpy as np

from multilinear.algebra.types import Array
from multilinear.solvers.data import Data
from multilinear.solvers.spectrum import ROUGH, SUBSPACE, Keep, leading
from multilinear.solvers.unfolding import Unfolding
from multilinear.sources.progress import stage
from multilinear.sources.source import Source

#: Where whole samples must be read for their fibres, this many vary enough to start from.
VARIED_SAMPLES = 48


def identity_start(data: Data, ranks: Mapping[int, int]) -> dict[int, Array]:
    """The published start: the first columns of the identity."""
    return {axis: np.eye(data.shape[axis], rank) for axis, rank in ranks.items()}


def sampled_start(data: Data, ranks: Mapping[int, int]) -> dict[int, Array]:
    """Each mode's leading directions among a random few thousand of its fibres."""
    start = identity_start(data, ranks)
    with stage("Starting"):
        # The first mode's start is replaced before anything reads it.
        for axis in sorted(ranks)[1:]:
            fibres = sampled_fibres(data, axis, max(3000, 60 * ranks[axis]))
            # For one matrix this is the answer, which sweeps would only creep toward.
            accuracy = SUBSPACE if sum(length > 1 for length in data.shape) == 2 else ROUGH
            start[axis] = leading(fibres, Keep(ranks[axis]), accuracy).vectors
    return start


def sampled_fibres(data: Data, axis: int, count: int) -> Unfolding:
    """About `count` fibres along `axis`, drawn with a fixed seed; all, if there are few more."""
    others = [length for other, length in enumerate(data.shape) if other != axis]
    count = min(count, max(16, data.source.cache_bytes // (8 * data.shape[axis])))
    if prod(others) <= 2 * count:
        return Unfolding(data, (axis,))
    if not data.source.picks_fibres:
        each = prod(others[1:])
        samples = max(-(-count // each), min(VARIED_SAMPLES, max(4, 10 * count // each)))
        is_few = axis > 0 and 2 * samples < data.shape[0]
        return Unfolding(data.random_samples(samples) if is_few else data, (axis,))
    drawn = np.sort(np.random.default_rng(0).integers(prod(others), size=count))
    positions = np.unravel_index(drawn, others)
    rows = data.source.fibres(axis, positions)
    if data.mean is not None:
        means = np.moveaxis(np.broadcast_to(data.mean, data.shape), axis, -1)[positions]
        rows = np.subtract(rows, means, out=means)
    return Unfolding(Data(Source(rows, data.source.memory), data.dtype), (1,))
