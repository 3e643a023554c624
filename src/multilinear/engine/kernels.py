"""What is done to one block: cast, centre, multiply, square. Nothing here checks its input.

Each kernel is written plainly, for any array API library. A NumPy block goes to the function of
the same name in `numpy_kernels`, which gives the same result faster.
"""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from multilinear.engine import arrays, numpy_kernels
from multilinear.engine.arrays import DOUBLE, SINGLE, Array, DType, Factors, Shape, Tile
from multilinear.engine.blocks import contraction_order as contraction_order

#: The most rows that a device adds up in float32.
DEVICE_RUN = 1024


def working_dtype(stored: DType) -> DType:
    """The narrower of float32 and float64 that holds every value of `stored` exactly."""
    return SINGLE if np.can_cast(stored, SINGLE) else DOUBLE


def cast(block: Array, dtype: DType, mean: Array | None = None) -> Array:
    """`block - mean` as a C-ordered array of `dtype`; `block` itself if it already is one."""
    if isinstance(block, np.ndarray):
        return numpy_kernels.cast(block, dtype, mean)
    xp = arrays.namespace(block)
    values: Array = xp.astype(block, getattr(xp, dtype.name), copy=False)
    return values if mean is None else values - mean


def sum_of_squares(x: Array) -> float:
    """The squared Frobenius norm, with the long part of the sum in float64."""
    if isinstance(x, np.ndarray):
        return numpy_kernels.sum_of_squares(x)
    xp = arrays.namespace(x)
    return float(xp.sum(x * x, dtype=xp.float64))


def gram(rows: Array) -> Array:
    """The products of every pair of columns."""
    return numpy_kernels.gram(rows) if isinstance(rows, np.ndarray) else row_sum(rows, rows)


def row_sum(left: Array, right: Array) -> Array:
    """`left.T @ right`. On a device, a long sum is made in runs, and the result is float64.

    A GPU adds the rows one by one, so in float32 its rounding grows with their number.
    """
    count, run = left.shape[0], max(DEVICE_RUN, min(left.shape[1], right.shape[1]))
    xp, cut = arrays.namespace(left), count - count % run
    if xp is np or count <= run or left.dtype != xp.float32:
        return left.T @ right
    first, second = (arrays.reshape(x[:cut, :], -1, run, x.shape[1]) for x in (left, right))
    total: Array = xp.sum(first.mT @ second, axis=0, dtype=xp.float64)
    return total + left[cut:, :].T @ right[cut:, :] if cut < count else total


def row_lengths(rows: Array) -> Array:
    """Each row's norm. Its squares neither overflow nor vanish, whatever its scale."""
    if isinstance(rows, np.ndarray):
        return numpy_kernels.row_lengths(rows)
    xp, wide = arrays.namespace(rows), cast(rows, DOUBLE)
    return xp.sqrt(xp.vecdot(wide, wide))


def projected_shape(shape: Shape, factors: Factors) -> Shape:
    """The shape that `contract` gives."""
    return arrays.replaced(shape, {axis: factor.shape[1] for axis, factor in factors.items()})


def transposed(factors: Factors) -> Factors:
    """The factors that expand what `factors` project."""
    return {axis: factor.T for axis, factor in factors.items()}


def contract_axis(x: Array, factor: Array, axis: int, out: Array | None = None) -> Array:
    """y[..., j, ...] = sum_i x[..., i, ...] factor[i, j], by reshapes and matmul alone."""
    if isinstance(x, np.ndarray):
        return numpy_kernels.contract_axis(x, factor, axis, out)
    length, rank = factor.shape
    before, after = prod(x.shape[:axis]), prod(x.shape[axis + 1 :])
    if after == 1:
        product = arrays.reshape(x, before, length) @ factor
    else:
        product = factor.T @ arrays.reshape(x, before, length, after)
    return arrays.reshape(product, *x.shape[:axis], rank, *x.shape[axis + 1 :])


def contract(x: Array, factors: Factors, out: Array | None = None) -> Array:
    """Contract every axis in `factors`, in the cheapest order. `out` is C-ordered."""
    order = contraction_order(x.shape, factors)
    for axis in order:
        x = contract_axis(x, factors[axis], axis, out if axis == order[-1] else None)
    if out is not None and not order:
        out[...] = x
        return out
    return x


def expand_part(core: Array, factors: Factors, tile: Tile) -> Array:
    """`tile` of the tensor that a core and its (length, rank) factors stand for."""
    uncut = tuple(slice(None) if axis in factors else cut for axis, cut in enumerate(tile))
    rows = {axis: np.asarray(factor[tile[axis]], core.dtype).T for axis, factor in factors.items()}
    return contract(core[uncut], rows)


def cast_pieces(
    block: Array, dtype: DType, mean: Array | None, whole: Sequence[int]
) -> Iterator[tuple[Tile, Array]]:
    """Cache-sized pieces of `block - mean`. They share one buffer: use each before the next."""
    if isinstance(block, np.ndarray):
        return numpy_kernels.cast_pieces(block, dtype, mean, whole)
    return iter([((slice(None),) * block.ndim, cast(block, dtype, mean))])


def project(
    block: Array, factors: Factors, dtype: DType, mean: Array | None, *, measure: bool = False
) -> tuple[Array, float]:
    """`block - mean` contracted with `factors` and, if `measure`, its energy beforehand."""
    if isinstance(block, np.ndarray):
        return numpy_kernels.project(block, factors, dtype, mean, measure=measure)
    centred = cast(block, dtype, mean)
    return contract(centred, factors), sum_of_squares(centred) if measure else 0.0


def as_matrix(
    block: Array, columns: Sequence[int], dtype: DType, mean: Array | None = None
) -> Array:
    """`block - mean` as a matrix whose columns run over the axes in `columns`."""
    if isinstance(block, np.ndarray):
        return numpy_kernels.as_matrix(block, columns, dtype, mean)
    rows = [axis for axis in range(block.ndim) if axis not in columns]
    moved = arrays.namespace(block).permute_dims(cast(block, dtype, mean), (*rows, *columns))
    return arrays.reshape(moved, -1, prod(block.shape[axis] for axis in columns))


def fibres(block: Array, axes: Sequence[int], dtype: DType) -> Array:
    """As `as_matrix`, where the order of the rows does not matter."""
    if isinstance(block, np.ndarray):
        return numpy_kernels.fibres(block, axes, dtype)
    return as_matrix(block, axes, dtype)


def for_each_sample(mean: Array | None, block: Array) -> Array | None:
    """`mean` repeated, without a copy, to the shape of `block`."""
    return None if mean is None else arrays.namespace(block).broadcast_to(mean, block.shape)
