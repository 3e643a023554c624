"""The bound on every element, holes, metadata and the Zarr codec."""

from contextlib import nullcontext
from pathlib import Path

import netCDF4
import nibabel
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from small_streams import in_streams
from tensorly.datasets import load_indian_pines

import multilinear as ml
from multilinear.codec.waves.chunk import WavesLayout

pytestmark = pytest.mark.usefixtures("command")


def waves(shape, rng, noise=0.02):
    axes = np.ogrid[tuple(slice(length) for length in shape)]
    smooth = np.sin(sum(axis * rng.uniform(0.02, 0.2) for axis in axes))
    return smooth + noise * rng.normal(size=shape)


def largest_gap(x, restored):
    """In Python's own numbers, which neither round whole ones nor overflow."""
    finite = np.isfinite(x)
    pairs = zip(x[finite].tolist(), restored[finite].tolist(), strict=True)
    return max((abs(a - b) for a, b in pairs), default=0)


@pytest.fixture
def sea(rng):
    """Temperatures with a continent in them."""
    values = (285 + 8 * waves((12, 40, 60), rng)).astype(np.float32)
    values[:, np.hypot(*np.ogrid[-15:25, -35:25]) < 14] = np.nan
    coordinates = {
        "time": np.datetime64("2020-01-01", "ns") + np.arange(12) * np.timedelta64(1, "D"),
        "lat": ("lat", np.linspace(-60, 60, 40), {"units": "degrees_north"}),
        "lon": np.arange(60, dtype=np.float32),
        "basin": ("lat", ["Índico", "Atlantic"] * 20),
        "depth": 0.5,
    }
    attributes = {"units": "K", "long_name": "Température", "levels": np.array([1, 2], np.int16)}
    return xr.DataArray(values, coordinates, ("time", "lat", "lon"), "sst", attributes)


@pytest.mark.parametrize("dtype", list("?bBhHiIqQefd"))
@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_no_element_is_beyond_the_bound(dtype, order):
    rng, dtype = np.random.default_rng([ord(dtype), order]), np.dtype(dtype)
    shape = tuple(rng.integers(1, 2 * 5000 ** (1 / order), order))
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo("B" if dtype.kind == "b" else dtype)
    scale = min(10 ** rng.uniform(-2 * (dtype.kind == "f"), 14), float(limits.max) / 4)
    x = (
        (scale * (waves(shape, rng) + 1.5)).astype(dtype)
        if dtype.kind != "b"
        else waves(shape, rng) > 0
    )
    odd = [limits.max, limits.min]
    odd += [np.nan, np.inf, -np.inf, limits.tiny] if dtype.kind == "f" else []
    for value in odd:
        x.flat[rng.integers(x.size, size=rng.integers(4))] = value
    for bound in (0, scale * 10 ** rng.uniform(-7, -2), scale * rng.uniform(0.01, 3)):
        with in_streams() if rng.random() < 0.5 else nullcontext():
            report = ml.compress(
                x, "a.mlz", abs_error=bound, memory=str(rng.choice(["1MB", "1GB"]))
            )
        restored = ml.decompress("a.mlz")
        assert (restored.dtype, restored.shape) == (x.dtype, x.shape)
        assert largest_gap(x, restored) <= bound
        assert restored[~np.isfinite(x)].tobytes() == x[~np.isfinite(x)].tobytes()
        assert report.rmse <= bound * (1 + 1e-9)
        assert bound or report.summary["lossy"] is False


@pytest.mark.parametrize("x", [np.full((5, 6), np.nan), np.zeros(7), np.array([1e-310, 1e308])])
@pytest.mark.parametrize("bound", [0, 1e-320, 1, 1e300])
def test_arrays_with_nothing_to_predict(x, bound):
    ml.compress(x, "a.mlz", abs_error=bound)
    np.testing.assert_allclose(ml.decompress("a.mlz"), x, 0, bound)


@pytest.mark.parametrize(("dtype", "bound"), [("u2", 0), ("f4", 0.01)])
def test_the_bound_survives_another_machine_s_rounding(rng, monkeypatch, dtype, bound):
    x = (3000 + 2000 * waves((30, 60, 70), rng)).astype(dtype)
    ml.compress(x, "a.mlz", abs_error=bound)
    decode = WavesLayout.decode

    def differently(*arguments):
        return decode(*arguments) + 3e-7 * rng.uniform(-1, 1, x.shape)

    monkeypatch.setattr(WavesLayout, "decode", differently)
    assert np.abs(ml.decompress("a.mlz") - x.astype(float)).max() <= bound


@pytest.mark.parametrize(("bound", "sz3"), [(20, 1_334_000), (100, 645_000), (400, 194_000)])
def test_indian_pines_takes_under_four_fifths_of_sz3(bound, sz3):
    x = np.ascontiguousarray(load_indian_pines().tensor, np.float32)
    assert ml.compress(x, "a.mlz", abs_error=bound).bytes <= 0.8 * sz3
    assert np.abs(ml.decompress("a.mlz") - x).max() <= bound


@pytest.mark.parametrize(
    "target", [{"psnr": 45}, {"rmse": 0.1}, {"max_error": 3e-4}, {"abs_error": 0.3}]
)
def test_holes_and_spikes_do_not_spoil_their_neighbours(rng, target):
    whole = 285 + 8 * waves((20, 60, 80), rng, noise=0.05)
    x = np.where(np.hypot(*np.ogrid[-20:40, -45:35]) < 20, np.nan, whole)
    x[3, 2, 1], x[5, 50, 3] = np.inf, 1e30 if "abs_error" in target else -np.inf
    plain, report = (ml.compress(given, "a.mlz", **target) for given in (whole, x))
    restored, seen = ml.decompress("a.mlz"), np.abs(x) < 1e3
    assert np.array_equal(restored[~seen], x[~seen], equal_nan=True)
    assert np.sqrt(np.mean((restored[seen] - x[seen]) ** 2)) == pytest.approx(report.rmse, rel=1e-3)
    assert report.rmse == pytest.approx(plain.rmse, rel=0.15)
    assert report.bytes < 1.05 * plain.bytes


def test_holes_go_with_a_ratio_and_with_ranks(sea):
    assert sea.nbytes / ml.compress(sea, "a.mlz", ratio=10).bytes >= 10
    assert ml.compress(sea, "a.mlz", ranks=(4, 8, 8)).rmse < 1
    assert np.array_equal(np.isnan(ml.decompress("a.mlz")), sea.isnull())


def test_a_masked_array_comes_back_masked(rng):
    x = np.ma.MaskedArray(
        rng.integers(99, size=(5, 7), dtype="i2"), rng.random((5, 7)) < 0.3, fill_value=-9
    )
    ml.compress(x, "a.mlz", abs_error=0)
    assert ml.decompress("a.mlz").tolist() == x.tolist()
    assert ml.decompress("a.mlz").fill_value == -9
    assert ml.decompress("a.mlz", 3).tolist() == x[3].tolist()
    ml.decompress("a.mlz", out="x.npz")
    assert np.array_equal(np.load("x.npz")["mask"], x.mask)
    with pytest.raises(ml.MultilinearError, match="mask"):
        ml.decompress("a.mlz", out="x.npy")


PACKED = {"dtype": "int16", "scale_factor": 0.002, "add_offset": 285.0, "_FillValue": -32768}


@pytest.mark.parametrize("encoding", [{"_FillValue": 1e35}, PACKED, None])
def test_xarray_finds_the_same_mask_coordinates_and_attributes(command, sea, encoding):
    if encoding is None:
        report = ml.compress(sea, "a.mlz", abs_error=0.05).summary
    else:
        sea.to_dataset().assign_attrs(title="Sea").to_netcdf("a.nc", encoding={"sst": encoding})
        report, sea = (
            command.json("compress", "a.nc", "-o", "a.mlz", "--abs-error", 0.05),
            xr.load_dataset("a.nc").sst,
        )
        assert "original" in command.error("decompress", "a.mlz", "-o", "a.nc", "--force")
    command.json("decompress", "a.mlz", "-o", "b.nc")
    restored = xr.load_dataset("b.nc")
    assert (report["dropped"], report["left_out"], report["kept"]) == ([], [], ["metadata"])
    assert restored.attrs == ({"title": "Sea"} if encoding else {})
    assert abs(restored.sst - sea).max() <= 0.05
    xr.testing.assert_identical(
        restored.sst.copy(data=restored.sst.isnull()), sea.copy(data=sea.isnull())
    )
    assert "whole array" in command.error("decompress", "a.mlz", "-o", "c.nc", "--only", "2")


def test_the_golden_archive_with_a_bound():
    golden = Path(__file__).parent / "golden" / "v2-bounded"
    ml.decompress(golden.with_suffix(".mlz"), out="a.nc")
    restored = xr.load_dataarray("a.nc")
    np.testing.assert_allclose(restored, np.load(golden.with_suffix(".npz"))["expected"], 0, 1e-9)
    assert (restored.attrs, restored.x.values.tolist()) == ({"units": "K"}, list(range(20)))


def test_lossy_values_stay_within_a_valid_range(rng):
    with netCDF4.Dataset("a.nc", "w") as file:
        file.createDimension("x", 60)
        file.createDimension("y", 50)
        ice = file.createVariable("ice", "f4", ("x", "y"))
        ice.valid_range = np.array([0, 1], "f4")
        ice[:] = (3 * waves((60, 50), rng)).clip(0, 1)
    ml.compress("a.nc", "a.mlz", 25)
    ml.decompress("a.mlz", out="b.nc")
    with netCDF4.Dataset("b.nc") as file:
        assert not np.ma.is_masked(file["ice"][:])


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_a_nifti_header_returns(rng, kind):
    affine = np.diag([2, 2, 3, 1.0]) + np.eye(4, k=3) * -40
    volume = kind(100 * waves((12, 14, 9), rng), affine, dtype="i2")
    volume.header["descrip"] = b"T1"
    volume.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"patient 7"))
    volume.to_filename("a.nii")
    assert ml.compress("a.nii", "a.mlz", abs_error=0.5).dropped == []
    ml.decompress("a.mlz", out="b.nii.gz")
    before, after = nibabel.load("a.nii"), nibabel.load("b.nii.gz")
    assert (type(after), after.header["descrip"]) == (kind, b"T1")
    assert after.header.extensions == before.header.extensions
    assert np.array_equal(after.affine, affine)
    assert np.abs(after.get_fdata() - before.get_fdata()).max() <= 0.5


@pytest.mark.parametrize("flavour", ["imagej", "ome"])
def test_a_hyperstack_keeps_its_axes(command, rng, flavour):
    stack = (1000 + 900 * waves((4, 3, 2, 20, 30), rng)).astype("u2")
    metadata = {"axes": "TZCYX", "spacing": 0.5}
    tifffile.imwrite("a.tif", stack, resolution=(4, 4), metadata=metadata, **{flavour: True})
    command.json("compress", "a.tif", "-o", "a.mlz", "--abs-error", 0)
    command.json("decompress", "a.mlz", "-o", "b.tif")
    with tifffile.TiffFile("b.tif") as file:
        assert (file.series[0].axes, file.pages[0].resolution) == ("TZCYX", (4, 4))
        assert flavour == "ome" or file.imagej_metadata["spacing"] == 0.5
        assert np.array_equal(file.asarray(), stack)


@pytest.mark.parametrize("name", ["b.nc", "b.nii", "b.tif"])
def test_a_plain_array_can_be_written_in_each_format(rng, name):
    ml.compress(x := waves((3, 8, 9), rng), "a.mlz", abs_error=0)
    ml.decompress("a.mlz", out=name)
    assert np.array_equal(ml.load_array(name).data[:], x)


def test_zarr_and_xarray_use_the_codec_by_its_name(sea):
    codec = {"name": "multilinear", "configuration": {"abs_error": 0.05}}
    encoding = {"serializer": codec, "compressors": None, "chunks": (5, 40, 60)}
    sea.drop_vars("basin").to_zarr("a.zarr", encoding={"sst": encoding}, consolidated=False)
    restored = xr.open_zarr("a.zarr", consolidated=False).sst
    assert np.array_equal(restored.isnull(), sea.isnull())
    assert abs(restored - sea).max() <= 0.05
    assert zarr.open_array("a.zarr/sst").nbytes_stored() < sea.nbytes / 5


def test_writing_a_zarr_chunk_in_parts_does_not_add_up_errors(rng):
    x, codec = (
        waves((12, 20, 30), rng),
        {"name": "multilinear", "configuration": {"abs_error": 0.05}},
    )
    array = zarr.create_array(
        "a.zarr", shape=x.shape, dtype=x.dtype, chunks=x.shape, serializer=codec
    )
    for index, plane in enumerate(x):
        array[index] = plane
    assert np.abs(array[:] - x).max() <= 0.05
