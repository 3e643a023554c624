import numpy as np
import pytest
from scipy.ndimage import correlate
from sklearn.pipeline import make_pipeline

import multilinear as ml
from multilinear.subspaces import gabor


def direct_magnitude(image, scale, orientation, orientations):
    wavelength, angle = 4 * 2 ** (scale / 2), np.pi * orientation / orientations
    sigma = wavelength / 2
    y, x = np.mgrid[(slice(-int(4 * sigma), int(4 * sigma) + 1),) * 2]
    envelope = np.exp(-(x**2 + y**2) / (2 * sigma**2))
    envelope /= envelope.sum()
    kernel = envelope * np.exp(2j * np.pi / wavelength * (x * np.cos(angle) + y * np.sin(angle)))
    kernel -= kernel.sum() * envelope
    return np.hypot(correlate(image, kernel.real), correlate(image, kernel.imag))


@pytest.mark.parametrize(("scales", "orientations"), [(5, 8), (2, 3)])
def test_equals_direct_two_dimensional_filtering(rng, scales, orientations):
    images = rng.random((2, 40, 36))
    found = ml.GaborTensor(scales, orientations).fit_transform(images)
    assert found.shape == (2, 40, 36, scales * orientations)
    for index in range(scales * orientations):
        expected = direct_magnitude(images[1], *divmod(index, orientations), orientations)
        np.testing.assert_allclose(found[1, ..., index], expected, atol=1e-9)


def test_a_step_keeps_the_middle_of_each_cell(rng):
    images = rng.random((1, 21, 15))
    expected = ml.GaborTensor().fit_transform(images)[:, 1::3, 1::3]
    np.testing.assert_allclose(ml.GaborTensor(step=3).fit_transform(images), expected, atol=1e-9)


def test_feeds_csa_from_a_colour_folder_and_survives_a_reload(colour_folder, tmp_path):
    images = ml.load_images(colour_folder[0])
    pipeline = make_pipeline(ml.GaborTensor(step=2), ml.CSA((4, 4, 6), tol=0.01))
    assert pipeline.fit_transform(images).shape == (12, 96)
    pipeline[0].save(tmp_path / "gabor")
    assert np.array_equal(
        ml.load(tmp_path / "gabor").transform(images), pipeline[0].transform(images)
    )


@pytest.mark.parametrize("step", [1, 3])
def test_banded_products_equal_whole_ones(rng, monkeypatch, step):
    x = rng.random((2, 210, 333))
    banded = ml.GaborTensor(step=step).fit_transform(x)
    monkeypatch.setattr(gabor, "_scale", gabor._scale.__wrapped__)
    monkeypatch.setattr(gabor, "LONG_SIDE", 1000)
    np.testing.assert_allclose(banded, ml.GaborTensor(step=step).fit_transform(x), atol=1e-12)
