"""What an evaluation found."""

from collections import Counter
from dataclasses import dataclass
from math import sqrt
from typing import Any, Literal

import numpy as np

from multilinear.engine.arrays import Array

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
        The true label, and the best candidate's. Where no face was found the guess is None, and
        `matched` is -1.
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

    def __repr__(self) -> str:
        interval = "{:.1%} to {:.1%}".format(*self.interval)
        return f"<Result: {self.accuracy:.1%} of {len(self.ranks)} right ({interval})>"

    def summary(self) -> dict[str, Any]:
        confused = (wrong := self.ranks > 1) & (self.matched >= 0)
        pairs = Counter(
            zip(self.truths[confused].tolist(), self.guesses[confused].tolist(), strict=True)
        )
        return {
            "accuracy": self.accuracy,
            "interval": self.interval,
            "errors": int(wrong.sum()),
            "no_face": int(np.sum(self.matched < 0)),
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

    def __repr__(self) -> str:
        shares = ", ".join(f"{name} {found.accuracy:.1%}" for name, found in self.results.items())
        tested = f"{self.n_samples} samples in {self.n_classes} classes, split {self.split!r}"
        return f"<Evaluation of {tested}; right: {shares}>"

    def summary(self) -> dict[str, Any]:
        return {
            "n_samples": self.n_samples,
            "classes": self.n_classes,
            "split": self.split,
            "n_tested": len(next(iter(self.results.values())).probes),
            "duplicates": self.duplicates,
            "methods": [{"method": name, **r.summary()} for name, r in self.results.items()],
        }
