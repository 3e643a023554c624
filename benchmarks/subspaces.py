"""PCA, truncated SVD and LDA beside scikit-learn."""

from functools import partial

import numpy as np

from benchmarks.case import OURS, Case, on_array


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


def gram_floor(x, components):
    """The Gram matrix of the shorter side, or two passes of an iteration if those cost less."""
    per_element = min(len(x), x[0].size, 8 * len(components))
    return x.size * per_element * (1 + (x.itemsize > 4)), x.nbytes


def batches_case(data, count):
    def fitted(estimator, x, prepare):
        for batch in np.array_split(x, 3 if len(x) < 1000 else 20):
            estimator.partial_fit(prepare(batch))
        return estimator.components_

    def ours(x):
        from multilinear import PCA

        return lambda: fitted(PCA(count), x, np.asarray)

    def theirs(x):
        from sklearn.decomposition import IncrementalPCA

        return lambda: fitted(IncrementalPCA(count), x, flat)

    measure = partial(subspace_error, center=True)
    return Case(
        f"PCA.partial_fit {data} {count}", data, {OURS: ours, "scikit-learn": theirs}, measure
    )


def selection_case(data):
    def ours(x):
        from multilinear import SelectComponents

        return partial(SelectComponents(20).fit, x, labels(x))

    def theirs(x):
        from sklearn.feature_selection import SelectKBest

        return lambda: SelectKBest(k=20).fit(flat(x), labels(x))

    return Case(f"SelectComponents.fit {data}", data, {OURS: ours, "scikit-learn": theirs})


def mlda_case(data, rank):
    def ours(x):
        from multilinear import MLDA

        return partial(MLDA((rank, rank)).fit, x, labels(x))

    def floor(x, mlda):
        return x.size * (
            x.shape[1] + 3 * rank * (2 * mlda.n_iter_ - 1)
        ), 2 * mlda.n_iter_ * x.nbytes

    return Case(f"MLDA.fit {data} {rank}x{rank}", data, {OURS: ours}, floor=floor)


def modewise_case(name, data, rank, labelled=False):
    """A method that no peer has."""

    def ours(x):
        import multilinear

        return partial(getattr(multilinear, name)(rank).fit, x, labels(x) if labelled else None)

    return Case(f"{name}.fit {data} {rank}x{rank}", data, {OURS: ours})


def pca_case(data, count, target=3):
    contenders = {OURS: partial(our_pca, count), "scikit-learn": partial(their_pca, count)}
    measure = partial(subspace_error, center=True)
    return Case(
        f"PCA.fit {data} {count}",
        data,
        on_array(contenders),
        measure,
        target,
        "scikit-learn",
        gram_floor,
    )


def svd_case(data, count):
    contenders = {
        OURS: partial(our_svd, count),
        "scikit-learn, randomised": partial(their_svd, count),
        "scikit-learn, ARPACK": partial(their_svd, count, algorithm="arpack"),
    }
    measure = partial(subspace_error, center=False)
    return Case(
        f"truncated_svd {data} {count}",
        data,
        on_array(contenders),
        measure,
        2,
        "scikit-learn, ARPACK",
    )


def lda_case(data, *solvers):
    peers = {f"scikit-learn, {solver}": partial(their_lda, solver=solver) for solver in solvers}
    return Case(f"LDA.fit {data}", data, on_array({OURS: our_lda, **peers}), held_out_error, 2)


CASES = [
    pca_case("orl", 50),
    pca_case("fei-1400", 100),
    pca_case("square", 50),
    pca_case("tall", 30),
    pca_case("tall-float", 30, target=1),
    pca_case("small", 20),
    pca_case("wide", 280),
    pca_case("tiles", 16),
    batches_case("small", 20),
    batches_case("tall", 30),
    svd_case("huge-matrix", 100),
    svd_case("photograph", 50),
    svd_case("wide", 30),
    svd_case("tall", 30),
    svd_case("small", 20),
    lda_case("orl", "svd"),
    lda_case("wide-classes", "svd"),
    lda_case("tall", "svd", "eigen"),
    lda_case("small-classes", "svd"),
    mlda_case("small-classes", 6),
    mlda_case("wide-classes", 20),
    modewise_case("TensorLPP", "orl", 10),
    modewise_case("TensorNPE", "orl", 10),
    modewise_case("TensorMFA", "orl", 10, labelled=True),
    modewise_case("TensorLPP", "digits", 4),
    modewise_case("TensorLPP", "tall", 4),
    modewise_case("MICA", "orl", 20),
    selection_case("small-classes"),
    selection_case("tall"),
]
