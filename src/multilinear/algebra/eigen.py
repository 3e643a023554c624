"""Leading eigenpairs of symmetric positive semi-definite operators, and orthonormal bases."""

from collections.abc import Callable

import numpy as np

from multilinear.algebra.types import DOUBLE, Array

Eigenpairs = tuple[Array, Array]

#: Entries this close to a vector's largest count as tied with it when its sign is fixed.
SIGN_TIE = 1e-3


def all_eigenpairs(gram: Array) -> Eigenpairs:
    """Every eigenvalue, falling, and the eigenvectors as columns."""
    values, vectors = np.linalg.eigh(gram)
    return values[::-1], vectors[:, ::-1]


def leading_eigenpairs(
    gram: Array, rank: int, tolerance: float, start: Array | None = None
) -> Eigenpairs:
    """At least the first `rank` eigenpairs of a dense matrix, by the cheaper method."""
    size = len(gram)
    widths = size // _block_width(rank)
    # LAPACK's whole decomposition wins unless the matrix is several blocks wide.
    if widths >= (4 if tolerance > 0.1 else 10):
        found = iterate_eigenpairs(gram.__matmul__, size, rank, tolerance, start, max_steps=widths)
        if found is not None:
            return found
    return all_eigenpairs(gram)


def _block_width(rank: int) -> int:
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
) -> Eigenpairs | None:
    """The first `rank` eigenpairs of an operator, or None if `max_steps` products fall short.

    This is subspace iteration that keeps its earlier blocks (block Krylov with thick restarts).
    Pair i has converged when its residual is under `tolerance` * sqrt(value_i * value_{rank+1}),
    which bounds the energy that it misses by a share of what is discarded anyway. `rounding` is
    the relative precision of `apply`.
    """
    width = min(size, _block_width(rank))
    block = np.random.default_rng(0).standard_normal((size, width))
    if start is None:
        block = apply(block)
    else:
        block[:, : start.shape[1]] = start[:, :width]
    basis = images = np.empty((size, 0))
    for _ in range(max_steps):
        block = _new_directions(block, basis)
        basis, images = np.hstack([basis, block]), np.hstack([images, apply(block)])
        values, mix = all_eigenpairs(basis.T @ images)
        values, mix = np.maximum(values[:width], 0), np.ascontiguousarray(mix[:, : 2 * width])
        vectors = basis @ mix[:, :width]
        residuals = images @ mix[:, :width] - vectors * values
        scale = tolerance * np.sqrt(values[min(rank, width - 1)]) + 8 * rounding * values[0] ** 0.5
        allowed = np.sqrt(values) * scale + rounding * values[0]
        pending = np.linalg.norm(residuals, axis=0) > allowed
        if not pending[:rank].any() or basis.shape[1] == size:
            return values[:rank], vectors[:, :rank]
        if basis.shape[1] + pending.sum() > 4 * width:
            basis, images = basis @ mix, images @ mix
        block = residuals[:, pending][:, : size - basis.shape[1]]
    return None


def _new_directions(block: Array, basis: Array) -> Array:
    """Orthonormal columns that span `block` outside `basis`."""
    block = orthonormal(block - basis @ (basis.T @ block))
    overlap = basis.T @ block
    if overlap.size and np.abs(overlap).max() > 1e-14:
        block = orthonormal(block - basis @ overlap)
    return block


def orthonormal(columns: Array) -> Array:
    """The Q of a QR factorisation. Columns that add nothing become new orthonormal ones."""
    gram = (columns.T @ columns).astype(DOUBLE)
    norms = np.sqrt(np.diag(gram))
    if norms.min() > 0:
        cosines = gram / np.outer(norms, norms)
        # Cholesky QR is a matrix product, and as exact as Householder's when columns are apart.
        # When they are closer, but not nearly dependent, doing it twice is.
        apart = np.abs(cosines).sum(axis=0).max() < 1.9
        if apart or np.linalg.eigvalsh(cosines)[0] > np.finfo(columns.dtype).eps ** 0.5:
            mix = np.linalg.inv(np.linalg.cholesky(cosines)).T / norms[:, None]
            basis: Array = columns @ mix.astype(columns.dtype)
            return basis if apart else orthonormal(basis)
    basis, triangle = np.linalg.qr(columns)
    basis *= np.where(triangle.diagonal() < 0, -1, 1).astype(basis.dtype)
    return np.asarray(basis)


def completed(basis: Array, count: int) -> Array:
    """Orthonormal `basis`, extended to `count` columns with arbitrary ones."""
    if count == basis.shape[1]:
        return basis
    extra = np.random.default_rng(0).standard_normal((len(basis), count - basis.shape[1]))
    return np.hstack([basis, _new_directions(extra.astype(basis.dtype), basis)])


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
