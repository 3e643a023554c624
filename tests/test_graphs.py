"""The graph embeddings, against dense graphs and loops over pairs."""

import itertools

import numpy as np
import oracles
import pytest
import scipy.linalg
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

import multilinear as ml
from multilinear.subspaces import neighbours

pytestmark = pytest.mark.usefixtures("serial_oracles")

METHODS = {"mlda": ml.MLDA, "lpp": ml.TensorLPP, "npe": ml.TensorNPE, "mfa": ml.TensorMFA}


def joined(distances, count):
    edges = np.zeros(distances.shape, bool)
    np.put_along_axis(edges, np.argsort(distances)[:, :count], True, 1)
    return edges & np.isfinite(distances)


def dense_laplacians(method, x, y):
    def laplacian(weights):
        return np.diag(weights.sum(axis=1)) - weights

    flat, same, n = x.reshape(len(x), -1), y[:, None] == y, len(x)
    squares = cdist(flat, flat, "sqeuclidean") + np.diag(np.full(n, np.inf))
    near, all_pairs = joined(np.where(same, squares, np.inf), 5), laplacian(np.ones((n, n)) / n)
    if method == "mlda":
        return laplacian(same / same.sum(axis=1)), all_pairs
    if method == "mfa":
        rivals = joined(np.where(same, np.inf, squares), 10)
        return laplacian(1.0 * (near | near.T)), laplacian(1.0 * (rivals | rivals.T))
    if method == "lpp":
        heat = (near | near.T) * np.exp(-squares / squares[near].mean())
        degrees = heat.sum(axis=1)
        return laplacian(heat), laplacian(np.outer(degrees, degrees) / degrees.sum())
    misfit = np.diag(1.0 * near.any(axis=1))
    for i in np.flatnonzero(near.any(axis=1)):
        gram = (flat[near[i]] - flat[i]) @ (flat[near[i]] - flat[i]).T
        weights = np.linalg.inv(gram + 0.1 * gram.trace() * np.eye(len(gram))).sum(axis=1)
        misfit[i, near[i]] = -weights / weights.sum()
    return misfit.T @ misfit, all_pairs


def dense_embedding(method, x, y, ranks, shrinkage, sweeps):
    laplacians, factors = dense_laplacians(method, x, y), {}
    for _, mode in itertools.product(range(sweeps), range(len(ranks))):
        z = x
        for other in factors.keys() - {mode}:
            z = oracles.multiply(z, factors[other].T, other + 1)
        z = np.stack([oracles.flatten(sample, mode) for sample in z])
        close, apart = (np.einsum("ij,iaf,jbf->ab", graph, z, z) for graph in laplacians)
        units = close.diagonal() if method == "mlda" else np.ones(len(close))
        units = units / units.mean()
        close = (1 - shrinkage) * close + shrinkage * close.diagonal().mean() * np.diag(units)
        values, vectors = (part[..., ::-1] for part in scipy.linalg.eigh(apart, close))
        vectors *= (values / values[0]) ** 0.25 / np.sqrt(units @ vectors**2)
        factors[mode] = vectors[:, : ranks[mode]]
    return list(factors.values())


@pytest.mark.parametrize(
    ("shape", "ranks"), [((9,), (3,)), ((7, 6), (3, 2)), ((5, 4, 3), (2,) * 3)]
)
@pytest.mark.parametrize(
    ("method", "labelled"), [*((name, True) for name in METHODS), ("lpp", False), ("npe", False)]
)
def test_each_agrees_with_a_dense_implementation(method, labelled, shape, ranks, rng):
    y = rng.permutation(np.repeat(np.arange(5), [1, 3, 9, 12, 15]))
    x = oracles.decaying(rng, (40, *shape)) + 0.3 * rng.standard_normal((5, *shape))[y] + 5
    model = METHODS[method](ranks, shrinkage=0.2, tol=0, max_iter=3)
    model.fit(x, y if labelled else None)
    expected = dense_embedding(method, x, y * labelled, ranks, 0.2, 3)
    if method == "mlda" and len(shape) == 1:
        # There it is LDA, whose directions come from the between-class scatter.
        model.set_params(shrinkage=0).fit(x, y)
        (expected,) = dense_embedding(method, x, y, ranks, 0, 1)
        assert scipy.linalg.subspace_angles(model.factors_[0], expected).max() < 1e-6
        return
    for found, factor in zip(model.factors_, expected, strict=True):
        oracles.assert_same_up_to_sign(found, factor, atol=1e-4)


@pytest.mark.parametrize("method", ["lpp", "npe"])
@pytest.mark.parametrize("flat", [False, True])
def test_without_labels_the_first_feature_follows_the_pose(method, flat):
    heads = ml.make_faces(1, poses=np.linspace(-60, 60, 100), lights=1)
    x = heads.images.reshape(100, -1) if flat else heads.images
    assert abs(spearmanr(METHODS[method](2).fit_transform(x)[:, 0], heads.pose)[0]) > 0.95


@pytest.mark.parametrize("name", ["ORL", "Yale"])
def test_none_is_worse_than_pixels(data, name):
    file = ml.load_array(data / "mat" / f"{name}_32x32.mat", shape=(32, 32))
    x, y, rng = np.asarray(file.data), file.labels, np.random.default_rng(0)

    def errors(each, kinds):
        known = np.zeros(len(y), bool)
        for label in np.unique(y):
            known[rng.choice(np.flatnonzero(y == label), each, replace=False)] = True
        models = [kind((10, 10)).fit(x[known], y[known]) for kind in kinds]
        for features in (x.reshape(len(x), -1), *(model.transform(x) for model in models)):
            nearest = cdist(features[~known], features[known], "sqeuclidean").argmin(axis=1)
            yield np.mean(y[known][nearest] != y[~known])

    for each in (2, 3, 5):
        pixels, *ours = np.mean([[*errors(each, METHODS.values())] for _ in range(5)], axis=0)
        assert max(ours) <= pixels
    if name == "ORL":  # One split's error varies by 2%.
        assert np.mean([[*errors(5, [ml.MLDA])][1] for _ in range(30)]) <= 0.06


def test_labels_are_used_only_when_given_or_asked_for(colour_folder, command):
    folder, x = colour_folder
    plain, labelled = (ml.TensorLPP(2).fit(x, y).transform(x) for y in (None, np.arange(12) // 4))
    assert not np.allclose(plain, labelled, atol=1)
    for options, y, expected in [
        ({}, None, plain),
        ({"supervised": True}, None, labelled),
        ({"supervised": False}, np.arange(12) // 4, plain),
    ]:
        found = ml.TensorLPP(2, **options).fit(folder, y).transform(x)
        np.testing.assert_allclose(found, expected, atol=0.1)
    command.json("fit", folder, "-o", "m", "--method", "lpp", "--ranks", 2, 2, 2, "--supervised")
    np.testing.assert_allclose(ml.load("m").transform(x), labelled, atol=0.1)
    words = ("fit", folder, "-o", "n", "--method", "mfa", "--penalty-neighbors", 0)
    assert "--penalty-neighbors must be" in command.error(*words)


def test_evaluate_takes_the_graph_methods(faces):
    found = ml.evaluate(faces.images[:36], faces.person[:36], methods=[*METHODS], folds=2).summary()
    assert [row["method"] for row in found["methods"] if row["accuracy"] > 0.5] == [*METHODS]


@pytest.mark.parametrize("kind", METHODS.values())
def test_samples_with_no_spread_or_no_neighbours(kind, rng):
    assert not kind((2, 2)).fit_transform(np.ones((6, 3, 3)), [0, 1] * 3).any()
    alone = kind((2, 2)).fit_transform(rng.random((6, 3, 3)), np.arange(6))
    assert alone.std(axis=0).min() > 0


class TestTrees:
    @pytest.fixture(autouse=True)
    def small_leaves(self, monkeypatch):
        monkeypatch.setattr(neighbours, "LEAF", 64)
        monkeypatch.setattr(neighbours, "EXACT_UP_TO", 100)

    def test_most_neighbours_are_the_true_ones(self, rng):
        points = oracles.decaying(rng, (1500, 20)).astype(np.float32) + 1000
        squares = cdist(points, points, "sqeuclidean")
        found = neighbours.nearest(points, 5)
        true = joined(squares + np.diag(np.full(1500, np.inf)), 5)
        assert np.take_along_axis(true, found.indices, 1).mean() > 0.95
        assert all(len({i, *row}) == 6 for i, row in enumerate(found.indices.tolist()))
        expected = np.take_along_axis(squares, found.indices, 1)
        np.testing.assert_allclose(found.squared_distances, expected, atol=1e-4)

    def test_far_groups_still_meet(self, rng):
        groups = np.arange(512) // 256
        found = neighbours.nearest(rng.random((512, 3)) + 99 * groups[:, None], 3, groups)
        assert found.indices.min() >= 0
        assert (groups[found.indices] != groups[:, None]).all()

    def test_identical_points(self):
        found = neighbours.nearest(np.ones((300, 4)), 2)
        assert found.indices.min() >= 0
        assert not found.squared_distances.any()
