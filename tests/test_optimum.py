"""Default sweeps end at the optimum, and never above an HOSVD, however hard the data."""

import hard_inputs
import numpy as np
import oracles
import pytest
from hard_inputs import error_of, hosvd_error, swept

import multilinear as ml

pytestmark = pytest.mark.filterwarnings("ignore:The sweeps had not settled")


def test_a_few_of_each_kind_of_hard_input():
    assert hard_inputs.misses(range(20)) == ({}, {})


@pytest.mark.parametrize("kind", [hard_inputs.heavy_tails, hard_inputs.one_bright_sample])
@pytest.mark.parametrize("memory", ["1GB", "2MB"])
@pytest.mark.usefixtures("serial_oracles")
def test_rare_fibres_count_in_a_large_collection(kind, memory):
    x = kind(np.random.default_rng(9), (5000, 32, 32))
    assert swept(x, (None, 4, 4), memory=memory).max() <= hosvd_error(x, (None, 4, 4)) + 1e-6


@pytest.mark.parametrize("seed", range(20))
def test_ranks_that_an_error_chose_are_swept_as_if_given(seed):
    x = hard_inputs.case(seed)[1]
    chosen = ml.CSA(max_error=0.4).fit(x)
    ranks = [None, *(None if u is None else u.shape[1] for u in chosen.factors_)]
    assert error_of(x, [None, *chosen.factors_]) <= min(0.4, hosvd_error(x, ranks) + 1e-6)


@pytest.mark.usefixtures("serial_oracles")
def test_portraits_by_person_at_low_ranks(data):
    images = ml.load_images(data / "yale", size=(80, 60)).to_array()[:165].reshape(15, 11, 60, 80)
    shifts = np.random.default_rng(0).integers(-5, 6, (120, 2))
    x = np.stack([np.roll(images[i % 15], shift, (1, 2)) for i, shift in enumerate(shifts)])
    x = np.moveaxis(x, 1, -1)
    limit = oracles.csa_error(x, oracles.csa(x, (2, 2, 2), 12, start="hosvd"))
    assert swept(x, (None, 2, 2, 2)).max() <= 1.0001 * limit


def test_a_small_error_is_reported_rightly_when_few_samples_hold_the_energy(rng):
    x = rng.integers(0, 2, (400, 40, 48), np.uint8)
    x[::67] = 255 - 9 * x[::67]
    csa = ml.CSA((6, 6)).fit(x)
    assert csa.relative_error_ == pytest.approx(oracles.csa_error(x, csa.factors_), rel=1e-4)
