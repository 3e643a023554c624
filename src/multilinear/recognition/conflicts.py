"""Find the images that are filed under the wrong person.

Such an image scores far too well as a stranger, and would raise the threshold for everybody. So
does a look-alike, which ought to. The difference is that a look-alike still resembles its own
person more than the other.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from multilinear.engine.arrays import Array, spread

#: A stranger's score is suspect from this many standard deviations above the median. Somebody's
#: only image has no others to differ from, and needs the second number.
FENCE, LONE_FENCE = 2.5, 7.0
#: A misfiled image's squared distance from the other person is under this share of that from the
#: nearest image of its own, since whole pictures differ most by their light.
NEARER = 0.5
#: Aligned faces differ most by their person, so their mean distances are compared.
NEARER_ALIGNED = 0.88
#: A person is represented by this many images at most.
MOST_IMAGES = 32


@dataclass(frozen=True)
class Conflict:
    #: The row of the image, and a row of the person whom it resembles.
    row: int
    resembles: int


@dataclass(frozen=True, eq=False)
class Trials:
    """Enrolled images, each tried as a stranger."""

    rows: Array
    #: The best score of each, and a row of the person who gave it.
    scores: Array
    closest: Array

    @classmethod
    def none(cls) -> "Trials":
        return cls(np.empty(0, int), np.empty(0), np.empty(0, int))

    @classmethod
    def joined(cls, parts: Sequence["Trials"]) -> "Trials":
        columns = zip(*(vars(part).values() for part in (cls.none(), *parts)), strict=True)
        return cls(*map(np.concatenate, columns))

    def only(self, chosen: Array) -> "Trials":
        return Trials(self.rows[chosen], self.scores[chosen], self.closest[chosen])

    def of_rows(self, rows: Array) -> "Trials":
        """Renumbered, from a subset of `rows` to the whole."""
        return Trials(rows[self.rows], self.scores, rows[self.closest])

    def without(self, conflicts: Sequence[Conflict], groups: Array) -> "Trials":
        """A misfiled image makes two people alike, so no score between them is a stranger's."""
        pairs = {frozenset(groups[[c.row, c.resembles]].tolist()) for c in conflicts}
        tried = np.stack([groups[self.rows], groups[self.closest]], axis=1).tolist()
        return self.only(np.array([frozenset(pair) not in pairs for pair in tried], bool))


def conflicts_among(
    trials: Trials,
    groups: Array,
    features_of: Callable[[Array], Array],
    is_aligned: bool,
    bound: float,
) -> list[Conflict]:
    """The images that score suspiciously well as somebody else, and are far nearer to that person.

    A score above `bound` is suspect whatever the others are, which helps where they are few.
    """

    @cache
    def images_of(person: int) -> tuple[Array, Array]:
        rows = np.flatnonzero(groups == person)
        return (rows := rows[spread(len(rows), MOST_IMAGES)]), features_of(rows)

    def distances(row: int, person: int) -> Array:
        rows, features = images_of(person)
        return np.asarray(np.square(features[rows != row] - probe).sum(axis=1))

    if not len(trials.rows):
        return []
    median, found = np.median(trials.scores), []
    deviation = 1.48 * np.median(np.abs(trials.scores - median))
    is_lone = np.bincount(groups)[groups[trials.rows]] == 1
    fences = np.minimum(
        median + np.where(is_lone, LONE_FENCE, FENCE) * deviation, np.where(is_lone, 2, 1) * bound
    )
    suspects = trials.only(trials.scores > fences)
    for row, closest in sorted(zip(suspects.rows.tolist(), suspects.closest.tolist(), strict=True)):
        probe = features_of(np.array([row]))
        own, other = distances(row, groups[row]), distances(row, groups[closest])
        if not len(own) or (
            other.mean() < NEARER_ALIGNED * own.mean()
            if is_aligned
            else np.median(other) < NEARER * own.min()
        ):
            found.append(Conflict(row, closest))
    return found
