"""MATLAB files: versions 4 to 7, which SciPy reads, and 7.3, which is HDF5."""

import io
import struct
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from math import prod
from pathlib import Path
from typing import IO, Any

import imagecodecs
import numpy as np

from multilinear.engine.arrays import Array, Shape
from multilinear.engine.memory import require_memory
from multilinear.engine.sources.physical import LazyArray
from multilinear.errors import MultilinearError
from multilinear.io.arrays.chunked_files import hdf5_datasets
from multilinear.io.arrays.entries import Entry, Kind, kind_of

_DTYPES = {"double": "f8", "single": "f4", "logical": "?", "sparse": "f8"}
_DTYPES |= {f"{u}int{bits}": f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)}

#: A file that unpacks to no more than this is held in memory.
SMALL_FILE = 1_000_000
#: Version 5's header, and how it ends on a little-endian machine. Its variables follow.
_HEADER_BYTES, _VERSION_5 = 128, b"\x00\x01IM"
#: Each starts with its kind and its length.
_TAG, _MATRIX, _COMPRESSED = struct.Struct("<II"), 14, 15


def matlab_entries(path: Path, memory: int) -> list[Entry]:
    from scipy.io import matlab

    file = _unpacked(path) or str(path)
    if isinstance(file, str) and matlab.matfile_version(file, appendmat=False)[0] == 2:
        return list(_hdf5_variables(path))
    entries: list[Entry] = []
    for name, shape, kind in _listed(file):
        load = partial(_variable, file, path, name, shape, kind)
        if kind == "struct":
            entries += _fields(name, load(), partial(_in_own_classes, file, name))
        else:
            entries.append(Entry(name, shape, _kind(kind), load))
    return entries


def _unpacked(path: Path) -> IO[bytes] | None:
    """A small file, uncompressed. SciPy would unpack it twice: to list it, and to read it."""
    with path.open("rb") as file:
        parts, room = [file.read(_HEADER_BYTES)], SMALL_FILE
        if not parts[0].endswith(_VERSION_5):
            return None
        try:
            while tag := file.read(_TAG.size):
                kind, length = _TAG.unpack(tag)
                if kind != _COMPRESSED or length > room:
                    return None
                packed = file.read(length)
                kind, length = _TAG.unpack(zlib.decompressobj().decompress(packed, _TAG.size))
                if kind != _MATRIX or (room := room - _TAG.size - length) < 0:
                    return None
                parts.append(bytes(imagecodecs.deflate_decode(packed, out=_TAG.size + length)))
                if len(parts[-1]) != _TAG.size + length:
                    return None
        except (struct.error, zlib.error, imagecodecs.DeflateError):
            return None  # SciPy names the damage, or bears it.
    return io.BytesIO(b"".join(parts))


def _listed(file: str | IO[bytes]) -> list[tuple[str, Shape, str]]:
    from scipy.io import matlab

    try:
        found = matlab.whosmat(file, appendmat=False)
    except TypeError:  # It fails on an object, such as a string or a table.
        with open(file, "rb") if isinstance(file, str) else nullcontext(file) as stream:
            parts = matlab.varmats_from_mat(stream)
        found = []
        for _, part in parts:
            with suppress(TypeError):
                found += matlab.whosmat(part)
    return [variable for variable in found if not variable[0].startswith("__")]


def _kind(matlab_class: str) -> Kind:
    is_text = matlab_class in ("char", "cell")
    return "numbers" if matlab_class in _DTYPES else "text" if is_text else "other"


def _variable(
    file: str | IO[bytes], path: Path, name: str, shape: Shape, matlab_class: str
) -> Array:
    from scipy.io import loadmat

    size = prod(shape) * np.dtype(_DTYPES.get(matlab_class, "f8")).itemsize
    require_memory(size, f"{name} in {path}", "Save it with -v7.3, which is read in parts.")
    # Not `mat_dtype`, which silently drops the imaginary part.
    value = loadmat(file, appendmat=False, variable_names=[name], spmatrix=False)[name]
    array = _dense(value)
    if array.dtype.kind == "c":
        raise MultilinearError(f"{name} in {path} is complex, and only real numbers are read.")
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
        raise MultilinearError(
            "The cells hold arrays, which are not read. Join them with cat(3, cells{:})."
        )
    cells = [np.asarray(cell).item() if np.size(cell) else "" for cell in array.flat]
    return np.array(cells).reshape(array.shape)


def _in_own_classes(file: str | IO[bytes], name: str) -> Array:
    """A struct whose numbers have their MATLAB classes, but no imaginary parts."""
    from scipy.io import loadmat

    with warnings.catch_warnings(action="ignore", category=np.exceptions.ComplexWarning):
        found = loadmat(
            file, appendmat=False, variable_names=[name], mat_dtype=True, spmatrix=False
        )
    return np.asarray(found[name])


def _fields(name: str, struct: Array, reload: Callable[[], Array]) -> Iterator[Entry]:
    def in_own_class(index: int) -> Array:
        value = reload().item()[index]
        # A sparse matrix is of doubles, unless SciPy has found it logical.
        is_double = hasattr(value, "toarray") and value.dtype != bool
        return _dense(value).astype(float) if is_double else _dense(value)

    for index, field in enumerate((struct.dtype.names or ()) if struct.size == 1 else ()):
        value, load = _dense(struct.item()[index]), partial(in_own_class, index)
        if value.dtype.names:
            yield from _fields(f"{name}.{field}", value, load)
        else:
            kind = "text" if value.dtype == object else kind_of(value.dtype)
            load = load if kind == "numbers" else partial(_plain, value)
            yield Entry(f"{name}.{field}", value.shape, kind, load)


def _hdf5_variables(path: Path) -> Iterator[Entry]:
    for location, dataset in hdf5_datasets(path).items():
        if location.startswith("#") or "MATLAB_empty" in dataset.attrs:
            continue
        name, shape, kind = location.replace("/", "."), dataset.shape[::-1], _kind(_class(dataset))
        if "MATLAB_sparse" in (group := dataset.parent).attrs:
            if name.endswith(".jc"):
                shape = int(group.attrs["MATLAB_sparse"]), dataset.size - 1
                is_real = "data" not in group or group["data"].dtype.names is None
                load = partial(_hdf5_sparse, group, shape)
                yield Entry(
                    name.removesuffix(".jc"), shape, "numbers" if is_real else "other", load
                )
        elif kind == "text":
            shape = shape[:1] if _class(dataset) == "char" else shape
            yield Entry(name, shape, kind, partial(_hdf5_text, dataset))
        else:
            kind = kind if dataset.dtype.names is None else "other"
            yield Entry(
                name, shape, kind, partial(_hdf5_numbers, dataset), is_reversed=True, is_lazy=True
            )


def _class(item: Any) -> str:
    return str(np.asarray(item.attrs.get("MATLAB_class", ""), str).item())


def _hdf5_numbers(dataset: Any) -> Any:
    if _class(dataset) != "logical":
        return dataset
    return LazyArray(
        dataset.__getitem__, dataset.shape, np.dtype(bool), None, dataset.chunks, dataset
    )


def _hdf5_sparse(group: Any, shape: Shape) -> Array:
    """Compressed sparse columns. A matrix of zeros has neither values nor rows."""
    from scipy.sparse import csc_array

    dtype = np.dtype(_DTYPES[_class(group)])
    require_memory(
        prod(shape) * dtype.itemsize, f"{group.name[1:]} as a full matrix", "Save fewer samples."
    )
    values, rows, starts = (np.ravel(group.get(key, [])) for key in ("data", "ir", "jc"))
    matrix = csc_array(
        (values.astype(dtype), rows.astype(np.int64), starts.astype(np.int64)), shape
    )
    matrix.check_format()
    return _dense(matrix)


def _hdf5_text(dataset: Any) -> Array:
    """The rows of a character matrix, or the contents of a cell array."""
    if dataset.dtype == object:
        cells = [_hdf5_text(dataset.file[reference]) for reference in dataset[()].flat]
        return _plain(np.fromiter(cells, object))
    if _class(dataset) != "char":
        return np.asarray(dataset)
    return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in dataset[()].T])
