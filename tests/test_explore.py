import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat
from scipy.stats import spearmanr

import multilinear as ml
from multilinear.subspaces import neighbours

HOSTILE = ["<script>alert(1)<", '=1+1" onload="x']


def table(name):
    return list(csv.DictReader(Path("out", f"{name}.csv").read_text().splitlines()))


@pytest.fixture
def hostile_page(command, colour_folder):
    for old, new in zip(("p0", "p1"), HOSTILE, strict=True):
        Path("faces", old).rename(Path("faces", new))
    Image.open("faces/p2/0.png").resize((50, 61), Image.LANCZOS).save("faces/p2/large.png")
    return command.json("explore", "faces", "-o", "out")


def test_what_is_planted_in_orl_is_found_and_little_else(command, data):
    shutil.copytree(data / "orl", "orl")
    copies = {"s3/4": 30, "s17/2": 60, "s25/9": 90}
    for name, quality in copies.items():
        Image.open(f"orl/{name}.pgm").save(f"orl/{name}-again.jpg", quality=quality)
    Image.open("orl/s8/5.pgm").rotate(180).save("orl/s8/5.pgm")
    Path("orl/s12/7.pgm").rename("orl/s30/11.pgm")
    report = command.json("explore", "orl", "-o", "out")
    assert set(map(frozenset, report["duplicates"])) == {
        frozenset([f"{name}.pgm", f"{name}-again.jpg"]) for name in copies
    }
    assert report["outliers"][0] == "s8/5.pgm"
    assert len(report["outliers"]) <= 8
    assert report["wrong_labels"][0] == {"name": "s30/11.pgm", "label": "s30", "resembles": "s12"}
    assert len(report["wrong_labels"]) <= 3
    homes = {name: n for n, group in enumerate(report["groups"]) for name in group}
    together = [homes[f"s{person}/1.pgm"] == homes[f"s{person}/2.pgm"] for person in range(1, 41)]
    assert (len(homes), len(report["groups"]) > 15, np.mean(together) > 0.6) == (403, True, True)
    assert [row["name"] for row in table("outliers")] == report["outliers"]
    assert len(table("duplicates")) == 6


@pytest.mark.parametrize("exact_up_to", [10_000, 0], ids=["all pairs", "trees"])
@pytest.mark.parametrize("scale", [1, 1e-30], ids=["bytes", "tiny floats"])
def test_what_is_planted_in_an_array_is_found(tmp_path, rng, monkeypatch, scale, exact_up_to):
    monkeypatch.setattr(neighbours, "EXACT_UP_TO", exact_up_to)
    monkeypatch.setattr(neighbours, "LEAF", 64)
    kinds, y = rng.integers(40, 216, (10, 4, 4)).repeat(6, 1).repeat(6, 2), np.arange(200) // 20
    own = rng.integers(-20, 21, (200, 4, 4)).repeat(6, 1).repeat(6, 2)
    x = (kinds[y] + own + rng.integers(-3, 4, own.shape)).astype(np.uint8)
    x[5], x[50], x[130] = x[6] + 9, rng.integers(0, 256, (24, 24)), x[130, ::-1]
    y[90] = 0
    report = ml.explore(x * scale, tmp_path, y=y)
    assert report["duplicates"] == [["5", "6"]]
    assert report["outliers"][:2] == ["50", "130"]
    assert len(report["outliers"]) <= 3
    assert report["wrong_labels"][0] == {"name": "90", "label": 0, "resembles": 4}
    kinds_in = [
        {int(n) // 20 for n in group if n not in ("50", "130")} for group in report["groups"]
    ]
    assert all(len(kinds) == 1 for kinds in kinds_in)


def test_labels_that_looks_do_not_predict_are_not_judged(tmp_path, faces, rng):
    report = ml.explore(faces.images, tmp_path, y=rng.integers(0, 6, len(faces.images)))
    assert (report["label_agreement"] < 0.3, report["wrong_labels"]) == (True, [])
    assert "none was judged" in (tmp_path / "index.html").read_text()


def test_the_map_orders_a_head_by_its_pose(command):
    heads = ml.make_faces(1, poses=np.linspace(-60, 60, 60), lights=1, size=(32, 32))
    ml.explore(heads.images, "out")
    assert abs(spearmanr([float(row["x"]) for row in table("map")], heads.pose)[0]) > 0.9


@pytest.mark.parametrize(
    "x",
    [np.zeros((5, 4, 3), np.uint8), np.ones((30, 1, 1)), np.eye(18).reshape(3, 6, 9, 2) > 0],
    ids=["blank", "one pixel", "two bands"],
)
def test_degenerate_collections_get_a_page(command, x):
    report = ml.explore(x, "out")
    assert (report["outliers"], sum(map(len, report["groups"]))) == ([], len(x))
    assert [len(rows) for rows in report["duplicates"]] == ([] if np.ptp(x * 1) else [len(x)])
    assert "nan" not in Path("out/map.csv").read_text()
    assert Path("out/outliers.csv").read_text() == "name,label,oddness,closest\n"


def test_an_array_file_brings_its_labels_and_large_images_are_shrunk(command, faces):
    images = faces.images[:27].repeat(5, 1).repeat(5, 2)
    savemat("x.mat", {"x": images, "labels": faces.person[:27] + 1})
    status, printed, _ = command.run("explore", "x.mat", "-o", "out", "--sample-axis", 0)
    assert (status, "sets of duplicates" in printed) == (0, True)
    assert {row["label"] for row in table("groups")} == {"1", "2", "3"}


def test_refusals(command, colour_folder):
    np.save("rows.npy", np.ones((5, 12)))
    np.save("holes.npy", np.full((5, 4, 4), np.nan))
    assert "--shape" in command.error("explore", "rows.npy", "-o", "out")
    assert "NaN" in command.error("explore", "holes.npy", "-o", "out")
    assert "3 images or more" in command.error("explore", "faces/p0/0.png", "-o", "out")
    assert "add images to the source" in command.error("explore", "faces", "-o", "faces/out")
    Path("faces/p0/1.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    assert "1.png" in command.error("explore", "faces", "-o", "out")
    report = command.json("explore", "faces", "-o", "out", "--skip-unreadable")
    assert (report["n_samples"], len(report["unreadable"])) == (11, 1)


def test_sizes_may_differ_and_labels_stay_text(hostile_page):
    assert hostile_page["duplicates"] == [["p2/0.png", "p2/large.png"]]
    assert {row["label"] for row in table("map")} == {HOSTILE[0], f"'{HOSTILE[1]}", "p2"}
    page = Path("out/index.html").read_text()
    assert "<script" not in page
    assert '" onload' not in page


def test_the_page_in_a_browser(hostile_page, opened_pages):
    for page in opened_pages("out"):
        assert all(label in page.inner_text("body") for label in HOSTILE)
        assert page.evaluate(
            "[...document.images].every(i => i.naturalWidth && i.clientWidth > 20)"
        )
        places = page.evaluate("[...document.querySelectorAll('.map img')].map(i => [i.x, i.y])")
        assert len({tuple(place) for place in places}) == 13
