"""Automatic ranks, judged by the distance from the signal."""

import itertools

import numpy as np
import oracles
import pytest

import multilinear as ml


def fitted(kind, x, ranks):
    """The ranks, and the reconstruction."""
    if kind in ("tucker", "hosvd"):
        found = getattr(ml, kind)(x, ranks)
        return found.ranks, found.to_array()
    model = ml.CSA(ranks) if kind == "csa" else ml.PCA(ranks if ranks == "auto" else ranks[0])
    return model.fit(x).model_.summary()["ranks"], model.reconstruct(x)


def assert_near_the_best(kind, signal, x):
    """The rivals are on a grid from half to twice the ranks that were chosen."""
    ranks, restored = fitted(kind, x, "auto")
    limits = x.shape[1:] if kind == "csa" else x.shape
    scales = (0.5, 1, 2) if len(ranks) > 1 else (0.5, 0.75, 1.5, 2)
    grid = [{min(n, max(1, round(r * s))) for s in scales} for r, n in zip(ranks, limits)]  # noqa: B905
    rivals = [*itertools.product(*grid), [min(n, r + 1) for r, n in zip(ranks, limits)]]  # noqa: B905
    rival = "hosvd" if kind == "tucker" else kind
    least = min(oracles.relative_error(signal, fitted(rival, x, r)[1]) for r in rivals)
    assert oracles.relative_error(signal, restored) <= 1.05 * least


@pytest.mark.parametrize("kind", ["tucker", "hosvd", "csa", "pca"])
@pytest.mark.parametrize("level", [5, 40])
def test_noisy_faces(faces, rng, kind, level):
    signal = faces.images[:54].astype(float)
    assert_near_the_best(kind, signal, signal + level * rng.standard_normal(signal.shape))


@pytest.mark.parametrize("kind", ["csa", "pca"])
def test_noisy_photographs(orl, rng, kind):
    signal = orl[:60].astype(np.float32)
    assert_near_the_best(kind, signal, signal + 20 * rng.standard_normal(signal.shape, np.float32))


@pytest.mark.parametrize(
    ("shape", "ranks"),
    [((30, 25, 20), (5, 4, 3)), ((12, 10, 9, 8), (3, 3, 2, 2)), ((90, 40), (6, 6))],
)
def test_planted_tensors(rng, shape, ranks):
    signal = rng.standard_normal(ranks)
    for axis, size in enumerate(zip(shape, ranks, strict=True)):
        signal = oracles.multiply(signal, rng.standard_normal(size), axis)
    noise = signal.std() * rng.standard_normal(shape)
    for x in (signal, signal.astype(np.float32), 1e-9 * (signal + 0.01 * noise)):
        assert ml.tucker(x, "auto").ranks == ranks
    assert ml.tucker(signal + 0.01 * noise, "auto", mask=rng.random(shape) > 0.2).ranks == ranks
    assert_near_the_best("tucker", signal, signal + noise)
    assert ml.hosvd(signal + 0.01 * noise + 1e7, "auto").ranks == tuple(r + 1 for r in ranks)


def test_blank_and_repeated_slices_do_not_hide_the_noise(rng):
    signal = ml.hosvd(rng.standard_normal((30, 20, 20)), 3).to_array()
    grey = signal + 0.01 * rng.standard_normal(signal.shape)
    colour = np.pad(np.stack([grey, grey], -1), [(0, 0), (2, 2), (0, 0), (0, 0)])
    assert ml.hosvd(colour, "auto").ranks == (3, 3, 3, 1)
    assert ml.PCA("auto").fit(colour).n_components_ == 3


def test_a_full_mode_is_not_taken_for_noise(rng):
    x = ml.hosvd(rng.standard_normal((30, 25, 3)), (5, 4, 3)).to_array()
    assert ml.hosvd(x, "auto").ranks == (5, 4, 3)


@pytest.mark.parametrize("shape", [(1, 1), (1, 5, 4), (5, 1), (40, 30), (9, 8, 7)])
@pytest.mark.parametrize("kind", ["tucker", "csa", "pca"])
def test_no_signal_gives_the_least_ranks(rng, shape, kind):
    for x in (np.zeros(shape), rng.standard_normal(shape)):
        assert set(fitted(kind, x, "auto")[0]) == {1}


def test_the_commands_and_the_refusals(command, faces):
    np.save("x.npy", x := faces.images)
    words = ("x.npy", "-o", "m", "--force")
    for kind, options in [
        ("tucker", ("decompose", *words, "--ranks")),
        ("csa", ("fit", *words, "--ranks")),
        ("pca", ("fit", *words, "--method", "pca", "--components")),
    ]:
        assert tuple(command.json(*options, "auto")["ranks"]) == fitted(kind, x, "auto")[0]
    assert "'auto' is for" in command.error("fit", *words, "--method", "lpp", "--ranks", "auto")
    with pytest.raises(ml.MultilinearError, match="use fit"):
        ml.PCA("auto").partial_fit(x)
    with pytest.raises(ml.MultilinearError, match="at most 8,192"):
        ml.hosvd(np.broadcast_to(np.uint8(1), (9000, 9000)), "auto")
