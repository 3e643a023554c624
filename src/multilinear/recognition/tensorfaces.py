"""TensorFaces: a person is one vector, whatever the condition of the image."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from multilinear.algebra import kernels
from multilinear.algebra.ranks import RankRequest, check_ranks
from multilinear.algebra.types import DOUBLE, Array
from multilinear.errors import MultilinearError
from multilinear.models.reducer import require_consistent
from multilinear.recognition.grid import Factor, Level, arranged, factors_of, grid_shape
from multilinear.recognition.matcher import Enrolled, Matcher, Scores
from multilinear.solvers import hosvd
from multilinear.solvers.data import Data
from multilinear.solvers.spectrum import Keep, leading
from multilinear.solvers.survey import survey
from multilinear.solvers.unfolding import Unfolding
from multilinear.sources.source import Source
from multilinear.sources.threads import own_cores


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
        thin = hosvd.thin_ranks(grid.shape)
        keeps = {axis: Keep(min(rank, asked.get(axis, rank))) for axis, rank in thin.items()}
        found = hosvd.classic(Data(Source(grid), DOUBLE), keeps)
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
