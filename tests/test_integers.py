"""Products of bytes in integers, against the plain ones in float64."""

import subprocess
import sys

import hard_inputs
import numpy as np
import oracles
import pytest

import multilinear as ml
from multilinear.engine import integer_kernels, integer_loops, numpy_kernels
from multilinear.engine.arrays import SINGLE
from multilinear.engine.moments import within_classes
from multilinear.engine.sources.source import Source
from multilinear.engine.survey import survey
from multilinear.engine.unfolding import Unfolding

pytestmark = pytest.mark.skipif(
    not integer_loops.host_lanes(), reason="this CPU multiplies bytes as floats"
)


@pytest.fixture(scope="module", params=[8, 16], ids=["AVX2", "AVX-512"])
def loops(request):
    """LLVM splits vectors that are too wide for this CPU."""
    return integer_loops.compile_loops(request.param)


def laid_out_anyhow(rng, shape):
    x = rng.integers(0, 256, [2 * length for length in shape], np.uint8)
    steps = rng.choice([1, 1, 1, 2, -1], len(shape))
    x = x[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, shape))]
    return [x, np.ascontiguousarray(x), np.asfortranarray(x)][rng.integers(3)]


def test_this_cpu_passes_the_check():
    assert integer_kernels.loops() is not None


def test_gram_matrices_are_exact(loops, rng):
    for _ in range(30):
        rows = laid_out_anyhow(rng, (rng.integers(1, 700), rng.integers(1, 90)))
        found = integer_kernels.mirrored(integer_kernels.upper_gram(loops, rows))
        np.testing.assert_array_equal(found, rows.T.astype(float) @ rows)


def test_a_long_sum_of_the_largest_bytes_does_not_overflow(loops):
    rows = np.full((70_000, 33), 255, np.uint8)
    assert (np.triu(integer_kernels.upper_gram(loops, rows))[0] == 70_000 * 255**2).all()


def test_projections_match_the_plain_ones(loops, rng, monkeypatch):
    monkeypatch.setattr(integer_kernels, "loops", lambda: loops)
    monkeypatch.setattr(numpy_kernels, "CACHE_ELEMENTS", 5000)
    for _ in range(40):
        shape = rng.choice([1, 3, 9, 40], rng.integers(1, 5))
        shape[axis := rng.integers(len(shape))] = rng.integers(32, 100)
        x = laid_out_anyhow(rng, shape if shape.prod() < 200_000 else np.minimum(shape, 33))
        factor = np.linalg.qr(rng.standard_normal((x.shape[axis], rng.integers(1, 14))))[0]
        squares = np.empty_like(exact := np.square(x, dtype=float).sum(axis, keepdims=True))
        found, energy = numpy_kernels.project(
            x, {axis: factor.astype(SINGLE)}, SINGLE, None, squares=squares, in_integers=True
        )
        assert (np.abs(found - oracles.multiply(x, factor.T, axis)) <= 5e-5 * exact**0.5).all()
        np.testing.assert_array_equal(squares, exact)
        assert energy == exact.sum()


@pytest.mark.parametrize("length", [32, 1000, 32_768])
def test_the_largest_products_do_not_overflow(length):
    factor = np.stack([np.full(length, 1.99), np.eye(1, length)[0], np.zeros(length)], axis=1)
    x = np.full((2, length), 255, np.uint8)
    found, _ = numpy_kernels.project(x, {1: factor.astype(SINGLE)}, SINGLE, None, in_integers=True)
    np.testing.assert_allclose(found, x @ factor, rtol=1e-6)


@pytest.mark.parametrize("axes", [(0,), (1,), (1, 2)])
@pytest.mark.parametrize("centre", ["none", "mean", "classes"])
def test_an_exact_gram_matrix_is_centred_afterwards(rng, axes, centre):
    x, groups = rng.integers(200, 203, (60, 7, 9), np.uint8), np.arange(60) % 4
    data = survey(Source(x), center=centre == "mean").data
    if centre == "classes":
        data, means = within_classes(data, groups)
    centred = x - (means[groups] if centre == "classes" else (centre == "mean") * x.mean(axis=0))
    rows = np.moveaxis(centred, axes, range(len(axes))).reshape(np.prod(np.take(x.shape, axes)), -1)
    with hard_inputs.integers_at_any_size():
        gram, energy = Unfolding(data, axes).gram()
    np.testing.assert_allclose(gram, rows @ rows.T, atol=1e-5 * np.abs(gram).max())
    assert energy == pytest.approx(np.vdot(rows, rows), rel=1e-6)


@pytest.mark.filterwarnings("ignore:The sweeps had not settled")
def test_hard_inputs_as_integers():
    with hard_inputs.integers_at_any_size():
        assert hard_inputs.misses([0, 2, 3, 309, 409], hard_inputs.in_bytes) == ({}, {})


@pytest.mark.parametrize("request_", [{"ranks": (6, 6)}, {"max_error": 0.02}])
def test_errors_are_true_on_flat_backgrounds(request_, monkeypatch):
    """Equal products round alike, which would bias a difference of energies."""
    x = np.full((2000, 90, 100), 251, np.uint8)
    steps = np.random.default_rng(0).standard_normal((2000, 30, 30))
    x[:, 30:60, 30:60] = (150 + 3 * steps.cumsum(1).cumsum(2)).clip(0, 255)
    csa = ml.CSA(**request_).fit(x)
    assert csa.relative_error_ == pytest.approx(oracles.csa_error(x, csa.factors_), rel=1e-4)
    monkeypatch.setattr(integer_kernels, "loops", lambda: None)
    assert csa.relative_error_ == pytest.approx(ml.CSA(**request_).fit(x).relative_error_, rel=1e-3)


def test_errors_are_true_where_the_blocks_differ(rng):
    """Each run of samples has directions of its own, as a folder of people has."""
    people = rng.standard_normal((20, 1, 96, 90)).cumsum(2).cumsum(3)
    x = people + 0.1 * rng.standard_normal((20, 10, 96, 90)).cumsum(2).cumsum(3)
    x = np.repeat((120 + x).clip(0, 255).astype(np.uint8).reshape(-1, 96, 90), 10, axis=0)
    csa = ml.CSA().fit(x)
    assert csa.relative_error_**2 == pytest.approx(
        oracles.csa_error(x[::10], csa.factors_) ** 2, abs=1e-7
    )


def test_small_jobs_do_not_load_the_compiler():
    job = "ml.CSA().fit(x := np.ones((400, 112, 92), 'u1')); ml.PCA(3).fit(x)"
    script = f"import sys, numpy as np, multilinear as ml; {job}; exit('llvmlite' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
