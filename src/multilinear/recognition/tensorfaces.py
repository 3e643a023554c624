"""TensorFaces (Vasilescu and Terzopoulos, 2002): a person is one vector, in any condition.

The HOSVD of the grid of images is D = Z x U_pixels x U_conditions... x U_people. Without its last
factor it gives a basis B_c for each condition c, and person p's image there is B_c u_p. A probe x
goes to the c and p with the least |pinv(B_c) x - u_p|.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from multilinear.decompose.hosvd import classic, thin_ranks
from multilinear.engine import kernels
from multilinear.engine.arrays import DOUBLE, Array, Shape, spread
from multilinear.engine.data import Data
from multilinear.engine.eigen import tall_product
from multilinear.engine.ranks import RankRequest, check_ranks
from multilinear.engine.sources.source import Source
from multilinear.engine.spectrum import Keep, leading
from multilinear.engine.survey import survey
from multilinear.engine.unfolding import Unfolding
from multilinear.errors import MultilinearError, require_consistent
from multilinear.io.images.listing import natural_key
from multilinear.recognition.match import Enrolled, Level, Matcher, Scores, positions_in_class
from multilinear.subspaces.ica import enough_samples, unmixings

#: The factor that stands in when none is named: each person's images, in order.
POSITION = "image"
#: With more conditions than this, filling empty cells by regression would take minutes.
MOST_CONDITIONS_MODELLED = 400
#: The ridges that this regression tries, as multiples of the mean eigenvalue.
RIDGES = np.logspace(-4, 0, 5)


@dataclass(frozen=True)
class Factor:
    """One mode of the grid. Several fields share a mode when few of their combinations occur."""

    fields: tuple[str, ...]
    #: Each level holds one value per field.
    levels: tuple[tuple[Level, ...], ...]


@dataclass(frozen=True, eq=False)
class TensorFacesMatcher(Matcher):
    """The HOSVD of pixels x conditions... x people, and the pseudo-inverses for probes."""

    factors: tuple[Factor, ...]
    core: Array
    #: For the pixels, each factor, and the people.
    bases: tuple[Array, ...]
    #: (conditions, person rank, pixel rank): pinv(B_c), in the basis of the pixels.
    solvers: Array
    #: (conditions, people): |pinv(B_c) B_c u_p|^2, the part of u_p that B_c does not lose.
    visible: Array
    #: (conditions, people): the enrolled row in each cell, or -1.
    rows: Array
    #: The least and the greatest enrolled value, between which a synthesised image stays.
    span: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        bases, core = self.bases, self.core
        require_consistent(len(bases) == len(self.factors) + 2, "factors")
        require_consistent(all(basis.ndim == 2 and basis.size > 0 for basis in bases), "bases")
        ranks = tuple(basis.shape[1] for basis in bases)
        require_consistent(core.dtype.kind == "f" and core.shape == ranks, "core")
        for factor, basis in zip(self.factors, bases[1:-1], strict=True):
            widths = [len(level) for level in factor.levels]
            require_consistent(widths == [len(factor.fields)] * len(basis), "levels")
        cells = (prod(map(len, bases[1:-1])), len(bases[-1]))
        require_consistent(self.rows.dtype.kind == "i" and self.rows.shape == cells, "rows")
        require_consistent(self.visible.shape == cells, "visible")
        require_consistent(self.solvers.shape == (cells[0], ranks[-1], ranks[0]), "solvers")

    def verify(self, probe: Array, n_classes: int, n_enrolled: int) -> None:
        require_consistent(self.rows.max() < n_enrolled, "names")
        super().verify(probe, n_classes, n_enrolled)

    def scores(self, features: Array) -> Scores:
        """Minus each person's least distance over the conditions."""
        reduced, people = features.astype(DOUBLE) @ self.bases[0], self.bases[-1]
        least = np.full((len(features), len(people)), np.inf)
        conditions = np.zeros(least.shape, int)
        for condition, solver in enumerate(self.solvers):
            u = reduced @ solver.T
            squares = np.vecdot(u, u)[:, None] - 2 * u @ people.T + self.visible[condition]
            conditions[squares < least] = condition
            np.minimum(least, squares, out=least)
        distances, rows = np.sqrt(least.clip(0)), self.rows[conditions, np.arange(len(people))]
        best = conditions[np.arange(len(features)), distances.argmin(axis=1)]
        return Scores(-distances, rows, [self._condition(index) for index in best])

    def _condition(self, index: int) -> dict[str, Level]:
        """The fields' values in a flat condition index."""
        places = np.unravel_index(index, [len(factor.levels) for factor in self.factors])
        return {
            name: value
            for factor, place in zip(self.factors, places, strict=True)
            for name, value in zip(factor.fields, factor.levels[place], strict=True)
        }

    def synthesise(self, person: int, condition: Mapping[str, Level]) -> Array:
        """The flat image of a person under a value of every field."""
        picks = {len(self.bases) - 1: self.bases[-1][person, :, None]}
        for axis, factor in enumerate(self.factors, 1):
            level = tuple(condition.get(name) for name in factor.fields)
            if level not in factor.levels:
                known = [values[0] if len(values) == 1 else values for values in factor.levels]
                raise MultilinearError(f"Give {', '.join(factor.fields)} as one of {known}.")
            picks[axis] = self.bases[axis][factor.levels.index(level), :, None]
        image: Array = self.bases[0] @ kernels.contract(self.core, picks).ravel()
        return image.clip(*self.span) if self.span else image

    def mean_image(self) -> Array:
        means = {axis: basis.mean(axis=0)[:, None] for axis, basis in enumerate(self.bases[1:], 1)}
        return np.asarray(self.bases[0] @ kernels.contract(self.core, means).ravel())


def fit_tensorfaces(
    enrolled: Enrolled, ranks: RankRequest | None = None, *, independent: bool = False
) -> TensorFacesMatcher:
    """`ranks` is for the pixels, each factor and the people; None keeps a mode's thin rank."""
    factors, cells = _factors_of(enrolled)
    shape = (*(len(factor.levels) for factor in factors), enrolled.n_classes)
    asked = {} if ranks is None else check_ranks(ranks, (enrolled.features.shape[1], *shape))
    # The images span at most as many dimensions as there are of them: work in those.
    images = survey(Source(enrolled.features)).data.in_double()
    span = leading(Unfolding(images, (1,)), Keep(lose_share=1e-20)).vectors
    grid = _grid(images.project({1: span}), cells, enrolled.groups, shape)
    keeps = {a: Keep(min(rank, asked.get(a, rank))) for a, rank in thin_ranks(grid.shape).items()}
    hosvd = classic(Data(Source(grid), DOUBLE), keeps)
    core, (pixels, *bases) = hosvd.core, [hosvd.factors[axis] for axis in keeps]
    pixels = tall_product(span, pixels)
    core, (*bases, people) = _unmixed(core, pixels, bases) if independent else (core, bases)
    b = kernels.contract(core, {axis: basis.T for axis, basis in enumerate(bases, 1)})
    b = b.reshape(len(core), -1, core.shape[-1]).swapaxes(0, 1)
    solvers = np.linalg.pinv(b, rtol=1e-8)
    visible = np.stack([np.square(solvers[c] @ (b[c] @ people.T)).sum(0) for c in range(len(b))])
    rows = np.full(visible.shape, -1)
    rows[cells, enrolled.groups] = np.arange(len(cells))
    extremes = float(enrolled.features.min()), float(enrolled.features.max())
    all_bases = (pixels, *bases, people)
    return TensorFacesMatcher(factors, core, all_bases, solvers, visible, rows, extremes)


def _unmixed(core: Array, pixels: Array, bases: list[Array]) -> tuple[Array, list[Array]]:
    """The same tensor, in the bases of conditions and people that MICA takes.

    The pixels serve as samples. Their own mode has no more fibres than directions to learn from.
    """
    some = pixels[spread(len(pixels), enough_samples(core.shape[1:]))]
    by_axis = dict(enumerate(bases, 1))
    found = unmixings(kernels.contract(core, {0: some.T}), by_axis)
    by_axis |= {axis: by_axis[axis] @ np.linalg.inv(matrix).T for axis, matrix in found.items()}
    return kernels.contract(core, found), list(by_axis.values())


def _factors_of(enrolled: Enrolled) -> tuple[tuple[Factor, ...], Array]:
    """The factors, and each row's cell among their flattened combinations."""
    columns = {name: np.asarray(values).tolist() for name, values in enrolled.conditions.items()}
    if not columns:
        positions = positions_in_class(enrolled.groups)
        return (Factor((POSITION,), tuple((i,) for i in range(positions.max() + 1))),), positions
    seen = len(set(zip(*columns.values(), strict=True)))
    crossed = 4 * seen >= 3 * prod(len(set(values)) for values in columns.values())
    factors, cells = [], np.zeros(len(enrolled.groups), int)
    for fields in [(name,) for name in columns] if crossed else [tuple(columns)]:
        values = list(zip(*(columns[name] for name in fields), strict=True))
        levels = sorted(set(values), key=lambda level: [_sort_key(value) for value in level])
        index = {level: position for position, level in enumerate(levels)}
        cells = cells * len(levels) + [index[value] for value in values]
        factors.append(Factor(fields, tuple(levels)))
    if len(cells) < 0.1 * prod(len(factor.levels) for factor in factors) * enrolled.n_classes:
        raise MultilinearError(
            f"People share too few values of {', '.join(columns)} for these to be conditions. "
            "Leave such fields unnamed in `pattern`, as {}."
        )
    return tuple(factors), cells


def _sort_key(value: Level) -> object:
    return natural_key(value) if isinstance(value, str) else value


def _grid(rows: Array, cells: Array, groups: Array, shape: Shape) -> Array:
    """(elements, *shape): the mean of the rows in each cell, with empty cells filled in."""
    places = cells * shape[-1] + groups
    counts = np.bincount(places, minlength=prod(shape))
    grid: Array = np.zeros((prod(shape), rows.shape[1]))
    np.add.at(grid, places, rows / counts[places, None])
    grid = np.ascontiguousarray(grid.T).reshape(len(grid.T), -1, shape[-1])
    if not counts.all():
        grid = _completed(grid, counts.reshape(-1, shape[-1]) > 0)
    return grid.reshape(-1, *shape)


def _completed(grid: Array, present: Array) -> Array:
    """Fill (elements, conditions, people) with additive effects, and refine by regression."""
    effect: Array = np.zeros((*grid.shape[:-1], 1))
    for _ in range(3):
        person = ((grid - effect) * present).sum(1, keepdims=True) / present.sum(axis=0)
        effect = ((grid - person) * present).sum(2, keepdims=True)
        effect /= np.maximum(present.sum(axis=1, keepdims=True), 1)
    filled = np.where(present, grid, person + effect)
    if len(present) > MOST_CONDITIONS_MODELLED or present.shape[1] < 3:
        return filled
    by_person = np.ascontiguousarray(filled.T)
    for _ in range(2):
        _regress(by_person, present.T)
    return np.ascontiguousarray(by_person.T)


def _regress(images: Array, present: Array) -> None:
    """Replace each absent one of (people, conditions, elements) by a mix of the person's own
    images and of the other people's mean images.

    The mix is the ridge regression that predicts that condition for the other people. The ridge
    is the one that best predicts the person's own images, each from the rest.
    """
    total, people = images.sum(axis=0), len(images)

    def predictors(person: int) -> Array:
        return np.vstack([images[person], (total - images[person]) / (people - 1)])

    everyone, updates = sum(kernels.gram(predictors(person).T) for person in range(people)), {}
    for person in np.flatnonzero(~present.all(axis=1)).tolist():
        own, absent = np.flatnonzero(present[person]), np.flatnonzero(~present[person])
        known = np.concatenate([own, present.shape[1] + np.arange(present.shape[1])])
        scatter = kernels.gram(predictors(person).T)
        others, mine = everyone - scatter, scatter[np.ix_(known, known)]
        values, vectors = np.linalg.eigh(others[np.ix_(known, known)])
        ridges = RIDGES * (values.mean() or 1)
        inverses = [(vectors / (values.clip(0) + ridge)) @ vectors.T for ridge in ridges]
        # The closed form of the errors of leaving one out.
        errors = [(np.vecdot(a @ mine, a) / a.diagonal() ** 2)[: len(own)].sum() for a in inverses]
        weights = others[np.ix_(absent, known)] @ inverses[int(np.argmin(errors))]
        updates[person] = absent, weights @ predictors(person)[known]
    for person, (absent, predicted) in updates.items():
        images[person, absent] = predicted
