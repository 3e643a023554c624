"""Measure methods side by side, on images and on people that they have not seen."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from multilinear.engine.arrays import SINGLE, Array, to_host
from multilinear.engine.blocks import Blocking
from multilinear.engine.data import sample_axes
from multilinear.engine.progress import quiet, stage
from multilinear.engine.ranks import is_count
from multilinear.engine.sources.source import Source
from multilinear.engine.threads import run_all
from multilinear.errors import MultilinearError
from multilinear.faces.finder import LIKELY
from multilinear.io.dataset import Dataset
from multilinear.io.labels import class_indices
from multilinear.recognition.calibrate import FEWEST_PEOPLE, check_rate, fits_at_once
from multilinear.recognition.crowd import BATCH, CROWD_PEOPLE, Crowd, chosen_teachers, is_crowd
from multilinear.recognition.enrolment import fit_gallery, roster_for
from multilinear.recognition.framing import (
    Find,
    Framing,
    Known,
    framing_of,
    is_fit_to_enrol,
    sightings,
)
from multilinear.recognition.match import Matcher
from multilinear.recognition.pipeline import FACE_SIDE, Method, method_named
from multilinear.recognition.prepare import PROBES_AT_ONCE
from multilinear.recognition.results import Evaluation, OpenSet, Result, Split
from multilinear.recognition.roster import Roster

FACE_METHODS = ("auto", "fisherfaces", "eigenfaces", "csa", "tensorfaces")
#: How many times half of the people are enrolled, and the other half play strangers.
OPEN_SET_ROUNDS = 4


@dataclass(frozen=True, eq=False)
class Intake:
    """The samples as a method takes them: whole, or as the face in each."""

    framing: Framing
    source: Source
    #: Whether each sample can be matched, and whether it can be enrolled.
    has_face: Array
    is_fit: Array


def default_methods(people: int) -> list[str]:
    """TensorFaces costs the cube of the number of people, so a crowd omits it."""
    return [name for name in FACE_METHODS if name != "tensorfaces" or people <= CROWD_PEOPLE]


def intakes_for(data: Dataset, methods: Sequence[str], find: Find) -> dict[str, Intake]:
    known: Known = {}
    framings = {name: framing_of(data, find, name, known) for name in methods if method_named(name)}
    intakes = {}
    if any(framing.is_scenes for framing in framings.values()):
        seen, blank = sightings(data, known=known), np.zeros((FACE_SIDE, FACE_SIDE), SINGLE)
        source = Source(np.stack([faces[0].pixels if faces else blank for faces in seen]))
        has_face = np.array([any(face.evidence >= LIKELY for face in faces) for faces in seen])
        is_fit = np.array([is_fit_to_enrol(faces) for faces in seen])
        intakes = {
            n: Intake(f, source, has_face, is_fit) for n, f in framings.items() if f.is_scenes
        }
    every = np.ones(data.count, bool)
    return {n: intakes.get(n) or Intake(f, data.samples, every, every) for n, f in framings.items()}


def evaluate_methods(
    intakes: Mapping[str, Intake],
    labels: Array,
    conditions: Mapping[str, Array] | None = None,
    *,
    split: Split = "cv",
    folds: int = 5,
    train: int = 5,
    false_accept_rate: float = 0.01,
) -> Evaluation:
    """`multilinear.evaluate` describes the options."""
    rate, (classes, groups, _) = check_rate(false_accept_rate), class_indices(labels)
    whole = min(intakes.values(), key=lambda intake: intake.framing.is_scenes)
    pictures = np.where(whole.has_face, picture_ids(whole.source), np.arange(len(labels)))
    masks, results = held_out_masks(groups, pictures, split, folds, train), {}
    prepared: dict[object, _Prepared] = {}
    for name, intake in intakes.items():
        steps = method_named(name)
        if (key := (intake.source, steps.size_for(intake.source.shape[1:]))) not in prepared:
            # Only the last is kept: the default methods that share their samples are neighbours.
            prepared = {key: _Prepared(roster_for(name, intake.source, labels).samples)}
        own = conditions if steps.uses_conditions else None
        roster = Roster.of(prepared[key].samples, labels, None, own)
        trial = _Trial(name, intake, roster, prepared[key])
        with stage(f"Evaluating {name}"):
            probes, ranks, guesses, matched = trial.closed_set(masks)
            open_set = trial.open_set(masks, pictures, rate)
        guessed = classes[guesses].astype(object if guesses.min() < 0 else classes.dtype)
        if guesses.min() < 0:
            guessed[guesses < 0] = None
        results[name] = Result(probes, ranks, labels[probes], guessed, matched, open_set)
    duplicates = len(pictures) - len(np.unique(pictures))
    return Evaluation(results, split, len(classes), len(labels), duplicates)


@dataclass(frozen=True, eq=False)
class _Prepared:
    """Samples at one size. Each is described once, for all the rounds and the methods."""

    samples: Array
    _described: dict[object, Array] = field(default_factory=dict)

    def features(self, steps: Method) -> Array:
        # Crops are described in one of two ways, by the number of people who are enrolled.
        describer = "as faces" if steps.strangers else steps.features
        if (key := (describer, steps.plain_features)) not in self._described:
            self._described[key] = self._describe(steps)
        return self._described[key]

    def _describe(self, steps: Method) -> Array:
        samples = self.samples
        if steps.features is None or samples.ndim == 2:
            return steps.shortened(steps.describe(samples), samples.shape[1:])
        # Half precision keeps a crowd within the budget, and moves its scores by about 1e-4.
        dtype = np.float16 if len(samples) > 2 * PROBES_AT_ONCE else SINGLE
        described = np.empty((len(samples), steps.describe(samples[:1]).size), dtype)
        for start in range(0, len(samples), BATCH):
            described[start : start + BATCH] = steps.describe(samples[start : start + BATCH])
        return steps.shortened(described, samples.shape[1:])


@dataclass(frozen=True, eq=False)
class _Trial:
    """One method on one collection."""

    name: str
    intake: Intake
    roster: Roster
    prepared: _Prepared

    def features(self, steps: Method, rows: Array) -> Array:
        features = self.prepared.features(steps)[rows]
        return features.astype(np.promote_types(features.dtype, SINGLE), copy=False)

    @property
    def _rounds_at_once(self) -> int:
        steps = self.intake.framing.steps(self.name, len(self.roster.classes.values))
        return fits_at_once(self.prepared.features(steps))

    def closed_set(self, masks: list[Array]) -> list[Array]:
        groups, rounds = self.roster.groups, list[tuple[Array, ...]]()

        def one_round(mask: Array) -> tuple[Array, ...]:
            probes, training = np.flatnonzero(mask), np.flatnonzero(~mask & self.intake.is_fit)
            if not len(training):
                raise MultilinearError("No image that is left to train on shows one clear face.")
            present, first_of_class = np.unique(groups[training], return_index=True)
            steps = self.intake.framing.steps(self.name, len(present))
            with quiet():
                scores = self._matcher(steps, training).match(self.features(steps, probes))
            best, found = scores.values.argmax(axis=1), self.intake.has_face[probes]
            rows = scores.sources[np.arange(len(probes)), best]
            matched = training[np.where(rows >= 0, rows, first_of_class[best])]
            ranks = _ranks(scores.values, np.searchsorted(present, groups[probes]))
            # With no face, or with none of their own enrolled, a probe's person comes after all.
            ranks[~(found & np.isin(groups[probes], present))] = groups.max() + 2
            return probes, ranks, np.where(found, present[best], -1), np.where(found, matched, -1)

        run_all(one_round, masks, rounds.append, self._rounds_at_once)
        return [np.concatenate(column) for column in zip(*rounds, strict=True)]

    def _matcher(self, steps: Method, rows: Array) -> Matcher:
        roster = self.roster.only(rows)
        if not is_crowd(self.name, roster):
            return steps.fit(roster.enrolled(self.features(steps, rows)))
        crowd = Crowd(steps, roster, lambda some: self.features(steps, rows[some]))
        return crowd.fitted(chosen_teachers(roster.groups))

    def open_set(self, masks: list[Array], pictures: Array, rate: float) -> OpenSet | None:
        count, groups = len(self.roster.classes.values), self.roster.groups
        if count < 2 * FEWEST_PEOPLE - 1:
            return None
        # Leaving one image out would leave next to no known probes.
        masks = (
            masks if len(masks) <= 20 else [np.any(masks[start::5], axis=0) for start in range(5)]
        )
        rng, rounds = np.random.default_rng(0), list[tuple[Array, ...]]()
        chosen = [rng.permutation(count)[: (count + 1) // 2] for _ in range(OPEN_SET_ROUNDS)]

        def one_round(number: int) -> list[tuple[Array, ...]]:
            training = np.isin(groups, chosen[number]) & ~masks[number % len(masks)]
            rows = np.flatnonzero(training & self.intake.is_fit)
            if len(np.unique(groups[rows])) < FEWEST_PEOPLE:
                return []
            return self._answers(rows, np.flatnonzero(~np.isin(pictures, pictures[training])), rate)

        run_all(one_round, range(OPEN_SET_ROUNDS), rounds.extend, self._rounds_at_once)
        columns = [np.concatenate(column) for column in zip(*rounds, strict=True)]
        return OpenSet(*columns) if rounds and 0 < columns[1].mean() < 1 else None

    def _answers(self, rows: Array, probes: Array, rate: float) -> list[tuple[Array, ...]]:
        """The columns of an `OpenSet` for a gallery of `rows`, in batches."""
        roster, framing = self.roster, self.intake.framing
        answers: list[tuple[Array, ...]] = []
        present = np.unique(roster.groups[rows])
        features = partial(self.features, framing.steps(self.name, len(present)))
        with quiet():
            enrolled = roster.only(rows)
            gallery = fit_gallery(
                self.name, (), enrolled, rate, framing, lambda r: features(rows[r])
            )
            for batch in np.array_split(probes, -(-len(probes) // BATCH) or 1):
                scores, found = gallery.matcher.match(features(batch)), self.intake.has_face[batch]
                right = present[scores.values.argmax(axis=1)] == roster.groups[batch]
                reasons = gallery.refusals(scores, roster.samples[batch], gallery.calibration)
                accepted = np.array([not why for why in reasons])
                best = np.where(found, scores.values.max(axis=1), -np.inf)
                answers.append(
                    (best, np.isin(roster.groups[batch], present), right & found, accepted & found)
                )
        return answers


def _ranks(values: Array, truths: Array) -> Array:
    """The place of each row's true column, from 1. Of equals, the first column comes first."""
    truths = truths.clip(max=values.shape[1] - 1)[:, None]
    own = np.take_along_axis(values, truths, axis=1)
    earlier = np.arange(values.shape[1]) < truths
    return np.asarray(1 + ((values > own) | ((values == own) & earlier)).sum(axis=1))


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
