"""Write a restored array as NetCDF, NIfTI or TIFF, with the metadata that it came with."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from multilinear.codec.metadata import Attributes, Metadata, NetCDF, Nifti, Tiff, Variable
from multilinear.engine.arrays import SINGLE, Array
from multilinear.engine.blocks import tiles
from multilinear.engine.memory import release_pages
from multilinear.engine.sources.scientific import NETCDF_LOCK
from multilinear.errors import import_extra

#: Elements written at a time.
SLAB = 1 << 21


def _write_netcdf(path: Path, array: Array, metadata: Metadata | None) -> None:
    netcdf = import_extra("netCDF4", "netcdf", "Writing NetCDF")
    if not isinstance(metadata, NetCDF):
        dimensions = tuple(f"dim_{axis}" for axis in range(array.ndim))
        metadata = NetCDF(Variable("data", dimensions, {}), [], {})

    def created(variable: Variable, values: Array) -> Any:
        for name, length in zip(variable.dimensions, values.shape, strict=True):
            if name not in root.dimensions:
                root.createDimension(name, length)
        attributes = _plain(variable.attributes)
        dtype = str if values.dtype.kind == "U" else _storable(values.dtype).newbyteorder("=")
        fill = attributes.pop("_FillValue", None)
        if fill is None and variable.values is None and values.dtype.kind == "f":
            fill = np.nan
        new = root.createVariable(variable.name, dtype, variable.dimensions, fill_value=fill)
        new.setncatts(attributes)
        new.set_auto_maskandscale(False)
        new.set_auto_chartostring(False)
        return new

    with NETCDF_LOCK, netcdf.Dataset(path.resolve(), "w") as root:
        root.setncatts(_plain(metadata.attributes))
        main = created(metadata.variable, array)
        for variable in metadata.describing:
            values = np.zeros(()) if variable.values is None else variable.values.to_array()
            created(variable, values)[...] = values
        for tile in tiles(array.shape, (), SLAB):
            values = array[tile].astype(main.dtype)
            if values.dtype.kind == "f":
                values[np.isnan(values)] = main._FillValue
            main[tile] = values
            release_pages(array)


def _plain(attributes: Attributes) -> dict[str, Any]:
    arrays = {k: v if isinstance(v, str) else v.to_array() for k, v in attributes.items()}
    return {
        k: v if isinstance(v, str) or v.dtype.kind in "iuf" else v.tolist()
        for k, v in arrays.items()
    }


def _storable(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.uint8) if dtype.kind == "b" else SINGLE if dtype == np.float16 else dtype


def _write_nifti(path: Path, array: Array, metadata: Metadata | None) -> None:
    nibabel = import_extra("nibabel", "nifti", "Writing NIfTI")
    kind, header, dtype = nibabel.Nifti1Image, None, _storable(array.dtype)
    if isinstance(metadata, Nifti):
        kind = nibabel.Nifti2Image if metadata.version == 2 else kind
        header = kind.header_class.from_fileobj(io.BytesIO(metadata.header))
    # The values are in physical units, and scaling them into whole numbers would add to the error.
    kind(array.astype(dtype, copy=False), None, header, dtype=dtype).to_filename(path)


def _write_tiff(path: Path, array: Array, metadata: Metadata | None) -> None:
    from tifffile import imwrite

    options: dict[str, Any] = {}
    if isinstance(metadata, Tiff):
        options = {"resolution": metadata.resolution, "resolutionunit": metadata.resolution_unit}
        options["metadata"] = {**(metadata.imagej or {}), "axes": metadata.axes}
        options["imagej"] = metadata.imagej is not None
        options["ome"] = not options["imagej"] and set(metadata.axes) <= set("TZCYXS")
        options["ome"] &= array.dtype.name not in ("int64", "uint64", "float16")
    is_colour = (
        array.shape[2:][-1:] == (3,) and options.get("metadata", {}).get("axes", "S")[-1] == "S"
    )
    imwrite(path, array, photometric="rgb" if is_colour else "minisblack", **options)


Writer = Callable[[Path, Array, Metadata | None], None]
#: By the ending of a name.
WRITERS: dict[str, Writer] = {
    ".nc": _write_netcdf,
    ".nii": _write_nifti,
    ".nii.gz": _write_nifti,
    ".tif": _write_tiff,
    ".tiff": _write_tiff,
}


def writer_for(path: Path) -> Writer | None:
    return next((WRITERS[end] for end in WRITERS if path.name.lower().endswith(end)), None)


def is_array_output(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz") or writer_for(path) is not None
