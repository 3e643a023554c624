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


@pytest.mark.parametrize(
    "estimator",
    [
        *(ml.PCA(count) for count in (0, 1.5, 13, "many")),
        ml.PCA(2, max_error=0.1),
        ml.PCA(max_error=2),
        ml.LDA(0),
        ml.LDA(shrinkage=2),
        ml.SelectComponents(13),
        ml.SelectComponents(method="bad"),
        ml.CSA((5, None)),
        ml.CSA((2, None), max_error=0.1),
        *(ml.CSA((2, None), **{name: "bad"}) for name in ("init", "stop", "tol", "max_iter")),
    ],
    ids=repr,
)
def test_bad_options_are_refused_with_the_first_batch(estimator):
    x, y = labelled((4, 3))
    with pytest.raises(ml.MultilinearError):
        estimator.partial_fit(x[:2], y[:2])
    assert not hasattr(estimator, "n_features_in_")


CHANGES = [
    (ml.PCA(5), {"n_components": 2}),
    (ml.LDA(), {"n_components": 1}),
    (ml.SelectComponents(4, method="forward"), {"n_components": 2, "method": "fisher"}),
    (ml.CSA((2, None)), {"ranks": (1, None), "center": True}),
]


@pytest.mark.parametrize(("estimator", "change"), CHANGES, ids=repr)
@pytest.mark.parametrize("shape", [(4, 3), (12, 11)], ids=["tall", "wide"])
def test_new_parameters_wait_for_the_next_batch(estimator, change, shape):
    x, y = labelled(shape)
    batched = clone(estimator).partial_fit(x[:50], y[:50]).set_params(**change)
    expected = clone(estimator).fit(x[:50], y[:50]).transform(x)
    np.testing.assert_allclose(batched.transform(x), expected, atol=1e-6)
    expected = clone(batched).fit_transform(x, y)
    np.testing.assert_allclose(
        batched.partial_fit(x[50:], y[50:]).transform(x), expected, atol=1e-6
    )


def test_parameters_that_the_earlier_batches_cannot_serve_are_refused():
    x, y = labelled((4, 3))
    for estimator, change in (
        (ml.CSA((2, None)), {"ranks": (None, 2)}),
        (ml.SelectComponents(2), {"method": "forward"}),
    ):
        expected = estimator.fit(x, y).transform(x)
        batched = clone(estimator).partial_fit(x, y).set_params(**change)
        with pytest.raises(ml.MultilinearError, match="other parameters"):
            batched.partial_fit(x, y)
        np.testing.assert_allclose(batched.transform(x), expected, atol=1e-6)


@pytest.mark.parametrize("start", ["PCA batch", "CSA batch", "fit", "file"])
@pytest.mark.parametrize(
    ("first", "second", "peak"),
    [
        ((1000, 1010, "f8"), (1005, 1020, "f8"), 20),
        ((0, 1, "u1"), (0, 1, "u1"), 1),
        ((0, 1, "?"), (0, 5, "u1"), 7),
        ((0, 100, "u1"), (100, 200, "u1"), 255),
        ((3000, 3200, "u2"), (3500, 3700, "u2"), 1023),
        ((10, 200, "u1"), (200, 260, "u2"), 255),
        ((10, 200, "u1"), (20, 30, "f4"), 190),
    ],
    ids=str,
)
def test_the_peak_is_that_of_all_the_batches(rng, tmp_path, start, first, second, peak):
    one, two = (
        rng.permutation(np.linspace(low, high, 240).round()).reshape(20, 4, 3).astype(dtype)
        for low, high, dtype in (first, second)
    )
    if "batch" in start:
        model = (ml.PCA(2) if "PCA" in start else ml.CSA((2, None))).partial_fit(one)
    else:
        (model := ml.PCA().fit(one)).save(tmp_path / "model")
        model = (ml.load(tmp_path / "model") if start == "file" else model).set_params(
            n_components=2
        )
    found = model.partial_fit(two).model_.summary()
    expected = clone(model).fit(np.concatenate([one, two])).model_.summary()
    assert found["peak"] == expected["peak"] == peak
    assert found["psnr"] == pytest.approx(expected["psnr"], abs=1e-3)


@pytest.mark.parametrize("estimator", [ml.LDA(), ml.SelectComponents()], ids=repr)
def test_only_a_psnr_pays_a_pass_for_the_peak(estimator, rng):
    x, y = rng.integers(0, 256, (60, 4, 3), np.uint8), np.arange(60) % 3
    assert estimator.fit(x // 16, y).n_passes_ == estimator.fit(x, y).n_passes_ == 2
