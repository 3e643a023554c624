"""The answer for one probe."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from multilinear.algebra.types import Array
from multilinear.recognition.matcher import Scores

CANDIDATES = 5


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
