"""Declared fill values and scales, in every format and object that has them; and other arrays."""

import gzip
import struct
import subprocess
import sys
import tracemalloc
from pathlib import Path

import dask.array as da
import h5py
import hdf5plugin
import netCDF4
import nibabel
import numpy as np
import pandas as pd
import pytest
import sample_files
import xarray as xr
import zarr
from scipy import sparse
from scipy.io import savemat
from test_array_files import save_v73

import multilinear as ml

pytestmark = pytest.mark.usefixtures("command")

RNG = np.random.default_rng(0)
CODES = np.einsum("i,j,k", *(np.arange(n) + 5 for n in (12, 8, 6))).astype("i2")
CODES += RNG.integers(-9, 10, CODES.shape, "i2")
HOLES = RNG.random(CODES.shape) < 0.1
KELVIN = 270 + CODES / 100
HOLED = np.where(HOLES, np.nan, KELVIN)
PACKED = np.where(HOLES, -32768, CODES).astype("i2")
SCALE = {"scale_factor": 0.01, "add_offset": 270.0}


def save_packed(name):
    if name.endswith(".h5"):
        with h5py.File(name, "w") as file:
            file.create_dataset("t", data=PACKED).attrs.update(SCALE | {"missing_value": -32768})
        return name
    field = xr.DataArray(HOLED, dims=("time", "y", "x"), name="t")
    field = field.assign_coords(lat=(("y", "x"), np.ones((8, 6))), time=np.arange(12))
    field.encoding = SCALE | {"dtype": "i2", "_FillValue": -32768}
    if name.endswith(".nc"):
        field.to_netcdf(name, format="NETCDF3_CLASSIC" if "3" in name else "NETCDF4")
    else:
        field.drop_vars("lat").to_zarr(name, zarr_format=int(name[1]), consolidated=False)
    return name


SOURCES = {
    **{
        name: lambda n=name: save_packed(n)
        for name in ("a.h5", "v3.nc", "v4.nc", "v2.zarr", "v3.zarr")
    },
    "data": lambda: ml.load_array(save_packed("a.h5")).data,
    "h5py": lambda: h5py.File(save_packed("a.h5"))["t"],
    "zarr": lambda: zarr.open(save_packed("v3.zarr"))["t"],
    "netCDF4": lambda: netCDF4.Dataset(save_packed("v4.nc"))["t"],
    "xarray": lambda: xr.DataArray(HOLED),
    "packed xarray": lambda: xr.DataArray(PACKED, attrs=SCALE | {"_FillValue": -32768}),
    "chunked xarray": lambda: xr.DataArray(HOLED).chunk(6),
    "list of xarray": lambda: list(xr.DataArray(HOLED)),
    "nibabel": lambda: nibabel.Nifti1Image(HOLED, np.eye(4)),
    "masked Dask": lambda: da.from_array(np.ma.masked_invalid(HOLED)),
}


@pytest.fixture(scope="module")
def completed():
    return ml.tucker(KELVIN, 2, mask=~HOLES).to_array()


@pytest.mark.parametrize("kind", SOURCES)
def test_tucker_takes_the_holes_and_the_others_name_it(kind, completed):
    source = SOURCES[kind]()
    np.testing.assert_allclose(ml.tucker(source, 2).to_array(), completed, atol=0.02)
    for job in (ml.CSA().fit, ml.PCA(2).fit, ml.hosvd):
        with pytest.raises(ml.MultilinearError, match="tucker"):
            job(source)


@pytest.mark.parametrize("name", [name for name in SOURCES if "." in name])
def test_files_give_physical_values(command, name):
    np.testing.assert_allclose(ml.load_array(save_packed(name)).data[:], HOLED)
    np.testing.assert_allclose(ml.load_array(name, sample_axis=2).data, np.moveaxis(HOLED, 2, 0))
    assert command.json("decompose", name, "-o", "m", "--ranks", 2, 2, 2)["relative_error"] < 1e-3


def test_a_mask_joins_the_declared_holes_and_a_stray_nan_is_no_hole():
    mask = np.arange(6) != 2
    found = ml.tucker(xr.DataArray(HOLED), 1, mask=mask).to_array()
    np.testing.assert_allclose(found, ml.tucker(KELVIN, 1, mask=mask & ~HOLES).to_array())
    with pytest.raises(ml.MultilinearError, match="NaN at position"):
        ml.tucker(HOLED, 1)


@pytest.mark.parametrize(
    ("dtype", "attributes", "stored"),
    [
        ("f4", {"missing_value": np.float32(1e35)}, [1, 1e35]),
        ("f8", {}, [1, netCDF4.default_fillvals["f8"]]),
        ("i2", {"valid_range": np.array([0, 9], "i2"), "scale_factor": 0.5}, [9, 10]),
        ("i2", {"missing_value": np.array([7, 8], "i2"), "add_offset": 1e9}, [1, 8]),
        ("i1", {"_Unsigned": "true", "missing_value": np.int8(-1)}, [-2, -1]),
    ],
)
def test_the_conventions_as_netcdf4_applies_them(dtype, attributes, stored):
    with netCDF4.Dataset("a.nc", "w") as file:
        variable = file.createVariable("v", dtype, [file.createDimension("n", 2)])
        variable[:] = stored
        variable.setncatts(attributes)
    with netCDF4.Dataset("a.nc") as file:
        expected = file["v"][:].astype(float).filled(np.nan)
        assert np.isnan(expected).tolist() == [False, True]
        np.testing.assert_array_equal(ml.unfold(file["v"], 0)[:, 0], expected)
        assert np.ma.is_masked(file["v"][:])
    np.testing.assert_array_equal(ml.load_array("a.nc").data[:], expected)


@pytest.mark.parametrize("version", [2, 3])
def test_a_floating_point_fill_value_in_zarr(version):
    field = xr.DataArray(HOLED.astype("f4"), name="t")
    field.encoding = {"_FillValue": 1e35}
    field.to_zarr("a.zarr", zarr_format=version, consolidated=False)
    np.testing.assert_array_equal(ml.load_array("a.zarr").data[:], field)


def test_a_truncated_classic_file_is_refused(command):
    Path("v3.nc").write_bytes(Path(save_packed("v3.nc")).read_bytes()[:-8])
    assert "truncated" in command.error("decompose", "v3.nc", "-o", "m")


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_nifti(command, name):
    nibabel.save(nibabel.Nifti1Image(KELVIN, np.eye(4), dtype="i2"), name)
    assert np.array_equal(ml.load_array(name).data, nibabel.load(name).get_fdata())
    assert command.json("fit", name, "-o", "m", "--sample-axis", -1)["n_samples"] == 6
    Path(name).write_bytes(Path(name).read_bytes()[:-100])
    assert name in command.error("fit", name, "-o", "n")


@pytest.mark.parametrize("library", ["netCDF4", "xarray", "nibabel"])
def test_objects_stream_within_the_budget(library):
    values = RNG.random((160, 160, 160), np.float32)
    xr.DataArray(values, name="v").to_netcdf("a.nc")
    nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), "a.nii")
    with netCDF4.Dataset("a.nc") as file, xr.open_dataarray("a.nc") as array:
        source = {"netCDF4": file["v"], "xarray": array, "nibabel": nibabel.load("a.nii")}[library]
        csa = ml.CSA((1, 1), memory="8MB")
        expected = csa.fit(values).relative_error_
        tracemalloc.start()
        found, peak = csa.fit(source).relative_error_, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert found == pytest.approx(expected, rel=1e-4)
    assert peak < 8e6 < values.nbytes / 2


def test_workers_apply_what_a_file_declares(client):
    lazy = ml.load_array(save_packed("v4.nc")).to_dask()
    np.testing.assert_allclose(lazy.compute(), HOLED)


@pytest.mark.parametrize("folder", sample_files.FOLDERS, ids=["MATLAB", "NetCDF", "NIfTI"])
def test_other_libraries_samples_are_read_as_they_read_them(folder):
    if not folder.is_dir():
        pytest.skip("this build has no sample files")
    results = {result for result, _ in sample_files.outcomes(folder).values()}
    assert results - {"refused, with no real numbers to compare"} == {"right"}


class TestChunkedFiles:
    def test_filters_load_on_demand(self):
        with h5py.File("a.h5", "w") as file:
            file.create_dataset("a", data=CODES, **hdf5plugin.Blosc())
            file.create_dataset("b", data=CODES, **hdf5plugin.Bitshuffle())
        script = (
            "import multilinear as ml\nfor k in 'ab': print(ml.load_array('a.h5', k).data[:].sum())"
        )
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
        assert done.stdout.split() == [str(CODES.sum())] * 2

    def test_a_virtual_dataset_needs_its_sources(self, command):
        Path("sub").mkdir()
        layout = h5py.VirtualLayout(CODES.shape, CODES.dtype)
        for half in range(2):
            with h5py.File(f"sub/part{half}.h5", "w") as file:
                file["x"] = CODES[half::2]
            layout[half::2] = h5py.VirtualSource(f"part{half}.h5", "x", CODES[::2].shape)
        with h5py.File("sub/all.h5", "w") as file:
            file.create_virtual_dataset("x", layout)
        assert np.array_equal(ml.load_array("sub/all.h5").data[:], CODES)
        Path("sub/part1.h5").unlink()
        assert "part1.h5 is missing" in command.error("fit", "sub/all.h5", "-o", "m")
        with h5py.File("sub/all.h5") as file, pytest.raises(ml.MultilinearError, match="part1"):
            ml.hosvd(file["x"])

    @pytest.mark.parametrize("compressors", ["auto", None])
    def test_a_damaged_zarr_chunk_is_named(self, command, compressors):
        zarr.create_array("a.zarr", data=CODES, chunks=(4, 4, 6), compressors=compressors)
        Path("a.zarr/c/2/1/0").write_bytes(b"broken")
        assert "a.zarr/c/2/1/0 is damaged" in command.error("fit", "a.zarr", "-o", "m")


def test_matlab_7_3_is_read_as_version_7_is():
    matrix = sparse.csc_array(np.where(HOLES[0], KELVIN[0], 0))
    dense = {"flags": HOLES, "db": {"flags": HOLES[0], "inner": {"codes": CODES}}}
    sparse_ones = {
        "m": matrix,
        "pattern": matrix > 0,
        "db/m": matrix,
        "zeros": sparse.csc_array((3, 4)),
    }
    savemat(
        "v7.mat",
        {
            **dense,
            **{k: v for k, v in sparse_ones.items() if "/" not in k},
            "db": dense["db"] | {"m": matrix},
        },
    )
    save_v73("v73.mat", dense)
    with h5py.File("v73.mat", "a") as file:
        for name in ("flags", "db/flags"):
            values = file.pop(name)[:].astype("u1")
            file.create_dataset(name, data=values).attrs["MATLAB_class"] = np.bytes_("logical")
        for name, value in sparse_ones.items():
            group, is_logical = file.create_group(name), value.dtype == bool
            kind = np.bytes_("logical" if is_logical else "double")
            group.attrs.update(MATLAB_class=kind, MATLAB_sparse=np.uint64(value.shape[0]))
            group["jc"] = value.indptr.astype("u8")
            if value.nnz:
                group["ir"] = value.indices.astype("u8")
                group["data"] = value.data.astype("u1" if is_logical else "f8")
    expected = {"flags": HOLES, "db.flags": HOLES[0], "db.inner.codes": CODES}
    expected |= {name.replace("/", "."): value.toarray() for name, value in sparse_ones.items()}
    for key, values in expected.items():
        for name in ("v7.mat", "v73.mat"):
            found = ml.load_array(name, key, sample_axis=0).data
            np.testing.assert_array_equal(found, values, strict=True)


FACES = ml.make_faces(people=4, poses=2, lights=2, size=(12, 12), colour=True)
X, Y = FACES.images[..., 1], FACES.person


@pytest.mark.parametrize(("suffix", "packed"), [("", bytes), (".gz", gzip.compress)])
def test_idx(command, suffix, packed):
    images, labels = (f"t10k-{name}-ubyte{suffix}" for name in ("images-idx3", "labels-idx1"))
    content = struct.pack(">4I", 0x803, *X.shape) + X.tobytes()
    Path(images).write_bytes(packed(content))
    Path(labels).write_bytes(packed(struct.pack(">2I", 0x801, len(Y)) + Y.astype("u1").tobytes()))
    for file in (ml.load_array(images), ml.load_array(images, labels=labels)):
        assert np.array_equal(file.data, X)
        assert np.array_equal(file.labels, Y)
    Path(images).write_bytes(packed(content[:-1]))
    assert images in command.error("fit", images, "-o", "m")


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)], ids=["interleaved", "planes"])
def test_rows_of_colour_in_either_layout(command, axes):
    np.save("a.npy", FACES.images.transpose(axes).reshape(len(X), -1))
    assert np.array_equal(ml.load_array("a.npy", shape=(12, 12, 3)).data, FACES.images)
    report = command.json("fit", "a.npy", "-o", "m", "--shape", "12x12x3")
    assert ("plane" in report.get("layout", "")) == (axes[1] == 3)


class TestTablesOfPixels:
    FLAT = pd.DataFrame(X.reshape(len(X), -1))
    NAMED = FLAT.add_prefix("pixel").assign(label=Y)

    @pytest.mark.parametrize(
        ("table", "options"),
        [
            (NAMED, {}),
            (NAMED.iloc[:, ::-1].assign(weight=0.5), {"sep": ";", "index": False}),
            (NAMED.astype(float), {"sep": ";", "decimal": ",", "encoding": "utf-8-sig"}),
            (FLAT.assign(Class=Y), {"sep": "\t", "lineterminator": "\r\n"}),
            (FLAT.assign(y=Y), {"header": False, "index": False}),
            (FLAT.set_index(Y), {"header": False, "sep": " "}),
            (
                pd.DataFrame(
                    {"emotion": Y, "pixels": FLAT.astype(str).agg(" ".join, axis=1), "use": "a"}
                ),
                {},
            ),
        ],
    )
    def test_as_programs_write_them(self, table, options):
        table.to_csv("a.csv", **options)
        file = ml.load_array("a.csv", shape=(12, 12))
        np.testing.assert_array_equal(file.data, X, strict=True)
        assert np.array_equal(file.labels, Y)
        assert ml.load_array("a.csv").data.shape == (len(X), 144)

    def test_numbered_headings_titles_and_no_headings(self):
        for title, header in [("", True), ("", False), ("Faces, 2024\nVersion,2\n\n", True)]:
            Path("a.csv").write_text(title + self.FLAT.to_csv(header=header, index=False))
            assert np.array_equal(ml.load_array("a.csv").data, self.FLAT)

    def test_a_coordinate_is_no_label(self):
        Path("a.csv").write_text("x,y,z\n5,7,1\n9,7,2\n")
        assert ml.load_array("a.csv").data.tolist() == [[5, 7, 1], [9, 7, 2]]

    def test_an_unclear_column_of_labels_is_asked_for(self):
        self.FLAT.assign(y=np.arange(len(X))).to_csv("a.csv", header=False, index=False)
        with pytest.raises(ml.MultilinearError, match="`labels='last'`"):
            ml.load_array("a.csv", shape=(12, 12))
        assert np.array_equal(ml.load_array("a.csv", labels="last", shape=(12, 12)).data, X)

    @pytest.mark.parametrize(
        ("row", "cause"),
        [
            ("1,#DIV/0!,3", "Line 3 .* '#DIV/0!' in column 2"),
            ("1,3", "Line 3 .* 2 columns, not 3"),
            ("1,2,3,4", "Line 3 .* 4 columns, not 3"),
            ('1,"1,234",3', "line 3 .* decimals or thousands"),
            ("1,,3", r"NaN at position \(1, 1\).*tucker"),
        ],
    )
    def test_a_bad_row_is_named(self, row, cause):
        Path("a.csv").write_text(f"a,b,c\n5,7,1\n{row}\n9,2,2\n8,0,3\n")
        with pytest.raises(ml.MultilinearError, match=cause):
            ml.PCA(1).fit("a.csv")
