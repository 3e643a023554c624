"""Seeded tensors on which sweeps go wrong: heavy tails, outliers, rare samples, ties, low ranks.

Usage: python tests/hard_inputs.py [COUNT [floats] [integers] [pilots] [searches]]
"""

import sys
import warnings
from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import numpy as np
import oracles
from threadpoolctl import threadpool_limits

import multilinear as ml
from multilinear.decompose import pilot, piloted_search, sweeps
from multilinear.engine import data, numpy_kernels, unfolding


def heavy_tails(rng, shape):
    return rng.lognormal(0, rng.choice([1, 2, 3]), shape)


def signed_heavy_tails(rng, shape):
    return rng.standard_t(rng.choice([1, 2, 3]), shape)


def outliers(rng, shape):
    x = oracles.decaying(rng, shape, 0.8)
    count = rng.integers(1, 12)
    x.flat[rng.integers(x.size, size=count)] += np.linalg.norm(x) * rng.random(count)
    return x


def one_bright_sample(rng, shape):
    x, half = np.zeros(shape, np.uint8), shape[1] // 2
    x[:, :half, : shape[2] // 2] = rng.integers(0, 3, x[:, :half, : shape[2] // 2].shape)
    corner = x[rng.integers(len(x)), half:, shape[2] // 2 :]
    corner[...] = 255 * (rng.random(corner.shape) > 0.2)
    return x


def sorted_samples(rng, shape):
    """Three kinds, one after another, each brighter and rarer than the last."""
    counts = (shape[0] - shape[0] // 10 - 2, shape[0] // 10, 2)
    parts = [oracles.decaying(rng, (n, *shape[1:]), 0.6) / n**0.5 for n in counts]
    return np.concatenate(parts).astype(np.float32)


def rare_samples(rng, shape):
    x = oracles.decaying(rng, shape, 0.5)
    rare = rng.choice(len(x), 3, replace=False)
    x[rare] += oracles.decaying(rng, (3, *shape[1:]), 0.3) * len(x) ** 0.5 * rng.uniform(0.1, 1)
    return x


def ties(rng, shape):
    """Equal blocks along the diagonal, with or without a little noise."""
    x = np.zeros(shape)
    for place in range(min(shape[1:])):
        x[(slice(place, None, min(shape[1:])), *[place] * (len(shape) - 1))] = 1
    return x + rng.choice([0, 1e-3, 0.1]) * rng.standard_normal(shape)


def noise(rng, shape):
    return rng.standard_normal(shape, np.float32)


def sparse(rng, shape):
    return (rng.random(shape) < 0.01) * rng.integers(0, 256, shape, np.uint8)


def low_rank(rng, shape):
    x = rng.standard_normal([rng.integers(1, min(length, 6) + 1) for length in shape])
    for axis, length in enumerate(shape):
        x = oracles.multiply(x, rng.standard_normal((length, x.shape[axis])), axis)
    return x + rng.choice([0, 1e-4, 0.3]) * rng.standard_normal(shape)


KINDS = [heavy_tails, signed_heavy_tails, outliers, one_bright_sample, sorted_samples]
KINDS += [rare_samples, ties, noise, sparse, low_rank]


def case(seed):
    """(name, tensor, ranks). Where the first rank is None, it is a case for CSA too."""
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    sides = rng.integers(8, 33, 2) if rng.random() < 0.7 else rng.integers(4, 13, 3)
    shape = (int(rng.choice([30, 150, 600])), *sides.tolist())
    ranks = [int(rng.integers(1, min(length, 7))) for length in shape]
    ranks[0] = None if rng.random() < 0.6 else ranks[0]
    return f"{seed} {kind.__name__} {shape} {ranks}", kind(rng, shape), tuple(ranks)


def in_bytes(seed):
    """The case, scaled and rounded to 8 bits."""
    name, x, ranks = case(seed)
    return name, np.rint((x - x.min()) * (255 / np.ptp(x))).astype(np.uint8), ranks


@contextmanager
def integers_at_any_size():
    """And sweeps on cores, which large fits also have."""
    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(data, "MANY_BYTES", 0))
        patches.enter_context(mock.patch.object(sweeps, "WORTH_CORES", 0))
        for module in (numpy_kernels, unfolding, pilot):
            patches.enter_context(mock.patch.object(module, "SHORTEST", 1))
        yield


def with_offset(seed):
    """A case for CSA that is made as bright as pictures are, so that it gets a pilot."""
    name, x, ranks = case(seed)
    ranks = (None, *(min(rank + 1, n) for rank, n in zip(ranks[1:], x.shape[1:], strict=True)))
    return name, x + 5 * x.std(), ranks


@contextmanager
def tiny_pilots():
    """Pilots on data of any size, from a few dozen fibres, which mislead far more often."""
    small = {"FEWEST_ELEMENTS": 0, "SHORTEST_FIBRE": 4, "FIBRES_PER_RANK": 10, "SHORT_MODE": 3}
    with (
        mock.patch.multiple(pilot, FIBRES_PER_ENTRY=2, **small),
        mock.patch.multiple(piloted_search, FIBRES_PER_ENTRY=32, FEWEST_FIBRES=0, SHORT_MODE=3),
    ):
        yield


@threadpool_limits.wrap(1)
def misled(seeds):
    """The cases that a tiny pilot leaves more than the default `tol` above an HOSVD."""
    above = {}
    with tiny_pilots():
        for name, x, ranks in map(with_offset, seeds):
            error = error_of(x, [None, *ml.CSA(ranks[1:]).fit(x).factors_]) - 1e-6
            if error > (1 + 5e-5) * (bound := hosvd_error(x, ranks)):
                above[name] = float(error / bound)
    return above


@threadpool_limits.wrap(1)
def oversized(seeds):
    """The searches for ranks that a tiny pilot leaves over their error, or over 2% too large."""
    wrong = {}
    for name, x, ranks in map(with_offset, seeds):
        bound = float(np.clip(1.01 * ml.CSA(ranks[1:]).fit(x).relative_error_, 0.004, 0.29))
        thorough = ml.CSA(max_error=bound).fit(x)
        with tiny_pilots():
            quick = ml.CSA(max_error=bound).fit(x)
        growth = thorough.compression_ratio_ / quick.compression_ratio_
        if growth > 1.02 or error_of(x, [None, *quick.factors_]) > bound:
            wrong[name] = round(growth, 3)
    return wrong


def error_of(x, factors):
    """Measured here, so that a fit cannot vouch for itself."""
    return oracles.csa_error(x[None], factors)


def swept(x, ranks, **options):
    """The errors of `tucker` and, where it leaves the samples alone, of CSA."""
    errors = [error_of(x, ml.tucker(x, ranks, **options).factors)]
    if ranks[0] is None:
        errors.append(error_of(x, [None, *ml.CSA(ranks[1:], **options).fit(x).factors_]))
    return np.array(errors)


def hosvd_error(x, ranks):
    """The lesser of our default form's and a direct classic one's."""
    unfoldings = (oracles.flatten(x.astype(float), axis) for axis in range(x.ndim))
    classic = [
        rank and np.linalg.eigh(rows @ rows.T)[1][:, -rank:]
        for rows, rank in zip(unfoldings, ranks, strict=True)
    ]
    return min(error_of(x, classic), error_of(x, ml.hosvd(x, ranks).factors))


@threadpool_limits.wrap(1)
def misses(seeds, case=case):
    """The cases that end above an HOSVD, and those over 1.001 times the sweeps' own limit."""
    above_hosvd, short_of_the_limit = {}, {}
    for name, x, ranks in map(case, seeds):
        rounding = 1e-6 if x.itemsize < 8 else 1e-12
        error = swept(x, ranks).max() - rounding
        if error > (bound := hosvd_error(x, ranks)):
            above_hosvd[name] = float(error / bound)
        limit = error_of(x, ml.tucker(x.astype(float), ranks, tol=0, max_iter=2000).factors)
        if error > 1.001 * limit:
            short_of_the_limit[name] = float(error / limit)
    return above_hosvd, short_of_the_limit


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The sweeps had not settled")
    count = int(sys.argv[1]) if sys.argv[1:] else 500
    parts, failed = sys.argv[2:] or ["floats", "integers", "pilots", "searches"], False
    for part in parts:
        if part == "searches":
            print(f"With tiny pilots, too large or too coarse: {oversized(range(count))}.")
            continue
        if part == "pilots":
            above, short = misled(range(count)), {}
        else:
            with integers_at_any_size() if part == "integers" else nullcontext():
                above, short = misses(range(count), in_bytes if part == "integers" else case)
        print(
            f"{part}, of {count}: above an HOSVD {above}; short of the limit {short}.", flush=True
        )
        failed |= bool(above) or len(short) > count // 100
    sys.exit(failed)
