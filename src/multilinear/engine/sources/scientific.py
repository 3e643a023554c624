"""Arrays of h5py, Zarr, netCDF4, xarray and nibabel, with what they declare applied.

None of those libraries is imported here: whoever has one of its objects has imported it.
"""

import base64
import os
import sys
import threading
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from multilinear.engine.arrays import Array
from multilinear.engine.sources.physical import PACKING, LazyArray, Packing
from multilinear.errors import MultilinearError, import_extra

#: The NetCDF library must not be entered by two threads at once.
NETCDF_LOCK = threading.RLock()
#: A volume is read in whole slices along its last axes, of at most this many elements.
LARGEST_SLAB = 1 << 21


def is_from(data: object, library: str, kind: str) -> bool:
    return isinstance(data, getattr(sys.modules.get(library), kind, ()))


def is_scientific(data: object) -> bool:
    """Whether it is such an array, or a list of them."""
    first = data[0] if isinstance(data, list | tuple) and data else data
    return any(is_from(first, *kind) for kind in _ADAPTERS)


def in_physical_units(data: Any) -> Any:
    """`data` with its scale applied and NaN for its fill values, still unread."""
    if isinstance(data, list | tuple) and is_scientific(data):
        return np.array([np.asarray(in_physical_units(part)) for part in data])
    return next((adapt(data) for kind, adapt in _ADAPTERS.items() if is_from(data, *kind)), data)


def marks_holes(data: Any) -> bool:
    """Whether a NaN in `data` is a declared hole, and not an accident."""
    if isinstance(data, list | tuple):
        return is_scientific(data) and any(map(marks_holes, data))
    return is_from(data, "xarray", "DataArray") or isinstance(in_physical_units(data), LazyArray)


def has_metadata(data: Any) -> bool:
    """Whether it has attributes, coordinates or a header, which its values alone do not keep."""
    if isinstance(data, list | tuple):
        return is_scientific(data) and any(map(has_metadata, data))
    if is_from(data, "xarray", "DataArray"):
        return True  # Its dimensions have names.
    return is_scientific(data) and (not hasattr(data, "attrs") or len(data.attrs) > 0)


def _unpacked(array: Any, attributes: Any, filename: str | None) -> Any:
    if (packing := Packing.declared(attributes, array.dtype)) is None:
        return array
    parts = array.shape, array.dtype, packing, array.chunks, array, filename
    return LazyArray(array.__getitem__, *parts)


def _hdf5(dataset: Any) -> Any:
    _require_readable(dataset, ())
    return _unpacked(dataset, dataset.attrs, dataset.file.filename)


def _require_readable(dataset: Any, parents: tuple[Any, ...]) -> None:
    """HDF5 gives zeros for a missing source, and an obscure error for a missing filter."""
    h5py, settings = sys.modules["h5py"], dataset.id.get_create_plist()
    place = f"{dataset.name} in {dataset.file.filename}"
    for code, *_ in map(settings.get_filter, range(settings.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            import_extra("hdf5plugin", "hdf5-filters", f"The compression of {place}")
        if not h5py.h5z.filter_avail(code):
            raise MultilinearError(f"{place} needs HDF5 filter {code}, which is not supported.")
    if not dataset.is_virtual or dataset in parents:
        return
    mappings = range(settings.get_virtual_count())
    sources = {
        (settings.get_virtual_filename(i), settings.get_virtual_dsetname(i)) for i in mappings
    }
    # A name with %b stands for as many files as there are.
    for name, key in sorted(pair for pair in sources if "%b" not in "".join(pair)):
        path = None if name == "." else _virtual_source(name, Path(dataset.file.filename).parent)
        file = dataset.file if name == "." else path and h5py.File(path, "r")
        if not (file and isinstance(file.get(key), h5py.Dataset)):
            raise MultilinearError(
                f"{place} is a virtual dataset, and its source {key} in {name} is missing."
            )
        _require_readable(file[key], (*parents, dataset))


def _virtual_source(name: str, beside: Path) -> Path | None:
    """Where HDF5 looks for it."""
    path = Path(name.replace("%%", "%"))
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(beside))
    folders: list[str | Path] = [*filter(None, prefixes.split(os.pathsep)), beside, "."]
    places = [Path(folder, path.name if path.is_absolute() else path) for folder in folders]
    return next(filter(Path.is_file, [path, *places] if path.is_absolute() else places), None)


def _zarr(array: Any) -> Any:
    attributes, root = dict(array.attrs), getattr(array.store, "root", None)
    # These are the ways in which xarray declares a fill value in Zarr 2 and in Zarr 3.
    if "_ARRAY_DIMENSIONS" in attributes and array.metadata.zarr_format == 2:
        attributes.setdefault("_FillValue", array.metadata.fill_value)
    elif isinstance(fill := attributes.get("_FillValue"), str) and fill[11:] == "=":
        attributes["_FillValue"] = np.frombuffer(base64.b64decode(fill), "<f8")
    return _unpacked(array, attributes, root and str(root))


def _netcdf(variable: Any) -> Any:
    if not isinstance(dtype := variable.datatype, np.dtype) or dtype.kind not in "iuf":
        return variable

    def read(key: Any) -> Array:
        with NETCDF_LOCK:
            theirs = variable.mask, variable.scale
            variable.set_auto_maskandscale(False)
            try:
                return np.asarray(variable[key])
            finally:
                variable.set_auto_mask(theirs[0])
                variable.set_auto_scale(theirs[1])

    with NETCDF_LOCK:
        attributes, chunks = dict(variable.__dict__), variable.chunking()
        # Whatever was never written holds the type's default fill value. Bytes have none.
        if dtype.itemsize > 1:
            attributes.setdefault("_FillValue", variable.get_fill_value())
        shape, filename = variable.shape, variable.group().filepath()
    chunks = tuple(chunks) if isinstance(chunks, list) else None
    packing = Packing.declared(attributes, dtype)
    return LazyArray(read, shape, dtype, packing, chunks, variable, filename)


def _xarray(array: Any) -> Any:
    # What xarray has applied is gone from the attributes, except a range, which then misleads.
    packing = Packing.declared({k: v for k, v in array.attrs.items() if k in PACKING}, array.dtype)
    if array.chunks is not None:
        lazy = array.data
        return lazy if packing is None else lazy.map_blocks(packing.unpacked, dtype=packing.dtype)
    preferred, variable = array.encoding.get("preferred_chunks") or {}, array.variable
    sizes = tuple(preferred.get(name, 1) for name in array.dims)
    chunks = sizes if preferred and all(isinstance(size, int) for size in sizes) else None
    parts = array.shape, array.dtype, packing, chunks, array, array.encoding.get("source")
    return LazyArray(lambda key: variable[key].values, *parts)


def _several_variables(dataset: Any) -> Any:
    names = ", ".join(map(str, getattr(dataset, "data_vars", dataset.variables)))
    raise MultilinearError(f"Give one of the dataset's variables, which are: {names}.")


def _nibabel(image: Any) -> Any:
    proxy = getattr(image, "dataobj", image)
    shape = tuple(map(int, proxy.shape))
    # The first axis changes fastest in the file, and a compressed one is best read in order.
    chunks = tuple(
        n if prod(shape[: axis + 1]) <= LARGEST_SLAB and axis < len(shape) - 1 else 1
        for axis, n in enumerate(shape)
    )
    dtype, name = proxy[(slice(1),) * len(shape)].dtype, getattr(proxy, "file_like", None)
    filename = name if isinstance(name, str) else None
    return LazyArray(proxy.__getitem__, shape, dtype, None, chunks, image, filename)


#: By module and class.
_ADAPTERS = {
    ("h5py", "Dataset"): _hdf5,
    ("zarr", "Array"): _zarr,
    ("netCDF4", "Variable"): _netcdf,
    ("netCDF4", "Dataset"): _several_variables,
    ("xarray", "DataArray"): _xarray,
    ("xarray", "Dataset"): _several_variables,
    ("nibabel.dataobj_images", "DataobjImage"): _nibabel,
    ("nibabel.arrayproxy", "ArrayProxy"): _nibabel,
}
