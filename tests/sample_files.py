"""Read other libraries' sample files, and compare each array with what its own reader gives.

Usage: python tests/sample_files.py [FOLDER ...]   (by default, SciPy's and nibabel's samples;
scikit-image keeps its own in `skimage/data`)
"""

import sys
import warnings
from collections import Counter
from pathlib import Path

import h5py
import imagecodecs
import netCDF4
import nibabel
import numpy as np
import scipy.io
import tifffile
from PIL import Image

import multilinear as ml

FOLDERS = [
    Path(scipy.io.__file__).parent / "matlab/tests/data",
    Path(scipy.io.__file__).parent / "tests/data",
    Path(nibabel.__file__).parent / "tests/data",
]
OTHER_VOLUMES = (".mnc", ".mgz", ".rec", ".dcm", ".brik", ".brik.gz")


def numbers_in(name, value):
    """The arrays of real numbers in a MATLAB variable, by our names for them."""
    value = value.toarray() if hasattr(value, "toarray") else value
    if type(value) is np.ndarray and value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from numbers_in(f"{name}.{field}", value[field].item())
    elif type(value) is np.ndarray and value.dtype.kind in "biuf" and value.size:
        yield name, value


def their_arrays(path):
    """By key. A picture's key is None."""
    if path.suffix == ".mat" and scipy.io.matlab.matfile_version(path)[0] == 2:
        with h5py.File(path) as file:
            return {name: file[name][:].T for name in file}
    if path.suffix == ".mat":
        found = scipy.io.loadmat(path, spmatrix=False)
        return dict(p for k, v in found.items() if k[:2] != "__" for p in numbers_in(k, v))
    if path.suffix == ".nc":
        with netCDF4.Dataset(path) as file:
            numeric = {k: v for k, v in file.variables.items() if v.dtype.kind in "iuf" and v.size}
            return {k: v[:].astype(float).filled(np.nan) for k, v in numeric.items() if v.shape}
    if path.suffix in (".npy", ".npz"):
        return dict(np.load(path)) if path.suffix == ".npz" else {path.stem: np.load(path)}
    if path.name.endswith((".nii", ".nii.gz")):
        return {path.name.partition(".")[0]: nibabel.load(path).get_fdata()}
    if path.suffix == ".tif":
        with tifffile.TiffFile(path) as file:
            values, bands = file.asarray(), file.series[0].axes.find("S")
        return {"series0": values, None: np.moveaxis(values, bands, -1)}
    if path.suffix in (".png", ".jpg", ".gif"):
        pixels = imagecodecs.imread(path)
        if path.suffix == ".png" and pixels.shape[2:] == (4,):
            white = Image.new("RGBA", pixels.shape[1::-1], "white")
            pixels = np.asarray(Image.alpha_composite(white, Image.fromarray(pixels)))[..., :3]
        return {None: pixels}
    return {}


def outcome(path):
    """For the whole file: right, different, or refused with a message."""
    try:
        expected = their_arrays(path)
    except Exception:
        expected = {}
    try:
        if not expected:
            ml.hosvd(path)
            return "different", "its own reader gives no real numbers"
        for key, values in expected.items():
            if key is None:
                ours = ml.load_images(path).to_array()
                ours = ours[0] if len(ours) == 1 else ours
            else:
                ours = np.asarray(ml.load_array(path, key, sample_axis=0).data)
            if not np.array_equal(ours, values, equal_nan=True):
                return "different", key
    except ml.MultilinearError as error:
        return "refused" if expected else "refused, with no real numbers to compare", error
    return "right", None


def outcomes(folder):
    kinds = (".mat", ".nc", ".npy", ".npz", ".nii", ".nii.gz", ".tif", ".png", ".jpg", ".gif")
    paths = [p for p in sorted(folder.iterdir()) if p.name.lower().endswith(kinds + OTHER_VOLUMES)]
    with warnings.catch_warnings(action="ignore"):
        return {path.name: outcome(path) for path in paths}


if __name__ == "__main__":
    for folder in map(Path, sys.argv[1:] or FOLDERS):
        found = outcomes(folder)
        for name, (result, detail) in found.items():
            if result != "right":
                print(f"  {name}: {result}: {str(detail).replace(str(folder), '')}")
        print(folder, dict(Counter(result for result, _ in found.values())))
