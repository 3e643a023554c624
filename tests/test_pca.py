import array_api_strict
import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import precision
from sklearn.decomposition import PCA as ReferencePCA
from sklearn.neighbors import KNeighborsClassifier

import multilinear as ml
from multilinear.engine import spectrum, unfolding
from multilinear.engine.sources.opening import array_source
from multilinear.engine.survey import survey

pytestmark = pytest.mark.usefixtures("serial_oracles")


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
class TestReferenceValuesOnOrl:
    def test_variances(self, orl, dtype):
        pca = ml.PCA(100).fit(orl.astype(dtype))
        expected = [2823910.06, 2069739.46, 1097046.14]
        assert pca.explained_variance_[:3] == pytest.approx(expected, **precision(dtype, 2))
        shares = pca.explained_variance_ratio_.cumsum()[[9, 49, 99]]
        assert shares == pytest.approx([0.599519, 0.816050, 0.890580], **precision(dtype, 6))
        assert ml.PCA(0.95).fit(orl.astype(dtype)).n_components_ == 190

    def test_eigenfaces(self, orl, dtype):
        x, y, train = orl.astype(dtype), np.arange(400) // 10, np.arange(400) % 10 < 5
        pca = ml.PCA(199).fit(x[train])
        nearest = KNeighborsClassifier(1).fit(pca.transform(x[train]), y[train])
        assert nearest.score(pca.transform(x[~train]), y[~train]) == 0.9


@pytest.mark.parametrize(
    ("shape", "memory"),
    [((400, 6, 5), None), ((25, 30, 20), None), ((700, 30, 30), "5MB"), ((900, 25, 25), "5MB")],
    ids=["covariance", "sample gram", "iteration on samples", "iteration on pixels"],
)
@pytest.mark.parametrize("request_", [8, 0.9])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-4), (np.float64, 1e-8)])
def test_every_solver_gives_the_full_svd_s_answer(rng, shape, memory, request_, dtype, tolerance):
    x = (oracles.decaying(rng, shape, 0.8) + 3).astype(dtype)
    flat = x.reshape(len(x), -1).astype(float)
    pca, exact = ml.PCA(request_, memory=memory).fit(x), ReferencePCA(request_, svd_solver="full")
    features = exact.fit_transform(flat)
    np.testing.assert_allclose(pca.explained_variance_, exact.explained_variance_, rtol=tolerance)
    np.testing.assert_allclose(pca.components_, exact.components_, atol=tolerance)
    np.testing.assert_allclose(pca.transform(x), features, atol=10 * tolerance)
    np.testing.assert_allclose(pca.mean_, exact.mean_)
    distances = np.linalg.norm(flat - exact.inverse_transform(features), axis=1)
    np.testing.assert_allclose(pca.residual_error(x), distances, rtol=10 * tolerance)
    expected = np.linalg.norm(distances) / np.linalg.norm(flat)
    assert pca.relative_error_ == pytest.approx(expected, rel=tolerance)
    assert pca.component_images_.shape == (pca.n_components_, *shape[1:])


@given(st.integers(1, 12), st.sampled_from([1, 5, 200]), st.integers(0, 3), st.booleans())
def test_all_components_are_orthonormal_and_lose_nothing(count, width, rank, whiten):
    rng = np.random.default_rng(count)
    x = rng.standard_normal((count, rank)) @ rng.standard_normal((rank, width)) + 2
    pca = ml.PCA(whiten=whiten).fit(x)
    assert pca.n_components_ == min(count, width)
    oracles.assert_orthonormal(pca.components_.T, 1e-10)
    np.testing.assert_allclose(pca.inverse_transform(pca.transform(x)), x, atol=1e-9)


def test_whitening(faces):
    features = ml.PCA(10, whiten=True).fit_transform(faces.images)
    np.testing.assert_allclose(np.cov(features.T), np.eye(10), atol=1e-4)


def test_whitening_does_not_inflate_rounding(faces):
    x = faces.images[[0, 1, 2, 0, 1, 2]]
    assert np.abs(ml.PCA(whiten=True).fit_transform(x)[:, 2:]).max() < 1e-3


@pytest.mark.parametrize("shape", [(5000, 4), (30, 400)])
def test_small_variances_beside_large_ones_and_a_large_mean(rng, shape):
    scales = np.resize([100, 1, 0.02, 0.005], shape[1]) * (np.arange(shape[1]) < 4)
    x = (1e4 + rng.standard_normal(shape) * scales).astype(np.float32)
    expected = ReferencePCA(4, svd_solver="full").fit(x.astype(float)).explained_variance_
    np.testing.assert_allclose(ml.PCA(4).fit(x).explained_variance_, expected, rtol=1e-4)


@pytest.mark.parametrize("max_error", [0.2, 0.02, 1e-9])
def test_max_error_takes_the_fewest_components(faces, max_error):
    x = faces.images
    pca = ml.PCA(max_error=max_error).fit(x)
    assert oracles.relative_error(x, pca.inverse_transform(pca.transform(x))) <= max_error
    assert ml.PCA(pca.n_components_ - 1).fit(x).relative_error_ > max_error


def test_it_is_centred_csa_on_flat_samples(faces):
    flat = faces.images.reshape(len(faces.images), -1).astype(float)
    expected = ml.CSA((6,), center=True).fit_transform(flat)
    np.testing.assert_allclose(ml.PCA(6).fit_transform(faces.images), expected, atol=1e-3)


@pytest.mark.parametrize("count", [0, 11, 2.0, "all"])
def test_impossible_counts(count):
    with pytest.raises(ml.MultilinearError, match="1 to 10"):
        ml.PCA(count).fit(np.ones((10, 6, 5)))


def test_whitening_does_not_inflate_float32_rounding(rng):
    x = rng.standard_normal((200, 5)).astype(np.float32)
    x[:, 4] = x[:, 0] + x[:, 1]
    assert ml.PCA(whiten=True).fit_transform(x).std(axis=0, ddof=1) == pytest.approx(
        [1, 1, 1, 1, 0], abs=1e-4
    )


@pytest.mark.parametrize("axes", [(0,), (1, 2)])
@pytest.mark.parametrize("wrap", [np.asarray, array_api_strict.asarray])
def test_long_rows_are_multiplied_in_pieces(rng, monkeypatch, axes, wrap):
    monkeypatch.setattr(unfolding, "LONGEST_ROW", 10)
    monkeypatch.setattr(unfolding, "CACHE_ELEMENTS", 5000)
    x = rng.integers(0, 256, (900, 20, 15), dtype=np.uint8)
    data = survey(array_source(wrap(x), 10**6), center=True).data
    rows = (x - x.mean(axis=0)).reshape(900, -1)
    rows = rows.T if axes == (0,) else rows
    vectors = rng.standard_normal((rows.shape[1], 3))
    found, energy = unfolding.Unfolding(data, axes).apply(vectors)
    np.testing.assert_allclose(found, rows.T @ (rows @ vectors), atol=1e-5 * np.abs(found).max())
    assert energy == pytest.approx(np.vdot(rows, rows), rel=1e-6)


@pytest.mark.parametrize("shape", [(1500, 60, 50), (4000, 40, 30)])
def test_fifty_components_of_a_file_take_six_passes_at_most(rng, tmp_path, shape):
    size = np.prod(shape[1:])
    scales = np.arange(1, 301, dtype=np.float32) ** -0.8
    x = rng.standard_normal((shape[0], 300), np.float32) * scales
    x = x @ rng.standard_normal((300, size), np.float32)
    np.save(tmp_path / "x.npy", x := (128 + 15 * x).clip(0, 255).astype(np.uint8).reshape(shape))
    pca = ml.PCA(50, memory="10MB").fit(np.load(tmp_path / "x.npy", mmap_mode="r"))
    rows = (x - x.mean(axis=0)).reshape(len(x), -1)
    exact = np.linalg.eigvalsh(rows @ rows.T if len(x) < size else rows.T @ rows)[::-1]
    assert pca.n_passes_ <= 6
    np.testing.assert_allclose(pca.explained_variance_, exact[:50] / (len(x) - 1), rtol=1e-4)


def test_float32_iteration_resolves_a_steep_spectrum(rng, monkeypatch):
    monkeypatch.setattr(spectrum, "LARGE", 0)
    left, right = (np.linalg.qr(rng.standard_normal((n, 60)))[0] for n in (1500, 2000))
    values = np.geomspace(1, 1e-7, 60)
    found = ml.truncated_svd((left * values @ right.T).astype(np.float32), 30)
    np.testing.assert_allclose(found.core.diagonal(), values[:30], rtol=1e-4)
    assert np.abs(np.sum(found.factors[1] * right[:, :30], axis=0)).min() > 0.9999
