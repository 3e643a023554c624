"""The table of array formats. A path that is not in it is read as images."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from multilinear.io.arrays.chunked_files import hdf5_entries, zarr_entries
from multilinear.io.arrays.entries import Entry
from multilinear.io.arrays.matlab_files import matlab_entries
from multilinear.io.arrays.numpy_files import npy_entries, npz_entries


@dataclass(frozen=True)
class Reader:
    #: Lists a file's arrays without reading them, given its path and the memory budget.
    entries: Callable[[Path, int], list[Entry]]
    is_folder: bool = False
    #: Whether images are flattened column by column, and samples may lie along any axis.
    is_column_major: bool = False


READERS = {
    ".npy": Reader(npy_entries),
    ".npz": Reader(npz_entries),
    ".mat": Reader(matlab_entries, is_column_major=True),
    ".zarr": Reader(zarr_entries, is_folder=True),
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".he5"), Reader(hdf5_entries)),
}


def reader_for(path: Path) -> Reader | None:
    reader = READERS.get(path.suffix.lower())
    return reader if reader and (reader.is_folder or not path.is_dir()) else None
