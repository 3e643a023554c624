"""Measure methods side by side, on images and on people that they have not seen."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import sqrt
from typing import Any, Literal

import numpy as np

from multilinear.engine.arrays import Array, to_host
from multilinear.engine.blocks import Blocking
from multilinear.engine.data import sample_axes
from multilinear.engine.progress import quiet, stage, ticker
from multilinear.engine.ranks import is_count
from multilinear.engine.sources.source import Source
from multilinear.errors import MultilinearError
from multilinear.io.labels import class_indices
from multilinear.recognition.calibrate import FEWEST_PEOPLE, check_rate
from multilinear.recognition.gallery import Roster, fit_gallery, roster_for
from multilinear.recognition.pipeline import method_named

FACE_METHODS = ("auto", "fisherfaces", "eigenfaces", "csa", "tensorfaces")
#: How many times half of the people are enrolled, and the other half play strangers.
OPEN_SET_ROUNDS = 4

Split = Literal["cv", "first", "loo"]


@dataclass(frozen=True, eq=False)
class OpenSet:
    """One method's answers when half of the people are strangers. Arrays have an entry per probe.

    Attributes
    ----------
    scores : ndarray
        The best candidate's score.
    known, right, accepted : ndarray of bool
        Whether the person is enrolled, is the best candidate, and was given a name.
    """

    scores: Array
    known: Array
    right: Array
    accepted: Array

    @property
    def false_accepts(self) -> float:
        """The share of strangers' images that were given a name."""
        return float(self.accepted[~self.known].mean())

    @property
    def named(self) -> float:
        """The share of enrolled people's images that were given the right one."""
        return float((self.accepted & self.right)[self.known].mean())

    def curve(self) -> tuple[Array, Array]:
        """`false_accepts` and `named` at every threshold."""
        order = np.argsort(-self.scores)
        known = self.known[order]
        return np.cumsum(~known) / np.sum(~known), np.cumsum(self.right[order]) / np.sum(known)


@dataclass(frozen=True, eq=False)
class Result:
    """One method's answers on held-out samples. Arrays have an entry per probe.

    Attributes
    ----------
    probes, matched : ndarray of int
        The probe's index among the samples, and that of the enrolled sample behind its guess.
    ranks : ndarray of int
        The place of the true class among the candidates, from 1.
    truths, guesses : ndarray
        The true label, and the best candidate's.
    open_set : OpenSet or None
        None where there are too few people for some to be strangers.
    """

    probes: Array
    ranks: Array
    truths: Array
    guesses: Array
    matched: Array
    open_set: OpenSet | None

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.ranks == 1))

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval. It takes probes as independent, so it is on the narrow side."""
        count, share, z = len(self.ranks), self.accuracy, 1.959964
        middle = (share + z**2 / (2 * count)) / (1 + z**2 / count)
        reach = z * sqrt(share * (1 - share) / count + (z / (2 * count)) ** 2) / (1 + z**2 / count)
        return max(0.0, middle - reach), min(1.0, middle + reach)

    def summary(self) -> dict[str, Any]:
        wrong = self.ranks > 1
        pairs = Counter(zip(self.truths[wrong].tolist(), self.guesses[wrong].tolist(), strict=True))
        return {
            "accuracy": self.accuracy,
            "interval": self.interval,
            "errors": int(wrong.sum()),
            "false_accepts": self.open_set and self.open_set.false_accepts,
            "known_named": self.open_set and self.open_set.named,
            "confusions": [
                {"label": label, "taken_for": guess, "count": count}
                for (label, guess), count in pairs.most_common()
            ],
        }


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What `evaluate` returns.

    Attributes
    ----------
    results : dict of str to Result
        By the name of the method.
    split : {"cv", "first", "loo"}
    n_classes, n_samples, duplicates : int
        A duplicate is a copy of an earlier sample, and stayed on the same side of every split.
    """

    results: dict[str, Result]
    split: Split
    n_classes: int
    n_samples: int
    duplicates: int

    def summary(self) -> dict[str, Any]:
        return {
            "n_samples": self.n_samples,
            "classes": self.n_classes,
            "split": self.split,
            "n_tested": len(next(iter(self.results.values())).probes),
            "duplicates": self.duplicates,
            "methods": [{"method": name, **r.summary()} for name, r in self.results.items()],
        }


def evaluate_methods(
    source: Source,
    labels: Array,
    conditions: Mapping[str, Array] | None = None,
    *,
    methods: Sequence[str] = FACE_METHODS,
    split: Split = "cv",
    folds: int = 5,
    train: int = 5,
    false_accept_rate: float = 0.01,
) -> Evaluation:
    """`multilinear.evaluate` describes the options."""
    rate, (classes, groups, _) = check_rate(false_accept_rate), class_indices(labels)
    chosen = {name: method_named(name) for name in methods}
    results, pictures = {}, picture_ids(source)
    masks = held_out_masks(groups, pictures, split, folds, train)
    for name, method in chosen.items():
        roster = roster_for(name, source, labels, None, conditions)
        features = method.describe(roster.samples)
        with stage(f"Evaluating {name}"):
            probes, ranks, guesses, matched = _closed_set(name, roster, features, masks)
            open_set = _open_set(name, roster, features, masks, pictures, rate)
        results[name] = Result(probes, ranks, labels[probes], classes[guesses], matched, open_set)
    duplicates = len(pictures) - len(np.unique(pictures))
    return Evaluation(results, split, len(classes), len(labels), duplicates)


def _closed_set(name: str, roster: Roster, features: Array, masks: list[Array]) -> list[Array]:
    enrolled, rounds, tick = roster.enrolled(features), [], ticker(len(masks))
    for mask in masks:
        probes, training = np.flatnonzero(mask), np.flatnonzero(~mask)
        with quiet():
            scores = method_named(name).fit(enrolled.subset(training)).match(features[probes])
        ranking = np.argsort(-scores.values, kind="stable")
        guesses, ranks = ranking[:, 0], 1 + (ranking == roster.groups[probes, None]).argmax(axis=1)
        rows = scores.sources[np.arange(len(probes)), guesses]
        first_of_class = np.unique(roster.groups[training], return_index=True)[1]
        matched = training[np.where(rows >= 0, rows, first_of_class[guesses])]
        rounds.append((probes, ranks, guesses, matched))
        tick()
    return [np.concatenate(column) for column in zip(*rounds, strict=True)]


def _open_set(
    name: str, roster: Roster, features: Array, masks: list[Array], pictures: Array, rate: float
) -> OpenSet | None:
    count, groups = len(roster.classes.values), roster.groups
    if count < 2 * FEWEST_PEOPLE - 1:
        return None
    # Leaving one image out would leave next to no known probes.
    masks = masks if len(masks) <= 20 else [np.any(masks[start::5], axis=0) for start in range(5)]
    rounds, rng, tick = [], np.random.default_rng(0), ticker(OPEN_SET_ROUNDS)
    for number in range(OPEN_SET_ROUNDS):
        people = rng.permutation(count)[: (count + 1) // 2]
        rows = np.flatnonzero(np.isin(groups, people) & ~masks[number % len(masks)])
        probes, present = ~np.isin(pictures, pictures[rows]), np.unique(groups[rows])
        if len(present) < FEWEST_PEOPLE:
            continue
        with quiet():
            gallery = fit_gallery(name, (), roster.only(rows), rate, features[rows])
            scores = gallery.matcher.match(features[probes])
        right = present[scores.values.argmax(axis=1)] == groups[probes]
        known, accepted = np.isin(groups, present), gallery.accepts(scores, roster.samples[probes])
        rounds.append((scores.values.max(axis=1), known[probes], right, accepted))
        tick()
    columns = [np.concatenate(column) for column in zip(*rounds, strict=True)]
    return OpenSet(*columns) if rounds and 0 < columns[1].mean() < 1 else None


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
        raise MultilinearError(f"`split` must be 'cv', 'first' or 'loo', not {split!r}.")
    if not (is_count(folds) and folds > 1 and is_count(train)):
        raise MultilinearError(
            f"`folds` must be 2 or more and `train` 1 or more, not {folds!r} and {train!r}."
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
