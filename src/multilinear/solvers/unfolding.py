"""An unfolding of projected data: a matrix that exists only a block of rows at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import prod

import numpy as np

from multilinear.algebra import kernels
from multilinear.algebra.tiles import CACHE_ELEMENTS
from multilinear.algebra.types import DOUBLE, Array, Factors, Shape, Tile
from multilinear.solvers.data import Data
from multilinear.sources.source import Blocking

#: Rows per block that make adding the block's Gram matrix to the sum a minor cost.
GRAM_ROWS = 2048


@dataclass(frozen=True)
class Unfolding:
    """`data` contracted with `factors`, with `axes` along the columns and the rest down the rows.

    With one axis, the rows are that mode's fibres. With every axis but 0, they are the samples.
    """

    data: Data
    axes: Shape
    factors: Factors = field(default_factory=dict)

    @property
    def width(self) -> int:
        return prod(self._shape[axis] for axis in self.axes)

    @property
    def height(self) -> int:
        return prod(self._shape) // self.width

    @property
    def _shape(self) -> Shape:
        return kernels.projected_shape(self.data.shape, self.factors)

    @property
    def _row_axes(self) -> Shape:
        return tuple(axis for axis in range(len(self.data.shape)) if axis not in self.axes)

    def transposed(self) -> "Unfolding":
        return replace(self, axes=self._row_axes)

    def in_double(self) -> "Unfolding":
        return replace(self, data=self.data.in_double())

    def gram(self, basis: Array | None = None) -> tuple[Array, float]:
        """TᵀT, or (T basis)ᵀ(T basis), and the energy of T."""
        rotation = None if basis is None else basis.astype(self.data.dtype)

        def symmetric_product(rows: Array) -> Array:
            if rotation is not None:
                rows = rows @ rotation
            return np.asarray(rows.T @ rows)

        return self._sum(symmetric_product, self.width)

    def apply(self, vectors: Array) -> tuple[Array, float]:
        """TᵀT `vectors`, in one pass and without TᵀT, and the energy of T."""
        working = vectors.astype(self.data.dtype)
        return self._sum(lambda rows: rows.T @ (rows @ working), vectors.shape[1])

    def times(self, vectors: Array) -> Array:
        """T `vectors`. No row axis may be projected."""
        data, count = self.data, vectors.shape[1]
        factors, working = kernels.factors_as(self.factors, data.dtype), vectors.astype(data.dtype)
        out = np.empty((*(data.shape[axis] for axis in self._row_axes), count), data.dtype)

        def store(block: Array, tile: Tile) -> None:
            target = out[tuple(tile[axis] for axis in self._row_axes)]
            target[...] = (self._rows(block, tile, factors)[0] @ working).reshape(target.shape)

        data.source.scan(store, self._blocking(count))
        return out.reshape(-1, count)

    def _rows(
        self, block: Array, tile: Tile, factors: Factors, *, measure: bool = False
    ) -> tuple[Array, float]:
        data = self.data
        if not factors:
            return kernels.as_matrix(block, self.axes, data.dtype, data.shift(tile)), 0.0
        projected, energy = data.read(block, tile, factors, measure=measure)
        return kernels.as_matrix(projected, self.axes, data.dtype), energy

    def _blocking(self, columns: int) -> Blocking:
        size = max(CACHE_ELEMENTS, self.width * min(GRAM_ROWS, 4 * columns))
        blocking = self.data.blocking(self.factors, self.axes, size)
        return replace(blocking, fixed_bytes=self.width * columns * DOUBLE.itemsize)

    def _sum(self, product: Callable[[Array], Array], columns: int) -> tuple[Array, float]:
        data = self.data
        factors, measure = kernels.factors_as(self.factors, data.dtype), data.known_energy is None

        def terms(block: Array, tile: Tile) -> tuple[Array, float, float]:
            rows, before = self._rows(block, tile, factors, measure=measure)
            after = kernels.sum_of_squares(rows) if factors or measure else 0.0
            return product(rows), after, before if factors else after

        total, energy, data_energy = data.source.reduce(terms, self._blocking(columns))
        if measure:
            data.known_energy = float(data_energy)
        return total, float(energy) if factors else data.energy
