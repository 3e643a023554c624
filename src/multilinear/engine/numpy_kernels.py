"""The kernels tuned for NumPy, its BLAS and a CPU's cache. `kernels` says what each computes."""

from collections.abc import Iterator, Sequence
from functools import cache
from math import prod
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

from multilinear.engine import integer_kernels
from multilinear.engine.arrays import DOUBLE, SINGLE, Array, DType, Factors, Tile, replaced
from multilinear.engine.blocks import CACHE_ELEMENTS, SHORT_RUN, contraction_order, tiles
from multilinear.engine.integer_kernels import LONGEST, SHORTEST, Panels, RoundedFactor
from multilinear.engine.memory import temporary

#: Below this size of a product, planning it takes longer than the plan saves.
FEW_RESULTS = 8192
#: OpenBLAS has a direct kernel for up to so many multiplications, which wins up to this rank.
UNPACKED_PRODUCT, THIN_RANK = 1_000_000, 48
#: Float32 squares are summed in rows of this length; 8-bit rows then sum almost exactly.
SQUARES_ROW = 1024


def cast(block: Array, dtype: DType, mean: Array | None = None, out: Array | None = None) -> Array:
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


def cast_pieces(
    block: Array, dtype: DType, mean: Array | None, whole: Sequence[int]
) -> Iterator[tuple[Tile, Array]]:
    buffer = np.empty(0, dtype)
    for tile in tiles(block.shape, whole, CACHE_ELEMENTS):
        raw = block[tile]
        if raw.size > buffer.size:
            buffer = temporary((raw.size,), dtype)
        out = buffer[: raw.size].reshape(raw.shape)
        yield tile, cast(raw, dtype, None if mean is None else mean[tile], out)


def sum_of_squares(x: Array) -> float:
    flat = x.ravel(order="K")
    cut = flat.size - flat.size % SQUARES_ROW
    rows, rest = flat[:cut].reshape(-1, SQUARES_ROW), flat[cut:]
    return float(np.vecdot(rows, rows).sum(dtype=DOUBLE)) + float(rest @ rest)


def gram(rows: Array) -> Array:
    return np.matmul(rows.T, rows, out=temporary((rows.shape[1],) * 2, rows.dtype))


def upper_gram(rows: Array) -> Array:
    """`gram`, but right only on and above the diagonal. For bytes it is exact."""
    if rows.dtype != np.uint8:
        return gram(rows)
    if loops := integer_kernels.loops():
        return integer_kernels.upper_gram(loops, rows)
    return gram(cast(rows, SINGLE))


def fibre_squares(x: Array, axis: int) -> Array:
    """The sum of squares of each fibre along `axis`, which keeps a length of 1."""
    axes = list(range(x.ndim))
    squares: Array = np.einsum(x, axes, x, axes, [other for other in axes if other != axis])
    return squares.reshape(replaced(x.shape, {axis: 1}))


def fibres_at(x: Array, axis: int, places: Array) -> Array:
    """As rows, the fibres along `axis` that have those places among all of them, in C order."""
    fibres = x.transpose([*(other for other in range(x.ndim) if other != axis), axis])
    return np.asarray(fibres[np.unravel_index(places, fibres.shape[:-1])])


def row_lengths(rows: Array) -> Array:
    """Float32 rows stay in float32 if their squares turn out to be in its range."""
    if rows.dtype == SINGLE and rows.shape[1] <= 1 << 20:
        with np.errstate(over="ignore"):
            squares = np.vecdot(rows, rows)
        if ((squares > 1e-20) & (squares < np.inf)).all():
            return np.asarray(np.sqrt(squares))
    wide = cast(rows, DOUBLE)
    return np.asarray(np.sqrt(np.vecdot(wide, wide)))


def contract_axis(x: Array, factor: Array, axis: int, out: Array | None = None) -> Array:
    length, rank = factor.shape
    before, after = prod(x.shape[:axis]), prod(x.shape[axis + 1 :])
    stack = x.reshape(before, length, after)
    if out is None and (after == 1 or after >= SHORT_RUN) and before * rank * after < FEW_RESULTS:
        flat: Array = stack[:, :, 0] @ factor if after == 1 else factor.T @ stack
        return flat.reshape(*x.shape[:axis], rank, *x.shape[axis + 1 :])
    if out is None:
        out = temporary(replaced(x.shape, {axis: rank}), np.result_type(x, factor))
    result = out.reshape(before, rank, after)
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


def project(
    block: Array,
    factors: Factors,
    dtype: DType,
    mean: Array | None,
    *,
    measure: bool = False,
    squares: Array | None = None,
    in_integers: bool = False,
) -> tuple[Array, float]:
    """The first contraction casts a piece at a time, so a large block is never whole as floats.

    `squares` is filled with the `fibre_squares` of that contraction's axis. The result is laid
    out in memory as the block is, unless it is made `in_integers`. That is for bytes with no
    mean, and rounds the first factor to 16 bits.
    """
    if not block.flags.c_contiguous and (layout := _layout(block)) != sorted(layout):
        moved = {layout.index(axis): factor for axis, factor in factors.items()}
        mean, squares = (None if x is None else x.transpose(layout) for x in (mean, squares))
        options: dict[str, Any] = {
            "measure": measure,
            "squares": squares,
            "in_integers": in_integers,
        }
        result, energy = project(block.transpose(layout), moved, dtype, mean, **options)
        return result.transpose([layout.index(axis) for axis in sorted(layout)]), energy
    order = contraction_order(block.shape, factors)
    if in_integers and SHORTEST <= block.shape[order[0]] <= LONGEST and integer_kernels.loops():
        result, energy = _project_bytes(block, factors[order[0]], order[0], measure, squares)
        return project(result, {axis: factors[axis] for axis in order[1:]}, dtype, None)[0], energy
    is_one_piece = block.size <= CACHE_ELEMENTS and block.flags.c_contiguous and squares is None
    if is_one_piece or not order:
        result = cast(block, dtype, mean)
        energy = sum_of_squares(result) if measure else 0.0
    else:
        first, factor = order[0], factors[order[0]]
        result, energy = temporary(replaced(block.shape, {first: factor.shape[1]}), dtype), 0.0
        for tile, piece in cast_pieces(block, dtype, mean, (first,)):
            energy += sum_of_squares(piece) if measure else 0.0
            if (target := result[tile]).flags.c_contiguous:
                contract_axis(piece, factor, first, target)
            else:
                target[...] = contract_axis(piece, factor, first)
            if squares is not None:
                squares[tile] = fibre_squares(piece, first)
        order = contraction_order(result.shape, {axis: factors[axis] for axis in order[1:]})
    for axis in order:
        result = contract_axis(result, factors[axis], axis)
    return result, energy


def _project_bytes(
    block: Array, factor: Array, axis: int, measure: bool, squares: Array | None
) -> tuple[Array, float]:
    """The result has the new axis first and a long one last, which suits what follows."""
    loops, rounded, energy = integer_kernels.loops(), RoundedFactor.of(factor), 0.0
    assert loops
    others = [other for other in range(block.ndim) if other != axis]
    layout = [axis, *sorted(others, key=lambda other: other and block.shape[other] >= SHORT_RUN)]
    shape = replaced(block.shape, {axis: factor.shape[1]})
    result = temporary(tuple(shape[each] for each in layout), SINGLE).transpose(np.argsort(layout))
    from_sums = [[axis, *others].index(each) for each in layout]
    for tile in tiles(block.shape, (axis,), CACHE_ELEMENTS):
        piece = block[tile]
        panels = Panels.of(loops, piece.reshape(prod(piece.shape[:axis]), len(factor), -1))
        sums = panels.times(rounded).reshape(-1, *(piece.shape[other] for other in others))
        steps = rounded.steps.reshape(-1, *[1] * len(others))
        np.multiply(sums.transpose(from_sums), steps, result[tile].transpose(layout), dtype=SINGLE)
        if measure or squares is not None:
            energy += float((found := panels.squares()).sum(dtype=np.int64))
        if squares is not None:
            squares[tile] = found.reshape(squares[tile].shape)
    return result, energy


def fibres(block: Array, axes: Sequence[int], dtype: DType) -> Array:
    """`as_matrix`, with the rows in whatever order they lie in memory."""
    layout = _layout(block)
    return as_matrix(block.transpose(layout), [layout.index(axis) for axis in axes], dtype, None)


def _layout(block: Array) -> list[int]:
    return sorted(range(block.ndim), key=lambda axis: -abs(block.strides[axis]))


def as_matrix(block: Array, columns: Sequence[int], dtype: DType, mean: Array | None) -> Array:
    """The matrix is laid out by rows or by columns, whichever the block fills with longer runs."""
    axes = list(range(block.ndim))
    rows = [axis for axis in axes if axis not in columns]
    by_rows, by_columns = [*rows, *columns], [*columns, *rows]
    width = prod(block.shape[axis] for axis in columns)
    if axes in (by_rows, by_columns):
        row_major = axes == by_rows
    else:
        ends_in_columns = axes[-1] in columns
        run_start = max(rows if ends_in_columns else columns) + 1
        row_major = ends_in_columns == (prod(block.shape[run_start:]) >= SHORT_RUN)
    order = by_rows if row_major else by_columns
    flat = cast(block.transpose(order), dtype, None if mean is None else mean.transpose(order))
    return flat.reshape(-1, width) if row_major else flat.reshape(width, -1).T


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
