"""Divide labelled samples into training and test parts. Copies of a picture stay together."""

import hashlib
from typing import Literal

import numpy as np

from multilinear.algebra.backend import to_host
from multilinear.algebra.ranks import is_count
from multilinear.algebra.types import Array
from multilinear.errors import MultilinearError
from multilinear.solvers.data import sample_axes
from multilinear.sources.blocks import Blocking
from multilinear.sources.source import Source

Split = Literal["cv", "first", "loo"]


def picture_ids(source: Source) -> Array:
    """For each sample, the index of the first one with the same values."""
    digests: list[bytes] = []
    source.scan(
        lambda block, _: [hashlib.sha256(sample.tobytes()).digest() for sample in to_host(block)],
        Blocking(sample_axes(source.shape)),
        digests.extend,
    )
    first: dict[bytes, int] = {}
    return np.array([first.setdefault(digest, index) for index, digest in enumerate(digests)])


def held_out_masks(
    groups: Array, pictures: Array, split: Split, folds: int, train: int
) -> list[Array]:
    """One mask of test samples per round. Every class keeps a picture to train on."""
    if split not in ("cv", "first", "loo"):
        raise MultilinearError(f"split must be 'cv', 'first' or 'loo', not {split!r}.")
    if not (is_count(folds) and folds > 1 and is_count(train)):
        raise MultilinearError(
            f"Give 2 or more folds and 1 or more training images, not {folds!r} and {train!r}."
        )
    members = [np.flatnonzero(groups == group) for group in range(groups.max() + 1)]
    distinct = [np.unique(pictures[rows]) for rows in members]
    if split == "first":
        masks = [~np.isin(pictures, pictures[np.concatenate([rows[:train] for rows in members])])]
    else:
        rng = np.random.default_rng(0)
        # Dealing each class's shuffled pictures in turn spreads every class over the folds.
        dealt = np.concatenate([rng.permutation(own) for own in distinct])
        dealt = dealt[np.sort(np.unique(dealt, return_index=True)[1])]
        rounds = len(dealt) if split == "loo" else folds
        masks = [np.isin(pictures, dealt[start::rounds]) for start in range(rounds)]
        for mask in masks:
            for group in np.flatnonzero(np.bincount(groups[~mask], minlength=len(members)) == 0):
                mask &= pictures != distinct[group][0]
    masks = [mask for mask in masks if mask.any()]
    if not masks:
        raise MultilinearError(
            "No image is left to test on: some class needs more different images than are used "
            "for training."
        )
    return masks
