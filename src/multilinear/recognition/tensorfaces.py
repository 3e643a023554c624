"""TensorFaces (Vasilescu and Terzopoulos, 2002): a person is one vector, in any condition."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from multilinear.decompose.hosvd import classic, thin_ranks
from multilinear.engine import kernels
from multilinear.engine.arrays import DOUBLE, Array, Shape
from multilinear.engine.data import Data
from multilinear.engine.ranks import RankRequest, check_ranks
from multilinear.engine.sources.source import Source
from multilinear.engine.spectrum import Keep, leading
from multilinear.engine.survey import survey
from multilinear.engine.threads import own_cores
from multilinear.engine.unfolding import Unfolding
from multilinear.errors import MultilinearError, require_consistent
from multilinear.io.images.listing import natural_key
from multilinear.recognition.match import Enrolled, Matcher, Scores, positions_in_class

Level = bool | int | float | str
#: The factor that stands in when none is named: each person's images, in order.
POSITION = "image"
#: More conditions than this are a mere count of images, not worth the minutes that a model takes.
MOST_CONDITIONS_MODELLED = 400
#: In mean eigenvalues.
RIDGES = np.logspace(-4, 0, 5)


@dataclass(frozen=True)
class Factor:
    """One mode of the grid. Several fields share a mode when few of their combinations occur."""

    fields: tuple[str, ...]
    #: Each level holds one value per field.
    levels: tuple[tuple[Level, ...], ...]


@dataclass(frozen=True, eq=False)
class TensorFacesMatcher(Matcher):
    """The HOSVD of pixels x conditions... x people, and what makes a query a few products."""

    factors: tuple[Factor, ...]
    core: Array
    #: For the pixels, each factor, and the people.
    bases: tuple[Array, ...]
    #: (conditions, person rank, pixel rank): solves each condition's least-squares problem.
    solvers: Array
    #: (conditions, people): the squared length of the part of a person that a condition can see.
    visible: Array
    #: (conditions, people): the enrolled row in each cell, or -1.
    rows: Array
    #: The least and the greatest enrolled value, between which a synthesised image stays.
    span: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        require_consistent(len(self.bases) == len(self.factors) + 2)
        require_consistent(all(basis.ndim == 2 and basis.size > 0 for basis in self.bases))
        require_consistent(self.core.shape == tuple(basis.shape[-1] for basis in self.bases))
        for factor, basis in zip(self.factors, self.bases[1:-1], strict=True):
            require_consistent(len(factor.levels) == len(basis))
            require_consistent(all(len(level) == len(factor.fields) for level in factor.levels))
        require_consistent(self.rows.dtype.kind == "i" and self.core.dtype.kind == "f")
        shape = grid_shape(self.factors, len(self.bases[-1]), flat=True)
        require_consistent(self.visible.shape == self.rows.shape == shape)
        require_consistent(self.solvers.shape == (shape[0], self.core.shape[-1], len(self.core)))

    def distances(self, features: Array) -> tuple[Array, Array]:
        """(probes, people): the least distance over the conditions, and that condition."""
        reduced, people = features.astype(DOUBLE) @ self.bases[0], self.bases[-1]
        least = np.full((len(features), len(people)), np.inf)
        conditions = np.zeros(least.shape, int)
        for condition, solver in enumerate(self.solvers):
            found = reduced @ solver.T
            squares = (
                np.vecdot(found, found)[:, None] - 2 * found @ people.T + self.visible[condition]
            )
            conditions[squares < least] = condition
            np.minimum(least, squares, out=least)
        return np.sqrt(least.clip(0)), conditions

    def scores(self, features: Array) -> Scores:
        distances, conditions = self.distances(features)
        best = conditions[np.arange(len(features)), distances.argmin(axis=1)]
        rows = self.rows[conditions, np.arange(distances.shape[1])]
        return Scores(-distances, rows, [self.condition(index) for index in best])

    def condition(self, index: int) -> dict[str, Level]:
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


def fit_tensorfaces(enrolled: Enrolled, ranks: RankRequest | None = None) -> TensorFacesMatcher:
    """`ranks` is for the pixels, each factor and the people; None keeps a mode's thin rank."""
    factors, cells = factors_of(enrolled)
    shape, pixels = grid_shape(factors, enrolled.n_classes), enrolled.features.shape[1]
    asked = {} if ranks is None else check_ranks(ranks, (pixels, *shape))
    with own_cores():
        # The images span at most as many dimensions as there are of them: work in those.
        images = survey(Source(enrolled.features)).data.in_double()
        span = leading(Unfolding(images, (1,)), Keep(lose_share=1e-20)).vectors
        grid = arranged(images.project({1: span}), cells, enrolled.groups, shape)
        thin = thin_ranks(grid.shape)
        keeps = {axis: Keep(min(rank, asked.get(axis, rank))) for axis, rank in thin.items()}
        found = classic(Data(Source(grid), DOUBLE), keeps)
    bases = [found.factors[axis] for axis in thin]
    by_condition = kernels.contract(found.core, {a: bases[a].T for a in range(1, len(shape))})
    by_condition = by_condition.reshape(len(found.core), -1, found.core.shape[-1]).swapaxes(0, 1)
    solvers = np.linalg.pinv(by_condition, rtol=1e-8)
    visible = np.stack(
        [
            np.square(solver @ (images_of @ bases[-1].T)).sum(axis=0)
            for solver, images_of in zip(solvers, by_condition, strict=True)
        ]
    )
    rows = np.full(visible.shape, -1)
    rows[cells, enrolled.groups] = np.arange(len(cells))
    extremes = float(enrolled.features.min()), float(enrolled.features.max())
    return TensorFacesMatcher(
        factors, found.core, (span @ bases[0], *bases[1:]), solvers, visible, rows, extremes
    )


def factors_of(enrolled: Enrolled) -> tuple[tuple[Factor, ...], Array]:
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
    if (
        len(cells)
        < 0.1 * grid_shape(tuple(factors), enrolled.n_classes, flat=True)[0] * enrolled.n_classes
    ):
        raise MultilinearError(
            f"People share too few values of {', '.join(columns)} for these to be conditions. "
            "Leave such fields unnamed in the pattern, as {}."
        )
    return tuple(factors), cells


def _sort_key(value: Level) -> object:
    return natural_key(value) if isinstance(value, str) else value


def grid_shape(factors: tuple[Factor, ...], people: int, *, flat: bool = False) -> Shape:
    lengths = [len(factor.levels) for factor in factors]
    return (prod(lengths), people) if flat else (*lengths, people)


def arranged(rows: Array, cells: Array, groups: Array, shape: Shape) -> Array:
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
    """Fill (elements, conditions, people): roughly at first, and then by regression."""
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
