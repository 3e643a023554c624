"""The step "match": what every matcher provides, and the answer for one probe."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from multilinear.engine.arrays import Array, Shape
from multilinear.engine.threads import run_map
from multilinear.errors import FileFormatError, MultilinearError, require_consistent
from multilinear.faces.picture import Box

CANDIDATES = 5
NO_FACE, TOO_FAR, NOT_A_PICTURE = "no face found", "below the threshold", "blank or noise"

#: A value of a condition, such as a pose.
Level = bool | int | float | str


class Candidate(TypedDict):
    """One of the people closest to a probe, as a dict.

    Attributes
    ----------
    label, score : object, float
        The person, and how close they are. Higher is closer.
    source_name : str or None
        The name of that person's closest enrolled image, where there is one.
    """

    label: Any
    score: float
    source_name: str | None


@dataclass(frozen=True)
class Match:
    """The answer for one probe.

    Attributes
    ----------
    label : object
        The best candidate's label, or None for somebody who is not enrolled.
    score : float
        The best candidate's score. Higher is closer.
    candidates : list of Candidate
        Up to five people, closest first, whether or not the first was accepted. Where no face was
        found there are none, and the score is minus infinity.
    condition : dict or None
        For TensorFaces, the condition under which the best candidate matched.
    box : (left, top, width, height) or None
        Where the face is, in pixels of the upright image, if the gallery is of scenes.
    threshold : float or None
        The least score that is accepted, or None where only near copies are.
    reason : str or None
        Why the label is None: "no face found", "below the threshold", or "blank or noise".
    """

    label: Any
    score: float
    candidates: list[Candidate]
    condition: dict[str, Level] | None = None
    box: Box | None = None
    threshold: float | None = None
    reason: str | None = None

    def __repr__(self) -> str:
        answer = f"unknown ({self.reason})" if self.label is None else repr(self.label)
        closest = (f"{c['label']!r} {c['score']:.3g}" for c in self.candidates[:3])
        facts = {
            "scores": ", ".join(closest),
            "threshold": self.threshold is not None and f"{self.threshold:.3g}",
            "box": self.box and tuple(self.box),
            "condition": self.condition,
        }
        return f"<Match {'; '.join([answer, *(f'{k} {v}' for k, v in facts.items() if v)])}>"


@dataclass(frozen=True, eq=False)
class Enrolled:
    """What a matcher is fitted to: rows of features, and the class and conditions of each."""

    features: Array
    #: Class indices from 0, with none unused.
    groups: Array
    conditions: dict[str, Array]
    #: Of the prepared samples that the features describe.
    sample_shape: Shape

    @property
    def n_classes(self) -> int:
        return int(self.groups.max()) + 1

    def subset(self, rows: Array) -> "Enrolled":
        groups = np.unique(self.groups[rows], return_inverse=True)[1]
        conditions = {name: values[rows] for name, values in self.conditions.items()}
        return Enrolled(self.features[rows], groups, conditions, self.sample_shape)


@dataclass(frozen=True, eq=False)
class Scores:
    #: (probes, classes): the scores, higher being closer, and the enrolled row behind each, or -1.
    values: Array
    sources: Array
    #: Per probe, the condition of its best match, for the methods that model conditions.
    conditions: list[dict[str, Level]] | None = None

    def __post_init__(self) -> None:
        if np.isnan(self.values).any():
            raise MultilinearError("The scores overflow: the samples' scale is not the model's.")


class Matcher(ABC):
    """A fitted method. Subclasses are frozen dataclasses, and are stored in galleries."""

    @abstractmethod
    def scores(self, features: Array) -> Scores: ...

    def compared(self, features: Array) -> Array:
        """The features in the space where they are compared."""
        return features

    def match(self, features: Array) -> Scores:
        """`scores`, in threads and in bounded memory."""
        parts = run_map(self.scores, np.array_split(features, -(-len(features) // 128)))
        values, rows = np.vstack([p.values for p in parts]), np.vstack([p.sources for p in parts])
        return Scores(values, rows, [c for part in parts for c in part.conditions or ()] or None)

    def verify(self, probe: Array, n_classes: int, n_enrolled: int) -> None:
        """Scoring one probe shows whether this takes its features and gives that many classes."""
        try:
            scores = self.scores(probe)
        except ValueError as error:
            raise FileFormatError("its matcher does not fit its samples") from error
        require_consistent(scores.values.shape == (1, n_classes), "classes")


def positions_in_class(groups: Array) -> Array:
    """Each row's place among the rows of its class."""
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
    positions = np.empty(len(order), int)
    positions[order] = np.arange(len(order)) - (sizes.cumsum() - sizes).repeat(sizes)
    return positions


def best_per_class(values: Array, groups: Array) -> Scores:
    """From a score per enrolled row to each class's best."""
    sizes, order = np.bincount(groups), np.argsort(groups, kind="stable")
    starts, ordered = sizes.cumsum() - sizes, values[:, order]
    best = np.maximum.reduceat(ordered, starts, axis=1)
    rows = np.where(ordered == best.repeat(sizes, axis=1), order, len(order))
    return Scores(best, np.minimum.reduceat(rows, starts, axis=1))


def matches(
    scores: Scores,
    reasons: Sequence[str | None],
    threshold: float | None,
    labels: Sequence[object],
    names: Sequence[str | None],
) -> list[Match]:
    """A probe with a reason to refuse it gets no label."""
    found = []
    for index, ranking in enumerate(np.argsort(-scores.values, kind="stable")[:, :CANDIDATES]):
        values, rows = scores.values[index, ranking].tolist(), scores.sources[index, ranking]
        candidates: list[Candidate] = [
            {"label": labels[i], "score": value, "source_name": names[row] if row >= 0 else None}
            for i, value, row in zip(ranking, values, rows, strict=True)
        ]
        label = None if (reason := reasons[index]) else candidates[0]["label"]
        condition = None if scores.conditions is None else scores.conditions[index]
        found.append(Match(label, values[0], candidates, condition, None, threshold, reason))
    return found
