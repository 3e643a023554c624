"""What every estimator promises."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import multilinear as ml

DEFAULTS = [ml.CSA(), ml.MPCA(), ml.PCA(), ml.LDA(), ml.MLDA(), ml.SelectComponents()]
DEFAULTS += [ml.TensorLPP(), ml.TensorNPE(), ml.TensorMFA(), ml.MICA()]
VARIANTS = [ml.MPCA(order="fisher"), ml.PCA(whiten=True), ml.SelectComponents(method="floating")]
CLASSIFIERS = [
    ml.TensorFaces(),
    ml.SubspaceClassifier(),
    *(ml.Recognizer(name) for name in ("auto", "tensorfaces", "eigenfaces", "fisherfaces", "csa")),
]
CONFIGURED = [
    ml.CSA((5, 4, None), center=True),
    ml.CSA(max_error=0.2),
    ml.MPCA((5, 4, 2), n_components=6),
    ml.MPCA((5, 4, 2), n_components=6, order="fisher"),
    ml.PCA(5, whiten=True),
    ml.PCA(0.9),
    ml.LDA(),
    ml.MLDA((3, 2, None), shrinkage=0.1),
    ml.TensorLPP((3, 2, None), supervised=False),
    ml.TensorNPE((3, 2, 1), n_neighbors=2),
    ml.TensorMFA((3, 2, None)),
    ml.MICA((2, 2, None)),
    ml.CSA("auto"),
    ml.PCA("auto"),
    ml.SelectComponents(7),
    ml.SelectComponents(3, method="forward"),
]


@pytest.mark.filterwarnings("ignore::multilinear.CalibrationWarning")
@parametrize_with_checks([*DEFAULTS, *VARIANTS, ml.GaborTensor(), *CLASSIFIERS])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture(params=CONFIGURED, ids=repr)
def estimator(request):
    return clone(request.param)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.parametrize("kind", ["folder", "memory map", "float64", "fortran", "lists"])
def test_every_source_gives_the_same_features(estimator, kind, colour_folder, tmp_path):
    folder, x = colour_folder
    y = np.arange(12) // 4
    np.save(tmp_path / "x.npy", x)
    source = {
        "folder": ml.load_images(folder),
        "memory map": np.load(tmp_path / "x.npy", mmap_mode="r"),
        "float64": x.astype(float),
        "fortran": np.asfortranarray(x),
        "lists": x.tolist(),
    }[kind]
    expected = clone(estimator).fit(x, y).transform(x)
    assert expected.shape == (12, len(estimator.fit(source, y).get_feature_names_out()))
    assert_close(estimator.transform(source), expected)


def test_saving_and_pickling_keep_everything(estimator, colour_folder, tmp_path):
    images = ml.load_images(colour_folder[0], size=(10, 12))
    estimator.fit(images, images.labels).save(tmp_path / "model")
    assert [path.name for path in tmp_path.glob("*model*")] == ["model"]
    for copy in (ml.load(tmp_path / "model"), pickle.loads(pickle.dumps(estimator))):
        assert type(copy) is type(estimator)
        assert copy.get_params() == estimator.get_params()
        assert copy.model_.summary() == estimator.model_.summary()
        assert_close(copy.transform(ml.load_images(colour_folder[0])), estimator.transform(images))


@pytest.mark.filterwarnings("ignore::multilinear.CalibrationWarning")
@pytest.mark.parametrize("default", [*DEFAULTS, ml.GaborTensor(), *CLASSIFIERS[:3]], ids=repr)
def test_a_file_holds_the_options_of_the_fit(default, colour_folder, tmp_path):
    model = clone(default).fit(colour_folder[1], np.arange(12) // 4)
    later = dict.fromkeys(model.get_params().keys() - {"tolerance", "threshold"}, 7)
    for _ in range(2):
        model.set_params(**later).save(tmp_path / "model")
        model = ml.load(tmp_path / "model")
        assert model.get_params() == default.get_params()


@pytest.mark.parametrize(
    ("model", "stored"),
    [
        (ml.PCA(2), 12 * 2 + 20 * 2 + 20),
        (ml.LDA(), 12 * 2 + 20 * 2 + 20),
        (ml.CSA((2, 3)), 12 * 6 + 10 + 12),
        (ml.CSA((2, 3), center=True), 12 * 6 + 10 + 12 + 20),
        (ml.MPCA((2, 3), n_components=4), 12 * 4 + 10 + 12 + 20),
    ],
    ids=str,
)
def test_the_compression_ratio_counts_the_mean(model, stored, rng):
    model.fit(rng.random((12, 5, 4)), np.arange(12) % 3)
    assert model.model_.summary()["compression_ratio"] == 240 / stored


def test_the_whole_sample_shape_is_checked(estimator, colour_folder):
    x = colour_folder[1]
    estimator.fit(x, np.arange(12) // 4)
    with pytest.raises(ValueError, match=r"\(24, 20, 3\).*\(24, 3, 20\)"):
        estimator.transform(x.swapaxes(2, 3))


@pytest.mark.parametrize("default", DEFAULTS, ids=repr)
def test_column_names_survive_a_reload(default, rng, tmp_path):
    frame = pd.DataFrame(rng.random((12, 3)), columns=["a", "b", "c"])
    clone(default).fit(frame, np.arange(12) % 3).save(tmp_path / "model")
    with pytest.raises(ValueError, match="feature names"):
        ml.load(tmp_path / "model").transform(frame[["b", "a", "c"]])
