"""Holes are filled well, judged by the hidden truth."""

import numpy as np
import oracles
import pytest
import tensorly
from tensorly.datasets import load_covid19_serology
from tensorly.decomposition import tucker as their_tucker

import multilinear as ml

pytestmark = pytest.mark.usefixtures("serial_oracles")

ENTRIES, FIBRES = (438, 6, 11), (438, 1, 11)


@pytest.fixture(scope="module")
def serology():
    return np.asarray(load_covid19_serology().tensor)


def observed(x, pattern, share=0.3):
    return np.broadcast_to(np.random.default_rng(1).random(pattern) > share, x.shape)


def filling_error(x, mask, filled):
    return oracles.relative_error(x[~mask], filled[~mask])


@pytest.mark.parametrize("pattern", [ENTRIES, FIBRES])
@pytest.mark.parametrize("ranks", [(2, 2, 2), (3, 3, 3), (6, 4, 5), (13, 6, 10)])
def test_given_ranks_fill_as_well_as_tensorlys(serology, pattern, ranks):
    x, mask = serology, observed(serology, pattern)
    theirs = tensorly.tucker_to_tensor(their_tucker(x * mask, list(ranks), mask=1.0 * mask))
    t = ml.tucker(np.where(mask, x, np.nan), ranks, mask=mask)
    error = filling_error(x, mask, t.to_array())
    # Where neither overfits, the two differ by the luck of the draw.
    assert error <= min(0.62, 1.005 * filling_error(x, mask, theirs))
    assert t.held_out_error == pytest.approx(error, rel=0.15)
    assert np.abs(t.to_array()).max() < 1.5 * np.abs(x).max()


@pytest.mark.parametrize("pattern", [ENTRIES, FIBRES])
def test_max_error_takes_small_ranks_and_a_tighter_one_fills_better(serology, pattern):
    x, mask = serology, observed(serology, pattern)
    loose, tight = (ml.tucker(x, max_error=error, mask=mask) for error in (0.5, 0.2))
    assert loose.compression_ratio >= ml.hosvd(x, (3, 3, 3)).compression_ratio
    assert oracles.relative_error(x[mask], loose.to_array()[mask]) <= 0.5
    assert oracles.relative_error(x[mask], tight.to_array()[mask]) <= 0.2
    errors = [filling_error(x, mask, t.to_array()) for t in (tight, loose)]
    assert errors[0] < errors[1] < 0.62


def test_spare_ranks_do_not_spoil_an_exact_filling(rng):
    x = ml.hosvd(rng.standard_normal((20, 18, 16)), (4, 3, 3)).to_array()
    mask = observed(x, x.shape, 0.5)
    assert filling_error(x, mask, ml.tucker(x, 8, mask=mask).to_array()) < 1e-8


def test_a_slice_of_holes_stays_near_the_mean(faces):
    x, mask = faces.images, observed(faces.images, faces.images.shape).copy()
    mask[5] = False
    filled = ml.tucker(x, (20, 10, 10), mask=mask)[5]
    assert oracles.relative_error(x.mean(axis=0), filled) < 0.25


def test_the_held_out_error_is_saved_and_shown(serology, command):
    t = ml.tucker(serology, 3, mask=observed(serology, FIBRES))
    t.save("t")
    assert ml.load("t").held_out_error == command.json("info", "t")["held_out_error"]
    assert ml.load("t").held_out_error == t.held_out_error > t.relative_error
    assert ml.tucker(serology, 3).held_out_error is None


@pytest.mark.parametrize("shape", [(1,), (5,), (2, 2), (3, 1, 2)])
@pytest.mark.parametrize("options", [{"ranks": 1}, {"max_error": 0.1}])
@pytest.mark.parametrize("value", [0, 7])
def test_tiny_constant_tensors(shape, options, value):
    x = np.full(shape, float(value))
    mask = np.arange(x.size).reshape(shape) != 1
    np.testing.assert_allclose(ml.tucker(x, mask=mask, **options).to_array(), x, rtol=0.15)


@pytest.mark.parametrize("ranks", [4, 8])
def test_noise_free_data_with_an_offset_settles(rng, ranks):
    x = ml.hosvd(rng.standard_normal((20, 18, 16)), 3).to_array() + 10
    mask = observed(x, x.shape, 0.4)
    assert filling_error(x, mask, ml.tucker(x, ranks, mask=mask, max_iter=500).to_array()) < 1e-10


@pytest.mark.parametrize(("pattern", "sweeps"), [((108, 32, 28), 12), ((108, 1, 28), None)])
def test_a_well_observed_tensor_is_filled_and_scattered_holes_quickly(faces, pattern, sweeps):
    x, ranks = faces.images.astype(float), [6, 5, 5]
    mask = observed(x, pattern)
    theirs = tensorly.tucker_to_tensor(their_tucker(x * mask, ranks, mask=1.0 * mask, tol=1e-5))
    t = ml.tucker(np.where(mask, x, np.nan), ranks, mask=mask, max_iter=sweeps)
    error = filling_error(x, mask, t.to_array())
    assert error <= 1.005 * filling_error(x, mask, theirs)
    assert t.held_out_error == pytest.approx(error, rel=0.1)
    assert t.relative_error == pytest.approx(filling_error(x, ~mask, t.to_array()))
