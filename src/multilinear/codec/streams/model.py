"""What all the streams of a tensor share: weights that predict magnitudes, and token counts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from multilinear.codec.streams.symbols import (
    CONTEXTS,
    FEATURE_BITS,
    FEATURES,
    FIRST_LENGTH,
    KINDS,
    LENGTH,
    PRECISION,
    SCALES,
    TOKENS,
    WEIGHT_BITS,
)
from multilinear.engine.arrays import Array

#: A kind with fewer non-zero examples than this takes the common weights, which cost no bytes.
FEWEST_EXAMPLES = 80
#: The counts that can be stored: three to an octave.
_COUNTS = np.array([0, *sorted({size << n >> 2 for n in range(38) for size in (4, 5, 6)})])
MOST_BYTES = KINDS * FEATURES + CONTEXTS * (1 + TOKENS)


@dataclass(frozen=True, eq=False)
class Model:
    #: Bytes: the weights' square roots by kind and feature, and indices into `_COUNTS` by context.
    roots: Array
    ranks: Array

    @classmethod
    def of(cls, roots: Array, counts: Array) -> Self:
        ranks = np.searchsorted(np.sqrt(_COUNTS[1:] * _COUNTS[:-1].astype(float)), counts)
        return cls(roots, ranks.astype(np.uint8))

    @cached_property
    def starts(self) -> Array:
        """Each context's cumulative frequencies, which always end at 2 ** PRECISION."""
        counts, total = _COUNTS[self.ranks], 1 << PRECISION
        shares = counts * (total - TOKENS) // np.maximum(counts.sum(axis=1, keepdims=True), 1)
        shares += counts > 0
        shares[np.arange(CONTEXTS), shares.argmax(axis=1)] += total - shares.sum(axis=1)
        starts = np.zeros((CONTEXTS, TOKENS + 1), np.int32)
        starts[:, 1:] = shares.cumsum(axis=1)
        return starts

    def to_bytes(self) -> bytes:
        is_used = np.logical_or.accumulate(self.ranks[:, ::-1] > 0, axis=1)[:, ::-1]
        # Neighbouring tokens have similar counts.
        changes = np.diff(self.ranks, axis=1, prepend=np.uint8(0))[is_used]
        return b"".join(map(bytes, (self.roots, is_used.sum(axis=1, dtype=np.uint8), changes)))

    @classmethod
    def from_bytes(cls, raw: Array) -> Self:
        """Bad bytes raise ValueError."""
        roots, used, changes = np.split(raw, np.cumsum([KINDS * FEATURES, CONTEXTS]))
        is_used = np.arange(TOKENS) < used.reshape(CONTEXTS, 1)
        ranks = np.zeros((CONTEXTS, TOKENS), np.uint8)
        ranks[is_used] = changes
        ranks = ranks.cumsum(axis=1, dtype=np.uint8) * is_used
        if ranks.max() >= len(_COUNTS):
            raise ValueError("a count is out of range")
        return cls(roots.reshape(KINDS, FEATURES), ranks)


def weights_of(roots: Array) -> Array:
    return np.asarray(np.square(roots, dtype=np.int64) * SCALES)


def bits_of(counts: Array) -> Array:
    """What each token would take, with its plain bits, whether or not it has been counted."""
    tokens, contexts = np.arange(TOKENS), np.arange(CONTEXTS)[:, None]
    # A context with few counts borrows from its neighbours, and from a falling prior.
    beside = np.roll(counts, 2, axis=0) + np.roll(counts, -2, axis=0)
    smoothed = (
        counts + 4 * beside / (beside.sum(axis=1, keepdims=True) + 1) + 0.5 / (1 + tokens) ** 2
    )
    plain = np.maximum(tokens // 4 - 1, 0) + (tokens > 0) * (contexts < FIRST_LENGTH)
    return np.asarray(plain - np.log2(smoothed / smoothed.sum(axis=1, keepdims=True)))


def fitted_roots(examples: Array) -> Array:
    """From rows of features, kind and magnitude."""
    kinds, sizes = examples[:, FEATURES], examples[:, FEATURES + 1].astype(float)
    features, weights = (
        examples[:, :FEATURES] * SCALES / (1 << FEATURE_BITS),
        np.zeros((KINDS, FEATURES)),
    )
    is_length = kinds // 2 == LENGTH
    for group, shared in ((is_length, slice(2)), (~is_length, slice(2, None))):
        weights[shared] = _fitted(features[group], sizes[group], np.full(FEATURES, 1 / FEATURES))
    for kind in np.flatnonzero(np.bincount(kinds[sizes > 0]) >= FEWEST_EXAMPLES):
        weights[kind] = _fitted(features[kinds == kind], sizes[kinds == kind], weights[kind])
    return np.rint(np.sqrt(weights * (1 << WEIGHT_BITS))).clip(0, 255).astype(np.uint8)


def _fitted(features: Array, sizes: Array, weights: Array) -> Array:
    """The non-negative weights under which geometric `sizes` are likeliest, by reweighting."""
    for _ in range(3):
        means = features @ weights + 0.01
        scaled = features.T / (means * (1 + means))
        gram, products = scaled @ features, scaled @ sizes
        weights, free = np.zeros(FEATURES), gram.diagonal() > 0
        while free.any():
            system = gram[free][:, free]
            weights[free] = np.linalg.solve(
                system * (1 + 1e-3 * np.eye(len(system))), products[free]
            )
            if weights.min() >= 0:
                break
            free &= weights > 0
            weights[~free] = 0
    return weights
