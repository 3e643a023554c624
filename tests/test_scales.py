"""Probes on another scale than the model's get the right answer or a refusal."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer

import multilinear as ml

pytestmark = pytest.mark.filterwarnings("ignore::multilinear.CalibrationWarning")

FACES = ml.make_faces(5, poses=1, lights=[-15, 15], expressions=2, size=(24, 32))
X, Y = FACES.images, FACES.person
SCALED = [
    ("0 to 1", X / 255),
    ("0 to 255", X),
    ("0 to 255", X.astype("f4")),
    ("0 to 65535", X.astype("u2") * 257),
    ("0 to 65535", X * 257.0),
]
CLASSIC = [
    *(ml.Recognizer(name) for name in ("eigenfaces", "fisherfaces", "csa", "tensorfaces")),
    ml.TensorFaces(),
    ml.LDA(),
]


@pytest.mark.parametrize("estimator", CLASSIC, ids=repr)
@pytest.mark.parametrize("shape", [X.shape, (len(X), -1)], ids=["images", "flattened"])
def test_another_scale_is_refused_and_both_are_named(estimator, shape, tmp_path):
    for own, x in SCALED:
        clone(estimator).fit(x.reshape(shape), Y).save(tmp_path / "model")
        model = ml.load(tmp_path / "model")
        for scale, probes in SCALED:
            if scale == own:
                assert np.array_equal(model.predict(probes.reshape(shape)), Y)
            else:
                with pytest.raises(ml.MultilinearError, match=rf"of {scale} .* of {own}\."):
                    model.predict(probes.reshape(shape)[:1])


@pytest.mark.parametrize("estimator", CLASSIC, ids=repr)
def test_dark_and_blank_probes_are_answered(estimator):
    for _, x in SCALED:
        model, step = clone(estimator).fit(x, Y), x.max() / X.max()
        for dark in (X // 20, X > 150, 0 * X, 0 * X + 1, 0 * X + 255):
            assert len(model.predict((dark[:1] * step).astype(x.dtype))) == 1


@pytest.mark.parametrize("method", ["auto", "subspace"])
def test_methods_that_ignore_the_scale_take_any(method):
    gallery = ml.Recognizer(method).fit(X[:12], Y[:12]).enroll(X[12:] / 255, Y[12:])
    assert all(gallery.score(probes, Y) == 1 for _, probes in SCALED)


def test_enrolling_on_another_scale_is_refused(command):
    ml.Recognizer("eigenfaces").fit(X, Y.astype(str)).save("g")
    np.save("x.npy", X / 255)
    assert "0 to 255" in command.error("enroll", "x.npy", "--into", "g", "--label", "new")
    assert "0 to 255" in command.error("identify", "g", "x.npy")
    with pytest.raises(ml.MultilinearError, match=r"0 to 255.*0 to 65535"):
        ml.Recognizer("csa").fit(X.astype("u2") * 16, Y).enroll(X, Y)


@pytest.mark.parametrize("kind", ["gallery-eigenfaces", "tensorfaces", "lda"])
def test_released_files_refuse_too(kind):
    path = Path(__file__).parent / "golden" / f"v1-{kind}.safetensors"
    with pytest.raises(ml.MultilinearError, match="0 to 1 "):
        ml.load(path).predict(np.load(path.with_suffix(".npz"))["x"] / 255)


@pytest.mark.parametrize("estimator", [ml.LDA(), ml.Recognizer("eigenfaces")], ids=repr)
def test_tables_are_never_refused(estimator, rng):
    wide = rng.random((60, 240))
    for table in (load_breast_cancer().data[:60], wide, wide * 255, wide * np.logspace(0, 3, 240)):
        model = clone(estimator).fit(table, np.arange(60) % 3)
        for factor in (1e-4, 1e4):
            assert len(model.predict(table * factor)) == 60


def test_faces_under_side_light_are_answered(data):
    images = ml.load_images(data / "yaleb", size=(42, 48))
    x, y = images.to_array(), images.labels
    order = np.argsort(x.mean(axis=(1, 2)))
    for scaled in (x, x / 1, x / 255, x * 257.0):
        for rows in (order[-200:], order[:200]):
            model = ml.LDA().fit(scaled[rows], y[rows])
            for probe in scaled[[*order[:30], *order[-3:]]]:
                assert len(model.predict(probe[None])) == 1
