import csv
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from playwright.sync_api import sync_playwright

import multilinear as ml
from multilinear.reports.study import rivals

LABELS = ["<script>alert(1)<", "=1+1"]


def table(name):
    return list(csv.DictReader(Path("out", f"{name}.csv").read_text().splitlines()))


@pytest.fixture
def hostile_study(command, colour_folder):
    for old, new in zip(("p0", "p1"), LABELS, strict=True):
        Path("faces", old).rename(Path("faces", new))
    command.json("study", "faces", "-o", "out", "--exclude", "p2", "--ranks", 4, 9)


@pytest.mark.parametrize(
    ("source", "modes", "extra"),
    [
        (("--grey", "--size", "16x18"), (), "residuals"),
        (("--group-by", "label"), ("--colours", 2, "--views", "rank"), "ghosting"),
    ],
)
def test_its_numbers_are_fit_s(command, colour_folder, source, modes, extra):
    command.json("study", "faces", "-o", "out", *source, *modes, "--ranks", 3, 8)
    assert Path(f"out/{extra}.png").exists()
    assert Path("out/colour.png").exists() == bool(modes)
    fit = ("fit", "faces", "-o", "m", "--force", *source, "--ranks")
    keys = ("compression_ratio", "relative_error", "rms_sample_error", "psnr", "peak")
    rows = [row for row in table("errors") if row["method"] == "CSA"]
    assert len(rows) == 2
    for row, sweeps in zip(rows, table("sweeps"), strict=True):
        report = command.json(*fit, *row["size"].split())
        assert [float(row[key]) for key in keys] == [report[key] for key in keys]
        report = command.json(
            *fit, *row["size"].split(), "--init", "identity", "--stop", "similarity"
        )
        assert int(sweeps["sweeps"]) == report["iterations"]
        assert float(sweeps["rms_sample_error"]) == report["rms_sample_error"]
        history = [sweep["similarity"][0] for sweep in report["history"]]
        own = [r for r in table("similarity") if (r["rank"], r["mode"]) == (row["rank"], "rows")]
        assert [float(r["similarity"]) for r in own] == history
        assert history[int(sweeps["rows"]) - 2] <= 0.999 < history[int(sweeps["rows"]) - 1]
    for row, least in zip(table("recommended"), (25, 30, 35, 40), strict=True):
        report = command.json(*shlex.split(row["command"])[1:], "--force")
        assert least <= float(row["psnr"]) == (report["psnr"] or np.inf)


@pytest.mark.parametrize("step", [1, 4], ids=["wide", "tall"])
def test_the_rivals_equal_direct_fits(command, faces, step):
    x = faces.images[:, ::step, ::step].astype(float)
    np.save("x.npy", x)
    command.json("study", "x.npy", "-o", "out", "--ranks", 3, 5, 12 if step == 1 else 6)
    split, rows = rivals.split_of(len(x)), table("errors")
    assert {row["method"] for row in rows} == {"CSA", "PCA", "2DPCA", "SVD per image"}
    stored = {row["rank"]: int(row["stored_numbers"]) for row in rows if row["method"] == "CSA"}
    for row in rows:
        size = [int(word) for word in row["size"].split()]
        assert int(row["stored_numbers"]) <= stored[row["rank"]]
        for key, train, test in (("", x, x), ("held_out_", x[split.train], x[split.test])):
            if row["method"] == "SVD per image":
                restored = [ml.truncated_svd(image, size[0]).to_array() for image in test]
            else:
                model = {
                    "CSA": ml.CSA(size),
                    "PCA": ml.PCA(size[0]),
                    "2DPCA": ml.CSA((None, size[0]), center=True),
                }[row["method"]].fit(train)
                restored = model.inverse_transform(model.transform(test))
                assert key or float(row["compression_ratio"]) == model.compression_ratio_
            expected = np.sqrt(np.sum((test - restored) ** 2) / len(test))
            assert float(row[f"{key}rms_sample_error"]) == pytest.approx(expected, rel=2e-3)


def test_the_published_sweeps_on_orl(command, data):
    command.json("study", data / "orl", "-o", "out")
    rows = {row["ranks"]: row for row in table("sweeps")}
    for rank, sweeps, error in (
        (5, 4, 2659.265),
        (10, 3, 1958.727),
        (20, 3, 1356.659),
        (40, 3, 823.757),
    ):
        row = rows[f"{rank} {rank}"]
        assert (int(row["sweeps"]), float(row["rms_sample_error"])) == (
            sweeps,
            pytest.approx(error, rel=1e-4),
        )


@pytest.mark.parametrize(
    "x", [np.zeros((1, 4, 3), np.uint8), np.ones((6, 1, 5))], ids=["blank", "flat"]
)
def test_degenerate_collections_get_a_page(command, x):
    np.save("x.npy", x)
    command.json("study", "x.npy", "-o", "out")
    assert "nan" not in Path("out/errors.csv").read_text()


def test_a_mean_is_not_free(command, faces):
    np.save("x.npy", faces.images[:1])
    command.json("study", "x.npy", "-o", "out", "--ranks", 3, 8)
    assert {row["method"] for row in table("errors")} == {"CSA", "SVD per image"}


@pytest.mark.parametrize(("gain", "offset", "peak"), [(4, 0, 1023), (1, 3000, 255)])
def test_the_peak_and_the_pictures_follow_the_bits_in_use(
    command, faces, monkeypatch, gain, offset, peak
):
    sheets, draw = [], ml.plot.image_rows
    monkeypatch.setattr(
        ml.plot,
        "image_rows",
        lambda axes, rows, white: sheets.append((rows, white)) or draw(axes, rows, white),
    )
    np.save("x.npy", faces.images[:4].astype(np.uint16) * gain + offset)
    report = command.json("study", "x.npy", "-o", "out", "--ranks", 8)
    assert {float(row["peak"]) for row in report["recommended"] + table("errors")} == {peak}
    assert f"at a peak of {peak}," in Path("out/index.html").read_text()
    shades = sheets[0][0]["original"] / sheets[0][1]
    assert 0 <= shades.min() < 0.5 < shades.max() <= 1
    fitted = command.json("fit", "x.npy", "-o", "m", "--ranks", 8, 8)
    restored = command.json("reconstruct", "m", "x.npy", "-o", "y.npy")
    assert fitted["peak"] == restored["peak"] == peak
    assert restored["psnr"] == pytest.approx(20 * np.log10(peak / restored["rmse"]))


def test_refusals(command, colour_folder):
    assert "1 to 24" in command.error("study", "faces", "-o", "out", "--ranks", 5, 99)
    assert "--views" in command.error("study", "faces", "-o", "out", "--views", 2)


def test_labels_stay_text(hostile_study):
    assert {row["label"] for row in table("samples")} == {LABELS[0], "'=1+1"}
    assert "<script" not in Path("out/index.html").read_text()


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not on the path")
def test_the_page_in_a_browser(hostile_study):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for width in (1280, 360):
            page, requests = browser.new_page(viewport={"width": width, "height": 800}), []
            page.on("request", lambda request, seen=requests: seen.append(request.url))
            page.goto(address := Path("out/index.html").resolve().as_uri())
            assert [url for url in requests if not url.startswith("data:")] == [address]
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.evaluate("document.scripts.length") == 0
            assert any(label in page.inner_text("body") for label in LABELS)
            # A figure is 4.4 inches of 10-point text: at 320 pixels, that is 10 pixels high.
            widths = page.evaluate("[...document.images].map(i => i.naturalWidth && i.clientWidth)")
            assert len(widths) == len(list(Path("out").glob("*.png")))
            assert min(widths) >= 320
        browser.close()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("similarity_history", [{"a": [0.2, 0.9, 1]}]),
        ("error_against_compression", [{"a": ([1, 10], [3, 4])}, "Error"]),
        ("cost_against_rank", [{"a": ([1, 10], [3, 4])}, "Seconds"]),
        ("spectra", [{"a": np.array([4.0, 1, 0])}]),
    ],
)
def test_charts_return_their_axes_labelled(name, arguments):
    axes = Figure().add_subplot()
    assert getattr(ml.plot, name)(axes, *arguments) is axes
    assert axes.get_xlabel()
    assert axes.get_ylabel()
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["a"]


def test_held_out_errors_of_many_samples_equal_a_fresh_fit_s(command):
    x = ml.make_faces(people=30, size=(24, 28)).images
    np.save("x.npy", x)
    command.json("study", "x.npy", "-o", "out", "--ranks", 6)
    split, row = rivals.split_of(len(x)), table("errors")[0]
    csa, test = ml.CSA((6, 6)).fit(x[split.train]), x[split.test]
    expected = np.sqrt(np.sum((csa.inverse_transform(csa.transform(test)) - test) ** 2) / len(test))
    assert float(row["held_out_rms_sample_error"]) == pytest.approx(expected, rel=1e-3)
