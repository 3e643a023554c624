"""Make a gallery from labelled images, add to one, and take a person out of one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from multilinear.engine.arrays import Array, Shape
from multilinear.engine.sources.source import Source
from multilinear.errors import MultilinearError
from multilinear.faces.finder import CERTAIN, CLEAR
from multilinear.faces.proposals import opencv_profile_cascade
from multilinear.io.dataset import Dataset
from multilinear.io.labels import normal_form
from multilinear.recognition.calibrate import calibrate, check_rate
from multilinear.recognition.crowd import Crowd, chosen_teachers, is_crowd
from multilinear.recognition.framing import (
    Find,
    Framing,
    Known,
    framing_of,
    is_fit_to_enrol,
    sightings,
)
from multilinear.recognition.gallery import Gallery
from multilinear.recognition.pipeline import METHODS, method_named
from multilinear.recognition.prepare import require_room, roughness, working_samples
from multilinear.recognition.roster import Conditions, Roster
from multilinear.subspaces.reducer import check_samples

#: A crowd is refitted once it could have this many times the teachers that it has.
OUTGROWN = 1.25
#: It keeps its threshold until it has grown by this factor, which raises false accepts as little.
RECALIBRATED = 1.02


@dataclass(frozen=True)
class Passed:
    """The scenes of one enrolment that did not show exactly one clear face."""

    #: Left out.
    no_face: list[str] = field(default_factory=list)
    several_faces: list[str] = field(default_factory=list)
    #: Enrolled, as one face was much larger than the others.
    largest_of_several: list[str] = field(default_factory=list)
    #: The labels of which no image was enrolled.
    people_left_out: list[Any] = field(default_factory=list)

    @property
    def advice(self) -> str | None:
        if self.no_face and opencv_profile_cascade() is None:
            return (
                "Faces in full profile are found only if OpenCV, with its cascades, is installed."
            )
        return None


def new_gallery(
    data: Dataset, method: str, rate: float, find: Find = "auto", label: str | None = None
) -> tuple[Gallery[Any], Passed]:
    rate, _ = check_rate(rate), method_named(method)
    known: Known = {}
    framing = framing_of(data, find, method, known)
    roster, shape, passed = _intake(data, method, framing, label, known)
    return replace(fit_gallery(method, shape, roster, rate, framing), find=find), passed


def extended_gallery(
    gallery: Gallery[Any], data: Dataset, rate: float | None, label: str | None = None
) -> tuple[Gallery[Any], Passed]:
    if not gallery.framing.is_scenes:
        check_samples(data.samples.shape, gallery.sample_shape)
        # A roster holds floats, which no longer show the depth that they came in.
        gallery.check_scale(data.samples)
    new, _, passed = _intake(data, gallery.method, gallery.framing, label, {})
    gallery.check_scale(Source(new.samples))
    everybody = np.arange(len(gallery.roster.names))
    return _edited(gallery, gallery.roster.joined(new), everybody, rate), passed


def gallery_without(gallery: Gallery[Any], label: object) -> Gallery[Any]:
    # An older file may hold one person under several spellings.
    roster, person = gallery.roster, normal_form(label)
    values = [normal_form(value) for value in roster.classes.values]
    if person not in values:
        raise MultilinearError(f"Nobody named {label!r} is among the {len(values)} enrolled.")
    if len(set(values)) <= METHODS[gallery.method].min_people:
        raise MultilinearError(
            f"Without {label!r} too few people would be left for a gallery. Delete it instead."
        )
    rows = np.flatnonzero([values[group] != person for group in roster.groups])
    return _edited(gallery, roster.only(rows), rows, None)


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
    name: str,
    sample_shape: Shape,
    roster: Roster,
    rate: float,
    framing: Framing,
    known: Callable[[Array], Array] | None = None,
) -> Gallery[Any]:
    """Fit the matcher and calibrate it. `known` gives the features of rows, if they are known."""
    steps, teachers = framing.steps(name, len(roster.classes.values)), None
    if is_crowd(name, roster):
        crowd, teachers = Crowd(steps, roster, known), chosen_teachers(roster.groups)
        matcher: Any = crowd.fitted(teachers)
        calibration = crowd.calibration(matcher, teachers, rate)
        if known is None:
            calibration = crowd.checked(matcher, calibration, np.arange(len(roster.names)))
    else:
        enrolled = roster.enrolled(
            known(np.arange(len(roster.names))) if known else steps.describe(roster.samples)
        )
        matcher = steps.fit(enrolled)
        calibration = calibrate(steps, matcher, enrolled, rate, roster.shared())
    roughest = _roughest(roster.samples if teachers is None else roster.samples[teachers], framing)
    return Gallery(
        name, sample_shape, roster, matcher, calibration, roughest, "auto", framing, teachers
    )


def _edited(old: Gallery[Any], roster: Roster, kept: Array, rate: float | None) -> Gallery[Any]:
    """The gallery of `roster`, which starts with the rows `kept` of the old one."""
    rate = check_rate(old.calibration.false_accept_rate if rate is None else rate)
    if (
        old.teachers is None
        or not is_crowd(old.method, roster)
        # The whitening holds a trace of each teacher, so forgetting one takes a refit.
        or not np.isin(old.teachers, kept).all()
        or len(chosen_teachers(roster.groups)) > OUTGROWN * len(old.teachers)
    ):
        refitted = fit_gallery(old.method, old.sample_shape, roster, rate, old.framing)
        return replace(refitted, find=old.find)
    crowd, groups = Crowd(old.steps, roster), roster.groups
    is_changed = np.isin(groups, groups[len(kept) :])
    same, teachers = np.flatnonzero(~is_changed), np.searchsorted(kept, old.teachers)
    matcher = crowd.edited(old.matcher, kept[same], same)
    # Earlier conflicts are checked again, since their rows may have moved.
    is_changed[: len(kept)] |= np.isin(kept, [c.row for c in old.calibration.conflicts])
    calibration = replace(old.calibration, conflicts=())
    if (
        len(kept) < len(old.roster.names)
        or len(groups) > RECALIBRATED * calibration.images
        or rate != calibration.false_accept_rate
    ):
        calibration = crowd.calibration(matcher, teachers, rate)
    calibration = crowd.checked(matcher, calibration, np.flatnonzero(is_changed))
    return replace(old, roster=roster, matcher=matcher, calibration=calibration, teachers=teachers)


def _intake(
    data: Dataset, method: str, framing: Framing, label: str | None, known: Known
) -> tuple[Roster, Shape, Passed]:
    """The roster of `data`, and the shape of the samples that it was prepared from."""
    if not framing.is_scenes:
        source, labels = data.samples, _labels(data, label)
        roster = roster_for(method, source, labels, data.names, data.conditions)
        return roster, source.shape[1:], Passed()
    if not data.options.get("skip_unreadable"):
        _labels(data, label)  # A fault in these should not wait for the search.
    seen, labels = sightings(data, known=known), _labels(data, label)
    names = np.array(data.names or [f"image {index}" for index in range(len(seen))], object)
    is_fit = np.array([is_fit_to_enrol(faces) for faces in seen])
    counts = np.array([sum(face.evidence >= CLEAR for face in faces) for faces in seen])
    # A small thing that only may be a face is not worth a mention.
    has_rival = np.array([any(face.evidence >= CERTAIN for face in faces[1:]) for faces in seen])
    passed = Passed(
        names[counts == 0].tolist(),
        names[~is_fit & (counts > 1)].tolist(),
        names[is_fit & has_rival].tolist(),
        np.setdiff1d(labels, labels[is_fit]).tolist(),
    )
    if not is_fit.any():
        found = "several faces of about one size" if counts[0] else "no clear face"
        raise MultilinearError(
            f"No image shows one clear face; {names[0]} shows {found}. {passed.advice or ''}"
        )
    faces = np.stack([seen[row][0].pixels for row in np.flatnonzero(is_fit)])
    conditions = {name: values[is_fit] for name, values in data.conditions.items()}
    roster = roster_for(method, Source(faces), labels[is_fit], names[is_fit].tolist(), conditions)
    return roster, faces.shape[1:], passed


def _labels(data: Dataset, label: str | None) -> Array:
    if label is None:
        return data.labels(" If all are of one person, enrol them with `label='NAME'`.")
    if not label.strip():
        raise MultilinearError("`label` needs a name.")
    return np.full(data.count, label)


def _roughest(samples: Array, framing: Framing) -> float | None:
    if samples.ndim != 3:
        return None
    if framing.is_scenes:
        return 2.0  # That of pure noise, in which no face is found anyway.
    rough = roughness(samples)
    # A frame of noise that was enrolled by mistake must not excuse all noise.
    most = float(rough[rough <= max(0.5, 4 * np.median(rough))].max())
    return max(1.01 * most, min(2.5 * most, 1 + most / 2))
