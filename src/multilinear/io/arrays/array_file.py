"""One array of a file, as samples along axis 0, with their labels."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from multilinear.engine.arrays import Array, DType, Shape, Tile
from multilinear.engine.memory import DEFAULT_MEMORY, parse_memory
from multilinear.engine.ranks import is_count
from multilinear.engine.sources.opening import array_source
from multilinear.engine.sources.physical import LazyArray
from multilinear.engine.sources.scientific import marks_holes
from multilinear.errors import MultilinearError
from multilinear.io.arrays.entries import (
    Entry,
    ambiguous_axis,
    checked_axis,
    label_entries,
    listed,
    named,
    reading,
    sample_axes,
    samples_entry,
)
from multilinear.io.arrays.planes import ENOUGH_VALUES, holds_planes
from multilinear.io.arrays.readers import READERS, Reader, reader_for
from multilinear.io.labels import as_labels, read_labels, require_one_each


def _reader(path: Path) -> Reader:
    if not path.exists():
        raise MultilinearError(f"{path} does not exist.")
    if (reader := reader_for(path)) is None:
        raise MultilinearError(f"{path} is not an array file: {', '.join(READERS)}.")
    return reader


def _entries(path: Path, memory: int) -> list[Entry]:
    with reading(path):
        return _reader(path).entries(path, memory)


class ArrayFile:
    """The samples in an array file, and their labels. See `load_array`."""

    def __init__(
        self,
        path: Path,
        key: str | None,
        labels: str | os.PathLike[str] | None,
        shape: Shape | None,
        memory: int,
    ) -> None:
        self.path, self._shape, self.memory = path, shape, memory
        reader, entries = _reader(path), _entries(path, memory)
        entries = reader.revised(entries, shape, labels) if reader.revised else entries
        self._is_column_major = reader.is_column_major
        self._entries, self._labels_name = entries, labels
        self._entry = samples_entry(path, entries, key)
        self._vectors, self._named_as_labels = label_entries(entries, self._entry)
        self._given = None if labels is None else self._read_labels(entries, labels)
        self._axis = 0
        #: Until then, the array is as it is stored.
        self.has_sample_axis = False
        self.options: dict[str, object] = {"key": key, "labels": labels, "shape": shape}

    def find_samples(self, axis: int | None, expected: Shape | None = None) -> "ArrayFile":
        """Settle the sample axis, from `axis` or else from the labels and a sample's shape."""
        entry, self.options["sample_axis"] = self._entry, axis
        if axis is not None:
            self._axis = checked_axis(entry, axis)
        else:
            counts = [prod(vector.shape) for vector in self._likely]
            counts = counts if self._given is None else [len(self._given[1])]
            axes = sample_axes(entry, self._shape or expected, counts)
            # MATLAB users put samples along any axis. Only `fea` has one in each row by custom.
            if (
                len(axes) > 1
                and self._is_column_major
                and (entry.name, len(entry.shape)) != ("fea", 2)
            ):
                raise ambiguous_axis(self.path, entry)
            self._axis = axes[0]
        if self._given is not None:
            require_one_each(self._given[1], len(self), self._given[0])
        self.has_sample_axis = True
        return self

    @property
    def key(self) -> str:
        return self._entry.name

    @cached_property
    def data(self) -> Any:
        """The samples along axis 0: an array, a memory map, or one that is read when sliced.

        Values are in physical units, with NaN for declared fill values.
        """
        self._check_shape()
        stored = self._stored
        if self._axis == 0 and self._shape is None and not self._entry.is_reversed:
            return stored
        return self._arranged(array_source(stored, self.memory).on_host())

    @property
    def marks_holes(self) -> bool:
        """Whether a NaN in `data` stands for a declared fill value or an empty cell."""
        return self._entry.marks_holes or marks_holes(self._stored)

    @property
    def layout(self) -> str | None:
        """How the samples were found in the file, in words, where there was a choice."""
        planes = "each row holds one colour plane after another" if self._holds_planes else None
        return "; ".join(filter(None, [self._entry.layout, planes])) or None

    @cached_property
    def labels(self) -> Array:
        """One per sample. It is an error to ask where the file has none, or several."""
        if self._given is not None:
            return self._given[1]
        vectors, likely = (
            [entry for entry in entries if prod(entry.shape) == len(self)]
            for entries in (self._vectors, self._likely)
        )
        if len(likely) == 1:
            return self._read_labels(likely, likely[0].name)[1]
        found = f"It has {listed(vectors)}. " if vectors else ""
        raise MultilinearError(
            f"This needs labels, and nothing says which are those of {self.path}. {found}Pass "
            "`labels` with a vector's name, or a .npy or text file."
        )

    @property
    def has_labels(self) -> bool:
        """Whether `labels` can tell which they are."""
        return self._given is not None or sum(prod(e.shape) == len(self) for e in self._likely) == 1

    def besides_data(self) -> tuple[Array | None, list[str], bool]:
        """For `compress`: any labels, the other arrays' names, and whether there are attributes.

        The labels may run along any axis, since the array may be taken as it is stored.
        """
        labels, used = None, None
        likely = [e for e in self._likely if prod(e.shape) == len(self)] or self._likely
        if self._given is not None:
            origin, labels = self._given
            used = named(self._entries, os.fspath(self._labels_name or ""))
            if len(labels) not in self._entry.shape:
                require_one_each(labels, len(self), origin)
        elif len(likely) == 1:
            used, labels = likely[0], self._read_labels(likely, likely[0].name)[1]
        if labels is not None and len(labels) not in self.data.shape:
            labels = used = None
        others = [e.name for e in self._entries if e is not self._entry and e is not used]
        # MATLAB's attributes only say how it stored the array.
        if self._entry.has_metadata:
            return labels, others, True
        stored = self._stored if self._entry.is_lazy and not self._is_column_major else None
        stored = stored.stored if isinstance(stored, LazyArray) else stored
        items = {"": stored}
        if (file := getattr(stored, "file", None)) is not None:
            items["/"] = file
            file.visititems(items.__setitem__)
        # HDF5's single values are not among the entries.
        others += [name for name, item in items.items() if getattr(item, "shape", None) == ()]
        return labels, others, any(len(getattr(item, "attrs", ())) for item in items.values())

    def to_dask(self) -> Any:
        """`data` as a Dask array. Workers open the file themselves where its format allows."""
        from multilinear.engine.sources.cluster import in_samples

        if not self._entry.is_lazy:
            return in_samples(self.data, 0)
        self._check_shape()
        stored = self._stored
        axis = stored.ndim - 1 - self._axis if self._entry.is_reversed else self._axis
        reopened = _Reopened(self.path.resolve(), self.key, stored.shape, stored.dtype, stored.ndim)
        return self._arranged(in_samples(reopened, axis, getattr(stored, "chunks", None)))

    @cached_property
    def _likely(self) -> list[Entry]:
        """A `y` of coordinates, or a list of the `classes`, is no labels: none of it repeats."""

        def has_classes(entry: Entry) -> bool:
            if entry.is_labels:
                return True
            try:
                labels = self._read_labels([entry], entry.name)[1]
            except MultilinearError:
                return False
            return len(np.unique(labels)) < len(labels)

        return list(filter(has_classes, self._named_as_labels))

    @cached_property
    def _stored(self) -> Any:
        with reading(self.path):
            return self._entry.load()

    @cached_property
    def _holds_planes(self) -> bool:
        shape = self._shape or ()
        is_flat = len(self._entry.shape) == 2 and not self._is_column_major
        if not (is_flat and len(shape) == 3 and 1 < shape[2] < min(shape[:2])):
            return False
        self._check_shape()
        first = (slice(None),) * self._axis + (slice(1 + ENOUGH_VALUES // prod(shape)),)
        with reading(self.path):
            return holds_planes(np.moveaxis(self._stored[first], self._axis, 0), shape)

    def _check_shape(self) -> None:
        sample = tuple(n for axis, n in enumerate(self._entry.shape) if axis != self._axis)
        wanted = self._shape or sample
        if wanted != sample and (prod(sample),) * 2 != (prod(wanted), max(sample, default=0)):
            raise MultilinearError(
                f"`shape` unflattens rows, and {wanted} needs rows of {prod(wanted)} values. The "
                f"samples of {self._entry} in {self.path} have shape {sample}."
            )

    def _arranged(self, stored: Any) -> Any:
        samples = np.moveaxis(stored.T if self._entry.is_reversed else stored, self._axis, 0)
        if self._shape in (None, samples.shape[1:]) or self._shape is None:
            return samples
        if self._holds_planes:
            return np.moveaxis(samples.reshape(len(self), self._shape[2], *self._shape[:2]), 1, -1)
        if not self._is_column_major:
            return samples.reshape(len(self), *self._shape)
        # MATLAB flattens column by column.
        turned = samples.reshape(len(self), *self._shape[::-1])
        return turned.transpose(0, *range(len(self._shape), 0, -1))

    def _read_labels(
        self, entries: Sequence[Entry], name: str | os.PathLike[str]
    ) -> tuple[str, Array]:
        entry = named(entries, os.fspath(name))
        if entry is not None and entry.kind != "other" and entry is not self._entry:
            origin = f"{entry.name} in {self.path}"
            with reading(self.path):
                return origin, as_labels(np.asarray(entry.load()[...]), origin)
        if not Path(name).expanduser().is_file():
            raise MultilinearError(
                f"The labels {os.fspath(name)!r} are neither a file nor a vector "
                f"in {self.path}, which has {listed(self._vectors)} of a fitting length."
            )
        return os.fspath(name), read_labels(Path(name).expanduser())

    def __array__(self, *_: object, **__: object) -> Array:
        raise MultilinearError("An ArrayFile is not an array. Use its .data, and its .labels.")

    def __len__(self) -> int:
        return self._entry.shape[self._axis] if self._entry.shape else 0

    def __repr__(self) -> str:
        return f"<ArrayFile of {len(self)} sample(s): {self._entry} in {self.path}>"


@dataclass(frozen=True)
class _Reopened:
    """An array that travels as its file's name."""

    path: Path
    key: str
    shape: Shape
    dtype: DType
    ndim: int

    def __getitem__(self, box: Tile) -> Array:
        entry = samples_entry(self.path, _entries(self.path, DEFAULT_MEMORY), self.key)
        with reading(self.path):
            return np.asarray(entry.load()[box])


def load_array(
    path: str | os.PathLike[str],
    key: str | None = None,
    labels: str | os.PathLike[str] | None = None,
    shape: Sequence[int] | None = None,
    sample_axis: int | None = None,
    memory: int | str | None = None,
) -> ArrayFile:
    """The samples in an array file, as ``data`` and ``labels``.

    It reads NumPy, MATLAB, HDF5, Zarr, NetCDF, NIfTI, TIFF, CSV and idx files. The result goes
    wherever an image collection does. Where the file leaves a choice open, the error lists the
    options.

    Parameters
    ----------
    path : str or path
    key : str, optional
        The array's name, where the file holds several.
    labels : str or path, optional
        A vector's name in the file, or a `.npy` or text file with one label per sample. A vector
        with a name such as ``gnd``, ``y``, ``labels`` or ``target`` is found without it.
    shape : sequence of int, optional
        (rows, columns[, colour]) for flat samples. MATLAB's are unflattened column by column,
        and rows that hold one colour plane after another are recognised.
    sample_axis : int, optional
        By default the first axis, unless the labels or `shape` fit only the last.
    memory : int or str, default "1GB"
        The budget. What must be unpacked or rearranged beyond it goes to a temporary file.

    Examples
    --------
    >>> np.savez("rows.npz", x=np.ones((4, 6)), y=[0, 0, 1, 1])
    >>> file = ml.load_array("rows.npz", shape=(2, 3))
    >>> file.data.shape, file.labels.tolist()
    ((4, 2, 3), [0, 0, 1, 1])
    """
    return open_array(Path(path), key, labels, shape, memory).find_samples(sample_axis)


def open_array(
    path: Path,
    key: str | None = None,
    labels: str | os.PathLike[str] | None = None,
    shape: Sequence[int] | None = None,
    memory: int | str | None = None,
) -> ArrayFile:
    """`load_array`, with the array as it is stored until `find_samples` is called."""
    if shape is not None and not (np.ndim(shape) == 1 and len(shape) and all(map(is_count, shape))):
        raise MultilinearError(f"`shape` must be whole numbers, such as (32, 32), not {shape!r}.")
    lengths = None if shape is None else tuple(map(int, shape))
    return ArrayFile(path.expanduser(), key, labels, lengths, parse_memory(memory))
