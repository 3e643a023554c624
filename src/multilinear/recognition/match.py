"""What every matcher provides, and the answer for one probe."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

import numpy as np

from multilinear.engine.arrays import Array
from multilinear.engine.threads import run_map
from multilinear.errors import MultilinearError

CANDIDATES = 5


@dataclass(frozen=True, eq=False)
class Enrolled:
    """Feature rows, the class of each, and what is known of each one's conditions."""

    features: Array
    #: Indices from 0, with none unused.
    groups: Array
    conditions: dict[str, Array] = field(default_factory=dict)

    @property
    def n_classes(self) -> int:
        return int(self.groups.max()) + 1

    def subset(self, rows: Array) -> "Enrolled":
        groups = np.unique(self.groups[rows], return_inverse=True)[1]
        return Enrolled(
            self.features[rows], groups, {k: v[rows] for k, v in self.conditions.items()}
        )


@dataclass(frozen=True, eq=False)
class Scores:
    """(probes, classes): how close each is, higher being closer, and which enrolled row says so.

    The row is -1 where no single one does.
    """

    values: Array
    sources: Array
    #: Per probe, the condition of its best match, for the methods that model conditions.
    conditions: list[dict[str, Any]] | None = None

    def __post_init__(self) -> None:
        if np.isnan(self.values).any():
            raise MultilinearError(
                "The scores overflow: these samples are far from the scale of the model's."
            )


class Matcher(ABC):
    """A fitted method. Subclasses are frozen dataclasses, and are stored in galleries."""

    @abstractmethod
    def scores(self, features: Array) -> Scores: ...


def positions_in_class(groups: Array) -> Array:
    """Each row's place among the rows of its class."""
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
    positions = np.empty(len(order), int)
    positions[order] = np.arange(len(order)) - (sizes.cumsum() - sizes).repeat(sizes)
    return positions


def score_in_blocks(matcher: Matcher, features: Array) -> Scores:
    """`matcher.scores`, in threads and in bounded memory."""
    blocks = np.array_split(features, -(-len(features) // 128))
    parts = run_map(matcher.scores, blocks)
    conditions = [condition for part in parts for condition in part.conditions or ()]
    values, sources = np.vstack([p.values for p in parts]), np.vstack([p.sources for p in parts])
    return Scores(values, sources, conditions or None)


def best_per_class(values: Array, groups: Array) -> Scores:
    """From a score per enrolled row to each class's best."""
    sizes, order = np.bincount(groups), np.argsort(groups, kind="stable")
    starts, ordered = sizes.cumsum() - sizes, values[:, order]
    best = np.maximum.reduceat(ordered, starts, axis=1)
    rows = np.where(ordered == best.repeat(sizes, axis=1), order, len(order))
    return Scores(best, np.minimum.reduceat(rows, starts, axis=1))


class Candidate(TypedDict):
    label: Any
    score: float
    #: The name of that person's closest enrolled image, where there is one.
    source_name: str | None


@dataclass(frozen=True)
class Match:
    #: None for somebody who is not enrolled.
    label: Any
    #: The best candidate's. Higher is closer.
    score: float
    #: The closest people, best first, whether or not the best was accepted.
    candidates: list[Candidate]
    #: For TensorFaces, the best candidate's condition.
    condition: dict[str, Any] | None = None


def matches(
    scores: Scores, accepted: Array, labels: Sequence[Any], names: Sequence[str | None]
) -> list[Match]:
    found = []
    for index, ranking in enumerate(np.argsort(-scores.values, kind="stable")[:, :CANDIDATES]):
        values, rows = scores.values[index, ranking].tolist(), scores.sources[index, ranking]
        candidates = [
            Candidate(
                label=labels[person], score=value, source_name=names[row] if row >= 0 else None
            )
            for person, value, row in zip(ranking, values, rows, strict=True)
        ]
        label = candidates[0]["label"] if accepted[index] else None
        condition = None if scores.conditions is None else scores.conditions[index]
        found.append(Match(label, values[0], candidates, condition))
    return found
