"""Direct float64 implementations that share no code with the package."""

import numpy as np


def multiply(x, matrix, axis):
    return np.moveaxis(np.tensordot(matrix, x, (1, axis)), 0, axis)


def flatten(x, axis):
    return np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1)


def left_vectors(matrix, rank):
    return np.linalg.svd(matrix, full_matrices=rank > min(matrix.shape))[0][:, :rank]


def csa(x, ranks, sweeps, start="identity"):
    """The published loop, one sample at a time."""
    x = np.asarray(x, float)
    factors = {
        mode: np.eye(x.shape[mode + 1], rank)
        if start == "identity"
        else left_vectors(flatten(x, mode + 1), rank)
        for mode, rank in enumerate(ranks)
        if rank is not None
    }
    for _ in range(sweeps):
        for mode in factors:
            scatter = 0
            for sample in x:
                for other, factor in factors.items():
                    if other != mode:
                        sample = multiply(sample, factor.T, other)
                scatter = scatter + flatten(sample, mode) @ flatten(sample, mode).T
            factors[mode] = np.linalg.eigh(scatter)[1][:, ::-1][:, : ranks[mode]]
    return [factors.get(mode) for mode in range(len(ranks))]


def csa_error(x, factors):
    restored = x = np.asarray(x, float)
    for mode, factor in enumerate(factors):
        if factor is not None:
            restored = multiply(multiply(restored, factor.T, mode + 1), factor, mode + 1)
    return relative_error(x, restored)


def relative_error(x, restored):
    x = np.asarray(x, float)
    return np.linalg.norm(x - restored) / np.linalg.norm(x)


def decaying(rng, shape, rate=0.7, axes=None):
    """A random tensor whose spectrum along each of `axes` falls by `rate` a step."""
    x = rng.standard_normal(shape)
    for axis in range(1, len(shape)) if axes is None else axes:
        basis = np.linalg.qr(rng.standard_normal((shape[axis],) * 2))[0]
        x = multiply(x, basis * rate ** np.arange(shape[axis]), axis)
    return x


def precision(dtype, digits):
    """How closely a reference value must be met: 1e-4 in float32, every digit in float64."""
    return {"rel": 1e-4} if dtype == np.uint8 else {"abs": 0.51 * 10.0**-digits}


def assert_orthonormal(columns, atol=1e-6):
    columns = columns.astype(float)
    np.testing.assert_allclose(columns.T @ columns, np.eye(columns.shape[1]), atol=atol)


def assert_same_up_to_sign(found, expected, atol=1e-7):
    np.testing.assert_allclose(found * np.sign(np.sum(found * expected, 0)), expected, atol=atol)
