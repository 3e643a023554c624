"""What a scientific file says about its array, in a form that an archive can hold."""

import io
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from multilinear.engine.arrays import Array, Shape
from multilinear.engine.sources.physical import PACKING, VALID_RANGE, LazyArray, Packing
from multilinear.engine.sources.scientific import NETCDF_LOCK, is_from
from multilinear.io.arrays.scientific_files import DESCRIBING
from multilinear.io.dataset import Dataset


@dataclass(frozen=True)
class Values:
    """A small array of numbers or of text."""

    dtype: str
    shape: Shape
    content: bytes

    @classmethod
    def of(cls, values: Any) -> "Values":
        array = np.asarray(values)
        array = array.astype(np.int8) if array.dtype == bool else array
        array = array if array.dtype.kind in "iufSU" else np.array(array.tolist(), str)
        array = array.astype(array.dtype.newbyteorder("<"))
        return cls(array.dtype.str, array.shape, array.tobytes())

    def to_array(self) -> Array:
        array = np.frombuffer(self.content, np.dtype(self.dtype)).reshape(self.shape)
        if array.dtype.kind not in "iufSU":
            raise ValueError("its metadata is neither numbers nor text")
        if (
            array.dtype.kind == "U"
            and np.frombuffer(self.content, "<u4").max(initial=0) > sys.maxunicode
        ):
            raise ValueError("its metadata is not text")
        return array


Attributes = dict[str, str | Values]


@dataclass(frozen=True)
class Variable:
    name: str
    dimensions: tuple[str, ...]
    attributes: Attributes
    #: As stored. None for the variable whose values the archive holds.
    values: Values | None = None


class NetCDF(msgspec.Struct, tag=True, frozen=True):
    variable: Variable
    #: Its coordinates, their bounds and its grid mapping.
    describing: list[Variable]
    attributes: Attributes


class Nifti(msgspec.Struct, tag=True, frozen=True):
    #: With its extensions.
    header: bytes
    version: int


class Tiff(msgspec.Struct, tag=True, frozen=True):
    axes: str
    #: ImageJ's single values, such as the spacing and the unit; None for another kind of TIFF.
    imagej: dict[str, bool | int | float | str] | None
    resolution: tuple[float, float]
    resolution_unit: int


Metadata = NetCDF | Nifti | Tiff


def metadata_of(data: Dataset) -> tuple[Metadata | None, bool]:
    """The metadata of an array that is taken as it is stored, and whether that is all of it."""
    array, file = data.data, data.file
    if file is not None:
        if file.has_sample_axis:
            return None, False
        if file.path.suffix.lower() in (".tif", ".tiff"):
            return _of_tiff(file.path, int(file.key.removeprefix("series")))
        array = file.data
    array = array.stored if isinstance(array, LazyArray) else array
    if is_from(array, "xarray", "DataArray"):
        return _of_xarray(array), True
    if is_from(array, "netCDF4", "Variable"):
        with NETCDF_LOCK:
            return _of_netcdf(array), True
    if is_from(getattr(array, "header", None), "nibabel", "Nifti1Header"):
        header = array.header.copy()
        header.set_data_offset(0)
        header.write_to(stream := io.BytesIO())
        return Nifti(stream.getvalue(), 1 + is_from(header, "nibabel", "Nifti2Header")), True
    return None, False


def _attributes(given: Mapping[Any, Any]) -> Attributes:
    return {str(k): str(v) if isinstance(v, str) else Values.of(v) for k, v in given.items()}


def _in_physical_units(attributes: Mapping[str, Any], stored: Any) -> Attributes:
    """The attributes that still hold once the scale has been applied."""
    kept = dict(attributes)
    packing = Packing.declared(attributes, np.dtype(stored))
    if packing and ((packing.scale, packing.offset) != (1, 0) or packing.codes != packing.stored):
        kept = {key: value for key, value in kept.items() if key not in PACKING + VALID_RANGE}
        ends = np.sort(np.array(packing.valid) * (packing.scale or 1) + packing.offset)
        limits = zip(VALID_RANGE[1:], ends.astype(packing.dtype), (-np.inf, np.inf), strict=True)
        kept |= {
            key: np.nextafter(end, end.dtype.type(away))
            for key, end, away in limits
            if np.isfinite(end)
        }
    return _attributes(kept)


def _of_netcdf(variable: Any) -> NetCDF:
    groups = [variable.group()]
    while groups[-1].parent is not None:
        groups.append(groups[-1].parent)
    known = {name: v for group in groups[::-1] for name, v in group.variables.items()}
    found = [variable]
    for one in found:
        words = " ".join(str(one.__dict__.get(key, "")) for key in DESCRIBING).replace(":", " ")
        named = (known.get(name) for name in dict.fromkeys([*one.dimensions, *words.split()]))
        found += [other for other in named if other is not None and other not in found]

    def as_stored(one: Any) -> Variable:
        theirs = one.mask, one.scale, one.chartostring
        one.set_auto_maskandscale(False)
        one.set_auto_chartostring(False)
        values = Values.of(one[...])
        one.set_auto_mask(theirs[0])
        one.set_auto_scale(theirs[1])
        one.set_auto_chartostring(theirs[2])
        return Variable(one.name, one.dimensions, _attributes(one.__dict__), values)

    attributes = _in_physical_units(variable.__dict__, variable.dtype)
    main = Variable(variable.name, variable.dimensions, attributes)
    return NetCDF(main, list(map(as_stored, found[1:])), _attributes(groups[-1].__dict__))


def _of_xarray(array: Any) -> NetCDF:
    describing = []
    for name, coordinate in array.coords.items():
        # Dates become numbers with units, as they are in a file.
        coded = sys.modules["xarray"].conventions.encode_cf_variable(coordinate.variable)
        attributes, values = _attributes(coded.attrs), Values.of(coded.values)
        describing.append(Variable(str(name), tuple(map(str, coded.dims)), attributes, values))
    # What xarray has applied is gone from the attributes, except a range, which then misleads.
    is_unpacked = bool(array.encoding.keys() & {"scale_factor", "add_offset"})
    given = {k: v for k, v in array.attrs.items() if not (is_unpacked and k in VALID_RANGE)}
    if others := [str(name) for name in array.coords if name not in array.dims]:
        given["coordinates"] = " ".join(others)
    attributes, name = _in_physical_units(given, array.dtype), str(array.name or "data")
    return NetCDF(Variable(name, tuple(map(str, array.dims)), attributes), describing, {})


def _of_tiff(path: Path, series: int) -> tuple[Tiff, bool]:
    from tifffile import TiffFile

    with TiffFile(path) as file:
        given, page = file.imagej_metadata, file.series[series].keyframe
        simple = {k: v for k, v in (given or {}).items() if isinstance(v, bool | int | float | str)}
        resolution = float(page.resolution[0]), float(page.resolution[1])
        axes, unit = file.series[series].axes, int(page.resolutionunit)
        return Tiff(axes, simple if given else None, resolution, unit), simple == given
