"""Eigenpairs of a symmetric matrix or operator, and orthonormal bases with fixed signs."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from multilinear.engine.arrays import DOUBLE, Array, DType
from multilinear.engine.blocks import tiles
from multilinear.engine.memory import DEFAULT_MEMORY, allocate, release_pages
from multilinear.engine.progress import quiet
from multilinear.engine.threads import run_all

Eigenpairs = tuple[Array, Array]
Outcome = TypeVar("Outcome")

#: Entries this close to a vector's largest count as tied with it when its sign is fixed.
SIGN_TIE = 1e-3
#: The elements that one thread takes at a time.
SLAB = 400_000


def all_eigenpairs(gram: Array) -> Eigenpairs:
    """Every eigenvalue, falling, and the eigenvectors as columns."""
    values, vectors = np.linalg.eigh(gram)
    return values[::-1], vectors[:, ::-1]


def orthonormal(columns: Array) -> Array:
    """The Q of a QR factorisation. Columns that add nothing become new orthonormal ones."""
    gram = (columns.T @ columns).astype(DOUBLE)
    norms = np.sqrt(np.diag(gram))
    if norms.min() > 0:
        cosines = gram / np.outer(norms, norms)
        # Cholesky QR is a matrix product, and as exact as Householder's for nearly orthogonal
        # columns. Done twice, it is as exact for any that are not nearly dependent.
        is_nearly_orthogonal = np.abs(cosines).sum(axis=0).max() < 1.9
        if not is_nearly_orthogonal and columns.dtype != DOUBLE:
            cosines = products_in_double(columns, columns) / np.outer(norms, norms)
        least = 1e-8 if columns.dtype == DOUBLE else 1e-11
        if is_nearly_orthogonal or np.linalg.eigvalsh(cosines)[0] > least:
            mix = np.linalg.inv(np.linalg.cholesky(cosines)).T / norms[:, None]
            basis = tall_product(columns, mix.astype(columns.dtype))
            return basis if is_nearly_orthogonal else orthonormal(basis)
    basis, triangle = np.linalg.qr(columns)
    basis *= np.where(triangle.diagonal() < 0, -1, 1).astype(basis.dtype)
    return np.asarray(basis)


def products_in_double(left: Array, right: Array) -> Array:
    """`left.T @ right`, with no float64 copy of either."""
    slabs = (tile[0] for tile in tiles(left.shape, (1,), SLAB))
    return np.asarray(sum(left[rows].T.astype(DOUBLE) @ right[rows] for rows in slabs))


def tall_product(columns: Array, mix: Array) -> Array:
    """`columns @ mix`, with slabs of rows shared among our threads."""
    if columns.size <= SLAB:
        return np.asarray(columns @ mix)
    out = np.empty((len(columns), mix.shape[1]), np.result_type(columns, mix))
    slabs = [tile[0] for tile in tiles(columns.shape, (1,), SLAB)]
    with quiet():
        run_all(lambda rows: np.matmul(columns[rows], mix, out=out[rows]), slabs)
    return out


def fix_signs(vectors: Array) -> Array:
    """Flip columns, in place, so that the first of each one's largest entries is positive."""
    vectors *= signs_of(vectors)
    return vectors


def signs_of(vectors: Array) -> Array:
    """The sign of the first of each column's largest entries."""
    top, bottom = vectors.max(axis=0), -vectors.min(axis=0)
    signs = np.where(top >= bottom, 1, -1).astype(vectors.dtype)
    bar = np.maximum(top, bottom) * (1 - SIGN_TIE)
    for tied in np.flatnonzero(np.minimum(top, bottom) >= bar):
        column = vectors[:, tied]
        signs[tied] = 1 if column[np.argmax(np.abs(column) >= bar[tied])] >= 0 else -1
    return signs


class Columns:
    """A growing set of long vectors. It may lie on disk, so it is handled a slab at a time."""

    def __init__(self, room: Array, count: int = 0) -> None:
        self._room, self.count = room, count
        self._slabs = [tile[0] for tile in tiles(room.shape, (1,), SLAB)]

    def _each(
        self,
        work: Callable[[slice, Array], Outcome],
        consume: Callable[[Outcome], None] = lambda _: None,
    ) -> None:
        def on_slab(rows: slice) -> Outcome:
            result = work(rows, self._room[rows])
            release_pages(self._room[rows])
            return result

        if len(self._slabs) == 1:
            return consume(work(slice(None), self._room))
        with quiet():
            return run_all(on_slab, self._slabs, consume)

    def append(self, block: Array) -> None:
        new = slice(self.count, self.count + block.shape[1])
        self._each(lambda rows, slab: np.copyto(slab[:, new], block[rows]))
        self.count = new.stop

    def overlap(self, block: Array) -> Array:
        """Their products with the columns of `block`."""
        total = np.zeros((self.count, block.shape[1]), block.dtype)

        def add(part: Array) -> None:
            np.add(total, part, out=total)

        self._each(lambda rows, slab: slab[:, : self.count].T @ block[rows], add)
        return total

    def add_to(self, block: Array, mix: Array) -> Array:
        """Add the combinations `mix` of them to `block`, in place."""
        self._each(lambda rows, slab: np.add(block[rows], slab[:, : self.count] @ mix, block[rows]))
        return block

    def rotate(self, mix: Array) -> None:
        """Replace them by their combinations `mix`."""
        self._each(lambda _, slab: np.copyto(slab[:, : mix.shape[1]], slab[:, : self.count] @ mix))
        self.count = mix.shape[1]


def leading_eigenpairs(
    gram: Array, rank: int, tolerance: float, start: Array | None = None, resolution: float = 0
) -> Eigenpairs:
    """At least the first `rank` eigenpairs of a dense matrix, by the cheaper method."""
    size = len(gram)
    widths = size // block_width(rank)

    def apply(block: Array) -> Array:
        return Columns(gram, size).add_to(np.zeros(block.shape), block)

    # LAPACK's whole decomposition wins unless the matrix is several blocks wide.
    if size > 128 and widths >= (4 if tolerance > 0.1 else 10):
        found = iterate_eigenpairs(
            apply, size, rank, tolerance, start, max_steps=widths, resolution=resolution
        )
        if found is not None:
            return found
    return all_eigenpairs(gram)


def block_width(rank: int) -> int:
    """The fewest vectors that an iteration should carry."""
    return rank + max(6, rank // 8)


def iterate_eigenpairs(
    apply: Callable[[Array], Array],
    size: int,
    rank: int,
    tolerance: float,
    start: Array | None = None,
    *,
    max_steps: int,
    rounding: float = float(np.finfo(DOUBLE).eps),
    resolution: float = 0,
    memory: int = DEFAULT_MEMORY,
    width: int | None = None,
    dtype: DType = DOUBLE,
) -> Eigenpairs | None:
    """The first `rank` eigenpairs of an operator, or None if `max_steps` products fall short.

    This is subspace iteration that keeps its earlier blocks (block Krylov with thick restarts).
    Pair i has converged when its residual is under `tolerance` * sqrt(value_i * value_{rank+1}),
    which bounds the energy that it misses by a share of what is discarded anyway. `rounding` is
    the relative precision of `apply`. The search ends early, for the caller to see, once the last
    value turns out to be under `resolution` of the first. A block has `width` vectors of `dtype`.
    """
    width = min(size, width or block_width(rank))
    block = np.random.default_rng(0).standard_normal((size, width), dtype)
    if start is None:
        block = apply(block).astype(dtype, copy=False)
    else:
        block[:, : start.shape[1]] = start[:, :width]
        del start
    basis, images = (Columns(allocate((size, 4 * width), dtype, memory // 8)) for _ in range(2))
    projected = np.empty((4 * width, 4 * width))
    for step in range(max_steps):
        known = basis.count
        basis.append(block := _normalised_outside(block, basis))
        images.append(block := apply(block).astype(dtype, copy=False))
        projected[known : basis.count, : basis.count] = basis.overlap(block).T
        del block
        # LAPACK reads the lower triangle alone.
        values, mix = all_eigenpairs(projected[: basis.count, : basis.count])
        values, mix = (
            np.maximum(values[: 2 * width], 0),
            np.array(mix[:, : 2 * width], dtype, order="C"),
        )
        top, best = values[:width], mix[:, :width]
        block = basis.add_to(
            images.add_to(np.zeros((size, width), dtype), best), best * -top.astype(dtype)
        )
        # What is left along the basis is the leading directions' rounding.
        block = basis.add_to(block, -basis.overlap(block))
        scale = tolerance * np.sqrt(top[min(rank, width - 1)]) + 8 * rounding * top[0] ** 0.5
        allowed = np.sqrt(top) * scale + 8 * np.finfo(DOUBLE).eps * top[0]
        pending = np.sqrt(np.einsum("ij,ij->j", block, block, dtype=DOUBLE)) > allowed
        is_ill_conditioned = top[rank - 1] < resolution * top[0] * (1 if step else 0.05)
        if is_ill_conditioned or not pending[:rank].any() or basis.count == size:
            del block
            return top[:rank], basis.add_to(np.zeros((size, rank), dtype), best[:, :rank])
        if basis.count + pending.sum() > 4 * width:
            basis.rotate(mix)
            images.rotate(mix)
            projected[: basis.count, : basis.count] = np.diag(values)
        block = block.take(np.flatnonzero(pending)[: size - basis.count], axis=1)
    return None


def completed(basis: Array, count: int) -> Array:
    """Orthonormal `basis`, extended to `count` columns with arbitrary ones."""
    if count == basis.shape[1]:
        return basis
    extra = np.random.default_rng(0).standard_normal((len(basis), count - basis.shape[1]))
    known = Columns(basis, basis.shape[1])
    extra = extra.astype(basis.dtype)
    return np.hstack(
        [basis, _normalised_outside(known.add_to(extra, -known.overlap(extra)), known)]
    )


def _normalised_outside(block: Array, basis: Columns) -> Array:
    """`orthonormal`, for columns outside `basis`, without magnifying what rounding left inside."""
    block = orthonormal(block)
    if not basis.count:
        return block
    overlap = basis.overlap(block)
    is_orthogonal = np.abs(overlap).max() <= (1e-14 if block.dtype == DOUBLE else 1e-6)
    return block if is_orthogonal else orthonormal(basis.add_to(block, -overlap))
