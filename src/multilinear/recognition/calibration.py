"""Choose the score below which a probe is unknown, from the enrolled images alone."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from multilinear.algebra.types import Array, Shape
from multilinear.errors import MultilinearError
from multilinear.recognition.matcher import Enrolled, Matcher, score_in_blocks
from multilinear.recognition.methods import Method
from multilinear.sources.progress import quiet, stage, ticker

FEWEST_PEOPLE, FOLDS = 3, 20
#: On a gallery of more images than this, refits are slow, and this many people are enough.
LARGE_GALLERY, ENOUGH_PEOPLE = 600, 40
#: Look-alikes give strangers' scores a heavier tail than the bound assumes, so it aims lower.
SAFETY = 2 / 3


@dataclass(frozen=True)
class Calibration:
    threshold: float
    false_accept_rate: float
    #: How many people stood in for strangers.
    held_out: int
    #: False where they were too few, and the threshold admits only near copies of enrolled images.
    calibrated: bool

    @property
    def note(self) -> str | None:
        if self.calibrated:
            return None
        return (
            "The gallery is too small or too uneven to calibrate a false-accept rate of "
            f"{self.false_accept_rate:g}, so only near copies of the enrolled images are accepted. "
            "Enrol more people."
        )


def check_rate(rate: object) -> float:
    if not (isinstance(rate, Real) and 0 < float(rate) < 1):
        raise MultilinearError(
            f"The false-accept rate must lie between 0 and 1 (0.01 is 1%), not {rate!r}."
        )
    return float(rate)


def calibrate(
    method: Method, matcher: Matcher, enrolled: Enrolled, shape: Shape, rate: float
) -> Calibration:
    """A matcher flatters the people that it was trained on, so whole people are held out."""
    own = score_in_blocks(matcher, enrolled.features).values.max(axis=1)
    strictest = float(own.min())
    if enrolled.n_classes < FEWEST_PEOPLE:
        return Calibration(strictest - _rounding(enrolled, matcher), rate, 0, calibrated=False)
    scores, people = _stranger_scores(method, enrolled, shape)
    if method.cosine:
        # Cosines near 0 are skewed; their square roots are close to normal.
        bound = max(0.0, prediction_bound(np.sqrt(scores.clip(0)), people, SAFETY * rate)) ** 2
    else:
        bound = prediction_bound(scores, people, SAFETY * rate)
    # A bound that no enrolled image reaches, or next to none, says that nothing was learnt.
    calibrated = bound < float(np.median(own))
    if not calibrated:
        bound = max(strictest - _rounding(enrolled, matcher), float(scores.max()))
    return Calibration(bound, rate, len(np.unique(people)), calibrated)


def _rounding(enrolled: Enrolled, matcher: Matcher) -> float:
    """A margin for scores that differ between a batch and a single image."""
    return 2e-3 * float(np.abs(matcher.scores(enrolled.features[:8]).values).max())


def _stranger_scores(method: Method, enrolled: Enrolled, shape: Shape) -> tuple[Array, Array]:
    """The top scores of held-out images against the others, and whose images they are."""
    count = enrolled.n_classes
    folds = np.array_split(np.random.default_rng(0).permutation(count), min(count, FOLDS))
    if len(enrolled.groups) > LARGE_GALLERY:
        folds = folds[: -(-ENOUGH_PEOPLE // len(folds[0]))]
    scores, people = [], []
    with stage("Calibrating"):
        tick = ticker(len(folds))
    for fold in folds:
        held = np.isin(enrolled.groups, fold)
        with quiet():
            matcher = method.fit(enrolled.subset(~held), shape)
            scores.append(score_in_blocks(matcher, enrolled.features[held]).values.max(axis=1))
        people.append(enrolled.groups[held])
        tick()
    return np.concatenate(scores), np.concatenate(people)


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
