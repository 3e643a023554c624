import h5py
import numpy as np
import oracles
import pytest
from sklearn.datasets import load_digits

import multilinear as ml

pytestmark = pytest.mark.usefixtures("serial_oracles")


@pytest.fixture(scope="module")
def grid():
    return ml.make_faces(people=7, poses=[-20, 0, 20], lights=4, size=(16, 20))


def conditions(faces, rows=slice(None)):
    return {"pose": faces.pose[rows], "light": faces.light[rows]}


class TestTensorFaces:
    def test_reference_value_on_orl(self, orl):
        y, train = np.arange(400) // 10, np.arange(400) % 10 < 5
        for model in (ml.TensorFaces(), ml.Recognizer("tensorfaces")):
            assert model.fit(orl[train], y[train]).score(orl[~train], y[~train]) == 0.87

    @pytest.mark.parametrize("ranks", [(None, None, None, None), (30, 2, 3, 5)])
    def test_the_fast_query_equals_direct_least_squares(self, grid, rng, ranks):
        a = grid.images.reshape(7, 3, 4, -1).transpose(3, 1, 2, 0).astype(float)
        thin = (84, 3, 4, 7)
        bases = [oracles.left_vectors(oracles.flatten(a, k), ranks[k] or thin[k]) for k in range(4)]
        c = oracles.multiply(a, bases[3].T, 3)
        for axis in range(3):
            c = oracles.multiply(c, bases[axis] @ bases[axis].T, axis)
        model = ml.TensorFaces(ranks).fit(grid.images, grid.person, conditions(grid))
        for found, expected in zip(model.factors_, bases, strict=True):
            oracles.assert_same_up_to_sign(found, expected, atol=1e-6)
        probes = grid.images[::5] + rng.normal(0, 20, grid.images[::5].shape)
        for probe, match in zip(probes, model.identify(probes), strict=True):
            distances = np.empty((3, 4, 7))
            for cell in np.ndindex(3, 4):
                alpha = np.linalg.lstsq(c[:, *cell], probe.ravel())[0]
                distances[cell] = np.linalg.norm(alpha - bases[3], axis=1)
            pose, light, person = np.unravel_index(distances.argmin(), distances.shape)
            assert match.label == person
            assert match.score == pytest.approx(-distances.min(), abs=1e-7)
            assert match.condition == {"pose": grid.pose[4 * pose], "light": grid.light[light]}

    def test_the_tolerance_rejects(self, grid):
        known = grid.person < 6
        model = ml.TensorFaces(tolerance=0.05).fit(grid.images[known], grid.person[known])
        labels = [match.label for match in model.identify(grid.images)]
        assert labels == [*grid.person[known], *[None] * 12]

    def test_missing_cells_are_filled_better_than_by_a_mean_and_can_be_synthesised(self, grid):
        kept = np.arange(84) % 13 > 0
        model = ml.TensorFaces().fit(grid.images[kept], grid.person[kept], conditions(grid, kept))
        pictures = np.array(
            [
                model.synthesize(person, pose=pose, light=light)
                for person, pose, light in zip(grid.person, grid.pose, grid.light, strict=True)
            ]
        )
        np.testing.assert_allclose(pictures[kept], grid.images[kept], atol=1e-6)
        own_means = [grid.images[kept & (grid.person == p)].mean(0) for p in grid.person[~kept]]
        errors = [
            oracles.relative_error(grid.images[~kept], v) for v in (pictures[~kept], own_means)
        ]
        assert errors[0] < 0.75 * errors[1]
        assert model.score(grid.images[~kept], grid.person[~kept]) > 0.7
        with pytest.raises(ValueError, match=r"pose as one of \[-20"):
            model.synthesize(0, pose=45, light=50)

    @pytest.mark.parametrize(("share", "most"), [(0, 0.15), (0.3, 0.2)])
    def test_missing_side_lights_look_like_the_real_ones(self, data, share, most):
        images = ml.load_images(
            data / "yaleb", (42, 48), pattern="{person}_P00A{light}.pgm", exclude="*Ambient*"
        )
        x, people, lights = images.to_array(), images.labels, images.fields["light"]
        side = (people == people[-1]) & np.isin(lights, ["+070E+00", "-085E-20"])
        kept = ~side & (np.random.default_rng(1).random(len(x)) >= share)
        model = ml.TensorFaces().fit(x[kept], people[kept], {"light": lights[kept]})
        pairs = zip(people[~kept], lights[~kept], strict=True)
        pictures = np.array([model.synthesize(person, light=light) for person, light in pairs])
        assert 0 <= pictures.min() < pictures.max() <= 255
        assert oracles.relative_error(x[~kept], pictures) < most

    def test_factors_come_from_the_pattern_of_an_incomplete_set(self, data, tmp_path):
        images = ml.load_images(
            data / "cmu", pattern="{person}_{pose}_{mood}_{eyes}_2.pgm", size=(32, 30)
        )
        ml.TensorFaces().fit(images).save(tmp_path / "model")
        model = ml.load(tmp_path / "model")
        assert model.core_.shape[1:] == (4, 4, 2, 20)
        match = model.identify(images[[5]])[0]
        assert match.candidates[0]["source_name"] == images.names[5]
        assert match.condition == {"pose": "left", "mood": "neutral", "eyes": "sunglasses"}


class TestSubspaceClassifier:
    @pytest.fixture
    def usps(self, data):
        with h5py.File(data / "usps.h5") as file:
            return [
                (file[f"{part}/data"][:].reshape(-1, 16, 16), file[f"{part}/target"][:])
                for part in ("train", "test")
            ]

    def test_reference_value_on_usps(self, usps):
        error = 1 - ml.SubspaceClassifier(12).fit(*usps[0]).score(*usps[1])
        assert round(100 * error, 2) == 5.48

    def test_gradients_reach_97_per_cent_on_usps(self, usps):
        assert ml.SubspaceClassifier(features="gradients").fit(*usps[0]).score(*usps[1]) >= 0.97

    def test_residuals_equal_the_direct_ones(self, tmp_path):
        x, y = load_digits(return_X_y=True)
        ml.SubspaceClassifier(6).fit(x, y).save(tmp_path / "model")
        residuals = ml.load(tmp_path / "model").residuals(x)
        for digit in range(10):
            basis = oracles.left_vectors(x[y == digit].T, 6)
            expected = np.linalg.norm(x - x @ basis @ basis.T, axis=1) / np.linalg.norm(x, axis=1)
            np.testing.assert_allclose(residuals[:, digit], expected, atol=1e-7)

    @pytest.mark.parametrize("rank", [None, 2, 6])
    def test_tiny_classes_that_are_solved_at_once_get_their_own_bases(self, rng, monkeypatch, rank):
        y = rng.permutation(np.repeat([0, 1, 2, 3], [1, 3, 5, 7]))
        x = rng.standard_normal((len(y), 20))
        at_once = ml.SubspaceClassifier(rank, features="pixels").fit(x, y).bases_
        monkeypatch.setattr("multilinear.recognition.subspace.TINY_SOLVE", 0)
        apart = ml.SubspaceClassifier(rank, features="pixels").fit(x, y).bases_
        np.testing.assert_allclose(at_once, apart, atol=1e-8)

    def test_hosvd_bases_lie_in_the_modes_subspaces(self):
        digits = load_digits()
        model = ml.SubspaceClassifier(8, image_ranks=(6, 5)).fit(
            digits.images[::2], digits.target[::2]
        )
        assert model.score(digits.images[1::2], digits.target[1::2]) > 0.95
        for basis in model.bases_:
            oracles.assert_orthonormal(basis.T)
            assert np.linalg.matrix_rank(oracles.flatten(basis.reshape(8, 8, 8), 2), 1e-9) == 5

    def test_the_rank_is_chosen_on_the_training_data(self, rng):
        planted = rng.standard_normal((6, 4, 10))
        y = np.arange(1200) % 6
        x = np.einsum("nk,nkd->nd", rng.standard_normal((1200, 4)), planted[y])
        assert ml.SubspaceClassifier().fit(x + rng.normal(0, 0.3, x.shape), y).n_components_ == 4


def test_tensorfaces_takes_classes_of_hundreds_of_images(rng):
    y = np.repeat([0, 1, 2], [400, 300, 250])
    x = rng.standard_normal((len(y), 12)) + 20 * np.eye(3, 12)[y]
    assert ml.TensorFaces().fit(x, y).score(x[::9], y[::9]) == 1
