"""Whatever a command does, one library call does; and a method or a format is one table row."""

import csv
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import oracles
import pytest
from PIL import Image
from scipy.io import savemat
from sklearn.base import clone

import multilinear as ml
from multilinear import registry
from multilinear.io import model_file
from multilinear.io.arrays.entries import Entry
from multilinear.io.arrays.readers import READERS, Reader

ESTIMATORS = [m for m in registry.METHODS.values() if m.command != "decompose"]
ESTIMATORS = [registry.resolve(method.estimator) for method in ESTIMATORS]


@pytest.fixture
def images(command, colour_folder):
    return colour_folder[1]


def files(path):
    path = Path(path)
    found = [path] if path.is_file() else sorted(p for p in path.rglob("*") if p.is_file())
    return {str(file.relative_to(path)): file.read_bytes() for file in found}


def as_printed(report):
    return json.loads(json.dumps(report))


@pytest.mark.parametrize(
    ("line", "call"),
    [
        ("transform m faces -o X.csv", lambda: ml.transform("m", "faces", "X.csv")),
        ("transform m faces -o X.csv", lambda: ml.load("m").transform("faces", out="X.csv")),
        ("reconstruct m faces -o X", lambda: ml.reconstruct("m", "faces", "X")),
        ("reconstruct m faces -o X", lambda: ml.load("m").reconstruct("faces", out="X")),
        ("reconstruct m faces -o X.npy", lambda: ml.load("m").reconstruct("faces", "X.npy")),
        ("decompress a -o X", lambda: ml.decompress("a", out="X")),
        ("decompress a -o X.npy --only 3", lambda: ml.decompress("a", 3, out="X.npy")),
        (
            "evaluate faces --method csa --folds 2 -o X",
            lambda: ml.evaluate("faces", methods="csa", folds=2, out="X", memory="5MB"),
        ),
    ],
)
def test_a_call_writes_what_the_command_writes(command, images, line, call):
    ml.fit("faces", "m", ranks=(5, 4, None))
    ml.compress("faces", "a")
    output = next(word for word in line.split() if word.startswith("X"))
    printed = command.json(*line.split())
    expected = files(Path(output).rename("expected"))
    returned = call()
    assert files(output) == expected
    assert not isinstance(returned, dict) or as_printed(returned) == printed


@pytest.mark.parametrize("method", registry.offered_by("fit"))
def test_fit_offers_each_method_of_the_registry(command, images, method):
    printed = command.json("fit", "faces", "-o", "m", "--method", method)
    assert as_printed(ml.fit("faces", "m", method)) == printed
    loaded = ml.load("m")
    labels = np.arange(12) // 4 if registry.METHODS[method].needs_labels({}) else None
    expected = clone(loaded).fit_transform(images, labels)
    np.testing.assert_allclose(loaded.transform("faces"), expected, rtol=1e-3, atol=1e-2)


class TestDecompose:
    @pytest.mark.parametrize("method", ["hosvd", "tucker"])
    def test_a_tensor_is_taken_as_it_is_stored(self, command, faces, method):
        savemat("x.mat", {"cube": (x := faces.images)})
        ranks = ("--ranks", 9, "all", 6)
        report = command.json("decompose", "x.mat", "-o", "t", "--method", method, *ranks)
        expected = getattr(ml, method)(x, (9, None, 6))
        assert report["ranks"] == [9, 32, 6]
        assert report["relative_error"] == pytest.approx(expected.relative_error, rel=1e-4)
        np.testing.assert_allclose(ml.load("t").to_array(), expected.to_array(), atol=0.1)

    def test_the_default_is_tucker_within_five_per_cent(self, command, images):
        assert command.json("decompose", "faces", "-o", "t")["method"] == "tucker"
        assert 0.04 < oracles.relative_error(images, ml.load("t").to_array()) <= 0.05

    def test_the_svd_of_a_photograph(self, command, images):
        command.json("decompose", "faces/p0/0.png", "-o", "t", "--method", "svd", "--ranks", 5)
        values = np.linalg.svd(images[0].reshape(24, -1), compute_uv=False)
        np.testing.assert_allclose(ml.load("t").core.diagonal(), values[:5], rtol=1e-4)
        assert "matrix" in command.error("decompose", "faces", "-o", "u", "--method", "svd")


def test_a_study_of_a_collection_gives_the_command_that_reads_it(command, images):
    collection = ml.load_images("faces", (16, 18), grey=True, exclude="p2").group_by()
    row = ml.study(collection, "out", [4], views=2)["recommended"][0]
    assert Path("out/index.html").stat().st_size > 10_000
    assert command.json(*row["command"].split()[1:])["psnr"] == row["psnr"]


def test_gallery_edits_from_threads_all_land(images, command):
    ml.enroll("faces", "g", method="eigenfaces")
    others = ml.make_faces(4, poses=2, lights=1, size=(20, 24), colour=True, seed=1).images
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: ml.enroll(others[2 * n :][:2], into="g", label=f"n{n}"), range(4)))
    assert ml.forget("g", "p1")["labels"] == ("n0", "n1", "n2", "n3", "p0", "p2")
    assert as_printed(ml.identify("g", "faces/p0")) == command.json("identify", "g", "faces/p0")
    assert as_printed(ml.info("g")) == command.json("info", "g")


def test_reconstruct_is_the_round_trip(faces):
    for model in (ml.CSA((5, 4)), ml.MPCA((5, 4), n_components=6), ml.PCA(4, whiten=True)):
        features = model.fit_transform(faces.images)
        expected = model.inverse_transform(features)
        np.testing.assert_allclose(model.reconstruct(faces.images), expected, atol=1e-3)


def test_csv_features_of_an_array(faces, tmp_path):
    features = ml.PCA(3).fit(faces.images).transform(faces.images, out=tmp_path / "x.csv")
    header, *rows = csv.reader((tmp_path / "x.csv").read_text().splitlines())
    assert header == ["pca0", "pca1", "pca2"]
    assert np.array_equal(np.array(rows, np.float32), features)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ml.fit("faces", "faces/p0/0.png"),
        lambda: ml.enroll("faces", "faces/p0/0.png"),
        lambda: ml.study("faces", "faces/study"),
        lambda: ml.evaluate("faces", out="faces/plots"),
        lambda: ml.CSA(2).fit("faces").reconstruct("faces", out="faces/restored"),
        lambda: ml.CSA(2).fit("x.npy").reconstruct("x.npy", out="x.npy"),
        lambda: ml.CSA(2).fit("x.npy").transform("x.npy", out="x.npy"),
    ],
)
def test_no_call_writes_over_or_into_its_source(images, call):
    np.save("x.npy", images)
    before = files(".")
    with pytest.raises(ml.MultilinearError, match="source"):
        call()
    assert files(".") == before


def test_an_array_file_or_its_path_goes_wherever_a_collection_does(command, faces):
    x, y = faces.images, faces.person
    savemat("faces.mat", {"fea": x.reshape(len(x), -1, order="F"), "gnd": y})
    np.savez("faces.npz", x=x, y=y)
    expected = ml.LDA().fit(x, y).predict_proba(x)
    for source in (ml.load_array("faces.mat", shape=(32, 28)), "faces.npz"):
        found = ml.LDA().fit(source).predict_proba(source)
        np.testing.assert_allclose(found, expected, atol=1e-3)
        assert ml.hosvd(source, 3).relative_error == pytest.approx(ml.hosvd(x, 3).relative_error)
        assert ml.evaluate(source, methods="csa").n_classes == 12


def test_anything_with_a_shape_a_dtype_and_slicing_streams(rng):
    x, reads = rng.integers(0, 256, (3000, 24, 20), np.uint8), []

    class Lazy:
        shape, dtype = x.shape, x.dtype

        def __getitem__(self, key):
            reads.append(x[key].size)
            return x[key]

    found = ml.CSA((4, 3), tol=0.01, memory="1MB").fit(Lazy())
    assert max(reads) <= x.size / 8
    assert found.relative_error_ == pytest.approx(oracles.csa_error(x, found.factors_), rel=1e-4)
    assert ml.hosvd(Lazy(), 2).relative_error == pytest.approx(ml.hosvd(x, 2).relative_error)


@pytest.mark.filterwarnings("ignore::multilinear.CalibrationWarning")
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_subclass_may_take_another_parameter(kind, faces, tmp_path):
    class Tagged(kind):
        def __init__(self, tag="plain"):
            super().__init__()
            self.tag = tag

    x, y = faces.images[:36], faces.person[:36]
    fitted = clone(Tagged(tag="mine")).fit(x, y)
    fitted.save(tmp_path / "m")
    loaded, apply = ml.load(tmp_path / "m"), "predict" if hasattr(kind, "predict") else "transform"
    assert (fitted.tag, type(loaded)) == ("mine", kind)
    assert np.array_equal(getattr(loaded, apply)(x), getattr(fitted, apply)(x))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_the_registry_lists_each_estimator_s_parameters(kind):
    listed = registry.METHODS[kind.method_name].options.split()
    assert {*listed, "memory", "device"} == set(kind().get_params())


def test_a_new_array_format_is_one_reader_and_one_line(command, faces, monkeypatch):
    def raw_entries(path, memory):
        array = np.memmap(path, np.uint8, "r").reshape(-1, 32, 28)
        return [Entry(path.stem, array.shape, "numbers", lambda: array)]

    monkeypatch.setitem(READERS, ".raw", Reader(raw_entries))
    faces.images.tofile("x.raw")
    expected = ml.CSA((5, 4)).fit(faces.images).relative_error_
    assert command.json("fit", "x.raw", "-o", "m", "--ranks", 5, 4)["relative_error"] == expected
    assert ml.CSA((5, 4)).fit("x.raw").relative_error_ == expected


def test_an_older_model_file_goes_through_each_upgrade(faces, tmp_path, monkeypatch):
    (pca := ml.PCA(2).fit(faces.images)).save(tmp_path / "m")

    def halve(document, arrays):
        arrays[document["model"]["mean"]] = arrays[document["model"]["mean"]] / 2
        document["options"]["n_components"] += 1

    monkeypatch.setattr(model_file, "FORMAT_VERSION", 4)
    monkeypatch.setattr(model_file, "UPGRADES", {1: halve, 2: halve, 3: halve})
    loaded = ml.load(tmp_path / "m")
    assert loaded.n_components == 4
    assert np.array_equal(loaded.mean_, pca.mean_ / 4)


def test_the_library_names_parameters_and_commands_name_options(command, images):
    Image.new("RGB", (9, 7)).save("faces/p2/9.png")
    with pytest.raises(ml.MultilinearError, match=r"`size=\(20, 24\)`") as refusal:
        ml.CSA().fit("faces")
    assert "--" not in str(refusal.value)
    message = command.error("fit", "faces", "-o", "m")
    assert "--size 20x24" in message
    assert "`" not in message


def test_no_message_of_the_library_names_an_option():
    source = Path(ml.__file__).parent
    writers_of_commands = ("cli", "flags.py", "reports")
    modules = [
        p for p in source.rglob("*.py") if p.relative_to(source).parts[0] not in writers_of_commands
    ]
    assert len(modules) > 50
    assert not [path.name for path in modules if re.search(r"--[a-z]", path.read_text("utf-8"))]


def test_the_calls_behind_the_commands_do_without_scikit_learn():
    names = "fit transform reconstruct enroll forget identify evaluate study info decompress"
    names += " explore"
    script = f"import sys, multilinear as ml; [getattr(ml, n) for n in {names.split()}]; "
    assert not subprocess.run(
        [sys.executable, "-c", script + "exit('sklearn' in sys.modules)"]
    ).returncode
