import json
import resource
import stat
import threading
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import multilinear as ml
from multilinear import registry
from multilinear.io import atomic
from multilinear.io import model_file as container
from multilinear.io.images.form import Form
from multilinear.io.model_file import FORMAT_VERSION
from multilinear.io.pictures import output_names
from multilinear.recognition.jobs import editing_gallery
from multilinear.recognition.pipeline import METHODS

GOLDEN = Path(__file__).parent / "golden"


@pytest.fixture
def model_file(tmp_path, rng):
    path = tmp_path / "model"
    ml.CSA((2, 2), center=True).fit(rng.random((5, 4, 3))).save(path)
    return path


def rewrite(path, change):
    """Alter a file's document and arrays, and give it a valid checksum."""
    text, arrays = container.read_container(path)
    document = json.loads(text)
    change(document, arrays)
    container.write_container(path, json.dumps(document), arrays)


@pytest.mark.parametrize("path", sorted(GOLDEN.glob("*.safetensors")), ids=lambda path: path.stem)
def test_golden_files_give_their_recorded_outputs(path):
    recorded = np.load(path.with_suffix(".npz"))
    model = ml.load(path)
    if "x" not in recorded:
        found = model.to_array()
    elif "labels" not in recorded:
        found = model.transform(recorded["x"])
    else:
        assert np.array_equal(model.predict(recorded["x"]), recorded["labels"])
        if isinstance(model, ml.SubspaceClassifier):
            found = -model.residuals(recorded["x"]).min(axis=1)
        else:
            found = [match.score for match in model.identify(recorded["x"])]
    expected = recorded["expected"]
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())


def test_every_kind_of_file_has_a_golden_one():
    # The decompositions all save one kind of file.
    models = registry.METHODS.keys() - {"gallery", "svd", "hosvd"}
    kinds = [*models, *(f"gallery-{name}" for name in METHODS)]
    assert all((GOLDEN / f"v{FORMAT_VERSION}-{kind}.safetensors").exists() for kind in kinds)


def test_any_flipped_bit_is_refused(model_file):
    content = model_file.read_bytes()
    for position in range(len(content)):
        flipped = bytearray(content)
        flipped[position] ^= 1 << position % 8
        model_file.write_bytes(flipped)
        with pytest.raises(ml.FileFormatError):
            ml.load(model_file)


def test_truncated_and_foreign_files_are_refused(model_file):
    content = model_file.read_bytes()
    for length in (300, len(content) - 1):
        model_file.write_bytes(content[:length])
        with pytest.raises(ml.FileFormatError, match="truncated"):
            ml.load(model_file)
    for foreign in (b"", b"\x80\x04some pickle", b"\xff" * 100):
        model_file.write_bytes(foreign)
        with pytest.raises(ml.FileFormatError, match="not a multilinear"):
            ml.load(model_file)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda document, _: document.update(format_version=99), "version 99.*Upgrade"),
        (lambda document, _: document["model"].update(sample_shape=[9, 9]), "not a valid model"),
        (lambda document, _: document["options"].update(unknown=1), "not a valid model"),
        (lambda _, arrays: arrays.popitem(), "not a valid model"),
    ],
)
def test_a_valid_checksum_is_not_enough(model_file, change, message):
    rewrite(model_file, change)
    with pytest.raises(ml.FileFormatError, match=message):
        ml.load(model_file)


def put(name, value):
    return lambda _, arrays: arrays[name].put(0, value)


def extent(low, high, dtype):
    return {"span": {"low": low, "high": high}, "dtype": dtype}


def setting(*keys, **fields):
    def change(document, _):
        for key in keys:
            document = document[key]
        document.update(fields)

    return change


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("pca", put("array0", np.nan), "NaN"),
        ("pca", setting("model", "quality", n_samples=0), "out of range"),
        ("pca", setting("preparation", "form", width=10**6), "do not fit"),
        ("pca", setting("options", max_error=10**400), "out of range"),
        ("pca", setting("options", memory="1MB"), "memory budget"),
        ("lda", setting("model", "classes", kind="int"), "not a valid model"),
        ("pca", setting("model", extent=extent(9, 1, "uint8")), "out of range"),
        ("pca", setting("model", extent=extent(-1e308, 1e308, "float64")), "out of range"),
        ("pca", setting("model", extent=extent(0, 1, "uint8")), "do not fit"),
        ("pca", setting("model", extent=extent(0, 255, "object")), "not a valid model"),
        ("lda", setting("model", brightest=1e308), "do not fit"),
        ("tensorfaces", setting("model", brightest=-1e308), "do not fit"),
        ("gabor", setting("model", orientations=10**6), "360 orientations"),
        ("subspace", setting("model", sample_shape=[2**30, 2**30]), "larger than the format"),
        ("subspace", setting("model", features="gradients"), "matcher does not fit"),
        ("tensorfaces", setting("model", names=[]), "do not fit"),
        ("tensorfaces", setting("options", tolerance="far"), "not a valid model"),
        ("gallery-csa", put("array5", 2**63 - 1), "do not fit"),
    ],
)
def test_parts_that_disagree_are_refused_on_opening(tmp_path, kind, change, message):
    (path := tmp_path / "file").write_bytes((GOLDEN / f"v1-{kind}.safetensors").read_bytes())
    rewrite(path, change)
    with pytest.raises(ml.FileFormatError, match=message):
        ml.load(path)


def test_a_file_without_its_data_s_range_opens_but_takes_no_batches(model_file, rng):
    (pca := ml.PCA().fit(x := rng.random((9, 3)))).save(model_file)
    rewrite(model_file, lambda document, _: document["model"].pop("extent"))
    np.testing.assert_allclose(ml.load(model_file).transform(x), pca.transform(x))
    with pytest.raises(ml.MultilinearError, match="exactly"):
        ml.load(model_file).partial_fit(x)


def test_a_model_that_could_not_be_read_back_is_not_saved(model_file, rng):
    before, conditions = model_file.read_bytes(), {"angle": [0.0, np.inf] * 2}
    model = ml.TensorFaces().fit(rng.random((4, 5)), [0, 0, 1, 1], conditions)
    with pytest.raises(ml.MultilinearError, match="cannot be stored"):
        model.save(model_file)
    assert model_file.read_bytes() == before


@pytest.mark.filterwarnings("ignore::multilinear.CalibrationWarning")
@pytest.mark.parametrize("estimator", [ml.Recognizer, ml.TensorFaces, ml.SubspaceClassifier])
@pytest.mark.parametrize(
    "labels",
    [
        [3, 7],
        ["1", "João"],
        [False, True],
        [1.0, 2.0],
        np.uint64([1, 2**64 - 1]),
        np.array(["a", "b"], object),
    ],
    ids=str,
)
def test_labels_keep_their_type(tmp_path, rng, estimator, labels):
    x, y = rng.random((8, 6)), np.tile(labels, 4)
    estimator().fit(x, y).save(tmp_path / "file")
    loaded = ml.load(tmp_path / "file")
    np.testing.assert_array_equal(loaded.classes_, np.asarray(labels), strict=True)
    assert loaded.predict(x).dtype == y.dtype


def test_saving_makes_no_copy_of_the_arrays(tmp_path, rng):
    tucker = ml.Tucker(rng.random((1000, 1000)), (None, None), (None, None), 0.0)
    tracemalloc.start()
    tucker.save(tmp_path / "file")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < tucker.core.nbytes / 4


def test_a_model_file_has_the_usual_permissions_or_keeps_its_own(model_file, tmp_path):
    (tmp_path / "usual").touch()
    assert model_file.stat().st_mode == (tmp_path / "usual").stat().st_mode
    model_file.chmod(0o640)
    ml.load(model_file).save(model_file)
    assert stat.S_IMODE(model_file.stat().st_mode) == 0o640


def test_edits_of_a_gallery_take_turns_and_leave_no_lock(tmp_path):
    (path := tmp_path / "g").write_bytes((GOLDEN / "v1-gallery-csa.safetensors").read_bytes())
    steps = []

    def edit():
        for _ in range(10):
            with editing_gallery(path):
                steps.append("in")
                ml.load(path)
                steps.append("out")

    threads = [threading.Thread(target=edit) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert steps == ["in", "out"] * 40
    assert list(tmp_path.iterdir()) == [path]


@contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("fit faces -o file", "fit faces -o file --force"),
        ("compress faces -o file", "compress faces -o file --force"),
        ("enroll faces -o file", "enroll faces/p0 --label new --into file"),
    ],
)
def test_a_full_disk_leaves_the_old_file_and_one_message(command, colour_folder, first, second):
    command.json(*first.split())
    before = Path("file").read_bytes()
    with files_of_at_most(len(before) // 2):
        message = command.error(*second.split())
    assert "File too large" in message
    assert Path("file").read_bytes() == before


def test_strided_arrays_keep_their_values(tmp_path):
    array = np.arange(24.0).reshape(4, 6).T[::2]
    container.write_container(tmp_path / "file", "{}", {"a": array})
    assert np.array_equal(container.read_container(tmp_path / "file")[1]["a"], array)


def test_a_failed_save_leaves_the_old_file_alone(model_file, monkeypatch):
    before, model = model_file.read_bytes(), ml.load(model_file)

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(atomic.os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        model.save(model_file)
    assert list(model_file.parent.iterdir()) == [model_file]
    assert model_file.read_bytes() == before


def test_output_names_are_lossless_and_distinct():
    names = ["a.pgm", "b.jpg", "c.jpg", "c.png", "C.gif", "s.happy", "s.sad", "c.jpg.png"]
    assert output_names(names, [Form(1, 1, False, "uint8")] * 8) == [
        *["a.pgm", "b.png", "c.jpg.png.png", "c.png", "C.gif.png"],
        *["s.happy.png", "s.sad.png", "c.jpg.png"],
    ]
