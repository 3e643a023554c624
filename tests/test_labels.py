"""One name is one person, however it is encoded."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone

import multilinear as ml
from multilinear.io.model_file import read_container, write_container

pytestmark = pytest.mark.filterwarnings("ignore::multilinear.CalibrationWarning")

FACES = ml.make_faces(4, poses=1, lights=[-15, 15], expressions=2, size=(16, 20))
X, PERSON = FACES.images, FACES.person
SPELLINGS = ["Zoe\u0308 {}", "Zo\xeb {}", "Zo\xeb\xa0{}", "\ufeffZo\xeb\u202f{}\xa0"]
PLAIN = np.array([SPELLINGS[1].format(person) for person in PERSON])
MIXED = np.array([SPELLINGS[i % 4].format(person) for i, person in enumerate(PERSON)])
CLASSIFIERS = [ml.LDA(), ml.TensorFaces(), ml.SubspaceClassifier(), ml.Recognizer("eigenfaces")]


@pytest.mark.parametrize(
    "estimator", [ml.LDA(), ml.MLDA(), ml.MPCA(order="fisher"), ml.SelectComponents(3)], ids=repr
)
@pytest.mark.parametrize("x", [X, X[:, 8:10, 6:8]], ids=["wide", "tall"])
def test_features_do_not_depend_on_spelling(estimator, x):
    x = x.astype(float)
    expected = clone(estimator).fit_transform(x, PLAIN)
    np.testing.assert_allclose(clone(estimator).fit_transform(x, MIXED), expected)
    if hasattr(estimator, "partial_fit"):
        batched = clone(estimator)
        for start in range(4):
            batched.partial_fit(x[start::4], MIXED[start::4])
        np.testing.assert_allclose(batched.transform(x), expected, atol=1e-5)


@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=repr)
@pytest.mark.parametrize("container", [list, np.array, lambda y: np.array(y, object)])
def test_answers_agree_with_the_given_labels(estimator, container):
    for spelling in SPELLINGS:
        own = [spelling.format(person) for person in PERSON]
        model = clone(estimator).fit(X, container(own))
        assert list(model.predict(X)) == own
        assert model.score(X, container(MIXED)) == 1
    assert list(model.fit(X, container(MIXED)).classes_) == list(MIXED[::4])
    assert model.score(X, np.roll(MIXED, 1)) == 0.75


def test_names_that_look_different_stay_apart():
    names = np.array(["Zoe", "Zo\xeb", "x2", "x\xb2"])[PERSON]
    assert len(ml.LDA().fit(X, names).classes_) == 4


def test_enrol_forget_and_evaluate():
    gallery = ml.Recognizer("eigenfaces").fit(X[::2], PLAIN[::2]).enroll(X, MIXED)
    assert list(gallery.classes_) == list(PLAIN[::4])
    assert gallery.model_.summary()["n_samples"] == len(X)
    assert list(gallery.forget(MIXED[0]).forget(MIXED[6]).classes_) == list(PLAIN[8::4])
    assert ml.evaluate(X, MIXED, methods="csa", folds=2).n_classes == 4


def test_conditions_and_synthesis():
    plain = [SPELLINGS[1].format(i % 4) for i in range(len(X))]
    mixed = [SPELLINGS[person].format(i % 4) for i, person in enumerate(PERSON)]
    model = ml.TensorFaces().fit(X, MIXED, {"pose": mixed})
    assert len(model.factors_[1]) == 4
    np.testing.assert_allclose(model.synthesize(PLAIN[6], pose=plain[6]), X[6], atol=0.01)


def test_folders_patterns_and_label_files(command):
    for index, (image, name) in enumerate(zip(X, MIXED, strict=True)):
        Path("faces", name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"faces/{name}/{index}.png")
    np.save("x.npy", X)
    Path("names.txt").write_text("\n".join(MIXED), "utf-8")
    assert ml.load_images("faces").group_by("label").shape == (4, 20, 16, 4)
    for source in (
        ["faces"],
        ["faces", "--pattern", "{person}/{}.png"],
        ["x.npy", "--labels", "names.txt"],
    ):
        assert command.json("fit", *source, "--method", "lda", "-o", "m", "--force")["classes"] == 4
        assert command.json("enroll", *source, "-o", "g", "--force")["labels"] == list(PLAIN[::4])
    assert command.json("enroll", "x.npy", "--into", "g", "--label", MIXED[2])["people"] == 4
    assert command.json("forget", "g", MIXED[0])["labels"] == list(PLAIN[4::4])


@pytest.mark.parametrize("method", ["auto", "fisherfaces"])
def test_a_file_with_two_spellings_of_one_name_opens_whole_and_can_be_edited(method, tmp_path):
    ml.Recognizer(method).fit(X, PERSON.astype(str)).save(path := tmp_path / "gallery")
    text, arrays = read_container(path)
    document, names = json.loads(text), ["Ann\xa0Lee", "Bob", "Zoe\u0308", "Zo\xeb"]
    document["model"]["roster"]["classes"]["values"] = names
    write_container(path, json.dumps(document), arrays)
    assert list(ml.load(path).predict(X[::4])) == names
    assert ml.load(path).score(X[::4], ["Ann Lee", "Bob", "Zo\xeb", "Zoe\u0308"]) == 1
    assert list(ml.load(path).forget("Zo\xeb").classes_) == names[:2]
    assert list(ml.load(path).forget("Ann Lee").classes_) == names[1:3]
    grown = ml.load(path).enroll(X[[0, 15]], ["Ann Lee", "Zo\xeb"]).model_.summary()
    assert (list(grown["labels"]), grown["n_samples"]) == (names[:3], len(X))
