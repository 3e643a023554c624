"""The graph methods' accuracy beside plain pixels. Needs MULTILINEAR_DATA, with `mat/`."""

import os
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

import multilinear as ml

METHODS = (ml.MLDA, ml.TensorLPP, ml.TensorNPE, ml.TensorMFA)
SPLITS, HEADS = 50, 16


def errors(x, y, each, ranks, rng):
    """Per cent wrong by the nearest neighbour, for pixels and then each method."""
    known = np.zeros(len(y), bool)
    for label in np.unique(y):
        known[rng.choice(np.flatnonzero(y == label), each, replace=False)] = True
    models = [method(ranks).fit(x[known], y[known]) for method in METHODS]
    for features in (x.reshape(len(x), -1), *(model.transform(x) for model in models)):
        nearest = cdist(features[~known], features[known], "sqeuclidean").argmin(axis=1)
        yield 100 * np.mean(y[known][nearest] != y[~known])


def recognition(name, each):
    path = Path(os.environ["MULTILINEAR_DATA"], "mat", f"{name}_32x32.mat")
    file = ml.load_array(path, shape=(32, 32))
    x, y = np.asarray(file.data), file.labels
    given, default = (
        np.mean([[*errors(x, y, each, ranks, np.random.default_rng(s))] for s in range(SPLITS)], 0)
        for ranks in ((10, 10), None)
    )
    cells = [f"{a:.1f} ({b:.1f})" for a, b in zip(given[1:], default[1:], strict=True)]
    print(f"| {name} | {each} | {given[0]:.1f} | {' | '.join(cells)} |", flush=True)


def poses(widest):
    angles, cells = np.linspace(-widest, widest, 100), []
    heads = [ml.make_faces(1, poses=angles, lights=1, seed=seed).images for seed in range(HEADS)]
    for model in (ml.PCA(2), ml.TensorLPP(2), ml.TensorNPE(2)):
        found = [abs(spearmanr(model.fit_transform(x)[:, 0], angles)[0]) for x in heads]
        cells.append(f"{np.median(found):.3f} ({min(found):.3f})")
    print(f"| ±{widest}° | {' | '.join(cells)} |")


if __name__ == "__main__":
    for name in ("ORL", "Yale"):
        for each in (2, 3, 5):
            recognition(name, each)
    poses(30)
    poses(60)
