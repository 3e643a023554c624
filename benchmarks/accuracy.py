"""Recognition accuracy beside OpenCV's recognisers and dlib's network. Needs MULTILINEAR_DATA."""

import os
import warnings
from functools import cache, partial
from pathlib import Path

import cv2
import h5py
import numpy as np
from sklearn.svm import SVC

import multilinear as ml
from benchmarks import network, splits

OURS = ("auto", "fisherfaces", "eigenfaces", "csa", "tensorfaces")
OPENCV = {
    "OpenCV Eigen": cv2.face.EigenFaceRecognizer_create,
    "OpenCV Fisher": cv2.face.FisherFaceRecognizer_create,
    "OpenCV LBPH": cv2.face.LBPHFaceRecognizer_create,
}


@cache
def _embedding(pixels, shape):
    return network.embedding(np.frombuffer(pixels, np.uint8).reshape(shape).copy())


def embeddings(images):
    return np.stack([_embedding(image.tobytes(), image.shape) for image in images])


def top_matches(x, y, train):
    """Per method, whether each test image's best match is right, and its score."""
    y = np.unique(y, return_inverse=True)[1]
    for name in OURS:
        matches = ml.Recognizer(name).fit(x[train], y[train]).identify(x[~train])
        guesses = [match.candidates[0]["label"] if match.candidates else -1 for match in matches]
        yield guesses == y[~train], np.array([match.score for match in matches])
    for create in OPENCV.values():
        peer = create()
        peer.train(list(x[train]), y[train].astype(np.int32))
        guesses, distances = np.array([peer.predict(image) for image in x[~train]]).T
        yield guesses == y[~train], -distances
    guesses, scores = network.nearest(embeddings(x[train]), y[train], embeddings(x[~train]))
    yield guesses == y[~train], scores


def row(*cells):
    print("| " + " | ".join(f"{100 * c:.1f}" if isinstance(c, float) else c for c in cells) + " |")


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def main():
    warnings.simplefilter("ignore", UserWarning)
    header("Enrolled", *OURS, *OPENCV, "dlib", "Target")
    for name, (split, target) in splits.CLOSED.items():
        row(name, *(right.mean() for right, _ in top_matches(*split())), str(target or ""))
    x, y, _ = splits.orl()
    odd = np.arange(400) // 10 % 2 == 0
    train = odd & (np.arange(400) % 10 < 5)
    known = odd[~train]
    named = (
        np.mean((right & (scores > np.sort(scores[~known])[-3]))[known])
        for right, scores in top_matches(x, y, train)
    )
    row("orl, odd people: named at 1% false accepts", *named, "88")

    header("Strangers accepted / known named", *OURS, "auto on dlib's embeddings")
    for name, (load, _) in splits.OPEN.items():
        x, y, names = load()
        rates = [splits.open_set_rates(x, y, names, partial(ml.Recognizer, m)) for m in OURS]
        rates.append(splits.open_set_rates(embeddings(x), y, names, ml.Recognizer))
        row(name, *(f"{100 * accepted:.1f} / {100 * named:.0f}" for accepted, named in rates))

    with h5py.File(Path(os.environ["MULTILINEAR_DATA"], "usps.h5")) as file:
        (x, y), (probes, truth) = (
            (file[f"{p}/data"][:], file[f"{p}/target"][:]) for p in ("train", "test")
        )
    header("USPS", "Accuracy")
    for features in ("gradients", "pixels"):
        model = ml.SubspaceClassifier(features=features).fit(x.reshape(-1, 16, 16), y)
        row(
            f"{features}, rank {model.n_components_}",
            model.score(probes.reshape(-1, 16, 16), truth),
        )
    row("scikit-learn SVC", SVC(C=10).fit(x, y).score(probes, truth))


if __name__ == "__main__":
    main()
