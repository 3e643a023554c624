"""A user's program, which `make test` gives to strict mypy and to strict pyright. It is not run.

`assert_type` fails where a checker sees no type, or another one.
"""

# pyright: strict

from pathlib import Path
from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import multilinear as ml

Array = NDArray[Any]


def reduce(folder: Path) -> Array:
    ml.show_progress()
    images = ml.load_images(folder, size=(46, 56), grey=True)
    csa = ml.CSA(ranks=(20, None), memory="500MB").set_params(center=True).fit(images)
    assert_type(csa, ml.CSA)
    assert_type(csa.relative_error_, float)
    assert_type(csa.get_params(), dict[str, Any])
    assert_type(csa.get_feature_names_out(), Array)
    assert_type(csa.inverse_transform(csa.transform(images)), Array)
    assert_type(ml.PCA(5).set_output(transform="default"), ml.PCA)
    assert_type(ml.PCA(5).fit(images).score(images), float)
    assert_type(ml.LDA(priors=[0.5, 0.5]).fit_transform(images, images.labels), Array)
    assert_type(ml.GaborTensor().fit_transform(images), Array)
    csa.save("model.safetensors")
    print(ml.load("model.safetensors").transform(images))
    return assert_type(ml.load("model.safetensors", ml.CSA), ml.CSA).fit_transform(images)


def decompose(x: NDArray[np.uint8]) -> Array:
    found = ml.tucker(x, max_error=0.1)
    core, factors = found
    print(core.shape, len(factors), found[0, :3].shape, np.asarray(found).shape)
    return ml.mode_product(ml.hosvd(x, 3).to_array(), ml.unfold(x, 0).T, 0)


def archive(x: NDArray[np.uint8]) -> Array:
    assert_type(ml.compress(x, "x.mlz", psnr=35).psnr, float)
    restored, labels = ml.decompress("x.mlz", return_labels=True)
    print(restored.shape, labels, ml.decompress("x.mlz", only=0).mean())
    print(ml.decompress("x.mlz", out="x.npy")["n_samples"])
    return ml.decompress("x.mlz")


def recognise(faces: ml.Faces) -> list[ml.Match]:
    recognizer = ml.Recognizer().fit(faces.images, faces.person)
    assert_type(recognizer.score(faces.images, faces.person), float)
    assert_type(recognizer.fit_transform(faces.images, faces.person), Array)
    assert_type(ml.evaluate(faces.images, faces.person).results["auto"].accuracy, float)
    return recognizer.identify(faces.images)
