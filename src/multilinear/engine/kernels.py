"""What is done to one block: cast, centre, multiply, square. Nothing here checks its input.

A block may belong to any array API library. NumPy's also get buffers and layouts that suit a cache.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from math import prod

import numpy as np
from threadpoolctl import threadpool_info

from multilinear.engine.arrays import (
    DOUBLE,
    SINGLE,
    Array,
    DType,
    Factors,
    Shape,
    Tile,
    namespace,
    reshape,
)
from multilinear.engine.blocks import CACHE_ELEMENTS, tiles
from multilinear.engine.buffers import temporary

#: A run of fewer elements than this starves both BLAS and NumPy's copy loops.
SHORT_RUN = 8
#: Below this size of a product, planning it takes longer than the plan saves.
FEW_RESULTS = 8192
#: OpenBLAS has a direct kernel for up to so many multiplications, which wins up to this rank.
UNPACKED_PRODUCT, THIN_RANK = 1_000_000, 48
#: Float32 squares are summed in rows of this length; 8-bit rows then sum almost exactly.
SQUARES_ROW = 1024


def working_dtype(stored: DType) -> DType:
    """The narrower of float32 and float64 that holds every value of `stored` exactly."""
    return SINGLE if np.can_cast(stored, SINGLE) else DOUBLE


def cast(block: Array, dtype: DType, mean: Array | None = None, out: Array | None = None) -> Array:
    """`block - mean` as a C-ordered array of `dtype`; `block` itself if it already is one."""
    if (xp := namespace(block)) is not np:
        values: Array = xp.astype(block, getattr(xp, dtype.name), copy=False)
        return values if mean is None else values - mean
    ready = block.dtype == dtype
    if ready and mean is None and block.flags.c_contiguous:
        return block
    if out is None:
        out = temporary(block.shape, dtype)
    if not ready or mean is None:
        np.copyto(out, block, casting="unsafe")
        block = out
    if mean is not None:
        np.subtract(block, mean, out=out)
    return out


def sum_of_squares(x: Array) -> float:
    """The squared Frobenius norm, with the long part of the sum in float64."""
    if (xp := namespace(x)) is not np:
        return float(xp.sum(x * x, dtype=xp.float64))
    flat = x.ravel(order="K")
    cut = flat.size - flat.size % SQUARES_ROW
    rows, rest = flat[:cut].reshape(-1, SQUARES_ROW), flat[cut:]
    return float(np.vecdot(rows, rows).sum(dtype=DOUBLE)) + float(rest @ rest)


def gram(rows: Array) -> Array:
    """`rows.T @ rows`, which NumPy computes as a symmetric update."""
    if not isinstance(rows, np.ndarray):
        return rows.T @ rows
    return np.matmul(rows.T, rows, out=temporary((rows.shape[1],) * 2, rows.dtype))


def row_lengths(rows: Array) -> Array:
    """Each row's norm. Its squares neither overflow nor vanish, whatever its scale."""
    xp = namespace(rows)
    if xp is np and rows.dtype == SINGLE and rows.shape[1] <= 1 << 20:
        with np.errstate(over="ignore"):
            squares = np.vecdot(rows, rows)
        if ((squares > 1e-20) & (squares < np.inf)).all():
            return np.asarray(np.sqrt(squares))
    wide = cast(rows, DOUBLE)
    lengths: Array = xp.sqrt(xp.vecdot(wide, wide))
    return lengths


def replaced(shape: Shape, lengths: dict[int, int]) -> Shape:
    """`shape` with some axes given new lengths."""
    return tuple(lengths.get(axis, length) for axis, length in enumerate(shape))


def projected_shape(shape: Shape, factors: Factors) -> Shape:
    """The shape that `contract` gives."""
    return replaced(shape, {axis: factor.shape[1] for axis, factor in factors.items()})


def transposed(factors: Factors) -> Factors:
    """The factors that expand what `factors` project."""
    return {axis: factor.T for axis, factor in factors.items()}


def contract_axis(x: Array, factor: Array, axis: int, out: Array | None = None) -> Array:
    """y[..., j, ...] = sum_i x[..., i, ...] factor[i, j], by reshapes and matmul alone."""
    length, rank = factor.shape
    before, after = prod(x.shape[:axis]), prod(x.shape[axis + 1 :])
    if not isinstance(x, np.ndarray):
        if after == 1:
            product = reshape(x, before, length) @ factor
        else:
            product = factor.T @ reshape(x, before, length, after)
        return reshape(product, *replaced(x.shape, {axis: rank}))
    if out is None and (after == 1 or after >= SHORT_RUN) and before * rank * after < FEW_RESULTS:
        flat: Array = (
            x.reshape(before, length) @ factor
            if after == 1
            else factor.T @ x.reshape(before, length, after)
        )
        return flat.reshape(*x.shape[:axis], rank, *x.shape[axis + 1 :])
    if out is None:
        out = temporary(replaced(x.shape, {axis: rank}), np.result_type(x, factor))
    stack, result = x.reshape(before, length, after), out.reshape(before, rank, after)
    if after == 1:
        for rows, target in _in_strips(stack[:, :, 0], result[:, :, 0], factor):
            np.matmul(rows, factor, out=target)
    elif after >= SHORT_RUN or before == 1:
        for columns, target in _in_strips(stack.mT, result.mT, factor):
            np.matmul(factor.T, columns.mT, out=target.mT)
    else:
        for channel in range(after):
            result[:, :, channel] = np.ascontiguousarray(stack[:, :, channel]) @ factor
    return out


@cache
def _has_direct_kernel() -> bool:
    avx_512 = {"SkylakeX", "Cooperlake", "SapphireRapids"}
    return any(library.get("architecture") in avx_512 for library in threadpool_info())


def _in_strips(rows: Array, out: Array, factor: Array) -> list[tuple[Array, Array]]:
    """A thin product's operand and result, cut into strips that BLAS multiplies as they lie.

    A larger operand it would first copy into its own layout, which takes a quarter of the time.
    """
    count, height = rows.shape[-2], UNPACKED_PRODUCT // factor.size // 16 * 16
    if factor.shape[1] > THIN_RANK or not 32 <= height < count or not _has_direct_kernel():
        return [(rows, out)]
    cut = count - count % height
    first, second = (
        x[..., :cut, :].reshape(*x.shape[:-2], -1, height, x.shape[-1]) for x in (rows, out)
    )
    return [(first, second), (rows[..., cut:, :], out[..., cut:, :])]


def contraction_order(shape: Shape, factors: Factors) -> list[int]:
    """The axes by how much of the tensor each removes per unit of work, best first."""

    def payoff(axis: int) -> float:
        length, rank = factors[axis].shape
        starved = length < 2 * SHORT_RUN or 1 < prod(shape[axis + 1 :]) < SHORT_RUN
        # Costs are in ranks: a product pays about 16 for its memory traffic, 100 when starved.
        return float((1 - rank / length) / (rank + (100 if starved else 16)))

    return sorted(factors, key=payoff, reverse=True) if len(factors) > 1 else list(factors)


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
    if namespace(block) is not np:
        yield (slice(None),) * block.ndim, cast(block, dtype, mean)
        return
    buffer = np.empty(0, dtype)
    for tile in tiles(block.shape, whole, CACHE_ELEMENTS):
        raw = block[tile]
        if raw.size > buffer.size:
            buffer = temporary((raw.size,), dtype)
        out = buffer[: raw.size].reshape(raw.shape)
        yield tile, cast(raw, dtype, None if mean is None else mean[tile], out)


def project(
    block: Array, factors: Factors, dtype: DType, mean: Array | None, *, measure: bool = False
) -> tuple[Array, float]:
    """`block - mean` contracted with `factors` and, if `measure`, its energy beforehand.

    Only the first contraction touches the raw block, a piece at a time, so that a block is
    never held whole as floats. The result is laid out in memory as the block is.
    """
    if namespace(block) is not np or (block.size <= CACHE_ELEMENTS and block.flags.c_contiguous):
        centred = cast(block, dtype, mean)
        return contract(centred, factors), sum_of_squares(centred) if measure else 0.0
    layout = sorted(range(block.ndim), key=lambda axis: -abs(block.strides[axis]))
    if not block.flags.c_contiguous and layout != sorted(layout):
        result, energy = project(
            block.transpose(layout),
            {layout.index(axis): factor for axis, factor in factors.items()},
            dtype,
            None if mean is None else mean.transpose(layout),
            measure=measure,
        )
        return result.transpose(np.argsort(layout).tolist()), energy
    if not factors:
        centred = cast(block, dtype, mean)
        return centred, sum_of_squares(centred) if measure else 0.0
    first, *rest = contraction_order(block.shape, factors)
    factor = factors[first]
    result = temporary(replaced(block.shape, {first: factor.shape[1]}), dtype)
    energy = 0.0
    for tile, piece in cast_pieces(block, dtype, mean, (first,)):
        if measure:
            energy += sum_of_squares(piece)
        target = result[tile]
        if target.flags.c_contiguous:
            contract_axis(piece, factor, first, target)
        else:
            target[...] = contract_axis(piece, factor, first)
    return contract(result, {axis: factors[axis] for axis in rest}), energy


def as_matrix(
    block: Array, columns: Sequence[int], dtype: DType, mean: Array | None = None
) -> Array:
    """`block - mean` as a matrix whose columns run over the axes in `columns`.

    It is laid out by rows or by columns, whichever the block fills with longer runs.
    """
    axes = list(range(block.ndim))
    rows = [axis for axis in axes if axis not in columns]
    by_rows, by_columns = [*rows, *columns], [*columns, *rows]
    width = prod(block.shape[axis] for axis in columns)
    if (xp := namespace(block)) is not np:
        return reshape(xp.permute_dims(cast(block, dtype, mean), tuple(by_rows)), -1, width)
    if axes in (by_rows, by_columns):
        row_major = axes == by_rows
    else:
        ends_in_columns = axes[-1] in columns
        run_start = max(rows if ends_in_columns else columns) + 1
        row_major = ends_in_columns == (prod(block.shape[run_start:]) >= SHORT_RUN)
    order = by_rows if row_major else by_columns
    flat = cast(block.transpose(order), dtype, None if mean is None else mean.transpose(order))
    return flat.reshape(-1, width) if row_major else flat.reshape(width, -1).T


def for_each_sample(mean: Array | None, block: Array) -> Array | None:
    """`mean` repeated, without a copy, to the shape of `block`."""
    return None if mean is None else namespace(block).broadcast_to(mean, block.shape)
