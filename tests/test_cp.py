"""CP and non-negative Tucker, against planted models and TensorLy."""

import warnings

import numpy as np
import oracles
import pytest
import tensorly
from hypothesis import given
from hypothesis import strategies as st
from tensorly.datasets import load_covid19_serology, load_IL2data
from tensorly.decomposition import non_negative_tucker_hals, parafac

import multilinear as ml

pytestmark = pytest.mark.usefixtures("serial_oracles")


def planted(draw, shape, rank):
    factors = [draw((length, rank)) for length in shape]
    return tensorly.cp_to_tensor((None, factors)), factors


@pytest.mark.parametrize("shape", [(12, 10, 9), (7, 6, 3, 5), (70, 50, 40)])
@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("missing", [0, 0.4])
def test_planted_factors_come_back(rng, shape, nonnegative, missing):
    draw = (lambda size: rng.random(size) ** 3) if nonnegative else rng.standard_normal
    x, factors = planted(draw, shape, 4)
    mask = rng.random(shape) >= missing
    given = x.astype(np.float32) if not missing else np.where(mask, x, np.nan).astype(np.float32)
    found = ml.cp(given, 4, nonnegative, mask if missing else None)
    assert oracles.relative_error(x, tensorly.cp_to_tensor(tuple(found))) < 1e-4
    assert (np.diff(found.weights) <= 0).all()
    for ours, true in zip(found.factors, factors, strict=True):
        assert np.abs(ours.T @ true / np.linalg.norm(true, axis=0)).max(axis=0).min() > 0.9999


def test_a_stuck_start_is_not_the_last():
    x = planted(np.random.default_rng(2).standard_normal, (20, 18, 16), 8)[0]
    with warnings.catch_warnings(action="ignore"):
        assert ml.cp(x, 8, n_starts=1, tol=1e-4).relative_error > 0.1
    assert ml.cp(x, 8, tol=1e-4).relative_error < 1e-6


def test_tensorlys_il2_example():
    x = np.asarray(load_IL2data().tensor)
    mask = np.isfinite(x)
    found = ml.cp(x, 3, nonnegative=True, mask=mask)
    error = oracles.relative_error(x[mask], found.to_array()[mask])
    assert found.relative_error == pytest.approx(error)
    assert error <= 0.2497904  # TensorLy 0.10 takes 3 s to reach this.


@pytest.mark.filterwarnings("ignore::multilinear.DegeneracyWarning")
@pytest.mark.parametrize(
    ("rank", "theirs"), [*enumerate([0.570817, 0.505898, 0.470477, 0.43566, 0.407726, 0.383319], 1)]
)
def test_tensorlys_covid_example(rank, theirs):
    x = np.asarray(load_covid19_serology().tensor)
    assert oracles.relative_error(x, ml.cp(x, rank).to_array()) <= 1.00001 * theirs


@pytest.mark.filterwarnings("ignore::multilinear.DegeneracyWarning")
def test_faces_are_fitted_as_well_as_by_tensorly():
    x = ml.make_faces(people=8, size=(44, 48)).images
    theirs = tensorly.cp_to_tensor(parafac(x.astype(float), 6, init="random", random_state=0))
    found = ml.cp(x, 6)
    assert found.relative_error == pytest.approx(oracles.relative_error(x, found.to_array()))
    assert found.relative_error <= 1.005 * oracles.relative_error(x, theirs)


def test_a_tensor_with_no_best_fit_is_reported(tmp_path):
    x = np.zeros((2, 2, 2))
    x[1, 0, 0] = x[0, 1, 0] = x[0, 0, 1] = 1
    with pytest.warns(ml.DegeneracyWarning, match="nonnegative"):
        ml.cp(x + 1e-3 * np.arange(8).reshape(x.shape), 2, max_iter=300).save(tmp_path / "c")
    assert ml.load(tmp_path / "c").is_degenerate
    assert not ml.cp(x, 2, nonnegative=True).is_degenerate


def test_non_negative_tucker_matches_tensorlys(faces):
    x, ranks = faces.images[:36].astype(float), [4, 4, 3]
    theirs = non_negative_tucker_hals(x, ranks, init="random", random_state=0, n_iter_max=30)
    core, factors = found = ml.tucker(x, ranks, nonnegative=True, tol=1e-5)
    assert min(part.min() for part in (core, *factors)) >= 0
    error = oracles.relative_error(x, tensorly.tucker_to_tensor((core, factors)))
    assert found.relative_error == pytest.approx(error)
    assert error <= oracles.relative_error(x, tensorly.tucker_to_tensor(theirs))


@pytest.mark.parametrize("ranks", [(3, 2, 2), (None, 2, 2), "auto"])
def test_non_negative_tucker_fills_holes(rng, ranks):
    shapes = [(12, 3), (11, 2), (10, 2)]
    x = tensorly.tucker_to_tensor(
        (rng.random((3, 2, 2)) ** 3, [rng.random(s) ** 3 for s in shapes])
    )
    found = ml.tucker(x, ranks, mask=rng.random(x.shape) > 0.3, nonnegative=True, tol=1e-3)
    assert oracles.relative_error(x, found.to_array()) < 0.01


@pytest.mark.filterwarnings("ignore::multilinear.DegeneracyWarning", "ignore:The sweeps had not")
@given(
    shape=st.lists(st.integers(1, 4), min_size=2, max_size=4),
    seed=st.integers(0, 99),
    scale=st.sampled_from([0, 1e-60, 1, 1e60]),
    offset=st.sampled_from([-9, 0, 9]),
    kind=st.sampled_from(["cp", "nonnegative cp", "nonnegative tucker"]),
    has_holes=st.booleans(),
)
def test_any_small_tensor_gets_a_true_error(shape, seed, scale, offset, kind, has_holes):
    rng = np.random.default_rng(seed)
    x, mask = scale * (rng.standard_normal(shape) + offset), rng.random(shape) > 0.3 * has_holes
    mask.flat[0] = True
    options = {"mask": mask if has_holes else None, "nonnegative": kind != "cp", "max_iter": 15}
    if "cp" in kind:
        found = ml.cp(x, min(2, x.size // max(shape)), n_starts=1, **options)
    else:
        found = ml.tucker(x, [min(2, length) for length in shape], **options)
    lost, whole = np.linalg.norm((found.to_array() - x)[mask]), np.linalg.norm(x[mask])
    assert lost == pytest.approx(found.relative_error * whole, rel=1e-9, abs=1e-9 * whole)
    assert found.relative_error <= 1.001
    assert kind == "cp" or found.to_array().min() >= 0


def test_the_command_saves_what_the_call_gives(command, faces):
    np.save("x.npy", x := faces.images[:18])
    words = ("decompose", "x.npy", "--nonnegative", "--tol", 1e-3, "--force", "-o", "c")
    report = command.json(*words, "--method", "cp", "--ranks", 3, "--starts", 2)
    expected, loaded = ml.cp(x, 3, True, n_starts=2, tol=1e-3), ml.load("c")
    assert (report["rank"], report["degenerate"]) == (3, False)
    assert command.json("info", "c")["relative_error"] == pytest.approx(expected.relative_error)
    np.testing.assert_allclose(loaded[3, 2:9, ::2], np.asarray(expected)[3, 2:9, ::2], atol=0.01)
    assert command.json(*words, "--ranks", 2, 2, "all")["ranks"] == [2, 2, 28]
    assert ml.load("c").core.min() >= 0
    assert "--nonnegative needs --ranks" in command.error(*words)
    assert "single whole number" in command.error(*words, "--method", "cp", "--ranks", 2, 3)
    assert "does not apply" in command.error(*words, "--method", "hosvd")


@pytest.mark.parametrize(
    ("x", "rank", "message"),
    [
        (np.ones(4), 1, "two modes"),
        (np.ones((2, 3, 4)), 7, "above 6"),
        (np.ones((2, 3)), 1.5, "whole number"),
        (np.full((2, 3), np.nan), 1, "NaN"),
    ],
)
def test_bad_requests(x, rank, message):
    with pytest.raises(ml.MultilinearError, match=message):
        ml.cp(x, rank)
