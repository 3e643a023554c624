"""The table of array formats. A path that is not in it is read as images."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from multilinear.engine.arrays import Shape
from multilinear.io.arrays import idx_files
from multilinear.io.arrays.entries import Entry
from multilinear.io.arrays.numpy_files import npy_entries, npz_entries
from multilinear.registry import deferred


@dataclass(frozen=True)
class Reader:
    #: Lists a file's arrays without reading them, given its path and the memory budget.
    entries: Callable[[Path, int], list[Entry]]
    is_folder: bool = False
    #: Whether images are flattened column by column, and samples may lie along any axis.
    is_column_major: bool = False
    #: Whether it is read as images, unless an array is asked for.
    holds_images: bool = False
    #: Revises the entries by the `shape` and the `labels` that were asked for.
    revised: Callable[[list[Entry], Shape | None, object], list[Entry]] | None = None


def _from(name: str) -> Callable[..., list[Entry]]:
    return deferred(f"io.arrays.{name}")


#: By the ending of a name.
READERS = {
    ".npy": Reader(npy_entries),
    ".npz": Reader(npz_entries),
    ".mat": Reader(_from("matlab_files.matlab_entries"), is_column_major=True),
    ".zarr": Reader(_from("chunked_files.zarr_entries"), is_folder=True),
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".he5"), Reader(_from("chunked_files.hdf5_entries"))),
    **dict.fromkeys((".nc", ".nc4", ".cdf"), Reader(_from("scientific_files.netcdf_entries"))),
    **dict.fromkeys((".nii", ".nii.gz"), Reader(_from("scientific_files.nifti_entries"))),
    **dict.fromkeys(
        (".csv", ".tsv"),
        Reader(_from("table_files.table_entries"), revised=_from("table_files.with_label_column")),
    ),
    **dict.fromkeys((".tif", ".tiff"), Reader(_from("tiff_files.tiff_entries"), holds_images=True)),
    **dict.fromkeys(idx_files.ENDINGS, Reader(idx_files.idx_entries)),
}


def reader_for(path: Path) -> Reader | None:
    if not (name := path.name.lower()).endswith(tuple(READERS)):
        return None
    reader = next(reader for ending, reader in READERS.items() if name.endswith(ending))
    return reader if (reader.is_folder or not path.is_dir()) else None


def holds_only_arrays(path: Path) -> bool:
    reader = reader_for(path)
    return reader is not None and not reader.holds_images
