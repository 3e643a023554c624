"""No writer loses another's work, and a folder is written whole or not at all."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import multilinear as ml
from multilinear.cli import options
from multilinear.cli.main import main
from multilinear.io import atomic
from multilinear.recognition.jobs import editing_gallery, save_gallery


def contents(folder="."):
    paths = Path(folder).rglob("*")
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in paths}


def fill(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


@pytest.fixture
def model(command, colour_folder):
    command.json("fit", "faces", "-o", "m")


@pytest.mark.filterwarnings("ignore::multilinear.CalibrationWarning")
@pytest.mark.parametrize(
    "replace",
    [
        lambda: main(["enroll", "faces", "--exclude", "p2", "-o", "link", "--force"]),
        lambda: main(["fit", "faces", "-o", "g", "--force"]),
        lambda: ml.Recognizer("eigenfaces").fit(ml.load_images("faces", exclude="p2")).save("g"),
    ],
)
def test_a_replaced_gallery_stays_replaced(command, colour_folder, replace):
    command.json("enroll", "faces", "-o", "g")
    os.symlink("g", "link")
    with ThreadPoolExecutor(1) as pool:
        with editing_gallery(Path("g")) as saved:
            replacing = pool.submit(replace)
            while not (list(Path().glob(".g.*.partial")) or replacing.done()):
                wait([replacing], 0.01)
            assert not wait([replacing], 0.3).done
            save_gallery("g", saved.model, saved.preparation)
        assert not replacing.result()
    assert "p2" not in list(getattr(ml.load("g"), "classes_", []))
    assert sorted(os.listdir()) == ["faces", "g", "link"]


@pytest.mark.parametrize(
    "line",
    [
        "fit faces -o out",
        "transform m faces -o out.npy",
        "transform m faces -o out.csv",
        "enroll faces -o out",
        "compress faces -o out",
        "decompress a -o out.npy",
        "decompress a -o out/",
        "reconstruct m faces -o out/",
        "evaluate faces --method eigenfaces --folds 2 -o out/",
    ],
)
def test_an_output_that_appears_during_the_work_is_kept(command, model, monkeypatch, line):
    command.json("compress", "faces", "-o", "a")
    output, check = line.split()[-1], options.check_output
    first = output + "first" * output.endswith("/")

    def lose_the_race(*arguments, **named):
        check(*arguments, **named)
        fill(".", {first: "first"})

    before = contents()
    monkeypatch.setattr(options, "check_output", lose_the_race)
    refusal = f"error: {Path(output)} already exists. Pass --force to replace it.\n"
    assert command.run(*line.split()) == (1, "", refusal)
    assert contents() == before | {str(Path(output)): False} | {first: b"first"}


@pytest.mark.parametrize("kind", ["file", "folder", "empty folder"])
def test_exactly_one_of_simultaneous_writers_wins(tmp_path, monkeypatch, kind):
    monkeypatch.delattr(os, "link")
    ready = threading.Barrier(4)

    def write(path, name):
        new = atomic.new_file if kind == "file" else atomic.new_folder
        with atomic.protecting(path), new(path) as staged:
            (staged if kind == "file" else staged / name).write_text(name)
            ready.wait(30)
        return name

    for attempt in range(5):
        path = tmp_path / str(attempt) / "out"
        if kind == "empty folder":
            path.mkdir(parents=True)
        with ThreadPoolExecutor(4) as pool:
            writers = [pool.submit(write, path, name) for name in "abcd"]
        (winner,) = (writer.result() for writer in writers if not writer.exception())
        assert sum("out already exists" in str(writer.exception()) for writer in writers) == 3
        file = "out" if kind == "file" else f"out/{winner}"
        assert contents(path.parent) == {"out": False} | {file: winner.encode()}


def test_save_replaces_what_a_command_wrote_under_the_longest_name(command, colour_folder):
    command.json("fit", "faces", "-o", name := "m" * 255)
    ml.PCA(2).fit(colour_folder[1]).save(name)
    assert isinstance(ml.load(name), ml.PCA)


OLD = {"a/1": "old", "a/mine": "mine", "z": "old"}
NEW = {"a/1": "new", "a/2": "new", "b/c/1": "new", "z": "new"}


@pytest.mark.parametrize("in_the_way", ["b", "a/2/file"])
def test_a_clash_of_file_and_folder_changes_nothing(tmp_path, in_the_way):
    fill(tmp_path, OLD | {in_the_way: "mine"})
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="in the way"), atomic.new_folder(tmp_path) as folder:
        fill(folder, NEW)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("after_the_rename", [False, True])
@pytest.mark.parametrize(
    ("failure", "times"), [(PermissionError, 1), (KeyboardInterrupt, 1), (KeyboardInterrupt, 2)]
)
def test_a_failure_at_any_rename_restores_the_folder(
    tmp_path, monkeypatch, failure, times, after_the_rename
):
    fill(tmp_path, OLD)
    before, replace = contents(tmp_path), Path.replace

    def merge(successes):
        fails = iter([False] * successes + [True] * times)

        def failing(origin, target):
            if not (is_due := next(fails, False)) or after_the_rename:
                replace(origin, target)
            if is_due:
                raise failure

        monkeypatch.setattr(Path, "replace", failing)
        with atomic.new_folder(tmp_path) as folder:
            fill(folder, NEW)

    for successes in range(6):
        with pytest.raises(failure):
            merge(successes)
        assert contents(tmp_path) == before
    merge(6)
    assert {k: v.decode() for k, v in contents(tmp_path).items() if v} == OLD | NEW


def test_a_rerun_removes_only_the_earlier_runs_own_files(command, rng):
    np.savez("x.npz", x=rng.random((24, 6, 6)), y=np.arange(24) % 3)
    words = ("evaluate", "x.npz", "--folds", 2, "--method")
    command.json(*words, "eigenfaces", "fisherfaces", "csa", "-o", "out")
    command.json(*words, "csa", "-o", "fresh")
    mine = {"wrong-fisherfaces-1.png": "annotated", "wrong-auto-1.png": "mine"}
    assert {"wrong-eigenfaces-1.png", "wrong-fisherfaces-1.png"} <= set(contents("out"))
    fill("out", mine)
    shutil.copy("out/wrong-eigenfaces-1.png", "out/copy.png")
    command.json(*words, "csa", "-o", "out", "--force")
    assert set(contents("out")) == {*contents("fresh"), *mine, "copy.png"}


def test_a_grey_study_leaves_no_colour_figure_of_the_last(command, colour_folder):
    command.json("study", "faces", "--ranks", 3, "-o", "out")
    before = set(os.listdir("out"))
    command.json("study", "faces", "--ranks", 3, "-o", "out", "--grey", "--force")
    assert {"colour.png"} <= before - set(os.listdir("out"))
    assert {name for name in before if "colour" not in name} == set(os.listdir("out"))


@pytest.mark.parametrize("words", ["reconstruct m faces", "study faces", "evaluate faces"])
@pytest.mark.parametrize(
    "output", ["faces/out", "faces/p0/a/b", "alias/out", "store/out", "future", "faces/../faces/x"]
)
def test_images_are_never_added_to_the_source(command, model, words, output):
    os.mkdir("store")
    os.symlink("faces", "alias")
    os.symlink("../../store", "faces/p1/linked")
    os.symlink("../future", "faces/dangling")
    assert "add images to the source" in command.error(*words.split(), "-o", output)


@pytest.mark.parametrize(
    ("link", "target"), [("out/p0", "../faces/p1/new"), ("faces/x", "../out/p2")]
)
def test_nor_through_a_subfolder_of_the_output(command, model, link, target):
    os.mkdir("out")
    Path(link).parent.joinpath(target).mkdir()
    os.symlink(target, link)
    assert "add images" in command.error("reconstruct", "m", "faces", "-o", "out", "--force")


def test_what_no_listing_finds_may_go_in_the_source(command, model, colour_folder):
    command.json("fit", "faces", "-o", "faces/model")
    command.json("transform", "m", "faces", "-o", "faces/features.csv")
    command.json("reconstruct", "m", "faces", "-o", "faces/all.npy")
    command.json("reconstruct", "m", "faces", "-o", "faces/.hidden")
    assert np.array_equal(ml.load_images("faces").to_array(), colour_folder[1])
    Image.fromarray(colour_folder[1][0]).save("one.png")
    command.json("reconstruct", "m", "one.png", "-o", "beside")
