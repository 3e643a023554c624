"""Each mode's scatter in the training and the held-out samples, which a whole study shares."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from multilinear.engine import kernels
from multilinear.engine.arrays import DOUBLE, Array, Tile, sliced, to_host
from multilinear.engine.blocks import CACHE_ELEMENTS
from multilinear.engine.data import Data
from multilinear.engine.sources.source import Source
from multilinear.engine.spectrum import require_room
from multilinear.engine.survey import class_means, survey
from multilinear.engine.unfolding import Unfolding


@dataclass(frozen=True, eq=False)
class Split:
    train: Array
    test: Array


def split_of(count: int) -> Split | None:
    """A fifth of the samples, drawn with a fixed seed, are held out."""
    drawn = np.random.default_rng(0).permutation(count)
    return Split(np.sort(drawn[count // 5 :]), np.sort(drawn[: count // 5])) if count >= 5 else None


@dataclass(frozen=True, eq=False)
class Part:
    """Some samples, less their own mean. Products of those keep the small eigenvalues' digits."""

    centred: Data
    _scatters: dict[int, Array] = field(default_factory=dict)

    @property
    def mean(self) -> Array:
        return np.asarray(self.centred.mean)

    def scatter(self, axis: int, centre: Array | float = 0.0) -> Array:
        """The Gram matrix of the fibres along `axis`, once `centre` is taken from each sample."""
        if axis not in self._scatters:
            require_room(*[self.centred.shape[axis]] * 3)
            self._scatters[axis] = Unfolding(self.centred, (axis,)).gram()[0]
        return np.asarray(self._scatters[axis] + self._of_all(self.mean - centre, axis))

    def column_scatters(self, basis: Array, ranks: Sequence[int]) -> list[Array]:
        """The columns' scatter with the rows projected on each rising rank of `basis`, in one pass.

        Each direction of the rows adds its own term, so the ranks share all the work.
        """
        data, factors = self.centred, {1: basis[:, : ranks[-1]]}
        centring, working = data.centring, data.put_factors(factors)
        slabs = [(slice(None), slice(*ends)) for ends in pairwise((0, *ranks))]

        def terms(block: Array, tile: Tile) -> list[Array]:
            projected = centring.project(block, tile, working)[0]
            fibres = (kernels.as_matrix(sliced(projected, s), (2,), centring.dtype) for s in slabs)
            return [to_host(kernels.gram(rows)) for rows in fibres]

        blocking = data.blocking(factors, (2,), 4 * CACHE_ELEMENTS)
        fixed = 16 * len(slabs) * data.shape[2] ** 2
        sums = data.source.reduce(terms, replace(blocking, fixed_bytes=fixed))
        mean = kernels.contract_axis(self.mean, factors[1], 0)
        for rung, (_, rows) in enumerate(slabs):
            sums[rung] += self._of_all(mean[rows], 2) + (sums[rung - 1] if rung else 0)
        return sums

    def _of_all(self, sample: Array, axis: int) -> Array:
        """The scatter that there would be if every sample were this one."""
        fibres = kernels.as_matrix(sample[None], (axis,), DOUBLE)
        return np.asarray(self.centred.shape[0] * kernels.gram(fibres))


@dataclass(frozen=True, eq=False)
class Parts:
    whole: Part
    split: Split | None
    #: The training and the held-out samples, or nothing where they are too few to split.
    halves: tuple[Part, ...]

    @classmethod
    def of(cls, source: Source) -> "Parts":
        if (split := split_of(source.shape[0])) is None:
            return cls(Part(survey(source, center=True).data), None, ())
        data, rows = survey(source).data, (split.train, split.test)
        means = class_means(data.source, np.isin(np.arange(data.shape[0]), split.test).astype(int))
        mean = np.average(means, axis=0, weights=[*map(len, rows)])
        halves = (
            Data(data.source.subset(r), data.dtype, m) for r, m in zip(rows, means, strict=True)
        )
        return cls(Part(replace(data, mean=mean)), split, tuple(map(Part, halves)))

    def scatter(self, axis: int, centre: Array | float = 0.0) -> Array:
        """Of all the samples."""
        return np.asarray(sum(part.scatter(axis, centre) for part in self.halves or [self.whole]))


def lost_outside(scatter: Array, basis: Array) -> float:
    return max(0.0, float(scatter.trace() - np.vdot(basis, scatter @ basis)))
