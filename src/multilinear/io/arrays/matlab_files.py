"""MATLAB files: versions 4 to 7, which SciPy reads, and 7.3, which is HDF5."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from multilinear.engine.arrays import Array, Shape
from multilinear.engine.memory import require_memory
from multilinear.io.arrays.chunked_files import hdf5_datasets
from multilinear.io.arrays.entries import Entry, Kind, kind_of

_DTYPES = {"double": "f8", "single": "f4", "logical": "?", "sparse": "f8"}
_DTYPES |= {f"{u}int{bits}": f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)}


def matlab_entries(path: Path, memory: int) -> list[Entry]:
    from scipy.io import matlab

    if matlab.matfile_version(str(path), appendmat=False)[0] == 2:
        return list(_hdf5_variables(path))
    entries: list[Entry] = []
    for name, shape, kind in _listed(path):
        load = partial(_variable, path, name, shape, kind)
        if kind == "struct":
            entries += _fields(name, load())
        else:
            entries.append(Entry(name, shape, _kind(kind), load))
    return entries


def _listed(path: Path) -> list[tuple[str, Shape, str]]:
    from scipy.io import matlab

    try:
        found = matlab.whosmat(str(path), appendmat=False)
    except TypeError:  # It fails on an object, such as a string or a table.
        with path.open("rb") as file:
            parts = matlab.varmats_from_mat(file)
        found = []
        for _, part in parts:
            with suppress(TypeError):
                found += matlab.whosmat(part)
    return [variable for variable in found if not variable[0].startswith("__")]


def _kind(matlab_class: str) -> Kind:
    is_text = matlab_class in ("char", "cell")
    return "numbers" if matlab_class in _DTYPES else "text" if is_text else "other"


def _variable(path: Path, name: str, shape: Shape, matlab_class: str) -> Array:
    from scipy.io import loadmat

    size = prod(shape) * np.dtype(_DTYPES.get(matlab_class, "f8")).itemsize
    require_memory(size, f"{name} in {path}", "Save it with -v7.3, which is read in parts.")
    # Not `mat_dtype`, which silently drops the imaginary part.
    value = loadmat(str(path), appendmat=False, variable_names=[name], spmatrix=False)[name]
    array = _dense(value)
    if array.dtype.kind in "biuf":
        # MATLAB stores whole numbers in the narrowest type that holds them, whatever their class.
        return array.astype(_DTYPES[matlab_class], copy=False)
    return _plain(array)


def _dense(value: Any) -> Array:
    return np.asarray(value.toarray() if hasattr(value, "toarray") else value)


def _plain(array: Array) -> Array:
    """A cell array of strings, or of single numbers, as an array of those."""
    if array.dtype != object:
        return array
    if any(np.size(cell) > 1 for cell in array.flat):
        raise ValueError("its cells hold arrays; join them with cat(3, cells{:})")
    cells = [np.asarray(cell).item() if np.size(cell) else "" for cell in array.flat]
    return np.array(cells).reshape(array.shape)


def _fields(name: str, struct: Array) -> Iterator[Entry]:
    for index, field in enumerate((struct.dtype.names or ()) if struct.size == 1 else ()):
        value = _dense(struct.item()[index])
        if value.dtype.names:
            yield from _fields(f"{name}.{field}", value)
        else:
            kind = "text" if value.dtype == object else kind_of(value.dtype)
            yield Entry(f"{name}.{field}", value.shape, kind, partial(_plain, value))


def _hdf5_variables(path: Path) -> Iterator[Entry]:
    for location, dataset in hdf5_datasets(path).items():
        if location.startswith("#") or "MATLAB_empty" in dataset.attrs:
            continue
        matlab_class = np.asarray(dataset.attrs.get("MATLAB_class", ""), str).item()
        name, shape, kind = location.replace("/", "."), dataset.shape[::-1], _kind(matlab_class)
        if kind == "text":
            shape = shape[:1] if matlab_class == "char" else shape
            yield Entry(name, shape, kind, partial(_hdf5_text, dataset))
        else:
            load = partial(lambda found: found, dataset)
            yield Entry(name, shape, kind, load, is_reversed=True, is_lazy=True)


def _hdf5_text(dataset: Any) -> Array:
    """The rows of a character matrix, or the contents of a cell array."""
    if dataset.dtype == object:
        cells = [_hdf5_text(dataset.file[reference]) for reference in dataset[()].flat]
        return _plain(np.fromiter(cells, object))
    if np.asarray(dataset.attrs.get("MATLAB_class", ""), str) != "char":
        return np.asarray(dataset)
    return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in dataset[()].T])
