"""A gallery of many people, whose time and memory grow only in proportion to them.

The whitening is learnt from some of the people, the teachers. Everybody else is only placed under
it, so they can come and go without a refit, and can stand in for strangers as they are.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from multilinear.engine.arrays import Array, spread
from multilinear.engine.progress import quiet, stage, ticker
from multilinear.engine.threads import run_map
from multilinear.recognition.calibrate import (
    Calibration,
    conflicts_in,
    stranger_bound,
)
from multilinear.recognition.conflicts import Trials, conflicts_among
from multilinear.recognition.match import Enrolled
from multilinear.recognition.pipeline import Method
from multilinear.recognition.roster import Roster
from multilinear.recognition.whitened import Part, WhitenedMatcher

#: A gallery of more people than this, and of more images, is a crowd.
CROWD_PEOPLE, CROWD_IMAGES = 300, 600
#: So many people, who are not teachers, stand in for strangers.
STAND_INS = 100
MOST_TEACHERS, MOST_TEACHING_IMAGES = 500, 2000
#: The images of this many rows are described at a time, and as many at most stand in for strangers.
BATCH = 512


def is_crowd(method: str, roster: Roster) -> bool:
    people = len(roster.classes.values)
    return method == "auto" and people > CROWD_PEOPLE and len(roster.names) > CROWD_IMAGES


def chosen_teachers(groups: Array) -> Array:
    """The rows to learn from: some images of each of some people, leaving enough people out."""
    count = int(groups.max()) + 1
    people = np.random.default_rng(0).permutation(count)[: min(MOST_TEACHERS, count - STAND_INS)]
    rows = np.flatnonzero(np.isin(groups, people))
    return rows[spread(len(rows), MOST_TEACHING_IMAGES)]


@dataclass(frozen=True, eq=False)
class Crowd:
    steps: Method
    roster: Roster
    #: Gives the features of some rows, where they are already known.
    known: Callable[[Array], Array] | None = None

    def features_of(self, rows: Array) -> Array:
        if self.known is not None:
            return self.known(rows)
        with quiet():
            return self.steps.describe(self.roster.samples[rows])

    def fitted(self, teachers: Array) -> WhitenedMatcher:
        taught = self.steps.fit(self._enrolled(teachers))
        assert isinstance(taught, WhitenedMatcher)
        return self.edited(taught, np.empty(0, int), np.empty(0, int))

    def edited(self, matcher: WhitenedMatcher, theirs: Array, ours: Array) -> WhitenedMatcher:
        """`matcher`'s rows `theirs` become the rows `ours`. The other people are placed anew."""
        groups = self.roster.groups

        def parts() -> Iterator[Part]:
            if len(ours):
                yield matcher, theirs, ours
            for rows in self._batches(np.setdiff1d(np.arange(len(groups)), ours)):
                enrolled = self._enrolled(rows)
                yield (
                    matcher.for_people(enrolled.features, enrolled.groups),
                    np.arange(len(rows)),
                    rows,
                )

        with stage("Describing images"):
            return matcher.assembled(groups, parts())

    def calibration(self, matcher: WhitenedMatcher, teachers: Array, rate: float) -> Calibration:
        groups, shared = self.roster.groups, self.roster.shared()
        others = np.setdiff1d(groups, groups[teachers])
        rows = np.flatnonzero(np.isin(groups, others[spread(len(others), STAND_INS)]) & ~shared)
        trials = self._as_strangers(matcher, rows[spread(len(rows), BATCH)])
        trials = trials.only(~np.isin(groups[trials.closest], groups[shared]))
        conflicts = conflicts_in(self.steps, trials, groups, self.features_of, rate)
        trials = trials.without(conflicts, groups)
        people = groups[trials.rows]
        threshold = stranger_bound(self.steps, trials.scores, people, rate)
        if not np.isfinite(threshold):
            return Calibration(None, rate, 0, "copies")
        held_out = len(np.unique(people))
        return Calibration(threshold, rate, held_out, None, tuple(conflicts), len(groups))

    def checked(self, matcher: WhitenedMatcher, found: Calibration, rows: Array) -> Calibration:
        """`found`, with the conflicts among `rows` too: those that somebody else's name accepts."""
        if found.threshold is None:
            return found
        with stage("Checking the labels"):
            trials = self._as_strangers(matcher, rows)
        suspects, groups = trials.only(trials.scores > found.threshold), self.roster.groups
        is_aligned = bool(self.steps.strangers)
        more = conflicts_among(suspects, groups, self.features_of, is_aligned, found.threshold)
        by_row = {conflict.row: conflict for conflict in (*found.conflicts, *more)}
        return replace(found, conflicts=tuple(by_row[row] for row in sorted(by_row)))

    def _as_strangers(self, matcher: WhitenedMatcher, chosen: Array) -> Trials:
        groups = self.roster.groups
        members = np.unique(groups, return_index=True)[1]

        def tried(rows: Array) -> Trials:
            values = matcher.values(self.features_of(rows), absent=groups[rows])[0]
            return Trials(rows, values.max(axis=1), members[values.argmax(axis=1)])

        batches = [chosen[start : start + 64] for start in range(0, len(chosen), 64)]
        return Trials.joined(run_map(tried, batches))

    def _batches(self, rows: Array) -> Iterator[Array]:
        """About `BATCH` of `rows` at a time, with each person's together."""
        _, person, sizes = np.unique(
            self.roster.groups[rows], return_inverse=True, return_counts=True
        )
        numbers = (sizes.cumsum() // BATCH)[person]
        tick = ticker(len(distinct := np.unique(numbers)))
        for number in distinct:
            yield rows[numbers == number]
            tick()

    def _enrolled(self, rows: Array) -> Enrolled:
        groups = np.unique(self.roster.groups[rows], return_inverse=True)[1]
        return Enrolled(self.features_of(rows), groups, {}, self.roster.samples.shape[1:])
