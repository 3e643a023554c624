"""Enrolled people: their prepared samples, a matcher fitted to them, and a threshold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any, Generic, TypeVar

import numpy as np

from multilinear.engine.arrays import Array, Shape
from multilinear.engine.sources.source import Source
from multilinear.errors import MultilinearError, require_consistent
from multilinear.io.labels import Classes, normal_form, one_spelling
from multilinear.recognition.calibrate import Calibration, calibrate, check_rate
from multilinear.recognition.match import Enrolled, Level, Match, Matcher, Scores, matches
from multilinear.recognition.pipeline import METHODS, method_named
from multilinear.recognition.prepare import require_room, roughness, working_samples
from multilinear.subspaces.reducer import check_samples
from multilinear.subspaces.scale import SHORTEST_FLAT_IMAGE, check_scale, is_image

SomeMatcher = TypeVar("SomeMatcher", bound=Matcher)
Conditions = Mapping[str, Sequence[Level] | Array]


@dataclass(frozen=True, eq=False)
class Roster:
    """Everything that was enrolled: all that a refit needs."""

    #: Small grey images, or flat rows.
    samples: Array
    classes: Classes
    groups: Array
    names: tuple[str | None, ...]
    conditions: dict[str, tuple[Level, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        count, groups = len(self.names), self.groups
        require_consistent(self.samples.dtype.kind == "f" and len(self.samples) == count, "samples")
        require_consistent(groups.dtype.kind == "i" and groups.shape == (count,), "groups")
        require_consistent(all(len(v) == count for v in self.conditions.values()), "conditions")
        classes = range(len(self.classes.values))
        require_consistent(np.array_equal(np.unique(groups), classes), "classes")

    @classmethod
    def of(
        cls,
        samples: Array,
        labels: Array,
        names: Sequence[str | None] | None = None,
        conditions: Conditions | None = None,
    ) -> "Roster":
        classes, groups = np.unique(one_spelling(labels), return_inverse=True)
        given = (conditions or {}).items()
        columns = {name: tuple(one_spelling(np.asarray(v)).tolist()) for name, v in given}
        if any(len(column) != len(samples) for column in columns.values()):
            raise MultilinearError(f"Each condition needs {len(samples)} values, one per sample.")
        names = tuple(names or [None] * len(samples))
        return cls(samples, Classes.of(classes), groups, names, columns)

    @property
    def labels(self) -> Array:
        return np.asarray(self.classes.to_array()[self.groups])

    def enrolled(self, features: Array) -> Enrolled:
        conditions = {name: np.array(values) for name, values in self.conditions.items()}
        return Enrolled(features, self.groups, conditions, self.samples.shape[1:])

    def only(self, rows: Array) -> "Roster":
        conditions = {name: np.array(values)[rows] for name, values in self.conditions.items()}
        names = [self.names[row] for row in rows]
        return Roster.of(self.samples[rows], self.labels[rows], names, conditions)

    def joined(self, new: "Roster") -> "Roster":
        """Both rosters, without any new image that its person already has."""
        if isinstance(self.classes.values[0], str) != isinstance(new.classes.values[0], str):
            raise MultilinearError(
                f"The gallery's labels are like {self.classes.values[0]!r}, so "
                f"{new.classes.values[0]!r} cannot join them. Use text or numbers throughout."
            )
        if self.conditions and set(new.conditions) != set(self.conditions):
            raise MultilinearError(
                f"The gallery's images have the conditions {', '.join(self.conditions)}. Give the "
                "new ones the same, with `conditions`."
            )
        labels, samples = np.append(self.labels, new.labels), np.vstack([self.samples, new.samples])
        conditions = {name: old + new.conditions[name] for name, old in self.conditions.items()}
        both = Roster.of(samples, labels, self.names + new.names, conditions)
        old = np.arange(len(self.samples))
        # Taken from `both`, where each name has one spelling.
        mine, labels = both.only(old), both.labels[len(old) :]
        groups = np.searchsorted(mine.classes.to_array(), labels)
        repeated = np.isin(labels, mine.labels) & mine.holds(new.samples, groups, tolerance=1e-4)
        return both.only(np.append(old, len(old) + np.flatnonzero(~repeated)))

    def shared(self) -> Array:
        """Whether each image is also enrolled under another label."""
        rows = self.samples.reshape(len(self.samples), -1)
        # Copies differ by rounding at most, so they sort close together along any direction.
        direction = np.random.default_rng(0).standard_normal(rows.shape[1]).astype(rows.dtype)
        order, shared = np.argsort(rows @ direction), np.zeros(len(rows), bool)
        for gap in (1, 2, 3):
            for one, other in zip(order, order[gap:], strict=False):
                if self.groups[one] != self.groups[other]:
                    shared[[one, other]] |= np.allclose(rows[one], rows[other], 1e-4, 0)
        return shared

    def holds(self, samples: Array, groups: Array, tolerance: float) -> Array:
        """Whether each sample is within `tolerance` standard deviations of one of its class."""

        def is_copy(sample: Array, group: int) -> bool:
            gaps = (self.samples[self.groups == group] - sample).reshape(-1, sample.size)
            return bool((np.square(gaps).mean(axis=1) <= tolerance**2 * sample.var()).any())

        return np.array([is_copy(*pair) for pair in zip(samples, groups, strict=True)])


@dataclass(frozen=True, eq=False)
class Gallery(Generic[SomeMatcher]):
    method: str
    #: Of the samples as they are given, before they are made small and grey.
    sample_shape: Shape
    roster: Roster
    matcher: SomeMatcher
    calibration: Calibration
    #: An image rougher than this is noise. None where the samples are not images.
    roughest: float | None

    def __post_init__(self) -> None:
        require_consistent(self.method in METHODS, "method")

    def identify(self, source: Source) -> list[Match]:
        """Take each sample through the steps of the method."""
        check_samples(source.shape, self.sample_shape)
        self.check_scale(source)
        method, found = METHODS[self.method], []
        for samples in method.prepare(source):
            features = method.describe(samples)
            scores = self.matcher.match(features)
            accepted = self.accepts(scores, samples)
            found += matches(scores, accepted, self.roster.classes.values, self.roster.names)
        return found

    def verify(self, stored_numbers: int) -> None:
        """Refuse a gallery whose parts do not fit together, as one from a file may not."""
        roster, shape, method = self.roster, self.sample_shape, METHODS[self.method]
        prepared = method.size_for(shape) or (prod(shape),)
        require_consistent(roster.samples.shape[1:] == prepared, "samples")
        require_consistent((self.roughest is not None) == is_image(shape), "roughest")
        # Before any scoring: np.bincount writes out of bounds on the largest integer.
        groups = getattr(self.matcher, "groups", roster.groups)
        require_consistent(np.array_equal(groups, roster.groups), "groups")
        probe = method.describe(roster.samples[:1])
        self.matcher.verify(probe, len(roster.classes.values), len(roster.names))

    @staticmethod
    def of_method(name: str) -> Any:
        """The type of that method's galleries, or None if there is no such method."""
        return Gallery[METHODS[name].matcher] if name in METHODS else None  # type: ignore[misc]

    @property
    def options(self) -> dict[str, Any]:
        """The `Recognizer` parameters that give this gallery."""
        return {"method": self.method, "false_accept_rate": self.calibration.false_accept_rate}

    @cached_property
    def _scale(self) -> tuple[Array, float]:
        return self.roster.samples.mean(axis=0), float(self.roster.samples.max())

    def check_scale(self, source: Source) -> None:
        """Refuse samples on another scale, unless the method is invariant to it."""
        invariant = METHODS[self.method].scale_invariant
        if invariant == "never" or (invariant == "on images" and not is_image(self.sample_shape)):
            check_scale(source, *self._scale)

    def accepts(self, scores: Scores, samples: Array) -> Array:
        """Whether each probe reaches the threshold, and is neither blank nor noise."""
        threshold, accepted = self.calibration.threshold, np.zeros(len(samples), bool)
        if threshold is not None:
            accepted = scores.values.max(axis=1) >= threshold
        if not self.calibration.calibrated:
            accepted |= self.roster.holds(samples, scores.values.argmax(axis=1), tolerance=0.05)
        if self.roughest is not None:
            rough = roughness(samples)
            accepted &= (rough > 0) & (rough <= self.roughest)
        elif samples.shape[1] >= SHORTEST_FLAT_IMAGE:
            accepted &= np.ptp(samples, axis=1) > 0
        return accepted

    def with_more(self, new: Roster, rate: float | None = None) -> "Gallery[Matcher]":
        self.check_scale(Source(new.samples))
        return self._refitted(self.roster.joined(new), rate)

    def without(self, label: object) -> "Gallery[Matcher]":
        # An older file may hold one person under several spellings.
        values, person = [normal_form(v) for v in self.roster.classes.values], normal_form(label)
        if person not in values:
            raise MultilinearError(f"Nobody named {label!r} is among the {len(values)} enrolled.")
        if len(set(values)) <= METHODS[self.method].min_people:
            raise MultilinearError(
                f"Without {label!r} too few people would be left for a gallery. Delete it instead."
            )
        rows = np.flatnonzero([values[group] != person for group in self.roster.groups])
        return self._refitted(self.roster.only(rows), None)

    def _refitted(self, roster: Roster, rate: float | None) -> "Gallery[Matcher]":
        rate = self.calibration.false_accept_rate if rate is None else rate
        return fit_gallery(self.method, self.sample_shape, roster, rate)

    def summary(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "people": len(self.roster.classes.values),
            "n_samples": len(self.roster.samples),
            "sample_shape": self.sample_shape,
            "labels": self.roster.classes.values,
            "false_accept_rate": self.calibration.false_accept_rate,
            "threshold": self.calibration.threshold,
            "calibrated": self.calibration.calibrated,
            "note": self.calibration.note,
        }


def roster_for(
    method: str,
    source: Source,
    labels: Array,
    names: Sequence[str] | None = None,
    conditions: Conditions | None = None,
) -> Roster:
    """The labelled samples as `method` prepares them, with their conditions if it uses those."""
    steps, shape = method_named(method), source.shape[1:]
    require_room(source.shape[0], prod((size := steps.size_for(shape)) or shape))
    conditions = conditions if steps.uses_conditions else None
    return Roster.of(working_samples(source, size), labels, names, conditions)


def fit_gallery(
    name: str, sample_shape: Shape, roster: Roster, rate: float, features: Array | None = None
) -> Gallery[Matcher]:
    """Fit the matcher and calibrate it. Give the roster's `features` if they are known."""
    method, rate = method_named(name), check_rate(rate)
    enrolled = roster.enrolled(method.describe(roster.samples) if features is None else features)
    matcher = method.fit(enrolled)
    calibration, roughest = calibrate(method, matcher, enrolled, rate, roster.shared()), None
    if len(enrolled.sample_shape) == 2:
        rough = roughness(roster.samples)
        # A frame of noise that was enrolled by mistake must not excuse all noise.
        most = float(rough[rough <= max(0.5, 4 * np.median(rough))].max())
        roughest = max(1.01 * most, min(2.5 * most, 1 + most / 2))
    return Gallery(name, sample_shape, roster, matcher, calibration, roughest)
