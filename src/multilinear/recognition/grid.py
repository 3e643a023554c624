"""Arrange images by condition and person, and fill the cells that no image covers."""

from dataclasses import dataclass
from math import prod

import numpy as np

from multilinear.algebra.types import Array, Shape
from multilinear.errors import MultilinearError
from multilinear.images.listing import natural_key
from multilinear.recognition.matcher import Enrolled, positions_in_class
from multilinear.solvers.completion import Completion
from multilinear.solvers.sweep import StopRule
from multilinear.sources.source import Source

Level = bool | int | float | str
#: The factor that stands in when none is named: each person's images, in order.
POSITION = "image"
#: A factor with more levels is a mere count of images, not worth the minutes that a model takes.
MOST_LEVELS_MODELLED = 200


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
    grid = np.zeros((prod(shape), rows.shape[1]))
    np.add.at(grid, places, rows / counts[places, None])
    grid = np.ascontiguousarray(grid.T).reshape(-1, *shape)
    return grid if counts.all() else _completed(grid, counts.reshape(shape) > 0)


def _completed(grid: Array, present: Array) -> Array:
    """A person's mean image plus a condition's mean effect, plus a Tucker model of the rest.

    Only a low rank along the conditions says anything about a missing one, and a person's images
    can pin down no more dimensions than they have levels of that factor.
    """
    conditions = tuple(range(1, present.ndim))
    effect: Array = np.zeros((*grid.shape[:-1], 1))
    for _ in range(3):
        person = ((grid - effect) * present).sum(conditions, keepdims=True)
        person /= present.reshape(-1, present.shape[-1]).sum(axis=0)
        effect = ((grid - person) * present).sum(-1, keepdims=True)
        effect /= np.maximum(present.sum(axis=-1, keepdims=True), 1)
    typical = person + effect
    if max(present.shape[:-1]) > MOST_LEVELS_MODELLED:
        return np.where(present, grid, typical)
    ranks = {}
    for axis, length in enumerate(present.shape[:-1]):
        others = tuple(other for other in range(present.ndim - 1) if other != axis)
        fewest = int(present.any(axis=others).sum(axis=0).min())
        ranks[axis + 1] = max(1, min(-(-length // 2), fewest - 1))
    completion = Completion(Source(grid - typical), ~present)
    found, _ = completion.at_ranks(ranks, StopRule(tol=1e-3, max_iter=30))
    return np.where(present, grid, typical + found.part((slice(None),) * grid.ndim))
