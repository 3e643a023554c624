"""The step "calibrate": the score below which a probe is unknown, from enrolled images alone."""

from dataclasses import dataclass
from numbers import Real
from typing import Literal

import numpy as np

from multilinear.engine.arrays import Array
from multilinear.engine.progress import quiet, stage
from multilinear.engine.threads import run_all
from multilinear.errors import MultilinearError
from multilinear.recognition.match import Enrolled, Matcher, positions_in_class
from multilinear.recognition.pipeline import Method

FEWEST_PEOPLE, FEW_PEOPLE, FOLDS = 3, 8, 20
#: On a gallery of more images than this, refits are slow, and this many people are enough.
LARGE_GALLERY, ENOUGH_PEOPLE = 600, 40
#: Look-alikes give strangers' scores a heavier tail than the bound assumes, so it aims lower.
SAFETY = 2 / 3
#: Fits to fewer bytes of features than this run side by side, since an eigen-solve uses one core.
SMALL_FIT = 30_000_000


@dataclass(frozen=True)
class Calibration:
    #: None where no score is trusted.
    threshold: float | None
    false_accept_rate: float
    #: How many people stood in for strangers.
    held_out: int
    #: What is accepted instead, where they were too few to calibrate on.
    fallback: Literal["typical images", "copies"] | None = None

    def __post_init__(self) -> None:
        check_rate(self.false_accept_rate)

    @property
    def calibrated(self) -> bool:
        return self.fallback is None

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
    if shared.any() and not shared.all():
        enrolled = enrolled.subset(~shared)
    bound, held_out, strangers = _stranger_bound(method, enrolled, rate)
    # A bound that no new image of an enrolled person reaches says that too little was learnt.
    folds = _image_folds(enrolled) if method.cosine and 1 < enrolled.n_classes < FEW_PEOPLE else []
    if folds:
        genuine = _top_scores(method, enrolled, folds)[0]
        if bound > genuine.max():
            threshold = max(np.median(genuine), (genuine.max() + strangers.max(initial=0)) / 2)
            return Calibration(float(threshold), rate, held_out, "typical images")
    elif bound >= np.median(matcher.match(enrolled.features[:256]).values.max(axis=1)):
        if len(strangers) * rate < 2:
            return Calibration(None, rate, held_out, "copies")
        # With few classes but many images, a quantile of their scores can serve instead.
        threshold = np.quantile(strangers, 1 - rate / 2)
        return Calibration(float(threshold), rate, held_out, "typical images")
    return Calibration(bound, rate, held_out)


def _stranger_bound(method: Method, enrolled: Enrolled, rate: float) -> tuple[float, int, Array]:
    """The score that strangers exceed at `rate`, how many people stood in, and their scores."""
    if enrolled.n_classes < FEWEST_PEOPLE:
        return np.inf, 0, np.empty(0)
    with stage("Calibrating"):
        scores, people = _top_scores(method, enrolled, _people_folds(enrolled))
    if method.cosine:
        # Cosines near 0 are skewed; their square roots are close to normal.
        bound = max(0.0, prediction_bound(np.sqrt(scores.clip(0)), people, SAFETY * rate)) ** 2
    else:
        bound = prediction_bound(scores, people, SAFETY * rate)
    return bound, len(np.unique(people)), scores


def _people_folds(enrolled: Enrolled) -> list[Array]:
    count = enrolled.n_classes
    folds = np.array_split(np.random.default_rng(0).permutation(count), min(count, FOLDS))
    if len(enrolled.groups) > LARGE_GALLERY:
        folds = folds[: -(-ENOUGH_PEOPLE // len(folds[0]))]
    return [np.isin(enrolled.groups, fold) for fold in folds]


def _image_folds(enrolled: Enrolled) -> list[Array]:
    """Each holds out some images of everybody who has more than one."""
    places = positions_in_class(enrolled.groups) % 4
    spare = np.bincount(enrolled.groups)[enrolled.groups] > 1
    return [(places == place) & spare for place in np.unique(places[spare])]


def _top_scores(method: Method, enrolled: Enrolled, folds: list[Array]) -> tuple[Array, Array]:
    """The top scores of each fold's images against the rest, and whose images they are."""

    def top_scores(held: Array) -> Array:
        with quiet():
            matcher = method.fit(enrolled.subset(~held))
            return np.asarray(matcher.match(enrolled.features[held]).values.max(axis=1))

    scores: list[Array] = []
    run_all(top_scores, folds, scores.append, 4 if enrolled.features.nbytes < SMALL_FIT else 1)
    return np.concatenate(scores), np.concatenate([enrolled.groups[held] for held in folds])


def prediction_bound(scores: Array, people: Array, rate: float) -> float:
    """The score that a new image of a new person exceeds with probability `rate`.

    One person's images are alike, so the spread between people rests on few degrees of freedom
    and the spread within them on many. Satterthwaite's rule combines the two. People count half,
    since look-alikes score high against each other and so come in pairs.
    """
    from scipy.special import stdtrit

    _, person, sizes = np.unique(people, return_inverse=True, return_counts=True)
    means = np.bincount(person, scores) / sizes
    between = means.var(ddof=1) * (1 + 1 / len(means))
    within = np.mean(np.square(scores - means[person]))
    if between + within == 0:
        return float(means.mean())
    variance = 2 * between**2 / (len(means) - 1) + within**2 / max(1, len(scores) - len(means))
    degrees_of_freedom = (between + within) ** 2 / variance
    return float(means.mean() + stdtrit(degrees_of_freedom, 1 - rate) * np.sqrt(between + within))
