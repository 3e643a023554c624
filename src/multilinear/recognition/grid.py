"""Arrange images by condition and person, and fill the cells that no image covers."""

from dataclasses import dataclass
from math import prod

import numpy as np

from multilinear.algebra import kernels
from multilinear.algebra.types import Array, Shape
from multilinear.errors import MultilinearError
from multilinear.images.listing import natural_key
from multilinear.recognition.matcher import Enrolled, positions_in_class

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
