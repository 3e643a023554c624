"""TIFF files as arrays with all their axes: stacks, volumes and hyperstacks."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from multilinear.engine.memory import allocate, release_pages
from multilinear.engine.sources.physical import LazyArray, Packing
from multilinear.io.arrays.entries import Entry, kind_of


def tiff_entries(path: Path, memory: int) -> list[Entry]:
    """One for each series of equal pages, as tifffile finds them."""
    import tifffile

    from multilinear.io.tiffs import is_picture, refuse_raw, strictly

    with strictly(), tifffile.TiffFile(path) as file:
        if len(file.pages):
            refuse_raw(file.pages.first)
        return [
            Entry(
                f"series{number}",
                series.shape,
                kind_of(series.dtype),
                partial(_series, path, number, memory),
                is_auxiliary=not is_picture(series.keyframe),
                has_metadata=True,
                layout=f"axes {series.axes}",
            )
            for number, series in enumerate(file.series)
        ]


def _series(path: Path, number: int, memory: int) -> Any:
    """A memory map of the file where it holds plain numbers, and else of a decoded copy."""
    import tifffile

    from multilinear.io.tiffs import fill_value, require_decodable, strictly

    with strictly(), tifffile.TiffFile(path) as file:
        series: Any = file.series[number]
        require_decodable(page := series.keyframe)
        packing = Packing.declared(fill_value(page), series.dtype)
        if series.dataoffset is not None and not series.is_multifile:
            dtype = file.byteorder + series.dtype.char
            values: Any = np.memmap(path, dtype, "r", series.dataoffset, series.shape)
        else:
            values = allocate(series.shape, series.dtype, memory // 4)
            if values.nbytes <= memory // 4 or series.size != len(series.pages) * page.size:
                series.asarray(out=values)
            else:
                for index, plane in enumerate(values.reshape(-1, *page.shape)):
                    series.asarray(key=index, out=plane)
                    release_pages(plane)
    if packing is None:
        return values

    def read(key: Any) -> Any:
        part = np.array(values[key])
        release_pages(values)
        return part

    return LazyArray(read, values.shape, values.dtype, packing, filename=str(path))
