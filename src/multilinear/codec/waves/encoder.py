"""Transform a block for the waves, and quantise it at any step."""

from typing import Any

import numpy as np

from multilinear.codec import search, transform
from multilinear.codec.layers import Codec
from multilinear.codec.transform import Basis, Tiling, Transformed
from multilinear.codec.waves.chunk import Chunk, WavesLayout, wave_axes
from multilinear.codec.waves.entropy import pack_integers, unpack_integers
from multilinear.codec.waves.quantiser import Quantiser
from multilinear.engine.arrays import Array


class _Prepared(search.Prepared):
    def _decompose(self, centred: Array) -> tuple[Tiling, Transformed]:
        tiling = transform.best_tiling(centred, self.step, transform.transform)
        return tiling, transform.transform(tiling.cut(centred), tiling, self.step, centred.dtype)

    def _hold(self, core: Array) -> float:
        self._quantiser = Quantiser(core, wave_axes(core.shape, self.modes))
        return self._quantiser.peak

    def squared_error(self, step: float) -> float:
        return self._quantiser.squared_error(step)

    def quantised(self, step: float) -> Chunk:
        core, mean = self._quantiser.integers(step), self.mean
        # Trailing slices of zeros go, and their directions with them.
        present: Any = core if 0 in self.modes else core.any(axis=0, keepdims=True)
        for axis in self.modes:
            others = tuple(other for other in range(core.ndim) if other != axis)
            used = present.any(axis=others) | (mean is not None and mean.any(axis=others))
            kept = (slice(None),) * axis + (slice(1 + np.flatnonzero(used).max(initial=0)),)
            core, present, mean = core[kept], present[kept], None if mean is None else mean[kept]
        bases = {a: Basis(self.bases[a].integers[:, : core.shape[a]]) for a in self.modes}
        form = self.tiling, self.modes, core.shape, self.offset, self.mean_step, self.double
        return Chunk(WavesLayout(*form, self._quantiser.levels(step)), core, bases, mean)


WAVES = Codec(WavesLayout, search.encoders(_Prepared), pack_integers, unpack_integers)
