"""The compiled codec of large archives, and slices of any archive."""

import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.fft import dct
from sklearn.datasets import load_sample_image
from small_streams import in_streams
from test_compression import make, rmse

import multilinear as ml
from multilinear.codec import windows
from multilinear.codec.container import open_archive
from multilinear.codec.streams import loops
from multilinear.codec.streams.cosines import cosines
from multilinear.codec.streams.integers import pack_integers, unpack_integers

GOLDEN = Path(__file__).parent / "golden"
CHINA = load_sample_image("china.jpg")
PHOTOGRAPHS = np.stack(
    [CHINA[top : top + 100, 2 * top : 2 * top + 130] for top in range(0, 240, 40)]
)

pytestmark = pytest.mark.usefixtures("command")


def first_chunk(path):
    with open_archive(path) as archive:
        return archive.index.parts[0].chunks[0]


def random_cuts(shape, rng):
    ends = [sorted(rng.choice(length + 1, 2, replace=False).tolist()) for length in shape]
    return tuple([slice(None), slice(*pair), pair[0]][rng.integers(3)] for pair in ends)


@pytest.mark.parametrize("shape", [(5000,), (70, 90), (3, 65, 80), (2500, 2), (9, 8, 7, 10)])
@pytest.mark.parametrize("power", [-3, 2, 20, 36])
def test_integers_survive_coding(rng, shape, power):
    integers = np.rint(rng.laplace(0, 2.0**power, shape))
    integers.flat[-1] = -(2**40)
    content = pack_integers(integers)
    for window in (windows.whole(shape), tuple(slice(n // 3, n // 2 + 1) for n in shape)):
        assert np.array_equal(unpack_integers(content, shape, window), integers[window])


def test_coding_comes_close_to_the_entropy(rng):
    values = rng.geometric(0.6, (20, 96, 96)) - rng.geometric(0.6, (20, 96, 96))
    shares = np.unique(values, return_counts=True)[1] / values.size
    assert 8 * len(pack_integers(values)) / values.size < 1.02 * -np.sum(shares * np.log2(shares))


def test_the_trellis_beats_any_scalar_quantiser(rng):
    """On normal noise, those take a quarter of a bit more than the rate-distortion bound."""
    x = rng.normal(size=(40, 96, 96))
    with in_streams(1 << 19):
        report = ml.compress(x, "a.mlz", rmse=1 / 8)
    assert 0 < 8 * report.bytes / x.size - np.log2(1 / report.rmse) < 0.22


@pytest.mark.parametrize("side", [8, 16, 32])
def test_a_tile_s_bases_are_orthonormal_and_start_with_its_mean(side):
    bases = cosines(side, np.dtype(float))
    np.testing.assert_allclose(bases @ bases.mT, [np.eye(side)] * 3, atol=1e-12)
    np.testing.assert_allclose(bases[:, 0], side**-0.5)
    np.testing.assert_allclose(bases[0], dct(np.eye(side), axis=0, norm="ortho"), atol=1e-12)


@pytest.mark.parametrize("shape", [(1,), (5000,), (3, 2500), (9, 26, 25, 3), (3, 2, 4, 1, 5)])
@pytest.mark.parametrize(
    ("kind", "dtype", "error"),
    [("constant", "u1", 1), ("noise", "f8", 1e-6), ("smooth", "f2", 1), ("extremes", "?", 1e-3)],
)
def test_an_error_target_is_met(shape, kind, dtype, error):
    x = make(kind, shape, dtype)
    with in_streams():
        report = ml.compress(x, "a.mlz", rmse=error)
    restored = ml.decompress("a.mlz")
    assert (restored.shape, restored.dtype) == (x.shape, x.dtype)
    assert report.rmse == pytest.approx(rmse(x, restored), rel=1e-6)
    assert report.rmse <= error


def test_photographs_take_fewer_bytes_than_in_waves():
    x = np.asarray(Image.fromarray(CHINA).resize((800, 540)))
    waves = ml.compress(x, "a.mlz", 33)
    with in_streams(1 << 19):
        streams = ml.compress(x, "b.mlz", 33)
        assert PHOTOGRAPHS.nbytes / ml.compress(PHOTOGRAPHS, "c.mlz", ratio=12).bytes >= 12
    assert streams.bytes < 0.95 * waves.bytes
    assert rmse(x, ml.decompress("b.mlz")) <= 255 / 10 ** (33 / 20)


def spiky(rng):
    x = np.sin(sum(np.ogrid[:6, :70, :80]) / 9) + 0.05 * rng.normal(size=(6, 70, 80))
    return np.where(rng.random(x.shape) < 0.01, np.nan, x)


def with_one_hard_slice(rng):
    x = np.full((30, 40, 50), 200.0)
    x[7], x[20] = CHINA[100:140, :50, 0], CHINA[200:240, :50, 0]
    return np.ma.MaskedArray(x, rng.random(x.shape) < 0.01)


@pytest.mark.parametrize("codec", [nullcontext, in_streams])
@pytest.mark.parametrize(
    ("load", "options"),
    [
        (lambda _: PHOTOGRAPHS, {"psnr": 30}),
        (lambda _: PHOTOGRAPHS.astype(float), {"ranks": (3, 20, None, 2)}),
        (spiky, {"abs_error": 0.05, "memory": "2MB"}),
        (with_one_hard_slice, {"rmse": 2}),
    ],
    ids=["tiles", "ranks", "patch", "layers"],
)
def test_a_slice_is_that_of_the_whole(rng, codec, load, options):
    with codec():
        ml.compress(load(rng), "a.mlz", **options)
    whole = ml.decompress("a.mlz")
    assert "rmse" not in options or first_chunk("a.mlz").more_layers
    for cuts in [(..., 1), *(random_cuts(whole.shape, rng) for _ in range(8))]:
        found = ml.decompress("a.mlz", cuts)
        assert found.shape == np.shape(whole[cuts])
        assert np.array_equal(np.ma.getmaskarray(found), np.ma.getmaskarray(whole)[cuts])
        np.testing.assert_allclose(np.asarray(found), np.asarray(whole)[cuts], 0, 1e-9)


@pytest.mark.parametrize("cuts", [2, np.s_[:, 40], np.s_[:, :, 40]])
def test_a_slice_decodes_few_streams(monkeypatch, cuts):
    with in_streams(1 << 12):
        ml.compress(PHOTOGRAPHS, "a.mlz", 30)
    walk, calls = loops.walk, []
    monkeypatch.setattr(loops, "walk", lambda *given: calls.append(1) or walk(*given))
    ml.decompress("a.mlz", cuts)
    few = len(calls)
    ml.decompress("a.mlz")
    assert 0 < few <= (len(calls) - few) / 3


def test_the_command_writes_a_slice(command, colour_folder):
    ml.compress("faces", "a.mlz", labels=np.arange(12))
    command.json("decompress", "a.mlz", "-o", "a.npz", "--only", "3:9,:,5")
    assert np.array_equal(np.load("a.npz")["data"], ml.decompress("a.mlz")[3:9, :, 5])
    assert np.load("a.npz")["labels"].tolist() == list(range(3, 9))
    for only, cause in {":,5": "array file", ":,24": "axis 1", "0,0,0,0,0": "5 axes"}.items():
        assert cause in command.error("decompress", "a.mlz", "-o", "out", "--only", only)


def test_a_small_archive_does_not_load_the_compiler():
    script = """
import sys, numpy as np, multilinear as ml
ml.compress(np.eye(300), "a.mlz", abs_error=0.1), ml.decompress("a.mlz")
sys.exit("numba" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("name", ["tiles", "field"])
def test_golden_archives_give_their_recorded_values(name):
    path = GOLDEN / f"v2-streams-{name}.mlz"
    found, expected = ml.decompress(path), np.load(path.with_suffix(".npz"))["expected"]
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9)
