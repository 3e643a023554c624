"""HDF5 files and Zarr stores."""

from functools import partial
from pathlib import Path
from typing import Any

from multilinear.engine.sources.scientific import in_physical_units
from multilinear.errors import MultilinearError, import_extra
from multilinear.io.arrays.entries import Entry, kind_of


def hdf5_datasets(path: Path) -> dict[str, Any]:
    """By name. The file stays open for as long as one of them is in use."""
    h5py = import_extra("h5py", "hdf5", f"Reading {path}")
    found: dict[str, Any] = {}

    # Not `visititems`, which passes over links, and so over the very array that was meant.
    def visit(group: Any, prefix: str, parents: tuple[Any, ...]) -> None:
        for name in group:
            if name == "#refs#":  # The cells of MATLAB's cell arrays.
                continue
            item = group.get(name)
            if item is None:
                raise MultilinearError(f"In {path}, the link {prefix}{name} leads nowhere.")
            if isinstance(item, h5py.Group) and item not in parents:
                visit(item, f"{prefix}{name}/", (*parents, item))
            elif getattr(item, "shape", None):
                found[prefix + name] = item

    root = h5py.File(path, "r")
    visit(root, "", (root,))
    return found


def hdf5_entries(path: Path, memory: int) -> list[Entry]:
    return [_entry(name, dataset) for name, dataset in hdf5_datasets(path).items()]


def zarr_entries(path: Path, memory: int) -> list[Entry]:
    zarr = import_extra("zarr", "zarr", f"Reading {path}")
    root = zarr.open(path, mode="r")
    members = [(path.stem, root)] if isinstance(root, zarr.Array) else root.members(max_depth=None)
    arrays = {name: item for name, item in members if isinstance(item, zarr.Array)}
    return [_entry(name, arrays[name]) for name in sorted(arrays)]


def _entry(name: str, array: Any) -> Entry:
    # h5py marks strings of varying length in the dtype's metadata.
    is_text = (array.dtype.metadata or {}).get("vlen") in (str, bytes)
    kind = "text" if is_text else kind_of(array.dtype)
    return Entry(name, array.shape, kind, partial(in_physical_units, array), is_lazy=True)
