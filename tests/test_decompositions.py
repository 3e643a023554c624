import itertools

import numpy as np
import oracles
import pytest
import tensorly
import tensorly.decomposition
from hypothesis import given
from hypothesis import strategies as st
from oracles import precision

import multilinear as ml

pytestmark = pytest.mark.usefixtures("serial_oracles")

shapes = st.lists(st.integers(1, 8), min_size=1, max_size=5).map(tuple)
DECOMPOSE = {
    "sequential": ml.hosvd,
    "classic": lambda *arguments, **options: ml.hosvd(*arguments, **options, sequential=False),
    "tucker": lambda *arguments, **options: ml.tucker(*arguments, **options, max_iter=2000),
}


def graded(shape, rate=0.3, seed=0):
    return oracles.decaying(np.random.default_rng([seed, *shape]), shape, rate, range(len(shape)))


def with_spectrum(rng, shape, values):
    left, right = (np.linalg.qr(rng.standard_normal((n, len(values))))[0] for n in shape)
    return (left * values) @ right.T


def planted(rng, shape, ranks):
    x = rng.standard_normal(ranks)
    for axis, length in enumerate(shape):
        x = oracles.multiply(x, rng.standard_normal((length, ranks[axis])), axis)
    return x


def size(t):
    return t.core.size + sum(factor.size for factor in t.factors)


def assert_all_orthogonal_and_ordered(t):
    for axis, values in enumerate(t.singular_values):
        slices = oracles.flatten(t.core, axis)
        tolerance = 1e-9 * values[0] ** 2
        np.testing.assert_allclose(slices @ slices.T, np.diag(values**2), atol=tolerance)
        assert (np.diff(values**2) <= tolerance).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
class TestReferenceValuesOnOrl:
    def test_svd(self, orl, dtype):
        t = ml.truncated_svd(orl[0].astype(dtype), rank=10)
        expected = [13779.374, 2247.337, 1049.002]
        assert t.core.diagonal()[:3] == pytest.approx(expected, **precision(dtype, 3))
        residual = orl[0] - t.to_array().astype(float)
        assert np.linalg.norm(residual, 2) == pytest.approx(290.049, **precision(dtype, 3))
        assert np.linalg.norm(residual) == pytest.approx(871.136, **precision(dtype, 3))
        assert t.compression_ratio == 112 * 92 / (10 * (112 + 92))

    def test_hosvd(self, orl, dtype):
        t = ml.hosvd(orl.astype(dtype), (100, 30, 30), sequential=False)
        for error in (t.relative_error, oracles.relative_error(orl, t.to_array())):
            assert error == pytest.approx(0.1158616, **precision(dtype, 7))


class TestSVD:
    @given(st.integers(1, 200), st.integers(1, 200), st.data())
    def test_eckart_young(self, rows, columns, data):
        rank = data.draw(st.integers(1, min(rows, columns)))
        a = np.random.default_rng(rank).standard_normal((rows, columns))
        t, values = ml.truncated_svd(a, rank), np.append(np.linalg.svd(a, compute_uv=False), 0)
        np.testing.assert_allclose(t.core, np.diag(values[:rank]), rtol=1e-8)
        assert np.linalg.norm(a - t.to_array(), 2) == pytest.approx(values[rank], abs=1e-9)
        expected = np.linalg.norm(values[rank:]) / np.linalg.norm(values)
        assert t.relative_error == pytest.approx(expected, abs=1e-9)
        for factor in t.factors:
            oracles.assert_orthonormal(factor, 1e-10)

    @pytest.mark.parametrize("shape", [(300, 60), (60, 300), (1500, 1400)])
    def test_tiny_singular_values_are_resolved(self, rng, shape):
        values = np.logspace(0, -14, 29)
        a = with_spectrum(rng, shape, values)
        t = ml.truncated_svd(a, 22, memory="10MB")
        np.testing.assert_allclose(t.singular_values[0], values[:22], rtol=1e-3)
        t = ml.truncated_svd(a, max_error=2e-11)
        assert t.ranks == (22, 22)
        assert oracles.relative_error(a, t.to_array()) <= 2e-11

    @pytest.mark.parametrize("dtype", [np.float32, np.float64])
    def test_iteration_and_the_gram_matrix_agree(self, rng, dtype):
        a = with_spectrum(rng, (900, 700), 1 / np.arange(1, 701)).astype(dtype)
        direct, iterated = (ml.truncated_svd(a, 12, memory=memory) for memory in ("1GB", "5MB"))
        for pair in zip(direct.factors, iterated.factors, strict=True):
            np.testing.assert_allclose(*pair, atol=1e-4 if dtype == np.float32 else 1e-9)

    def test_signs_are_fixed(self, rng):
        a = rng.standard_normal((30, 8))
        left = ml.truncated_svd(a, 5).factors[0]
        np.testing.assert_allclose(ml.truncated_svd(-a[:, ::-1], 5).factors[0], left, atol=1e-10)
        assert (left[np.abs(left).argmax(axis=0), range(5)] > 0).all()

    def test_refusals(self):
        with pytest.raises(ValueError, match="1 to 3"):
            ml.truncated_svd(np.ones((5, 3)), 4)
        with pytest.raises(ValueError, match="hosvd"):
            ml.truncated_svd(np.ones((5, 3, 3)), 2)
        with pytest.raises(ValueError, match="rounding"):
            ml.truncated_svd(np.ones((5, 3)), max_error=1e-16)


@pytest.mark.parametrize("method", DECOMPOSE)
class TestEveryForm:
    @given(shapes)
    def test_is_exact_and_thin_by_default(self, method, shape):
        x = graded(shape)
        t = DECOMPOSE[method](x)
        assert t.ranks == tuple(min(length, x.size // length) for length in shape)
        assert oracles.relative_error(x, t.to_array()) < 1e-13
        assert_all_orthogonal_and_ordered(t)
        for axis, values in enumerate(t.singular_values):
            expected = np.linalg.svd(oracles.flatten(x, axis), compute_uv=False)
            np.testing.assert_allclose(values, expected, rtol=1e-7, atol=1e-13)

    @given(shapes, st.data())
    def test_at_ranks(self, method, shape, data):
        ranks = tuple(data.draw(st.integers(1, length)) for length in shape)
        x = graded(shape)
        t = DECOMPOSE[method](x, ranks)
        assert t.core.shape == ranks
        assert t.relative_error == pytest.approx(oracles.relative_error(x, t.to_array()), abs=1e-9)
        for factor in t.factors:
            oracles.assert_orthonormal(factor, 1e-10)
        if method != "classic":
            assert_all_orthogonal_and_ordered(t)

    @given(shapes, st.sampled_from([0.5, 0.1, 1e-3, 1e-7, 1e-11]), st.sampled_from("fd"))
    def test_meets_max_error(self, method, shape, max_error, dtype):
        x = graded(shape, 0.03).astype(dtype)
        t = DECOMPOSE[method](x, max_error=max_error)
        measured = oracles.relative_error(x, t.to_array())
        assert measured <= max_error
        assert t.relative_error == pytest.approx(measured, rel=1e-3, abs=max_error * 1e-3)

    def test_an_error_far_below_the_request_is_reported_rightly(self, method, rng):
        x = (290 + 0.1 * rng.standard_normal((50, 30, 30))).astype(np.float32)
        t = DECOMPOSE[method](x, max_error=0.1)
        assert t.relative_error == pytest.approx(oracles.relative_error(x, t.to_array()), rel=1e-4)

    @pytest.mark.parametrize("seed", range(8))
    def test_meets_the_tightest_error_beside_a_large_mean(self, method, seed):
        x = 10 ** (2 + seed / 2) + 3 * np.random.default_rng(seed).standard_normal((100, 4, 5))
        assert oracles.relative_error(x, DECOMPOSE[method](x, max_error=1e-13).to_array()) <= 1e-13

    def test_a_tiny_error_still_truncates(self, method):
        x = graded((40, 40, 40), 0.2)
        t = DECOMPOSE[method](x, max_error=1e-11)
        assert oracles.relative_error(x, t.to_array()) <= 1e-11
        assert max(t.ranks) <= 18

    @pytest.mark.parametrize("max_error", [0.2, 0.05, 0.01])
    def test_meets_max_error_on_bytes(self, method, faces, max_error):
        t = DECOMPOSE[method](faces.images, max_error=max_error)
        assert oracles.relative_error(faces.images, t.to_array()) <= max_error

    @pytest.mark.parametrize("options", [{}, {"ranks": (2, 2, 2)}, {"max_error": 0.1}])
    def test_zeros(self, method, options):
        t = DECOMPOSE[method](np.zeros((4, 3, 200)), **options)
        assert (t.relative_error, t.to_array().any()) == (0, False)
        for factor in t.factors:
            oracles.assert_orthonormal(factor)

    def test_signs_do_not_depend_on_the_data_s_sign_or_order(self, method):
        x = graded((9, 8, 7), 0.6)
        found, flipped = DECOMPOSE[method](x, (4, 3, 3)), DECOMPOSE[method](-x[::-1], (4, 3, 3))
        for axis in (1, 2):
            np.testing.assert_allclose(flipped.factors[axis], found.factors[axis], atol=1e-8)

    def test_takes_a_folder(self, method, colour_folder):
        folder, x = colour_folder
        found, expected = (
            DECOMPOSE[method](v, (5, 6, 6, None)) for v in (ml.load_images(folder), x)
        )
        assert found.factors[3] is None
        np.testing.assert_allclose(found.to_array(), expected.to_array(), atol=1e-2)


def test_classic_factors_are_the_unfoldings_singular_vectors():
    x = graded((7, 300, 4), 0.7)
    for axis, factor in enumerate(ml.hosvd(x, (3, 5, 2), sequential=False).factors):
        expected = oracles.left_vectors(oracles.flatten(x, axis), factor.shape[1])
        oracles.assert_same_up_to_sign(factor, expected)


def even_split_size(x, max_error, order):
    allowed, stored = max_error**2 * np.sum(x**2) / x.ndim, 0
    for axis in order:
        vectors, values, _ = np.linalg.svd(oracles.flatten(x, axis), full_matrices=False)
        rank = max(1, np.sum(np.cumsum(values[::-1] ** 2) > allowed))
        x, stored = oracles.multiply(x, vectors[:, :rank].T, axis), stored + rank * len(vectors)
    return stored + x.size


@pytest.mark.parametrize("max_error", [0.2, 0.1, 0.05, 0.02])
def test_max_error_beats_an_even_split_in_every_order(faces, max_error):
    x = faces.images.astype(float)
    best = min(even_split_size(x, max_error, order) for order in itertools.permutations(range(3)))
    assert size(ml.tucker(x, max_error=max_error)) <= size(ml.hosvd(x, max_error=max_error)) <= best


def test_tucker_reaches_tensorlys_converged_error(faces):
    x, ranks = faces.images.astype(float), [12, 7, 6]
    reference = tensorly.decomposition.tucker(x, ranks, tol=1e-12, n_iter_max=500)
    limit = oracles.relative_error(x, tensorly.tucker_to_tensor(reference))
    assert ml.tucker(x, ranks).relative_error <= 1.0001 * limit < ml.hosvd(x, ranks).relative_error


class TestResult:
    @pytest.fixture
    def t(self):
        return ml.hosvd(graded((6, 5, 4)), (3, None, 2))

    def test_unpacks_for_tensorly(self, t):
        core, factors = t
        np.testing.assert_allclose(tensorly.tucker_to_tensor((core, factors)), t.to_array())
        assert t.compression_ratio == 120 / (30 + 18 + 8)

    @pytest.mark.parametrize(
        "key",
        np.s_[2, -1, 1:4, (..., 1), (1, 2, 3), (slice(None), 0), (slice(4, 0, -2), ..., 0), 3:3],
    )
    def test_slices(self, t, key):
        np.testing.assert_allclose(t[key], t.to_array()[key], atol=1e-14, strict=True)

    def test_a_slice_of_a_tensor_too_large_to_build(self):
        factor = np.full((100_000, 1), 0.5)
        huge = ml.Tucker(np.full((1, 1, 1), 8.0), (factor,) * 3, (None,) * 3, 0.0)
        assert np.array_equal(huge[7, :2, 5:8], np.ones((2, 3)))

    def test_saves_and_loads(self, t, tmp_path, command):
        for original in (t, ml.truncated_svd(graded((6, 5)), 2)):
            original.save(tmp_path / "t")
            copy = ml.load(tmp_path / "t")
            assert np.array_equal(copy.to_array(), original.to_array())
            assert np.array_equal(copy.singular_values[0], original.singular_values[0])
            assert copy.summary() == original.summary()
        assert command.json("info", "t")["ranks"] == [2, 2]
        assert "does not give features" in command.error("transform", "t", ".", "-o", "f.npy")


class TestMissingEntries:
    @pytest.mark.parametrize(
        ("shape", "ranks"),
        [((20, 18, 16), (4, 3, 3)), ((60, 50), (5, 5)), ((10, 9, 8, 7), (3, 2, 3, 2))],
    )
    @pytest.mark.parametrize("dtype", [np.float32, np.float64])
    def test_a_planted_tensor_is_recovered_whatever_fills_the_holes(self, rng, shape, ranks, dtype):
        x, mask = planted(rng, shape, ranks).astype(dtype), rng.random(shape) > 0.3
        fits = [ml.tucker(np.where(mask, x, fill), ranks, mask=mask) for fill in (0, 255, np.nan)]
        fits.append(ml.tucker(np.ma.masked_array(x, ~mask), ranks))
        assert oracles.relative_error(x[~mask], fits[0].to_array()[~mask]) < 1e-4
        assert all(np.array_equal(fit.to_array(), fits[0].to_array()) for fit in fits)

    def test_max_error_finds_the_planted_ranks(self, rng):
        x, mask = planted(rng, (20, 18, 16), (4, 3, 3)), rng.random((20, 18, 16)) > 0.3
        t = ml.tucker(x * mask, max_error=1e-6, mask=mask)
        assert t.ranks == (4, 3, 3)
        assert oracles.relative_error(x, t.to_array()) < 1e-4

    @pytest.mark.parametrize("max_error", [0.1, 0.03, 0.01])
    def test_a_tight_error_does_not_send_the_holes_wild(self, faces, rng, max_error):
        x, mask = faces.images[:45], rng.random(faces.images[:45].shape) > 0.3
        t = ml.tucker(x, max_error=max_error, mask=mask)
        assert max_error / 2 < oracles.relative_error(x[mask], t.to_array()[mask]) <= max_error
        assert oracles.relative_error(x[~mask], t.to_array()[~mask]) < 0.12

    def test_the_error_counts_observed_entries_only(self, faces, rng):
        x, mask = faces.images, rng.random(faces.images.shape) > 0.3
        t = ml.tucker(x * mask, (10, 8, 8), mask=mask)
        assert t.relative_error == pytest.approx(
            oracles.relative_error(x[mask], t.to_array()[mask]), rel=1e-4
        )
        assert oracles.relative_error(x[~mask], t.to_array()[~mask]) < 1.1 * t.relative_error

    def test_refusals(self):
        x, mask = np.ones((4, 3)), np.ones((4, 3), bool)
        x[1, 2] = np.nan
        with pytest.raises(ValueError, match=r"NaN at position \(1, 2\)"):
            ml.tucker(x, 1, mask=mask)
        with pytest.raises(ValueError, match=r"\(3, 4\).*\(4, 3\)"):
            ml.tucker(x, 1, mask=mask.T)
        with pytest.raises(ValueError, match="needs some"):
            ml.tucker(x, 1, mask=~mask)


@pytest.mark.parametrize("shape", [(900, 1200), (300, 5000)])
@pytest.mark.parametrize("decades", [2, 4.5, 6.5])
def test_faint_singular_values_of_float32_data(rng, shape, decades):
    """Each depth takes another precision; the first shape iterates, and the second does not."""
    left, right = (np.linalg.qr(rng.standard_normal((n, 60)))[0] for n in shape)
    x = (left * np.logspace(0, -2 * decades, 60) @ right.T).astype(np.float32)
    expected = np.linalg.svd(x.astype(float), compute_uv=False)
    t = ml.truncated_svd(x, 30)
    np.testing.assert_allclose(t.singular_values[0], expected[:30], rtol=2e-3)
    if decades < 6:
        best = np.linalg.norm(expected[30:]) / np.linalg.norm(expected)
        assert t.relative_error == pytest.approx(best, rel=1e-3)
        assert ml.CSA((30, 30)).fit(x[None]).relative_error_ == pytest.approx(best, rel=1e-3)
