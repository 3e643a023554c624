"""Thresholds, misfiled images, features and crowds."""

import numpy as np
import pytest

import multilinear as ml
from multilinear.io.model_file import read_container
from multilinear.recognition import crowd, enrolment
from multilinear.recognition.pipeline import METHODS


@pytest.fixture(scope="module")
def embeddings():
    """As a network gives them: 61 people with 6 each, and each near its person's direction."""
    rng, people = np.random.default_rng(0), np.arange(366) // 6
    vectors = rng.normal(size=(61, 128))[people] + 0.6 * rng.normal(size=(366, 128))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True), people


@pytest.fixture(scope="module")
def faces():
    faces = ml.make_faces(41, poses=1, lights=[-15, 15], expressions=2, size=(24, 30))
    return faces.images, faces.person


@pytest.fixture
def small_crowds(monkeypatch):
    for name, value in {
        "CROWD_PEOPLE": 30,
        "CROWD_IMAGES": 60,
        "STAND_INS": 15,
        "BATCH": 50,
    }.items():
        monkeypatch.setattr(crowd, name, value)


def test_embeddings_get_a_gallery_and_a_threshold(embeddings):
    x, y = embeddings
    train = (y < 30) & (np.arange(366) % 6 < 3)
    said = np.array([m.label for m in ml.Recognizer().fit(x[train], y[train]).identify(x[~train])])
    assert np.array_equal(said[y[~train] < 30], y[~train & (y < 30)])
    assert np.mean([label is not None for label in said[y[~train] >= 30]]) <= 0.02


def test_a_misfiled_sample_is_named_and_leaves_the_threshold_alone(embeddings):
    x, y = (part[:60] for part in embeddings)
    with pytest.warns(ml.EnrolmentWarning, match="image 7 resembles 1"):
        misled = ml.Recognizer().fit(x, np.where(np.arange(60) == 7, 5, y))
    assert misled.conflicts_ == [{"image": "image 7", "label": 5, "resembles": 1}]
    assert misled.threshold_ < 1.3 * ml.Recognizer().fit(x, y).threshold_
    assert misled.forget(5).conflicts_ == []


def test_a_threshold_replaces_the_calibrated_one(embeddings, tmp_path):
    x, y = embeddings
    recognizer = ml.Recognizer(threshold=0.9).fit(x[:1], y[:1])
    scores = np.array([match.score for match in recognizer.identify(x[:12])])
    recognizer.set_params(threshold=np.median(scores)).save(tmp_path / "g")
    accepted = [match.label == 0 for match in ml.load(tmp_path / "g").identify(x[:12])]
    assert accepted == [True] * 6 + [False] * 6
    with pytest.raises(ml.MultilinearError, match="`threshold` must be a number"):
        ml.Recognizer(threshold="high").fit(x, y)


def test_the_score_is_the_cosine_of_the_features(embeddings):
    x, y = (part[:60] for part in embeddings)
    recognizer = ml.Recognizer().fit(x, y)
    features = recognizer.transform(x)
    means = features.reshape(10, 6, -1).mean(axis=1)[y]
    cosines = (
        np.vecdot(features, means)
        / np.linalg.norm(features, axis=1)
        / np.linalg.norm(means, axis=1)
    )
    np.testing.assert_allclose([match.score for match in recognizer.identify(x)], cosines, 1e-6)


@pytest.mark.filterwarnings("ignore::multilinear.CalibrationWarning")
@pytest.mark.parametrize("method", METHODS)
def test_every_method_gives_features(faces, method):
    x, y = (part[:24] for part in faces)
    features = ml.Recognizer(method).fit_transform(x, y)
    assert (features.ndim, len(features)) == (2, 24)
    assert len(np.unique(features, axis=0)) == 24


@pytest.mark.usefixtures("small_crowds")
class TestCrowds:
    def test_edits_equal_placing_everybody_under_the_same_whitening(self, faces, monkeypatch):
        x, y = faces
        early = (y != 17) & (np.arange(164) != 5)
        recognizer = ml.Recognizer().fit(x[early], y[early])
        monkeypatch.setattr(enrolment, "fit_gallery", None)
        gallery = recognizer.enroll(x, y).model_
        assert len(gallery.roster.names) == 164
        none = np.empty(0, int)
        afresh = crowd.Crowd(gallery.steps, gallery.roster).edited(gallery.matcher, none, none)
        features = gallery.steps.describe(gallery.roster.samples)
        found, expected = gallery.matcher.match(features), afresh.match(features)
        np.testing.assert_allclose(found.values, expected.values, atol=1e-4)
        assert recognizer.predict(x[y == 17]).tolist() == [17] * 4

    @pytest.mark.parametrize("is_teacher", [False, True])
    def test_forgetting_leaves_the_same_file_whatever_the_person_looked_like(
        self, faces, tmp_path, is_teacher
    ):
        x, y = (part[:160] for part in faces)
        person = next(p for p in y if (p in y[crowd.chosen_teachers(y)]) == is_teacher)
        for name, images in (("one", x[y == person]), ("other", faces[0][160:])):
            x = x.copy()
            x[y == person] = images
            ml.Recognizer().fit(x, y).forget(person).save(tmp_path / name)
        one, other = (read_container(tmp_path / name)[1] for name in ("one", "other"))
        for name, array in one.items():
            np.testing.assert_allclose(array, other[name], atol=1e-4)
        thresholds = [ml.load(tmp_path / name).threshold_ for name in ("one", "other")]
        assert thresholds[0] == pytest.approx(thresholds[1], rel=1e-4)

    @pytest.mark.filterwarnings("ignore::multilinear.EnrolmentWarning")
    def test_strangers_are_refused_and_a_misfiled_sample_is_named(self, embeddings):
        x, y = embeddings
        recognizer = ml.Recognizer().fit(x[:240], np.where(np.arange(240) == 100, 3, y[:240]))
        assert recognizer.model_.teachers is not None
        assert recognizer.conflicts_ == [{"image": "image 100", "label": 3, "resembles": 16}]
        assert np.mean([m.label is not None for m in recognizer.identify(x[240:])]) <= 0.02
        assert recognizer.enroll(x[-6:], y[-6:]).conflicts_[0]["image"] == "image 100"
        assert ml.evaluate(x, y, methods="auto").results["auto"].accuracy == 1
