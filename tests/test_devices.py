"""The array API path: PyTorch on the CPU, array-api-strict, and CUDA where there is one."""

import array_api_strict as strict
import numpy as np
import pytest

import multilinear as ml
from multilinear.engine.arrays import to_host
from multilinear.engine.sources import device as device_module


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["cpu", "cuda"])
def where(request, torch):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no CUDA GPU")
    return torch.device(request.param)


def test_results_stay_on_the_device(faces):
    x = strict.asarray(faces.images, device=strict.Device("device1"))
    for estimator in (ml.CSA((4, 3)), ml.PCA(3), ml.MPCA((4, 3), n_components=2)):
        features = estimator.fit(x).transform(x)
        assert features.device == estimator.inverse_transform(features).device == x.device


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int16", "uint16", "int64", "bfloat16", "float64"]
)
def test_every_dtype(torch, where, faces, dtype):
    x = torch.asarray(faces.images // 128 if dtype == "bool" else faces.images, device=where)
    x = x.to(getattr(torch, dtype))
    x.requires_grad = x.is_floating_point()
    y = torch.asarray(faces.person, device=where)
    for estimator in (ml.CSA((4, 3), center=True, tol=1e-9), ml.LDA(2)):
        found = estimator.fit(x, y).transform(x)
        expected = estimator.fit(to_host(x), faces.person).transform(to_host(x))
        assert found.device == x.device
        np.testing.assert_allclose(to_host(found), expected, atol=2e-3 * np.abs(expected).max())


@pytest.mark.parametrize("memory", ["1MB", "1GB"])
def test_host_bytes_are_streamed_as_bytes(where, faces, monkeypatch, memory):
    sent, uploader = [], device_module._uploader

    def watched(backend):
        upload = uploader(backend)
        return lambda part: sent.append(part.dtype) or upload(part)

    monkeypatch.setattr(device_module, "_uploader", watched)
    x = np.tile(faces.images, (6, 1, 1))[:, ::-1]
    expected, found = (
        ml.CSA((5, 4), tol=1e-9, device=d, memory=memory).fit(x) for d in (None, where)
    )
    assert found.relative_error_ == pytest.approx(expected.relative_error_, rel=1e-5)
    np.testing.assert_allclose(found.transform(x), expected.transform(x), atol=2)
    assert set(sent) == {np.dtype(np.uint8)}


def test_the_program_s_coarse_products_are_neither_changed_nor_used(torch, where, faces):
    x, expected = torch.asarray(faces.images, device=where), ml.PCA(20).fit(faces.images)
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(where.type, torch.bfloat16):
            found = ml.PCA(20).fit(x)
            features = found.transform(x)
            assert torch.is_autocast_enabled(where.type)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision(before)
    np.testing.assert_allclose(found.explained_variance_, expected.explained_variance_, rtol=1e-4)
    assert features.dtype == torch.float32
    np.testing.assert_allclose(to_host(features), found.transform(faces.images), atol=0.01)


def test_a_nan_is_placed(torch, where):
    x = torch.ones((5, 4, 3), device=where)
    x[3, 2, 1] = torch.nan
    with pytest.raises(ml.MultilinearError, match=r"NaN at position \(3, 2, 1\)"):
        ml.CSA().fit(x)


def test_the_device_option(torch, command, colour_folder):
    fit = ["fit", colour_folder[0], "--ranks", 4, 4, 2, "--force", "-o", "m"]
    expected = command.json(*fit)["rmse"]
    assert command.json(*fit, "--device", "cpu:0")["rmse"] == pytest.approx(expected, rel=1e-4)
    assert ml.load("m").device is None
    assert "'cuda:99' cannot be used" in command.error(*fit, "--device", "cuda:99")
    assert "'gpu' cannot be used" in command.error(*fit, "--device", "gpu")


def test_cupy_arrays_stay_on_the_gpu(faces):
    cupy = pytest.importorskip("cupy")
    x = cupy.asarray(faces.images)
    features = ml.PCA(4).fit_transform(x)
    assert isinstance(features, cupy.ndarray)
    np.testing.assert_allclose(features.get(), ml.PCA(4).fit_transform(faces.images), atol=1)
