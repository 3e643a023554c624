"""The step "calibrate": the score below which a probe is unknown, from enrolled images alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Literal

import numpy as np

from multilinear.engine.arrays import Array
from multilinear.engine.progress import quiet, stage
from multilinear.engine.threads import run_all
from multilinear.errors import MultilinearError
from multilinear.recognition.conflicts import Conflict, Trials, conflicts_among
from multilinear.recognition.match import Enrolled, Matcher, positions_in_class
from multilinear.recognition.pipeline import Method, Strangers

FEWEST_PEOPLE, FEW_PEOPLE, FOLDS = 3, 8, 20
#: On a gallery of more images than this, refits are slow, and this many people are enough.
LARGE_GALLERY, ENOUGH_PEOPLE = 600, 40
#: Look-alikes give strangers' scores a heavier tail than the bound assumes, so it aims lower.
SAFETY = 2 / 3
PRIOR_DEGREES_OF_FREEDOM = 30
#: Fits run side by side, since an eigen-solve uses one core, on so many bytes of features in all.
SIDE_BY_SIDE = 120_000_000


@dataclass(frozen=True)
class Calibration:
    #: None where no score is trusted.
    threshold: float | None
    false_accept_rate: float
    #: How many people stood in for strangers.
    held_out: int
    #: What is accepted instead, where they were too few to calibrate on.
    fallback: Literal["typical images", "copies"] | None = None
    #: The images that seem to be filed under the wrong label. They took no part.
    conflicts: tuple[Conflict, ...] = ()
    #: In a crowd, how many images it had when the threshold was set.
    images: int = 0

    def __post_init__(self) -> None:
        check_rate(self.false_accept_rate)

    @property
    def calibrated(self) -> bool:
        return self.fallback is None

    def given(self, threshold: float | None) -> "Calibration":
        """This or, with a `threshold` that was set by hand, one that accepts by that alone."""
        return self if threshold is None else replace(self, threshold=threshold, fallback=None)

    @property
    def note(self) -> str | None:
        if self.calibrated:
            return None
        kind = "near copies of enrolled images" if self.threshold is None else "very close matches"
        return (
            "The gallery is too small or too uneven to calibrate a false-accept rate of "
            f"{self.false_accept_rate:g}, so only {kind} are accepted. "
            "More people or classes would help."
        )


def check_rate(rate: object) -> float:
    if not (isinstance(rate, Real) and 0 < float(rate) < 1):
        raise MultilinearError(
            f"`false_accept_rate` must lie between 0 and 1 (0.01 is 1%), not {rate!r}."
        )
    return float(rate)


def calibrate(
    method: Method, matcher: Matcher, enrolled: Enrolled, rate: float, shared: Array
) -> Calibration:
    """A matcher scores its own training people too well, so whole people are held out in turn.

    Images that are `shared` between labels cannot stand in for strangers, and are left out.
    """
    rows = np.flatnonzero(~shared | shared.all())
    trials, conflicts = Trials.none(), []
    usable = enrolled if len(rows) == len(shared) else enrolled.subset(rows)
    short = replace(usable, features=method.shortened(usable.features, usable.sample_shape))
    if usable.n_classes >= (2 if method.strangers else FEWEST_PEOPLE):
        with stage("Calibrating"):
            trials = _held_out(method, short, _people_folds(usable)).of_rows(rows)
        conflicts = conflicts_in(
            method, trials, enrolled.groups, enrolled.features.__getitem__, rate
        )
        trials = trials.without(conflicts, enrolled.groups)
    people, strangers = enrolled.groups[trials.rows], trials.scores
    bound = stranger_bound(method, strangers, people, rate)
    found = Calibration(bound, rate, len(np.unique(people)), None, tuple(conflicts))
    if method.strangers:
        return found
    # A bound that no new image of an enrolled person reaches says that too little was learnt.
    folds = _image_folds(usable) if method.cosine and 1 < usable.n_classes < FEW_PEOPLE else []
    if folds:
        genuine = _held_out(method, short, folds).scores
        if bound > genuine.max():
            threshold = max(np.median(genuine), (genuine.max() + strangers.max(initial=0)) / 2)
            return replace(found, threshold=float(threshold), fallback="typical images")
    elif bound >= np.median(matcher.match(usable.features[:256]).values.max(axis=1)):
        if len(strangers) * rate < 2:
            return replace(found, threshold=None, fallback="copies")
        # With few classes but many images, a quantile of their scores can serve instead.
        threshold = np.quantile(strangers, 1 - rate / 2)
        return replace(found, threshold=float(threshold), fallback="typical images")
    return found


def conflicts_in(
    method: Method,
    trials: Trials,
    groups: Array,
    features_of: Callable[[Array], Array],
    rate: float,
) -> list[Conflict]:
    # That of a gallery of one person, which is infinite without a prior.
    bound = stranger_bound(method, np.empty(0), np.empty(0, int), min(rate, 0.01))
    return conflicts_among(trials, groups, features_of, bool(method.strangers), bound)


def stranger_bound(method: Method, scores: Array, people: Array, rate: float) -> float:
    """The score that strangers exceed at `rate`, from the best scores of `people` who stood in."""
    prior = method.strangers
    if prior is None and len(np.unique(people)) < FEWEST_PEOPLE:
        return np.inf
    if not method.cosine:
        return prediction_bound(scores, people, SAFETY * rate)
    # Cosines near 0 are skewed; their square roots are close to normal.
    offset = prior.offset if prior else 0.0
    roots = np.sqrt((scores + offset).clip(0))
    return max(0.0, prediction_bound(roots, people, SAFETY * rate, prior)) ** 2 - offset


def _people_folds(enrolled: Enrolled) -> list[Array]:
    count = enrolled.n_classes
    most = FOLDS if count <= ENOUGH_PEOPLE else FOLDS // 2
    folds = np.array_split(np.random.default_rng(0).permutation(count), min(count, most))
    if len(enrolled.groups) > LARGE_GALLERY:
        folds = folds[: -(-ENOUGH_PEOPLE // len(folds[0]))]
    return [np.isin(enrolled.groups, fold) for fold in folds]


def _image_folds(enrolled: Enrolled) -> list[Array]:
    """Each holds out some images of everybody who has more than one."""
    places = positions_in_class(enrolled.groups) % 4
    spare = np.bincount(enrolled.groups)[enrolled.groups] > 1
    return [(places == place) & spare for place in np.unique(places[spare])]


def _held_out(method: Method, enrolled: Enrolled, folds: list[Array]) -> Trials:
    """Each fold's images against a matcher that is fitted to the rest."""

    def tried(held: Array) -> Trials:
        with quiet():
            rest = enrolled.subset(~held)
            values = method.fit(rest).match(enrolled.features[held]).values
        members = np.flatnonzero(~held)[np.unique(rest.groups, return_index=True)[1]]
        return Trials(np.flatnonzero(held), values.max(axis=1), members[values.argmax(axis=1)])

    parts: list[Trials] = []
    run_all(tried, folds, parts.append, fits_at_once(enrolled.features))
    return Trials.joined(parts)


def fits_at_once(features: Array) -> int:
    return max(1, min(4, SIDE_BY_SIDE // features.nbytes))


def prediction_bound(
    scores: Array, people: Array, rate: float, prior: Strangers | None = None
) -> float:
    """The score that a new image of a new person exceeds with probability `rate`.

    One person's images are alike, so the spread between people rests on few degrees of freedom
    and the spread within them on many. Satterthwaite's rule combines the two. People count half,
    since look-alikes score high against each other and so come in pairs. A `prior` is
    pooled with them as so many more people.
    """
    from scipy.special import stdtrit

    _, person, sizes = np.unique(people, return_inverse=True, return_counts=True)
    mean, variance, degrees_of_freedom, count = 0.0, 0.0, 0.0, len(sizes)
    if count > 1:
        means = np.bincount(person, scores) / sizes
        between = means.var(ddof=1) * (1 + 1 / count)
        within = np.mean(np.square(scores - means[person]))
        mean, variance = means.mean(), between + within
        doubt = 2 * between**2 / (count - 1) + within**2 / max(1, len(scores) - count)
        degrees_of_freedom = variance**2 / doubt if doubt else np.inf
    if prior:
        own = max(0, count - 1) / (max(0, count - 1) + prior.people)
        mean = own * mean + (1 - own) * prior.mean
        variance = own * variance + (1 - own) * prior.spread**2
        degrees_of_freedom += PRIOR_DEGREES_OF_FREEDOM
    return float(mean + stdtrit(degrees_of_freedom, 1 - rate) * np.sqrt(variance))
