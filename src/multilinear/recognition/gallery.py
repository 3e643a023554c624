"""Enrolled people, and the answers that they give to probes."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any, Generic, TypeVar

import numpy as np

from multilinear.engine.arrays import SINGLE, Array, Shape, spread
from multilinear.engine.sources.source import Source
from multilinear.errors import MultilinearError, require_consistent
from multilinear.faces import refine
from multilinear.faces.finder import LIKELY
from multilinear.io.dataset import Dataset
from multilinear.recognition.calibrate import Calibration
from multilinear.recognition.framing import Find, Framing, Sighting, sightings
from multilinear.recognition.match import (
    NO_FACE,
    NOT_A_PICTURE,
    TOO_FAR,
    Match,
    Matcher,
    Scores,
    matches,
)
from multilinear.recognition.pipeline import FACE_SIDE, METHODS, Method
from multilinear.recognition.prepare import roughness
from multilinear.recognition.roster import Roster
from multilinear.subspaces.reducer import check_samples
from multilinear.subspaces.scale import SHORTEST_FLAT_IMAGE, check_scale, is_image

SomeMatcher = TypeVar("SomeMatcher", bound=Matcher)

#: Probes are aligned to a subspace of this rank, which is taken from this many enrolled faces.
ALIGNMENT_RANK, ALIGNMENT_FACES = 24, 128


@dataclass(frozen=True, eq=False)
class Gallery(Generic[SomeMatcher]):
    method: str
    #: Of the samples before they are made small and grey: as given, or as cut from scenes.
    sample_shape: Shape
    roster: Roster
    matcher: SomeMatcher
    calibration: Calibration
    #: An image rougher than this is noise. None where the samples are not images.
    roughest: float | None
    find: Find = "auto"
    framing: Framing = field(default_factory=Framing)
    #: In a large gallery, the rows that the whitening was learnt from. Otherwise all were used.
    teachers: Array | None = None

    def __post_init__(self) -> None:
        require_consistent(self.method in METHODS, "method")

    @property
    def steps(self) -> Method:
        return self.framing.steps(self.method, len(self.roster.classes.values))

    def identify(self, data: Dataset, threshold: float | None = None) -> list[Match]:
        """One match for each sample. A `threshold` replaces the calibrated one."""
        rule = self.calibration.given(threshold)
        if not self.framing.is_scenes:
            return self._matches(data.samples, rule)
        return [found[0] for found in self._in_scenes(self._sightings(data), rule)]

    def identify_faces(self, data: Dataset, threshold: float | None = None) -> list[list[Match]]:
        """For each image, a match for each face from left to right, or one that says "no face"."""
        if not self.framing.is_scenes:
            raise MultilinearError(
                "This gallery matches whole images, so it cannot tell the faces in one apart. "
                "Enrol the images again with `find='face'`."
            )
        seen = sightings(data, self._face_subspace, bystanders=True)
        in_order = [sorted(faces, key=lambda face: face.box) for faces in seen]
        return self._in_scenes(in_order, self.calibration.given(threshold))

    def features(self, data: Dataset) -> Array:
        """What the matcher compares, as a row for each sample, or NaN where no face was found."""
        if not self.framing.is_scenes:
            return self._compared(data.samples)
        seen = self._sightings(data)
        is_found = [found[0].box is not None for found in self._in_scenes(seen, self.calibration)]
        faces = [faces[0].pixels if faces else self.roster.samples[0] for faces in seen]
        return np.where(np.c_[is_found], self._compared(Source(np.stack(faces))), np.nan)

    def _sightings(self, data: Dataset) -> list[list[Sighting]]:
        return [faces[:1] for faces in sightings(data, self._face_subspace)]

    @cached_property
    def _face_subspace(self) -> Array:
        faces = self.roster.samples[spread(len(self.roster.samples), ALIGNMENT_FACES)]
        step = FACE_SIDE // refine.SIDE
        cuts = faces.reshape(-1, refine.SIDE, step, refine.SIDE, step).mean((2, 4), dtype=SINGLE)
        return refine.subspace_of(cuts, ALIGNMENT_RANK)

    def _in_scenes(self, seen: list[list[Sighting]], rule: Calibration) -> list[list[Match]]:
        cuts = [face.pixels for faces in seen for face in faces]
        found = iter(self._matches(Source(np.stack(cuts)), rule) if cuts else ())
        answers = []
        for faces in seen:
            pairs = zip(faces, found, strict=False)
            sure = [replace(m, box=face.box) for face, m in pairs if self._is_face(face, m)]
            answers.append(
                sure or [Match(None, -np.inf, [], threshold=rule.threshold, reason=NO_FACE)]
            )
        return answers

    def _is_face(self, face: Sighting, match: Match) -> bool:
        """A faint one counts only if it is recognised. Clutter scores well below any stranger."""
        least = self.calibration.threshold if self.method == "auto" else None
        return face.evidence >= LIKELY or (least is not None and match.score >= least)

    def _described(self, source: Source) -> Iterator[tuple[Array, Array]]:
        """The prepared samples and their features, a batch at a time."""
        check_samples(source.shape, self.sample_shape)
        self.check_scale(source)
        steps = self.steps
        return ((samples, steps.describe(samples)) for samples in steps.prepare(source))

    def _compared(self, source: Source) -> Array:
        return np.vstack([self.matcher.compared(rows) for _, rows in self._described(source)])

    def _matches(self, source: Source, rule: Calibration) -> list[Match]:
        roster, found = self.roster, []
        for samples, features in self._described(source):
            scores = self.matcher.match(features)
            reasons = self.refusals(scores, samples, rule)
            found += matches(scores, reasons, rule.threshold, roster.classes.values, roster.names)
        return found

    def refusals(self, scores: Scores, samples: Array, rule: Calibration) -> list[str | None]:
        """Why each probe gets no name, or None if it gets one."""
        close = scores.values.max(axis=1) >= (np.inf if rule.threshold is None else rule.threshold)
        if not rule.calibrated:
            close |= self.roster.holds(samples, scores.values.argmax(axis=1), tolerance=0.05)
        is_picture = np.ones(len(samples), bool)
        if self.roughest is not None:
            rough = roughness(samples)
            is_picture = (rough > 0) & (rough <= self.roughest)
        elif samples.shape[1] >= SHORTEST_FLAT_IMAGE:
            is_picture = np.ptp(samples, axis=1) > 0
        return [
            NOT_A_PICTURE if not picture else None if near else TOO_FAR
            for picture, near in zip(is_picture, close, strict=True)
        ]

    @cached_property
    def _scale(self) -> tuple[Array, float]:
        return self.roster.samples.mean(axis=0), float(self.roster.samples.max())

    def check_scale(self, source: Source) -> None:
        """Refuse samples on another scale, unless the method is invariant to it."""
        invariant = METHODS[self.method].scale_invariant
        if invariant == "never" or (invariant == "on images" and not is_image(self.sample_shape)):
            check_scale(source, *self._scale)

    def verify(self, stored_numbers: int) -> None:
        """Refuse a gallery whose parts do not fit together, as one from a file may not."""
        roster, shape, steps, teachers = self.roster, self.sample_shape, self.steps, self.teachers
        prepared, rows = steps.size_for(shape) or (prod(shape),), range(len(roster.names))
        require_consistent(roster.samples.shape[1:] == prepared, "samples")
        require_consistent((self.roughest is not None) == is_image(shape), "roughest")
        require_consistent(not self.framing.is_scenes or shape == (FACE_SIDE,) * 2, "framing")
        require_consistent(self.framing.face is None or is_image(shape), "framing")
        conflicts = self.calibration.conflicts
        require_consistent(
            all(c.row in rows and c.resembles in rows for c in conflicts), "conflicts"
        )
        if teachers is not None:
            is_list = self.method == "auto" and teachers.ndim == 1 and teachers.dtype.kind == "i"
            require_consistent(is_list and bool(np.isin(teachers, rows).all()), "teachers")
        # Before any scoring: np.bincount writes out of bounds on the largest integer.
        groups = getattr(self.matcher, "groups", roster.groups)
        require_consistent(np.array_equal(groups, roster.groups), "groups")
        probe = steps.describe(roster.samples[:1])
        self.matcher.verify(probe, len(roster.classes.values), len(roster.names))

    @staticmethod
    def of_method(name: str) -> Any:
        """The type of that method's galleries, or None if there is no such method."""
        return Gallery[METHODS[name].matcher] if name in METHODS else None  # type: ignore[misc]

    @property
    def options(self) -> dict[str, Any]:
        """The `Recognizer` parameters that give this gallery."""
        rate = self.calibration.false_accept_rate
        return {"method": self.method, "false_accept_rate": rate, "find": self.find}

    @property
    def conflicts(self) -> list[dict[str, Any]]:
        """Each image that seems to be misfiled, its label, and the person whom it resembles."""
        roster = self.roster
        labels = [roster.classes.values[group] for group in roster.groups]
        return [
            {"image": roster.place(c.row), "label": labels[c.row], "resembles": labels[c.resembles]}
            for c in self.calibration.conflicts
        ]

    def summary(self) -> dict[str, Any]:
        return {
            "method": self.method,
            **self.framing.summary(),
            "people": len(self.roster.classes.values),
            "n_samples": len(self.roster.samples),
            "sample_shape": self.sample_shape,
            "labels": self.roster.classes.values,
            "false_accept_rate": self.calibration.false_accept_rate,
            "threshold": self.calibration.threshold,
            "calibrated": self.calibration.calibrated,
            "note": self.calibration.note,
            "conflicts": self.conflicts,
        }
