"""The data on bases a little larger than its factors, where further sweeps cost almost nothing.

Late sweeps mostly turn each factor toward its mode's next few directions, so those are the room.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from multilinear.engine.arrays import Array, Factors, replaced
from multilinear.engine.data import Data
from multilinear.engine.eigen import fix_signs, leading_eigenpairs, orthonormal
from multilinear.engine.spectrum import ROUGH, Spectrum

#: A basis has between these multiples of its factor's directions, and at least so many more.
LEAST_GROWTH, MOST_GROWTH, LEAST_ROOM = 1.2, 2, 4
#: Within those, the cores grow to this share of the data or, if that is less, to so many elements.
SHARE, CHEAP_SIZE = 1 / 12, 500_000


@dataclass(frozen=True)
class RoomyCores:
    """With no `bases`, the cores are the data itself."""

    data: Data
    bases: Factors

    @classmethod
    def of(cls, data: Data, spectra: Mapping[int, Spectrum], squared_error: float) -> "RoomyCores":
        """Around the vectors of `spectra`, if the cores are small enough to keep and to help."""
        ranks = {axis: found.vectors.shape[1] for axis, found in spectra.items()}
        wanted = min(CHEAP_SIZE, SHARE * prod(data.shape)) / prod(replaced(data.shape, ranks))
        growth = np.clip(wanted ** (1 / len(ranks)), LEAST_GROWTH, MOST_GROWTH)
        roomy = {
            axis: min(data.shape[axis], max(rank + LEAST_ROOM, int(growth * rank)))
            for axis, rank in ranks.items()
        }
        size = prod(replaced(data.shape, roomy))
        is_small = size <= min(data.source.cache_bytes / data.dtype.itemsize, prod(data.shape) / 4)
        if not is_small or any(found.gram is None for found in spectra.values()):
            return cls(data, {})
        bases = {axis: _widened(found, roomy[axis]) for axis, found in spectra.items()}
        # Rounded cores would show in a small error that is followed by its gains.
        return cls(data.shrunk(bases, may_round=data.can_subtract(squared_error)), bases)

    def inward(self, factors: Factors) -> dict[int, Array]:
        """The factors that the bases were made around, as factors of the cores."""
        own = {axis: np.eye(u.shape[1], factors[axis].shape[1]) for axis, u in self.bases.items()}
        return {**factors, **own}

    def outward(self, factors: Factors) -> dict[int, Array]:
        """Factors of the cores, as factors of the data."""
        return {**factors, **{a: fix_signs(u @ factors[a]) for a, u in self.bases.items()}}


def _widened(found: Spectrum, count: int) -> Array:
    further, rank = found.further, found.vectors.shape[1]
    if further is None or further.shape[1] < count - rank:
        assert found.gram is not None
        further = leading_eigenpairs(found.gram, count, ROUGH.tolerance, found.vectors)[1][:, rank:]
    return orthonormal(np.hstack([found.vectors, further[:, : count - rank]]))
