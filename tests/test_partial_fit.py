import numpy as np
import oracles
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

import multilinear as ml

ESTIMATORS = [
    ml.PCA(5),
    ml.PCA(0.9, whiten=True),
    ml.PCA(max_error=1e-4),
    ml.LDA(),
    ml.SelectComponents(4),
    ml.SelectComponents(4, method="floating"),
    ml.CSA((None, 2), center=True),
    ml.CSA((2, None)),
]


def labelled(shape):
    y = np.arange(60) // 15
    rng = np.random.default_rng(0)
    return oracles.decaying(rng, (60, *shape)) + rng.standard_normal((4, *shape))[y] + 100, y


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
@pytest.mark.parametrize("shape", [(4, 3), (12, 11)], ids=["tall", "wide"])
@settings(max_examples=6)
@given(cuts=st.sets(st.integers(1, 59)))
def test_any_batches_give_the_fit_on_all(estimator, shape, cuts):
    x, y = labelled(shape)
    batched, whole = clone(estimator), clone(estimator).fit(x, y)
    for rows in np.split(np.arange(60), sorted({1, *cuts})):
        batch = x[rows]
        batched.partial_fit(batch, y[rows])
        batch[:] = 0
    np.testing.assert_allclose(batched.transform(x), whole.transform(x), atol=1e-6)
    if hasattr(whole, "relative_error_"):
        assert batched.relative_error_ == pytest.approx(whole.relative_error_, abs=1e-9)


@pytest.mark.parametrize("estimator", [ml.PCA(), ml.LDA(), ml.SelectComponents(3)], ids=repr)
def test_it_goes_on_from_a_fit_that_kept_enough(estimator):
    x, y = labelled((4, 3))
    resumed = clone(estimator).fit(x[:40], y[:40]).partial_fit(x[40:], y[40:])
    np.testing.assert_allclose(resumed.transform(x), estimator.fit_transform(x, y), atol=1e-6)


def test_it_refuses_to_go_on_from_a_truncated_fit():
    x, _ = labelled((4, 3))
    with pytest.raises(ml.MultilinearError, match="exactly"):
        ml.PCA(3).fit(x).partial_fit(x)


def test_a_refused_batch_changes_nothing():
    x, _ = labelled((4, 3))
    pca = ml.PCA(3).partial_fit(x)
    for bad in (np.full_like(x, np.nan), x.swapaxes(1, 2)):
        with pytest.raises(ml.MultilinearError):
            pca.partial_fit(bad)
    np.testing.assert_allclose(pca.transform(x), ml.PCA(3).fit_transform(x), atol=1e-9)


def test_it_is_absent_where_it_could_not_be_exact():
    for estimator in (ml.CSA(), ml.CSA((2, 2)), ml.MPCA(), ml.MLDA()):
        assert not hasattr(estimator, "partial_fit")


def test_an_error_that_the_scatter_cannot_resolve_is_refused():
    x, _ = labelled((4, 3))
    with pytest.raises(ml.MultilinearError, match="1e-6 or more"):
        ml.PCA(max_error=1e-9).partial_fit(x).transform(x)
