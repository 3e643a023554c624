"""Large collections start from a few fibres, and end as if they had not."""

import dask.array as da
import h5py
import hard_inputs
import numpy as np
import oracles
import pytest
from hard_inputs import error_of

import multilinear as ml
from multilinear.decompose import pilot
from multilinear.engine.arrays import SINGLE
from multilinear.engine.audit import Audit
from multilinear.engine.data import Data
from multilinear.engine.sources.source import Source
from multilinear.engine.unfolding import Unfolding

#: Any `tol` but the default sends the search for ranks the thorough way.
THOROUGH = {"tol": 4e-5}


def smooth_images(count, shape, decay, seed=0):
    """Bright 8-bit images, whose spectra fall by `decay` a step."""
    rng = np.random.default_rng(seed)
    rows, columns = (
        np.linalg.qr(rng.standard_normal((n, n)))[0] * decay ** np.arange(n) for n in shape
    )
    x = (
        rows.astype(SINGLE)
        @ rng.standard_normal((count, *shape), SINGLE)
        @ columns.T.astype(SINGLE)
    )
    return (170 + 20 / x.std() * x).clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def images():
    return smooth_images(1600, (72, 90), 0.95)


def leading_directions(fibres, rank):
    rows = fibres.reshape(-1, fibres.shape[-1])
    return np.linalg.eigh(rows.T @ rows)[1][:, -rank:]


def hiding(images, count, strength):
    """`images`, with a new pattern in one column of a few samples, where no pilot looks."""
    places = np.arange(len(images)) * images.shape[2] + 7
    steps = [pilot.fibre_step(images.shape, 1, fibres) for fibres in (12_000, 32_000)]
    rare, x = np.flatnonzero((places[:, None] % steps).all(axis=1))[:count], images.astype(SINGLE)
    x[rare, :, 7] += strength / count**0.5 * np.random.default_rng(1).standard_normal(72)
    return x


@pytest.mark.parametrize("center", [False, True])
def test_three_passes_reach_the_converged_error(images, center):
    csa = ml.CSA((36, 36), center=center).fit(images)
    x = images - center * images.mean(axis=0)
    rows, columns = csa.factors_
    for _ in range(2):
        rows = leading_directions((x @ columns).transpose(0, 2, 1), 36)
        columns = leading_directions(rows.T @ x, 36)
    limit = min(oracles.csa_error(x, [rows, columns]), ml.hosvd(x, (None, 36, 36)).relative_error)
    assert oracles.csa_error(x, csa.factors_) <= 1.0001 * limit
    assert csa.n_passes_ < 3.1 + center


@pytest.mark.parametrize(("count", "strength"), [(1, 2500), (1, 9000), (40, 2500)])
def test_fibres_that_the_pilot_misses_still_count(images, count, strength):
    x = hiding(images, count, strength)
    found = error_of(x, [None, *ml.CSA((12, 12)).fit(x).factors_])
    assert found <= error_of(x, ml.hosvd(x, (None, 12, 12)).factors) + 1e-6


@pytest.mark.parametrize("kind", ["plain", "hiding", "colour"])
def test_an_error_is_met_by_nearly_the_smallest_ranks(images, kind):
    x = hiding(images, 1, 9000) if kind == "hiding" else images
    if kind == "colour":
        x = np.stack([x[:800], x[:800] // 2 + x[800:] // 2, x[800:]], axis=-1)
    csa, thorough = (ml.CSA(max_error=0.04, **more).fit(x) for more in ({}, THOROUGH))
    error = oracles.csa_error(x, csa.factors_)
    assert error <= 0.04
    assert csa.relative_error_ == pytest.approx(error, rel=1e-4)
    assert thorough.compression_ratio_ <= 1.02 * csa.compression_ratio_
    assert kind == "hiding" or csa.n_passes_ == 2


def test_an_audit_estimates_what_a_factor_misses(images):
    x, factor = hiding(images, 1, 9000), np.eye(72, 10)
    audit = Audit(1, factor)
    Unfolding(Data(Source(x), SINGLE), (2,), {1: factor}, audit=audit).gram()
    outside = oracles.flatten(x, 1) * (np.arange(72) >= 10)[:, None]
    exact = outside @ outside.T
    assert np.linalg.norm(audit.missed - exact, 2) < 0.05 * np.linalg.norm(exact, 2)


@pytest.mark.parametrize("kind", ["memory map", "hdf5", "cluster", "fortran"])
def test_every_source_is_piloted(images, kind, tmp_path, request):
    np.save(tmp_path / "x.npy", images)
    if kind == "cluster":
        request.getfixturevalue("client")
    with h5py.File(tmp_path / "x.h5", "w") as file:
        x = {
            "memory map": lambda: np.load(tmp_path / "x.npy", mmap_mode="r"),
            "hdf5": lambda: file.create_dataset("x", data=images, chunks=(16, 72, 90)),
            "cluster": lambda: da.from_array(images, (400, -1, -1)),
            "fortran": lambda: np.asfortranarray(images),
        }[kind]()
        csa = ml.CSA((12, 12), memory="40MB").fit(x)
    assert csa.n_passes_ < 3.1
    expected = ml.CSA((12, 12)).fit(images).relative_error_
    assert csa.relative_error_ == pytest.approx(expected, rel=1e-5)


def test_hard_inputs_with_a_pilot_forced_on_them():
    assert hard_inputs.misled(range(40)) == {}


@pytest.mark.parametrize("memory", [10**6, 10**9])
def test_the_sampled_fibres_are_the_same_whatever_the_blocks(images, memory):
    x = np.stack([images[:200], images[200:400]], axis=-1)
    grams = pilot.sampled_grams(Data(Source(x, memory), SINGLE), {1: 7, 2: 5, 3: 11})
    for axis, step in {1: 7, 2: 5, 3: 11}.items():
        rows = np.moveaxis(x, axis, -1).reshape(-1, x.shape[axis])[::step].astype(float)
        np.testing.assert_allclose(grams[axis], step * rows.T @ rows, rtol=1e-4)


def test_a_pilot_that_would_crowd_the_budget_is_not_drawn():
    x = np.zeros((400, 100, 300))
    roomy, tight = (Data(Source(x, memory), x.dtype) for memory in (10**9, 5 * 10**6))
    assert pilot.suits_pilot(roomy, [1, 2])
    assert not pilot.suits_pilot(tight, [1, 2])


def test_searches_with_a_pilot_forced_on_them():
    assert hard_inputs.oversized([0, 1, 7, 9, 15, 18]) == {}


def test_sweeps_on_cores_reach_the_converged_error(images):
    x, ranks = images[:200], (30, 12, 12)
    found, limit = (ml.tucker(x, ranks, tol=tol) for tol in (None, 1e-8))
    assert found.relative_error == pytest.approx(error_of(x, found.factors), rel=1e-5)
    assert found.relative_error <= 1.0001 * limit.relative_error
