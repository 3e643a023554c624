"""Choose the score below which a probe is unknown, from the enrolled images alone."""

from dataclasses import dataclass
from numbers import Real
from typing import Literal

import numpy as np

from multilinear.algebra.types import Array, Shape
from multilinear.errors import MultilinearError
from multilinear.recognition.matcher import Enrolled, Matcher, positions_in_class, score_in_blocks
from multilinear.recognition.methods import Method
from multilinear.sources.progress import quiet, stage, ticker

FEWEST_PEOPLE, FEW_PEOPLE, FOLDS = 3, 8, 20
#: On a gallery of more images than this, refits are slow, and this many people are enough.
LARGE_GALLERY, ENOUGH_PEOPLE = 600, 40
#: Look-alikes give strangers' scores a heavier tail than the bound assumes, so it aims lower.
SAFETY = 2 / 3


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
        accepted = (
            "near copies of the enrolled images" if self.threshold is None else "very close matches"
        )
        return (
            "The gallery is too small or too uneven to calibrate a false-accept rate of "
            f"{self.false_accept_rate:g}, so only {accepted} are accepted. "
            "More people or classes would help."
        )


def check_rate(rate: object) -> float:
    if not (isinstance(rate, Real) and 0 < float(rate) < 1):
        raise MultilinearError(
            f"The false-accept rate must lie between 0 and 1 (0.01 is 1%), not {rate!r}."
        )
    return float(rate)


def calibrate(
    method: Method, matcher: Matcher, enrolled: Enrolled, shape: Shape, rate: float, shared: Array
) -> Calibration:
    """A matcher flatters the people that it was trained on, so whole people are held out.

    Images that are `shared` between labels are no strangers to the rest, and do not count.
    """
    if shared.any() and not shared.all():
        enrolled = enrolled.subset(~shared)
    count, bound, held_out, strangers = enrolled.n_classes, np.inf, 0, np.empty(0)
    if count >= FEWEST_PEOPLE:
        with stage("Calibrating"):
            strangers, people = _top_scores(method, enrolled, shape, _people_folds(enrolled))
        held_out = len(np.unique(people))
        if method.cosine:
            # Cosines near 0 are skewed; their square roots are close to normal.
            roots = np.sqrt(strangers.clip(0))
            bound = max(0.0, prediction_bound(roots, people, SAFETY * rate)) ** 2
        else:
            bound = prediction_bound(strangers, people, SAFETY * rate)
    # A bound that no new image of an enrolled person reaches says that too little was learnt.
    folds = _image_folds(enrolled) if method.cosine and 1 < count < FEW_PEOPLE else []
    if folds:
        genuine = _top_scores(method, enrolled, shape, folds)[0]
        if bound > genuine.max():
            threshold = max(np.median(genuine), (genuine.max() + strangers.max(initial=0)) / 2)
            return Calibration(float(threshold), rate, held_out, "typical images")
    elif bound >= np.median(score_in_blocks(matcher, enrolled.features[:256]).values.max(axis=1)):
        if len(strangers) * rate >= 2:
            # Few classes, but images enough to read a threshold off their scores.
            return Calibration(
                float(np.quantile(strangers, 1 - rate / 2)), rate, held_out, "typical images"
            )
        return Calibration(None, rate, held_out, "copies")
    return Calibration(bound, rate, held_out)


def _people_folds(enrolled: Enrolled) -> list[Array]:
    count = enrolled.n_classes
    folds = np.array_split(np.random.default_rng(0).permutation(count), min(count, FOLDS))
    if len(enrolled.groups) > LARGE_GALLERY:
        folds = folds[: -(-ENOUGH_PEOPLE // len(folds[0]))]
    return [np.isin(enrolled.groups, fold) for fold in folds]


def _image_folds(enrolled: Enrolled) -> list[Array]:
    """Each holds out some images of everybody who has more than one."""
    places, spare = (
        positions_in_class(enrolled.groups) % 4,
        np.bincount(enrolled.groups)[enrolled.groups] > 1,
    )
    return [(places == place) & spare for place in np.unique(places[spare])]


def _top_scores(
    method: Method, enrolled: Enrolled, shape: Shape, folds: list[Array]
) -> tuple[Array, Array]:
    """The top scores of each fold's images against the rest, and whose images they are."""
    scores, tick = [], ticker(len(folds))
    for held in folds:
        with quiet():
            matcher = method.fit(enrolled.subset(~held), shape)
            scores.append(score_in_blocks(matcher, enrolled.features[held]).values.max(axis=1))
        tick()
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
    doubt = 2 * between**2 / (len(means) - 1) + within**2 / max(1, len(scores) - len(means))
    quantile = stdtrit((between + within) ** 2 / doubt, 1 - rate)
    return float(means.mean() + quantile * np.sqrt(between + within))
