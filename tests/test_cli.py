import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import oracles
import pytest
from PIL import Image

import multilinear as ml

FIT_KEYS = {"n_samples", "sample_shape", "ranks", "iterations", "history", "relative_error"} | {
    "rmse",
    "rms_sample_error",
    "psnr",
    "compression_ratio",
}


def assert_errors_are_measured(report, original, restored):
    squares = (original.astype(float) - restored) ** 2
    assert report["rmse"] == pytest.approx(np.sqrt(squares.mean()), rel=1e-4)
    per_sample = np.sqrt(squares.sum() / len(original))
    assert report["rms_sample_error"] == pytest.approx(per_sample, rel=1e-4)
    assert report["psnr"] == pytest.approx(10 * np.log10(255**2 / squares.mean()), abs=1e-3)
    expected = oracles.relative_error(original, restored)
    assert report["relative_error"] == pytest.approx(expected, rel=1e-4)


def fit_and_reconstruct(command, folder, *options):
    original = ml.load_images(folder).to_array()
    fitted = command.json("fit", folder, "-o", "model", *options)
    assert set(fitted) >= FIT_KEYS
    exact = command.json("reconstruct", "model", folder, "-o", "out.npy")
    assert_errors_are_measured(fitted, original, np.load("out.npy"))
    assert_errors_are_measured(exact, original, np.load("out.npy"))
    written = command.json("reconstruct", "model", folder, "-o", "out")
    pictures = ml.load_images("out").to_array()
    assert np.array_equal(pictures, np.rint(np.load("out.npy")).clip(0, 255))
    assert_errors_are_measured(written, original, pictures)


@pytest.mark.parametrize("name", ["orl", "yale", "yaleb"])
def test_the_main_job_on_research_sets(command, data, name):
    fit_and_reconstruct(command, data / name, "--ranks", 20, 20)
    sources, outputs = ml.load_images(data / name).names, ml.load_images("out").names
    assert outputs == [source + ".png" * (name == "yale") for source in sources]


@pytest.mark.parametrize(
    "options", [(), ("--ranks", 8, 8, "all"), ("--ranks", 8, 8, 2, "--center")]
)
def test_the_main_job_in_colour(command, colour_folder, options):
    fit_and_reconstruct(command, colour_folder[0], *options)


@pytest.mark.parametrize(
    "options",
    [("pca",), ("pca", "--components", 5, "--whiten"), ("mpca",), ("mpca", "--components", 9)],
)
def test_other_methods_differ_by_one_word(command, colour_folder, options):
    fit_and_reconstruct(command, colour_folder[0], "--method", *options)


def test_lda_gives_features_but_no_pictures(command, colour_folder):
    images = ml.load_images("faces")
    report = command.json("fit", "faces", "-o", "m", "--method", "lda")
    assert set(report) >= FIT_KEYS
    command.json("transform", "m", "faces", "-o", "f.npy")
    np.testing.assert_allclose(np.load("f.npy"), ml.LDA().fit_transform(images), atol=1e-3)
    assert list(ml.load("m").predict(images)) == list(images.labels)
    assert "cannot reconstruct" in command.error("reconstruct", "m", "faces", "-o", "out")
    lda = ("-o", "n", "--method", "lda")
    assert "only 1 class" in command.error("fit", "faces", *lda, "--exclude", "p[12]")


def test_grouped_images_come_back_under_their_names(command, colour_folder):
    folder, pixels = colour_folder
    grouping = ("--pattern", "{person}/{view}.png", "--group-by", "view")
    report = command.json("fit", folder, "-o", "m", *grouping, "--ranks", "all", 20, 3, 3)
    assert report["sample_shape"] == [24, 20, 3, 3]
    command.json("reconstruct", "m", folder, "-o", "out")
    assert np.array_equal(ml.load_images("out").to_array(), pixels)


def test_transform_info_and_the_library_agree(command, colour_folder):
    folder, _ = colour_folder
    (folder / "p0").rename(folder / "=1+1")
    options = ("--size", "10x12", "--gray", "--ranks", 3, 2, "--init", "identity")
    fitted = command.json("fit", folder, "-o", "m", *options, "--stop", "similarity")
    described = command.json("info", "m")
    assert all(described[key] == fitted[key] for key in FIT_KEYS)
    images = ml.load_images(folder, size=(10, 12), grey=True)
    csa = ml.CSA((3, 2), init="identity", stop="similarity").fit(images)
    assert ml.load("m").get_params() == csa.get_params()
    assert fitted["history"] == csa.history_
    command.json("transform", "m", folder, "-o", "f.npy")
    np.testing.assert_allclose(np.load("f.npy"), csa.transform(images), atol=1e-3)
    command.json("transform", "m", folder, "-o", "f.csv")
    header, *rows = csv.reader(Path("f.csv").read_text().splitlines())
    assert header == ["name", "label", *csa.get_feature_names_out()]
    assert rows[0][:2] == ["'=1+1/0.png", "'=1+1"]
    assert np.array_equal(np.array([row[2:] for row in rows], np.float32), np.load("f.npy"))


def test_an_exact_fit_has_a_null_psnr(command):
    np.save("x.npy", np.arange(24.0).reshape(2, 3, 4))
    assert command.json("fit", "x.npy", "-o", "m", "--ranks", "all", "all")["psnr"] is None


class TestRefusals:
    @pytest.mark.parametrize(
        ("options", "words"),
        [
            (("--ranks", 99, 5, 3), ["99", "mode 0", "24"]),
            (("--ranks", 5, 5), ["2 rank", "3 mode", "'all'"]),
            (("--ranks", "x", 5, 5), ["--ranks", "'x'"]),
            (("--max-error", 5), ["between 0 and 1"]),
            (("--method", "pca", "--ranks", 5), ["--ranks", "--components"]),
            (("--method", "pca", "--components", 13), ["13", "1 to 12"]),
            (("--size", "12"), ["WIDTHxHEIGHT"]),
            (("--memory", "plenty"), ["500MB"]),
            (("--group-by", "pose"), ["pose", "label"]),
        ],
    )
    def test_bad_options(self, command, colour_folder, options, words):
        message = command.error("fit", colour_folder[0], "-o", "m", *options)
        assert all(word in message for word in words)

    def test_mixed_sizes(self, command, colour_folder):
        Image.new("RGB", (5, 7)).save("faces/p1/odd.png")
        message = command.error("fit", "faces", "-o", "m")
        assert all(word in message for word in ["odd.png", "5x7", "20x24", "--size"])

    def test_an_unreadable_image(self, command, colour_folder):
        Path("faces/p1/\x1b[31m.png").write_bytes(b"")
        assert "\\x1b[31m.png: it is empty" in command.error("fit", "faces", "-o", "m")
        report = command.json("fit", "faces", "-o", "m", "--skip-unreadable")
        assert (report["n_samples"], len(report["unreadable"])) == (12, 1)

    def test_nan(self, command, rng):
        x = rng.random((5, 4, 3))
        np.save("good.npy", x)
        x[3, 2, 1] = np.nan
        np.save("bad.npy", x)
        assert "NaN at position (3, 2, 1)" in command.error("fit", "bad.npy", "-o", "m")
        command.json("fit", "good.npy", "-o", "m")
        for name in ("transform", "reconstruct"):
            assert "(3, 2, 1)" in command.error(name, "m", "bad.npy", "-o", "new/out.npy")

    def test_pickled_arrays(self, command):
        np.save("x.npy", np.array([[None]]), allow_pickle=True)
        assert "x.npy" in command.error("fit", "x.npy", "-o", "m")

    def test_outputs_are_replaced_only_with_force(self, command, colour_folder):
        command.json("fit", "faces", "-o", "m")
        assert "--force" in command.error("fit", "faces", "-o", "m")
        command.json("fit", "faces", "-o", "m", "--force")
        Path("out").mkdir()
        Path("out/notes.txt").write_text("mine")
        assert "--force" in command.error("reconstruct", "m", "faces", "-o", "out")
        command.json("reconstruct", "m", "faces", "-o", "out", "--force")
        assert sorted(os.listdir("out")) == ["notes.txt", "p0", "p1", "p2"]

    def test_sources_are_never_overwritten(self, command, colour_folder):
        command.json("fit", "faces", "-o", "m")
        assert "source" in command.error("reconstruct", "m", "faces", "-o", "faces", "--force")
        assert "source" in command.error("fit", "faces", "-o", "faces/p0/0.png", "--force")
        assert np.array_equal(ml.load_images("faces").to_array(), colour_folder[1])


def test_the_demo_draws_a_picture_and_ends_with_a_command(command):
    status, out, _ = command.run("demo", "-o", "shown")
    assert status == 0
    assert "new image of person2: person2" in out
    assert "a stranger: not in the gallery" in out
    assert "multilinear fit YOUR_FOLDER" in out.splitlines()[-1]
    with Image.open("shown/reconstructions.png") as picture:
        assert np.std(picture.convert("L")) > 30


@pytest.mark.parametrize(
    ("words", "heavy"),
    [(["--help"], "numpy"), (["fit", "faces", "-o", "m"], "sklearn matplotlib scipy")],
)
def test_commands_import_only_what_they_need(colour_folder, words, heavy):
    run = [sys.executable, "-X", "importtime", "-m", "multilinear", *words]
    log = subprocess.run(
        run, cwd=colour_folder[0].parent, capture_output=True, text=True, check=True
    )
    assert not set(heavy.split()) & set(log.stderr.split())
