"""Fitted models applied to data, and the primitives, beside TensorLy and scikit-learn."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import prod

import numpy as np

import multilinear as ml
from benchmarks.case import OURS, Case
from benchmarks.subspaces import flat, labels
from benchmarks.worker import least_time


def floats(x):
    return x.astype(np.result_type(x, np.float32), copy=False)


def moved(x, result):
    return 0, x.nbytes + result.nbytes


def bare_product(rows, inner, columns):
    """The seconds of one BLAS call on float32 operands, into a new array."""
    left, right = np.ones((rows, inner), np.float32), np.ones((inner, columns), np.float32)
    return least_time(lambda: left @ right)


def bare_copy(x):
    """The seconds in which all cores copy it, as it lies, into a new array."""

    def copy():
        parts = (np.array_split(each, os.cpu_count()) for each in (np.empty_like(x), x))
        list(pool.map(np.copyto, *parts))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return least_time(copy)


def bare_expansion(rank, x):
    """The last mode product of those that make an array like `x`."""
    return bare_product(x.size // x.shape[-1], rank, x.shape[-1])


def mode_products(x, matrices, **options):
    from tensorly.tenalg import multi_mode_dot

    return multi_mode_dot(floats(x), matrices, range(1, x.ndim), **options)


def csa_cases(data, ranks, count=None):
    """With a `count`, the model is applied to only so many samples."""

    def fitted(x):
        csa = ml.CSA(ranks).fit(x)
        factors = [factor.astype(floats(x[:1]).dtype) for factor in csa.factors_]
        return csa, factors, x[:count], csa.project(x[:count])

    def operations(x, result):
        first = min(rank for rank, length in zip(ranks, x.shape[1:], strict=True) if length > 4)
        return x[:count].size * 2 * first * (1 + (x.itemsize > 4)), x[:count].nbytes + result.nbytes

    def expanded(x, result):
        return operations(x, result)[0], result.nbytes

    name = f"{data}{', one sample' if count else ''}"
    forward = {
        OURS: lambda x: partial((f := fitted(x))[0].transform, f[2]),
        "TensorLy": lambda x: partial(mode_products, (f := fitted(x))[2], f[1], transpose=True),
    }
    back = {
        OURS: lambda x: partial((f := fitted(x))[0].inverse_transform, f[3]),
        "TensorLy": lambda x: partial(mode_products, (f := fitted(x))[3], f[1]),
    }
    yield Case(f"CSA.transform {name}", data, forward, floor=operations)
    if count is None:
        bare = partial(bare_expansion, ranks[-1]) if len(ranks) == 2 else None
        yield Case(f"CSA.inverse_transform {name}", data, back, floor=expanded, bare=bare)


def pca_cases(data, rank, count=None):
    def theirs(x):
        from sklearn.decomposition import PCA

        return PCA(rank, random_state=0).fit(flat(x))

    def their_residuals(pca, x):
        rows = flat(x)
        return np.linalg.norm(pca.inverse_transform(pca.transform(rows)) - rows, axis=1)

    def floor(products, reads):
        return lambda x, result: (
            2 * products * rank * x[:count].size,
            reads * x[:count].nbytes + result.nbytes,
        )

    def reducing(x):
        return bare_product(len(x[:count]), x[0].size, rank)

    def restoring(x):
        return bare_product(len(x), rank, x[0].size)

    name = f"{data}{', one sample' if count else ''}"
    forward = {
        OURS: lambda x: partial(ml.PCA(rank).fit(x).transform, x[:count]),
        "scikit-learn": lambda x: partial(lambda pca: pca.transform(flat(x[:count])), theirs(x)),
    }
    back = {
        OURS: lambda x: partial((pca := ml.PCA(rank).fit(x)).inverse_transform, pca.transform(x)),
        "scikit-learn": lambda x: partial(
            (pca := theirs(x)).inverse_transform, pca.transform(flat(x))
        ),
    }
    residuals = {
        OURS: lambda x: partial(ml.PCA(rank).fit(x).residual_error, x),
        "scikit-learn": lambda x: partial(their_residuals, theirs(x), x),
    }
    yield Case(f"PCA.transform {name}", data, forward, floor=floor(1, 1), bare=reducing)
    if count is None:
        yield Case(f"PCA.inverse_transform {name}", data, back, floor=floor(1, 0), bare=restoring)
        yield Case(
            f"PCA.residual_error {name}",
            data,
            residuals,
            floor=floor(2, 1),
            bare=lambda x: 2 * reducing(x),
        )


def supervised_cases(data):
    def their_lda(method, x):
        from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

        apply = getattr(LinearDiscriminantAnalysis().fit(flat(x), labels(x)), method)
        return lambda: apply(flat(x))

    def ours(estimator, method, x):
        return partial(getattr(estimator().fit(x, labels(x)), method), x)

    def their_selection(x):
        from sklearn.feature_selection import SelectKBest

        apply = SelectKBest(k=20).fit(flat(x), labels(x)).transform
        return lambda: floats(apply(x.reshape(len(x), -1)))

    def products(x, _):
        return 2 * x.size * (labels(x)[-1]), x.nbytes

    for method in ("transform", "predict", "predict_proba"):
        both = {
            OURS: partial(ours, lambda: ml.LDA(), method),
            "scikit-learn": partial(their_lda, method),
        }
        yield Case(f"LDA.{method} {data}", data, both, floor=products)
    selection = {
        OURS: partial(ours, lambda: ml.SelectComponents(20), "transform"),
        "scikit-learn": their_selection,
    }
    yield Case(f"SelectComponents.transform {data}", data, selection, floor=moved)


def tensor_cases(data, ranks):
    import tensorly as tl
    from tensorly.tenalg import mode_dot

    def matrix(x):
        return np.random.default_rng(0).standard_normal((ranks[1], x.shape[1]), np.float32)

    def decomposed(x):
        t = ml.hosvd(x, ranks)
        return t, (t.core, [factor.astype(t.core.dtype) for factor in t.factors])

    def both(ours, theirs, arguments):
        return {
            OURS: lambda x: partial(ours, *arguments(x)),
            "TensorLy": lambda x: partial(theirs, *arguments(x)),
        }

    yield Case(
        f"unfold {data}",
        data,
        both(ml.unfold, tl.unfold, lambda x: (x, 1)),
        floor=moved,
        bare=bare_copy,
    )
    yield Case(
        f"fold {data}", data, both(ml.fold, tl.fold, lambda x: (tl.unfold(x, 1), 1, x.shape))
    )
    yield Case(
        f"mode_product {data}",
        data,
        both(ml.mode_product, mode_dot, lambda x: (x, matrix(x), 1)),
        floor=lambda x, result: (2 * x.size * ranks[1], moved(x, result)[1]),
    )
    whole = {
        OURS: lambda x: decomposed(x)[0].to_array,
        "TensorLy": lambda x: partial(tl.tucker_to_tensor, decomposed(x)[1]),
    }
    yield Case(
        f"Tucker.to_array {data}",
        data,
        whole,
        floor=lambda x, result: (2 * prod(x.shape) * min(ranks), result.nbytes),
        bare=partial(bare_expansion, ranks[-1]),
    )


CASES = [
    *csa_cases("small", (8, 6)),
    *csa_cases("fei-280", (20, 20)),
    *csa_cases("fei-280", (20, 20), count=1),
    *csa_cases("tiles", (4, 4)),
    *csa_cases("colour", (40, 30, 2)),
    *pca_cases("small", 20),
    *pca_cases("wide", 50),
    *pca_cases("wide", 50, count=1),
    *pca_cases("tall", 30),
    *supervised_cases("small-classes"),
    *supervised_cases("tall"),
    *tensor_cases("small", (20, 10, 8)),
    *tensor_cases("fei-280", (60, 30, 30)),
]
