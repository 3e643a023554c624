"""TIFF files as arrays with all their axes: stacks, volumes and hyperstacks."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from multilinear.engine.memory import allocate, release_pages
from multilinear.engine.sources.physical import LazyArray, Packing
from multilinear.io import tiffs
from multilinear.io.arrays.entries import Entry, kind_of


def tiff_entries(path: Path, memory: int) -> list[Entry]:
    """One for each series of equal pages, as tifffile finds them."""
    with _opened(path) as file:
        return [
            Entry(
                f"series{number}",
                series.shape,
                kind_of(series.dtype),
                partial(_series, path, number, memory),
                is_auxiliary=not tiffs.is_picture(series.keyframe),
                has_metadata=True,
                layout=f"axes {series.axes}",
            )
            for number, series in enumerate(file.series)
        ]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    from tifffile import TiffFile

    with tiffs.strictly(), TiffFile(path) as file:
        is_stale = False
        if tiffs.count_pages(file):
            tiffs.refuse_raw(file.pages.first)
            is_stale = tiffs.has_stale_description(file)
    with tiffs.strictly(), TiffFile(path, is_shaped=False if is_stale else None) as file:
        yield file


def _series(path: Path, number: int, memory: int) -> Any:
    """A memory map of the file where it holds plain numbers, and else of a decoded copy."""
    with _opened(path) as file:
        series: Any = file.series[number]
        tiffs.require_decodable(page := series.keyframe)
        packing = Packing.declared(tiffs.fill_value(page), series.dtype)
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
