import numpy as np
import oracles
import pytest

import multilinear as ml


def least_match(found, true):
    """The worst of the best correlations of each true column with one that was found."""
    count = true.shape[1]
    return np.abs(np.corrcoef(true.T, found.T)[:count, count:]).max(axis=1).min()


@pytest.mark.parametrize("ranks", [(4,), (4, 3), (3, 3, 2)])
@pytest.mark.parametrize("law", ["laplace", "uniform"])
def test_planted_sources_come_back_in_each_mode(rng, ranks, law):
    x = sources = getattr(rng, law)(size=(1500, *ranks))
    mixing = [rng.standard_normal((rank + 4, rank)) for rank in ranks]
    for axis, matrix in enumerate(mixing, 1):
        x = oracles.multiply(x, matrix, axis)
    x += 0.01 * rng.standard_normal(x.shape)
    mica, csa = ml.MICA(ranks).fit(x), ml.CSA(ranks).fit(x)
    assert min(map(least_match, mica.mixing_, mixing)) > 0.99
    flat = sources.reshape(1500, -1)
    assert least_match(mica.transform(x), flat) > 0.99 > least_match(csa.transform(x), flat)
    np.testing.assert_allclose(mica.transform(x).std(axis=0), 1, atol=0.1)
    np.testing.assert_allclose(
        mica.inverse_transform(mica.project(x)), csa.reconstruct(x), atol=1e-9
    )


@pytest.mark.parametrize("options", [{"ranks": (32, None)}, {"max_error": 0.2, "center": True}])
@pytest.mark.parametrize("count", [1, 2, 18])
def test_the_reconstruction_is_csa_s(faces, options, count):
    x = faces.images[:count]
    found, expected = (kind(**options).fit(x).reconstruct(x) for kind in (ml.MICA, ml.CSA))
    np.testing.assert_allclose(found, expected, atol=0.05)


def test_independent_tensorfaces_find_planted_people_and_conditions(rng, tmp_path):
    lights, people = rng.standard_normal((4, 4)), rng.standard_normal((6, 6))
    x = np.einsum("xij,ci,pj->pcx", rng.laplace(size=(2000, 4, 6)), lights, people).reshape(24, -1)
    y = np.arange(24) // 4
    ml.TensorFaces(independent=True).fit(x, y).save(tmp_path / "model")
    model = ml.load(tmp_path / "model")
    assert min(map(least_match, model.factors_[1:], (lights, people))) > 0.99
    np.testing.assert_allclose(model.synthesize(2, image=1), x[9], atol=1e-3)
    assert model.score(x + 0.01 * rng.standard_normal(x.shape), y) == 1
