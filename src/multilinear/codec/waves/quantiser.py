"""Round coefficients to whole steps, toward zero where that saves more bits than it loses."""

from dataclasses import dataclass

import numpy as np

from multilinear.codec.transform import SAMPLED_ENTRIES, drawn
from multilinear.engine import kernels
from multilinear.engine.arrays import Array, DType, Tile
from multilinear.engine.blocks import Blocking
from multilinear.engine.data import Data
from multilinear.engine.filters import blur_matrix
from multilinear.engine.sources.source import Source

#: Rounding leans toward zero by LEAN * step / (the neighbours' size), up to MOST_LEAN:
#: among small neighbours, a non-zero entry is a costly surprise.
LEAN, MOST_LEAN = 0.09, 0.6
#: The width of that neighbourhood, in entries.
REACH = 2.0


@dataclass(frozen=True)
class Levels:
    """What whole numbers stand for: q * step, with `one` steps for a magnitude of 1."""

    step: float
    one: float
    #: Added to larger magnitudes.
    bias: float

    def values(self, integers: Array, dtype: DType) -> Array:
        if np.count_nonzero(is_present := integers != 0) < integers.size // 4:
            values, present = np.zeros(integers.shape, dtype), np.flatnonzero(is_present)
            values.ravel()[present] = self._values(integers.take(present), dtype)
            return values
        return self._values(integers, dtype)

    def _values(self, integers: Array, dtype: DType) -> Array:
        magnitudes = np.abs(integers)
        corrections = (np.array([0, self.one - 1, self.bias]) * self.step).astype(dtype)
        values = magnitudes.astype(dtype)
        values *= self.step
        values += corrections.take(np.minimum(magnitudes, 2))
        return np.asarray(np.copysign(values, integers, out=values, dtype=dtype))


class Quantiser:
    """Quantises one core at any step."""

    def __init__(self, core: Array, smooth_axes: tuple[int, ...]) -> None:
        self._core = core
        blurs = {a: blur_matrix(core.shape[a], core.shape[a], REACH) for a in smooth_axes}
        self._nearby = Data(Source(np.abs(core)), core.dtype).project(blurs)
        self._nearby += np.finfo(core.dtype).tiny ** 0.5
        places = drawn(core.size, SAMPLED_ENTRIES)
        self._sample = np.abs(core.ravel()[places]), self._nearby.ravel()[places]
        self.peak = float(max(core.max(), -core.min()))

    @staticmethod
    def _magnitudes(sizes: Array, nearby: Array, step: float) -> Array:
        lean = np.minimum(LEAN * step / nearby, MOST_LEAN)
        return np.asarray(np.floor(sizes / step + 0.5 - lean).clip(0))

    def levels(self, step: float) -> Levels:
        """Each level at the mean of the coefficients that it stands for."""
        magnitudes = self._magnitudes(*self._sample, step)
        gaps = self._sample[0] / step - magnitudes
        ones, larger = gaps[magnitudes == 1], gaps[magnitudes > 1]
        one, bias = (round(float(part.mean()), 3) if part.size else 0.0 for part in (ones, larger))
        return Levels(float(step), 1 + one, bias)

    def squared_error(self, step: float) -> float:
        """Estimated from a sample."""
        sizes = self._sample[0]
        magnitudes = self._magnitudes(*self._sample, step).astype(np.int64)
        restored = self.levels(step).values(magnitudes, sizes.dtype)
        return kernels.sum_of_squares(restored - sizes) * self._core.size / len(sizes)

    def integers(self, step: float) -> Array:
        def rounded(block: Array, tile: Tile) -> Array:
            sizes, integers = np.abs(block).ravel(), np.zeros(block.size, out.dtype)
            # Most entries are under half a step, and need no more thought.
            large = np.flatnonzero(sizes >= step / 2)
            magnitudes = self._magnitudes(sizes[large], self._nearby[tile].take(large), step)
            integers[large] = np.copysign(magnitudes, block.take(large))
            return integers.reshape(block.shape)

        out = np.empty(self._core.shape, np.int32 if self.peak / step < 2**30 else np.int64)
        return Source(self._core).map(rounded, Blocking(size=1 << 17), out)
