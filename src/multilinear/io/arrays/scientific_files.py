"""NetCDF and NIfTI files."""

from collections.abc import Iterator
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from multilinear.engine.sources.scientific import NETCDF_LOCK, in_physical_units
from multilinear.errors import import_extra
from multilinear.io.arrays.entries import Entry, kind_of

#: The attributes by which a variable names others that only describe it.
DESCRIBING = ("bounds", "coordinates", "climatology", "grid_mapping")
#: A pass reads each chunk once, so the library's own 64 MB would only take from the budget.
CHUNK_CACHE = 1 << 20


def netcdf_entries(path: Path, memory: int) -> list[Entry]:
    netcdf = import_extra("netCDF4", "netcdf", f"Reading {path}")
    with NETCDF_LOCK:
        # An absolute path is never taken for an address.
        root = netcdf.Dataset(path.resolve())
        if root.data_model.startswith("NETCDF3") and path.stat().st_size < _least_size(root):
            raise ValueError("it is truncated")
        return list(_variables(root, ""))


def _variables(group: Any, prefix: str) -> Iterator[Entry]:
    words = (str(v.__dict__.get(key, "")) for v in group.variables.values() for key in DESCRIBING)
    describing = {*" ".join(words).split(), *group.dimensions}
    for name, variable in group.variables.items():
        if variable.shape:
            is_plain = isinstance(variable.datatype, np.dtype)
            kind = (
                kind_of(variable.dtype)
                if is_plain
                else "text"
                if variable.dtype is str
                else "other"
            )
            load = partial(in_physical_units, variable)
            if isinstance(variable.chunking(), list):
                variable.set_var_chunk_cache(CHUNK_CACHE)
            yield Entry(
                prefix + name,
                variable.shape,
                kind,
                load,
                is_lazy=True,
                is_auxiliary=name in describing,
                has_metadata=True,
            )
    for name, inner in group.groups.items():
        yield from _variables(inner, f"{prefix}{name}/")


def _least_size(root: Any) -> int:
    """Of a classic file's header and data. The library reads zeros past the end of a file."""

    def padded(size: int) -> int:
        return -(-size // 4) * 4

    def attributes(owner: Any) -> int:
        return sum(
            12
            + padded(len(key))
            + padded(len(v) if isinstance(v, str | bytes) else np.asarray(v).nbytes)
            for key, v in owner.__dict__.items()
        )

    size = 32 + attributes(root) + sum(8 + padded(len(name)) for name in root.dimensions)
    for name, variable in root.variables.items():
        size += 28 + padded(len(name)) + 4 * variable.ndim + attributes(variable)
        size += prod(variable.shape) * variable.dtype.itemsize
    return size


def nifti_entries(path: Path, memory: int) -> list[Entry]:
    """The volume with its axes as stored, which is how nibabel gives it."""
    nibabel = import_extra("nibabel", "nifti", f"Reading {path}")
    # A compressed file is otherwise unpacked from its start for every slice.
    image = nibabel.load(path, mmap=False, keep_file_open=True)
    shape, kind = tuple(map(int, image.shape)), kind_of(image.get_data_dtype())
    load = partial(in_physical_units, image)
    return [Entry(path.name.partition(".")[0], shape, kind, load, is_lazy=True, has_metadata=True)]
