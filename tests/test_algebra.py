from unittest import mock

import array_api_strict
import numpy as np
import oracles
import pytest
import tensorly
from hypothesis import given
from hypothesis import strategies as st

import multilinear as ml
from multilinear.decompose.rank_table import truncation_errors
from multilinear.engine import eigen, kernels, numpy_kernels
from multilinear.engine.alternating import alternate
from multilinear.engine.arrays import to_host
from multilinear.engine.blocks import tiles
from multilinear.engine.memory import reusing, temporary

shapes = st.lists(st.integers(1, 9), min_size=1, max_size=5).map(tuple)


@given(shapes, st.data())
def test_unfold_matches_tensorly_and_fold_undoes_it(shape, data):
    mode = data.draw(st.integers(0, len(shape) - 1))
    x = np.arange(np.prod(shape)).reshape(shape)
    assert np.array_equal(ml.unfold(x, mode), tensorly.unfold(x, mode))
    assert np.array_equal(ml.fold(ml.unfold(x, mode), mode, shape), x)


@given(shapes, st.data())
def test_mode_product_multiplies_every_fibre(shape, data):
    rng = np.random.default_rng(0)
    mode = data.draw(st.integers(-len(shape), len(shape) - 1))
    x = np.asarray(rng.standard_normal(shape), order=data.draw(st.sampled_from("CF")))
    matrix = rng.standard_normal((3, shape[mode]))
    expected = np.apply_along_axis(lambda fibre: matrix @ fibre, mode, x)
    np.testing.assert_allclose(ml.mode_product(x, matrix, mode), expected, atol=1e-12)


@pytest.mark.parametrize("mode", [0, 1, 2])
def test_mode_product_of_more_than_one_piece(rng, mode):
    x = rng.integers(0, 256, (900, 800, 3), dtype=np.uint8)
    matrix = rng.standard_normal((2, x.shape[mode]))
    expected = oracles.multiply(x.astype(float), matrix, mode)
    np.testing.assert_allclose(ml.mode_product(x, matrix, mode), expected, atol=1e-8)


def test_bytes_do_not_wrap():
    full = np.full((2, 2), 255, np.uint8)
    assert (ml.mode_product(full, full, 0) == 2 * 255 * 255).all()


def test_mismatches_name_the_shapes_and_the_mode():
    with pytest.raises(ValueError, match=r"\(2, 5\).*mode 1.*\(3, 4\)"):
        ml.mode_product(np.ones((3, 4)), np.ones((2, 5)), 1)
    with pytest.raises(ValueError, match="modes 0 to 1"):
        ml.unfold(np.ones((3, 4)), 2)
    with pytest.raises(ValueError, match=r"\(4, 3\)"):
        ml.fold(np.ones((3, 4)), 1, (3, 4))


@given(shapes, st.integers(1, 200), st.sets(st.integers(0, 4)))
def test_tiles_cover_each_element_once(shape, size, whole):
    whole = {axis for axis in whole if axis < len(shape)}
    visits = np.zeros(shape)
    for tile in tiles(shape, whole, size):
        visits[tile] += 1
        assert all(visits[tile].shape[axis] == shape[axis] for axis in whole)
    assert (visits == 1).all()


@given(shapes.filter(lambda shape: np.prod(shape) < 500))
def test_truncation_errors_sum_what_is_cut(shape):
    energy = np.random.default_rng(0).random(shape)
    errors = truncation_errors(energy)
    for index in np.ndindex(shape):
        kept = energy[tuple(slice(i + 1) for i in index)].sum()
        assert errors[index] == pytest.approx(energy.sum() - kept, abs=1e-9)


@pytest.mark.parametrize("rate", [0.5, 0.97, 0.999])
def test_iteration_finds_planted_eigenpairs(rng, rate):
    basis = np.linalg.qr(rng.standard_normal((300, 300)))[0]
    planted = rate ** np.arange(300)
    gram = (basis * planted) @ basis.T
    values, vectors = eigen.iterate_eigenpairs(gram.__matmul__, 300, 6, 1e-11, max_steps=300)
    np.testing.assert_allclose(values, planted[:6], rtol=1e-10)
    oracles.assert_same_up_to_sign(vectors, basis[:, :6])


def test_signs_do_not_hang_on_rounding():
    tied = np.array([[-1.0, -1.0 - 1e-9], [1.0 + 1e-9, 1.0]])
    assert (eigen.fix_signs(tied)[0] > 0).all()


@pytest.mark.parametrize("mode", [0, 1, 2])
def test_large_products_in_strips_and_threads(rng, monkeypatch, mode):
    monkeypatch.setattr(numpy_kernels, "_has_direct_kernel", lambda: True)
    x = rng.random((150, 301, 203))[..., ::-1]
    matrix = rng.random((21, x.shape[mode]))
    expected = np.moveaxis(np.tensordot(matrix, x, (1, mode)), 0, mode)
    np.testing.assert_allclose(ml.mode_product(x, matrix, mode), expected)
    assert np.array_equal(ml.unfold(x, mode), np.moveaxis(x, mode, 0).reshape(x.shape[mode], -1))


@given(shapes, st.sampled_from(["u1", "f4", "f8"]), st.sampled_from([20, 10**6]), st.data())
def test_the_tuned_kernels_equal_the_plain_ones(shape, stored, cache, data):
    rng, dtype = np.random.default_rng(0), kernels.working_dtype(np.dtype(stored))
    layout = data.draw(st.permutations(range(len(shape))))
    block = rng.integers(0, 256, shape).astype(stored).transpose(layout)
    axes = sorted(data.draw(st.sets(st.sampled_from(layout))))
    factors = {axis: rng.random((block.shape[axis], 3)).astype(dtype) for axis in axes}
    mean = -rng.random(block.shape).astype(dtype) if data.draw(st.booleans()) else None

    def results(put):
        x, shift = put(block), None if mean is None else put(mean)
        placed = {axis: put(factor) for axis, factor in factors.items()}
        rows = kernels.as_matrix(x, axes, dtype, shift)
        return [
            *kernels.project(x, placed, dtype, shift, measure=True),
            kernels.contract(kernels.cast(x, dtype, shift), placed),
            rows,
            kernels.gram(rows[:, : min(9, rows.shape[1])]),
            kernels.row_lengths(rows),
        ]

    with mock.patch.multiple(numpy_kernels, CACHE_ELEMENTS=cache, FEW_RESULTS=cache):
        for tuned, plain in zip(
            results(np.asarray), results(array_api_strict.asarray), strict=True
        ):
            np.testing.assert_allclose(tuned, to_host(plain), rtol=1e-4)


@pytest.mark.parametrize(
    ("max_iter", "expected"), [(0, (8, 0, False)), (2, (2, 2, False)), (3, (1, 3, True))]
)
def test_the_loop_ends_at_its_rule_or_its_limit(max_iter, expected):
    assert alternate(lambda x: x / 2, 8, lambda old, new: old - new <= 1, max_iter) == expected


@reusing()
def test_a_buffer_is_not_reused_while_a_view_of_it_lives():
    view = temporary((300, 300), np.dtype(float)).T[5:]
    address = view.ctypes.data - 40
    assert not np.shares_memory(other := temporary((300, 300), view.dtype), view)
    del view
    assert temporary((300, 299), other.dtype).ctypes.data == address
