"""PCA, truncated SVD and LDA beside scikit-learn."""

from functools import partial

import numpy as np

from benchmarks.case import Case


def flat(x):
    """Float32 is scikit-learn's fastest input; float64 data stays as it is, for both sides."""
    return x.reshape(len(x), -1).astype(np.result_type(x, np.float32), copy=False)


def our_pca(count):
    from multilinear import PCA

    return lambda x: PCA(count).fit(x).components_


def their_pca(count):
    from sklearn.decomposition import PCA

    return lambda x: PCA(count, random_state=0).fit(flat(x)).components_


def our_svd(count):
    from multilinear import truncated_svd

    return lambda x: truncated_svd(x.reshape(len(x), -1), count).factors[1].T


def their_svd(count, **options):
    from sklearn.decomposition import TruncatedSVD

    return lambda x: TruncatedSVD(count, random_state=0, **options).fit(flat(x)).components_


def subspace_error(x, components, *, center):
    x = x.reshape(len(x), -1)
    basis, mean = np.linalg.qr(components.T.astype(float))[0], center * x.mean(axis=0, dtype=float)
    kept = total = 0.0
    for block in np.array_split(x, max(1, x.size // (3 * 10**7))):
        block = block - mean
        kept, total = kept + np.sum((block @ basis) ** 2), total + np.vdot(block, block)
    return float(np.sqrt(1 - kept / total)), components.size


def labels(x):
    """Every labelled set is in order of class, with as many samples in each."""
    return np.arange(len(x)) // (10 if len(x) < 1000 else len(x) // 20)


def held_out(x):
    return np.arange(len(x)) % 7 == 0


def our_lda():
    from multilinear import LDA

    return lambda x: LDA().fit(x[~held_out(x)], labels(x)[~held_out(x)]).predict


def their_lda(**options):
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    def fit(x):
        train = ~held_out(x)
        lda = LinearDiscriminantAnalysis(**options).fit(flat(x[train]), labels(x)[train])
        return lambda new: lda.predict(flat(new))

    return fit


def held_out_error(x, predict):
    return float(np.mean(predict(x[held_out(x)]) != labels(x)[held_out(x)])), 0


def pca_case(data, count, target=3):
    contenders = {"multilinear": partial(our_pca, count), "scikit-learn": partial(their_pca, count)}
    measure = partial(subspace_error, center=True)
    return Case(f"pca {data} {count}", data, contenders, measure, target, "scikit-learn")


def svd_case(data, count):
    contenders = {
        "multilinear": partial(our_svd, count),
        "scikit-learn, randomised": partial(their_svd, count),
        "scikit-learn, ARPACK": partial(their_svd, count, algorithm="arpack"),
    }
    measure = partial(subspace_error, center=False)
    return Case(f"svd {data} {count}", data, contenders, measure, 2, "scikit-learn, ARPACK")


def lda_case(data, *solvers):
    peers = {f"scikit-learn, {solver}": partial(their_lda, solver=solver) for solver in solvers}
    return Case(f"lda {data}", data, {"multilinear": our_lda, **peers}, held_out_error, 2)


CASES = [
    pca_case("orl", 50),
    pca_case("fei-1400", 100),
    pca_case("square", 50),
    pca_case("tall", 30),
    pca_case("tall-float", 30, target=1),
    pca_case("small", 20),
    svd_case("photograph", 50),
    svd_case("wide", 30),
    svd_case("tall", 30),
    svd_case("small", 20),
    lda_case("orl", "svd"),
    lda_case("wide-classes", "svd"),
    lda_case("tall", "svd", "eigen"),
    lda_case("small-classes", "svd"),
]
