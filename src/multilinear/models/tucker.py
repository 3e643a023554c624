"""One tensor as a core and a factor per mode."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from numbers import Integral
from typing import Any

import numpy as np

from multilinear.algebra import kernels
from multilinear.algebra.tiles import CACHE_ELEMENTS
from multilinear.algebra.types import Array, Factors, Shape
from multilinear.models.reducer import require_consistent
from multilinear.sources.blocks import Blocking
from multilinear.sources.memory import require_memory
from multilinear.sources.source import Mapped, Source


@dataclass(frozen=True, eq=False, repr=False)
class TuckerModel:
    core: Array
    #: One (length, rank) matrix with orthonormal columns per mode; None where it is left alone.
    factors: tuple[Array | None, ...]
    #: Per mode, the singular value that goes with each column of the factor.
    singular_values: tuple[Array | None, ...]
    #: ‖to_array() - x‖ / ‖x‖; with a mask, over the observed entries.
    relative_error: float
    #: Whether the core is a diagonal matrix, whose entries fold into one factor.
    is_svd: bool = False
    #: How many times over the tensor was read.
    n_passes: float | None = None
    #: With a mask, the relative error on observed entries that stood in for the holes.
    held_out_error: float | None = None

    def __post_init__(self) -> None:
        require_consistent(len(self.factors) == len(self.singular_values) == self.core.ndim > 0)
        for factor, rank in zip(self.factors, self.core.shape, strict=True):
            require_consistent(factor is None or factor.shape[1:] == (rank,))
            require_consistent(factor is None or self.core.dtype.kind == factor.dtype.kind == "f")
        require_consistent(0 < self.core.size <= prod(self.shape))
        require_consistent(not self.is_svd or all(factor is not None for factor in self.factors))

    @property
    def _by_axis(self) -> Factors:
        return {axis: factor for axis, factor in enumerate(self.factors) if factor is not None}

    @property
    def shape(self) -> Shape:
        """The shape of the whole tensor."""
        lengths = {axis: len(u) for axis, u in enumerate(self.factors) if u is not None}
        return kernels.replaced(self.core.shape, lengths)

    @property
    def ranks(self) -> Shape:
        """The shape of the core."""
        return self.core.shape

    @property
    def compression_ratio(self) -> float:
        """Numbers in the tensor, over numbers in the factors and, unless diagonal, the core."""
        stored = sum(factor.size for factor in self.factors if factor is not None)
        return prod(self.shape) / (stored + (0 if self.is_svd else self.core.size))

    def whole(self) -> Mapped:
        """The whole tensor, still to be computed."""
        # The source is only a shape to cut into blocks: it takes no memory.
        frame = Source(np.broadcast_to(np.zeros((), self.core.dtype), self.shape))
        core, factors = self.core, self._by_axis
        blocking = Blocking(size=max(CACHE_ELEMENTS, 4 * core.size))
        return Mapped(
            frame,
            lambda _, tile: kernels.expand_part(core, factors, tile),
            blocking,
            self.shape,
            core.dtype,
        )

    def __getitem__(self, key: Any) -> Array:
        """`to_array()[key]`, for integers and slices, without building the rest."""
        parts = list(key) if isinstance(key, tuple) else [key]
        if not all(part is ... or isinstance(part, Integral | slice) for part in parts):
            raise IndexError("Only integers, slices and '...' can index a decomposition.")
        if ... not in parts:
            parts.append(...)
        gap, missing = parts.index(...), self.core.ndim - len(parts) + 1
        if missing < 0 or parts.count(...) > 1:
            raise IndexError(f"Too many indices for a tensor of shape {self.shape}.")
        parts[gap : gap + 1] = [slice(None)] * missing
        pairs = zip(self.shape, parts, strict=True)
        # An integer is a run of one, and `range` checks and resolves it.
        tile = tuple(
            p if isinstance(p, slice) else slice(i := range(n)[p], i + 1) for n, p in pairs
        )
        dropped = tuple(slice(None) if isinstance(part, slice) else 0 for part in parts)
        return np.array(kernels.expand_part(self.core, self._by_axis, tile)[dropped])

    def __iter__(self) -> Iterator[Any]:
        """The core and the list of factors, as TensorLy takes them: None becomes an identity."""
        alone = (n for u, n in zip(self.factors, self.shape, strict=True) if u is None)
        size = sum(n * n for n in alone) * self.core.itemsize
        require_memory(size, "The identity matrices", "Use .core and .factors instead.")
        yield self.core
        pairs = zip(self.factors, self.shape, strict=True)
        yield [np.eye(length, dtype=self.core.dtype) if u is None else u for u, length in pairs]

    def __repr__(self) -> str:
        return f"<Tucker of {self.shape}, ranks {self.ranks}, error {self.relative_error:.4g}>"

    def summary(self) -> dict[str, Any]:
        return {
            "shape": self.shape,
            "ranks": self.ranks,
            "relative_error": self.relative_error,
            "held_out_error": self.held_out_error,
            "compression_ratio": self.compression_ratio,
        }
