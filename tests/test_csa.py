import itertools
from functools import reduce

import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import precision
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import f_classif
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from tensorly.decomposition import partial_tucker
from threadpoolctl import threadpool_limits

import multilinear as ml

PUBLISHED = {"init": "identity", "stop": "similarity", "tol": 0.001}


def measured_error(csa, x):
    return oracles.relative_error(x, csa.inverse_transform(csa.transform(x)))


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
class TestPublishedValuesOnOrl:
    @pytest.mark.parametrize(
        ("rank", "center", "sweeps", "error"),
        [
            (5, False, 4, 2659.265),
            (10, False, 3, 1958.727),
            (20, False, 3, 1356.659),
            (40, False, 3, 823.757),
            (20, True, 3, 1353.828),
        ],
    )
    def test_images(self, orl, dtype, rank, center, sweeps, error):
        csa = ml.CSA((rank, rank), center=center, **PUBLISHED).fit(orl.astype(dtype))
        assert csa.n_iter_ == sweeps
        assert csa.rms_sample_error_ == pytest.approx(error, **precision(dtype, 3))

    def test_history(self, orl, dtype):
        csa = ml.CSA((20, 20), **PUBLISHED).fit(orl.astype(dtype))
        assert csa.relative_error_ == pytest.approx(0.1084817, **precision(dtype, 7))
        similarity = csa.history_[1]["similarity"]
        assert similarity == pytest.approx([0.50478, 0.99809], **precision(dtype, 5))
        assert csa.compression_ratio_ == 400 * 112 * 92 / (400 * 400 + 20 * (112 + 92))

    def test_people(self, data, dtype):
        people = ml.load_images(data / "orl").group_by("label")
        assert people.shape == (40, 112, 92, 10)
        x = people if dtype == np.uint8 else people.to_array().astype(dtype)
        csa = ml.CSA((10, 10, 5), **PUBLISHED).fit(x)
        assert csa.n_iter_ == 3
        assert csa.rms_sample_error_ == pytest.approx(7270.340, **precision(dtype, 3))


@pytest.mark.parametrize(
    ("shape", "ranks"),
    [
        ((9,), (4,)),
        ((9, 8), (4, 3)),
        ((9, 8, 3), (4, 3, 2)),
        ((9, 8, 3), (4, None, 2)),
        ((6, 5, 3, 4), (3, 3, 2, 2)),
        ((5, 4, 3, 4, 3), (3, 2, 2, 3, 2)),
        ((300, 4), (5, 2)),
    ],
)
@pytest.mark.parametrize("center", [False, True])
@pytest.mark.usefixtures("serial_oracles")
def test_agrees_with_the_naive_loop(rng, shape, ranks, center):
    x = oracles.decaying(rng, (14, *shape)) + 0.1
    csa = ml.CSA(ranks, center=center, **PUBLISHED).fit(x)
    expected = oracles.csa(x - center * x.mean(0), ranks, csa.n_iter_)
    for found, factor in zip(csa.factors_, expected, strict=True):
        if factor is None:
            assert found is None
        else:
            oracles.assert_same_up_to_sign(found, factor)
    assert csa.relative_error_ == pytest.approx(measured_error(csa, x), rel=1e-9)


def test_the_joint_projection_is_the_kronecker_product(rng):
    x = rng.standard_normal((12, 6, 5, 4))
    csa = ml.CSA((3, 2, 2)).fit(x)
    joint = reduce(np.kron, csa.factors_)
    np.testing.assert_allclose(csa.transform(x), x.reshape(12, -1) @ joint, atol=1e-12)
    restored = (csa.transform(x) @ joint.T).reshape(x.shape)
    np.testing.assert_allclose(csa.inverse_transform(csa.project(x)), restored, atol=1e-12)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@given(st.lists(st.integers(2, 7), min_size=1, max_size=4), st.sampled_from(["auto", "identity"]))
def test_the_error_never_rises(shape, init):
    rng = np.random.default_rng(shape)
    x = rng.standard_normal((6, *shape))
    ranks = [rng.integers(1, length) for length in shape]
    fits = [ml.CSA(ranks, init=init, tol=0, max_iter=n).fit(x) for n in range(1, 6)]
    errors = [oracles.csa_error(x, fit.factors_) for fit in fits]
    assert (np.diff(errors) <= 1e-12).all()
    reported = [sweep["relative_error"] for sweep in fits[-1].history_]
    assert reported == pytest.approx(errors[: len(reported)], abs=1e-9)


def test_2dpca_is_centred_csa_on_the_columns(faces):
    x = faces.images.astype(float)
    image_covariance = sum((image - x.mean(0)).T @ (image - x.mean(0)) for image in x) / len(x)
    axes = np.linalg.eigh(image_covariance)[1][:, ::-1][:, :5]
    csa = ml.CSA(ranks=(None, 5), center=True).fit(x)
    oracles.assert_same_up_to_sign(csa.factors_[1], axes)
    np.testing.assert_allclose(csa.project(x), (x - x.mean(0)) @ csa.factors_[1], atol=1e-9)


def test_glram_is_csa_on_matrices(faces):
    x, left = faces.images.astype(float), np.eye(32, 6)
    for _ in range(50):
        right = np.linalg.eigh(sum(a.T @ left @ left.T @ a for a in x))[1][:, ::-1][:, :5]
        left = np.linalg.eigh(sum(a @ right @ right.T @ a.T for a in x))[1][:, ::-1][:, :6]
    csa = ml.CSA(ranks=(6, 5), tol=1e-13).fit(x)
    oracles.assert_same_up_to_sign(csa.factors_[0], left, atol=1e-5)
    oracles.assert_same_up_to_sign(csa.factors_[1], right, atol=1e-5)


class TestMPCA:
    def test_features_are_centred_cores_by_falling_variance(self, faces):
        x = faces.images.astype(float)
        cores = ml.CSA((5, 4), center=True).fit_transform(x)
        mpca = ml.MPCA((5, 4), n_components=8).fit(x)
        order = np.argsort(-cores.var(axis=0))[:8]
        np.testing.assert_allclose(mpca.transform(x), cores[:, order], atol=1e-8)
        np.testing.assert_allclose(mpca.scores_, cores.var(axis=0, ddof=1)[order])
        assert mpca.relative_error_ == pytest.approx(measured_error(mpca, x))
        assert mpca.inverse_transform(mpca.project(x)).shape == x.shape

    def test_fisher_order_follows_the_f_statistic(self, faces):
        features = ml.MPCA((5, 4), order="fisher").fit_transform(faces.images, faces.person)
        assert (np.diff(f_classif(features.astype(float), faces.person)[0]) < 0).all()


def converged_error(x, ranks):
    modes = list(range(1, x.ndim))
    (_, factors), _ = partial_tucker(x.astype(float), ranks, modes, tol=1e-10, n_iter_max=300)
    return oracles.csa_error(x, factors)


@pytest.mark.parametrize("rank", [2, 5, 20, 50])
@pytest.mark.usefixtures("serial_oracles")
def test_the_default_ends_at_tensorlys_converged_error_on_orl(orl, rank):
    csa = ml.CSA((rank, rank)).fit(orl)
    assert oracles.csa_error(orl, csa.factors_) <= 1.0001 * converged_error(orl, [rank, rank])


@pytest.mark.parametrize("name", ["faces", "colour", "digits", "noise"])
@pytest.mark.usefixtures("serial_oracles")
def test_the_default_ends_at_tensorlys_converged_error(name, faces, rng):
    x, ranks = {
        "faces": lambda: (faces.images, [6, 5]),
        "colour": lambda: (ml.make_faces(12, size=(20, 24), colour=True).images, [7, 6, 2]),
        "digits": lambda: (load_digits().images, [2, 2]),
        "noise": lambda: (rng.integers(0, 256, (120, 16, 12), dtype=np.uint8), [5, 4]),
    }[name]()
    csa = ml.CSA(ranks).fit(x)
    assert oracles.csa_error(x, csa.factors_) <= 1.0001 * converged_error(x, ranks)


@pytest.mark.parametrize("rank", [20, 120, 200])
@pytest.mark.usefixtures("serial_oracles")
def test_the_reported_error_is_right_on_a_flat_white_background(data, rank):
    images = ml.load_images(data / "yale")
    csa = ml.CSA((rank, rank)).fit(images)
    expected = oracles.csa_error(images.to_array(), csa.factors_)
    assert csa.relative_error_ == pytest.approx(expected, rel=1e-4)


class TestMaxError:
    @given(
        st.lists(st.integers(1, 9), min_size=2, max_size=4),
        st.sampled_from([0.6, 0.2, 0.05, 1e-3, 1e-6, 1e-11]),
        st.sampled_from([np.float32, np.float64]),
        st.booleans(),
    )
    def test_is_met(self, shape, max_error, dtype, center):
        x = oracles.decaying(np.random.default_rng(shape), shape, 0.1).astype(dtype)
        csa = ml.CSA(max_error=max_error, center=center).fit(x)
        assert measured_error(csa, x) <= max_error

    @pytest.mark.parametrize("max_error", [0.25, 0.15, 0.1, 0.05])
    def test_no_smaller_ranks_meet_it(self, faces, max_error):
        x = faces.images
        csa = ml.CSA(max_error=max_error).fit(x)
        assert measured_error(csa, x) <= max_error
        stored = x.size / csa.compression_ratio_

        def size(rows, columns):
            return len(x) * rows * columns + 32 * rows + 28 * columns

        for rows in range(1, 33):
            smaller = [columns for columns in range(1, 29) if size(rows, columns) < stored - 0.5]
            if smaller:
                assert ml.CSA((rows, max(smaller))).fit(x).relative_error_ > max_error

    def test_reaches_tiny_errors_without_keeping_everything(self, rng):
        x = oracles.decaying(rng, (20, 30, 30), 0.25)
        csa = ml.CSA(max_error=1e-11).fit(x)
        assert measured_error(csa, x) <= 1e-11
        assert csa.relative_error_ == pytest.approx(measured_error(csa, x), rel=1e-3)
        assert max(csa.ranks_) <= 20

    def test_is_five_per_cent_by_default(self, faces):
        assert ml.CSA().fit(faces.images).ranks_ == ml.CSA(max_error=0.05).fit(faces.images).ranks_


class TestAwkwardArrays:
    @pytest.mark.parametrize("dtype", ["u1", "i2", "?", "f2", ">f4", ">u2", "i8"])
    @pytest.mark.parametrize("layout", ["C", "F", "strided"])
    def test_give_the_float64_result(self, faces, dtype, layout):
        values = faces.images > 120 if dtype == "?" else faces.images
        x = np.repeat(values.astype(dtype), 2, axis=2)[::-1, :, ::2]
        x = x if layout == "strided" else np.asarray(x, order=layout)
        x.flags.writeable = False
        plain = np.ascontiguousarray(x, float)
        found, expected = (ml.CSA((5, 4), center=True, **PUBLISHED).fit(v) for v in (x, plain))
        features = expected.transform(plain)
        np.testing.assert_allclose(found.transform(x), features, atol=2e-4 * np.abs(features).max())

    @pytest.mark.parametrize("scale", [1e20, 1e-20])
    def test_extreme_magnitudes(self, faces, scale):
        expected = ml.CSA((5, 4)).fit(faces.images).relative_error_
        x = (faces.images * scale).astype(np.float32)
        assert ml.CSA((5, 4)).fit(x).relative_error_ == pytest.approx(expected, rel=1e-4)

    def test_a_large_mean_does_not_swamp_the_spread(self, rng):
        x = (1e4 + oracles.decaying(rng, (200, 8, 6))).astype(np.float32)
        found, expected = (ml.CSA((3, 3), center=True).fit(v) for v in (x, x.astype(float)))
        assert found.rms_sample_error_ == pytest.approx(expected.rms_sample_error_, rel=1e-4)

    def test_the_mean_of_many_pixels_is_exact(self):
        x = np.full((3_000_000, 3, 3), 241, np.uint8)
        assert (ml.CSA((1, 1), center=True).fit(x).mean_ == 241).all()

    @pytest.mark.parametrize("shape", [(1, 6, 5), (7, 6, 5), (3, 400, 4)])
    @pytest.mark.parametrize("options", [{"ranks": (4, 3)}, {}, {"center": True}])
    @pytest.mark.parametrize("value", [0, 7])
    def test_constant_data_gives_a_valid_model(self, shape, options, value):
        x = np.full(shape, value, np.uint8)
        csa = ml.CSA(**options).fit(x)
        for factor in csa.factors_:
            if factor is not None:
                oracles.assert_orthonormal(factor)
        assert csa.relative_error_ < 1e-5
        np.testing.assert_allclose(csa.inverse_transform(csa.transform(x)), x, atol=1e-4)

    def test_order_blocks_and_threads_do_not_change_the_model(self, rng):
        x = oracles.decaying(rng, (600, 30, 20)).astype(np.float32)
        expected = ml.CSA((6, 5)).fit(x)
        with threadpool_limits(1):
            alone = ml.CSA((6, 5)).fit(x)
        others = [alone, ml.CSA((6, 5), memory="1MB").fit(x), ml.CSA((6, 5)).fit(x[::-1])]
        for other, mode in itertools.product(others, range(2)):
            np.testing.assert_allclose(other.factors_[mode], expected.factors_[mode], atol=1e-3)


class TestRefusals:
    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"ranks": (3, 9)}, "mode 1.*1 to 5"),
            ({"ranks": (0, 2)}, "mode 0.*1 to 6"),
            ({"ranks": (2.5, 2)}, "mode 0"),
            ({"ranks": (3,)}, "1 rank.*2 mode"),
            ({"ranks": (3, 3), "max_error": 0.1}, "not both"),
            ({"max_error": 5}, "between 0 and 1"),
            ({"init": "random"}, "init"),
            ({"stop": "never"}, "stop"),
            ({"max_iter": 0}, "max_iter"),
            ({"memory": "lots"}, "500MB"),
        ],
    )
    def test_bad_options(self, options, message):
        with pytest.raises(ml.MultilinearError, match=message):
            ml.CSA(**options).fit(np.ones((4, 6, 5)))

    @pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
    def test_values_that_are_not_finite(self, value, word):
        x = np.ones((3000, 30, 20), np.float32)
        csa = ml.CSA((2, 2)).fit(x)
        x[2900, 3, 4] = x[2950, 0, 0] = value
        for call in (csa.fit, csa.transform):
            with pytest.raises(ValueError, match=rf"{word} at position \(2900, 3, 4\)"):
                call(x)

    def test_a_transposed_sample(self):
        csa = ml.CSA((2, 2)).fit(np.ones((4, 6, 5)))
        with pytest.raises(ValueError, match=r"\(6, 5\).*\(5, 6\)"):
            csa.transform(np.ones((4, 5, 6)))

    def test_too_few_sweeps_warn(self, rng):
        with pytest.warns(ConvergenceWarning):
            ml.CSA((3, 3), max_iter=2, **PUBLISHED).fit(rng.random((9, 6, 5)))


@pytest.mark.parametrize("as_folder", [False, True])
def test_grid_search_over_a_pipeline(colour_folder, as_folder):
    folder, images = colour_folder
    collection = ml.load_images(folder)
    pipeline = make_pipeline(ml.CSA(), KNeighborsClassifier(1))
    grid = {"csa__ranks": [(1, 1, 1), (8, 8, None)]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise")
    search.fit(collection if as_folder else images, collection.labels)
    assert search.best_estimator_["csa"].ranks_ == tuple(
        r or 3 for r in search.best_params_["csa__ranks"]
    )
    assert list(search.predict(images)) == list(collection.labels)


@pytest.mark.parametrize("ranks", [(3, 2, 2), (2, None, 1)])
@pytest.mark.parametrize("center", [False, True])
def test_tiny_samples_get_the_cores_of_mode_products(rng, ranks, center):
    x = rng.integers(0, 256, (30, 6, 5, 3), dtype=np.uint8)[:, ::-1]
    csa = ml.CSA(ranks, center=center).fit(x)
    factors = [np.eye(5) if factor is None else factor for factor in csa.model_.factors]
    expected = np.einsum("nabc,ai,bj,ck->nijk", x - center * x.mean(axis=0), *factors)
    np.testing.assert_allclose(csa.project(x), expected, atol=1e-3)
