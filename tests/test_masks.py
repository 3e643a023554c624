"""A mask is kept or refused, and never dropped."""

import dask.array as da
import numpy as np
import pytest
from sklearn.base import clone

import multilinear as ml
from multilinear.registry import METHODS, resolve

pytestmark = pytest.mark.filterwarnings("ignore::multilinear.CalibrationWarning")

X, Y = np.random.default_rng(0).random((12, 6, 5)), np.arange(12) % 3
HOLED = np.ma.masked_greater(X, 0.9)


@pytest.fixture(params=["array", "list", "tuple", "nested", "scalars", "mixed"])
def wrap(request):
    def scalars(x):
        return [scalars(part) for part in x] if np.ndim(x) else x

    return {
        "array": lambda x: x,
        "list": list,
        "tuple": tuple,
        "nested": lambda x: [list(part) if np.ndim(part) else part for part in x],
        "scalars": scalars,
        "mixed": lambda x: [part if np.ma.is_masked(part) else part.tolist() for part in x],
    }[request.param]


def refused():
    return pytest.raises(ml.MultilinearError, match=r"masked entries.*tucker")


@pytest.mark.parametrize(
    "kind", [resolve(m.estimator) for m in METHODS.values() if m.command != "decompose"]
)
def test_estimators_refuse(kind, wrap):
    with refused():
        kind().fit(wrap(HOLED), Y)
    fitted = kind().fit(X, Y)
    for name in ("transform", "predict", "partial_fit", "enroll"):
        if hasattr(fitted, name):
            with refused():
                getattr(fitted, name)(wrap(HOLED))
    if hasattr(fitted, "inverse_transform"):
        features = fitted.transform(X)
        with refused():
            fitted.inverse_transform(wrap(np.ma.masked_equal(features, features[5, 0])))


def test_labels_and_conditions_are_refused(wrap):
    y = wrap(np.ma.masked_equal(Y, 2))
    for call in (
        lambda: ml.LDA().fit(X, y),
        lambda: ml.LDA().fit(X, Y).score(X, y),
        lambda: ml.evaluate(X, y),
        lambda: ml.TensorFaces().fit(X, Y, {"pose": y}),
    ):
        with refused():
            call()


def test_functions_refuse(wrap):
    for call in (
        lambda: ml.hosvd(wrap(HOLED)),
        lambda: ml.truncated_svd(wrap(HOLED[:, 0])),
        lambda: ml.mode_product(wrap(HOLED), np.eye(6), 1),
        lambda: ml.mode_product(X, wrap(HOLED[:, :, 0]), 1),
        lambda: ml.unfold(da.from_array(HOLED), 0),
    ):
        with refused():
            call()


def test_an_archive_keeps_it(wrap, tmp_path):
    ml.compress(wrap(HOLED), tmp_path / "a.mlz", abs_error=0)
    assert np.array_equal(ml.decompress(tmp_path / "a.mlz").filled(-1), HOLED.filled(-1))


def test_unfold_fold_and_tucker_keep_it(wrap):
    matrix = ml.unfold(wrap(HOLED), 1)
    assert np.array_equal(matrix.filled(-1), ml.unfold(HOLED.filled(-1), 1))
    assert np.array_equal(ml.fold(wrap(matrix), 1, X.shape).filled(-1), HOLED.filled(-1))
    expected = ml.tucker(X, 1, mask=~HOLED.mask).to_array()
    np.testing.assert_allclose(ml.tucker(wrap(HOLED), 1).to_array(), expected)


def test_a_large_unfolding_keeps_it(rng):
    x = np.ma.masked_greater(rng.random((70, 70, 70)), 0.9)
    assert np.array_equal(ml.unfold(x, 1).mask, ml.unfold(x.mask, 1))


def test_a_mask_that_hides_nothing_is_no_obstacle(wrap):
    pca = ml.PCA(2).fit(wrap(np.ma.masked_array(X, False)))
    np.testing.assert_allclose(pca.components_, clone(pca).fit(X).components_)
