"""Eigenpairs of a dense symmetric matrix, orthonormal bases, and their signs."""

import numpy as np

from multilinear.algebra.types import DOUBLE, Array

Eigenpairs = tuple[Array, Array]

#: Entries this close to a vector's largest count as tied with it when its sign is fixed.
SIGN_TIE = 1e-3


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
