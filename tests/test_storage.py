import json
from pathlib import Path

import numpy as np
import pytest

import multilinear as ml
from multilinear.images.decoding import Form
from multilinear.storage import atomic, container
from multilinear.storage.model_file import FORMAT_VERSION
from multilinear.storage.pictures import output_names
from multilinear.storage.schemas import GALLERIES, MODELS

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
    kinds = [*MODELS, *(f"gallery-{name}" for name in GALLERIES)]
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
