"""Turn the cells of a table into an array of numbers, within the memory budget."""

import re
import tempfile
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import IO, Any

import numpy as np

from multilinear.engine.arrays import Array
from multilinear.engine.memory import allocate, release_pages
from multilinear.errors import MultilinearError
from multilinear.io.tables import Row

CELLS_AT_ONCE = 50_000
MISSING = {"", "na", "n/a", "#n/a", "null", "none"}
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def numbers_of(rows: Iterator[Row], columns: list[int], path: Path, memory: int) -> Array:
    """Those columns, as 8- or 16-bit pixels where they fit, and with NaN for empty cells."""
    with tempfile.TemporaryFile() as spool:
        return _gathered(spool, *_parsed(rows, columns, spool, path), len(columns), memory)


def is_number(text: str) -> bool:
    try:
        float(text.replace(",", ".", 1).replace("\u2212", "-"))
    except ValueError:
        return False
    return True


def _parsed(
    rows: Iterator[Row], columns: list[int], spool: IO[bytes], path: Path
) -> tuple[int, Any]:
    """Write the numbers to `spool`. Returns the count of rows, and the dtype that holds them."""
    pick, count, largest = itemgetter(*columns, columns[0]), 0, 0.0
    #: The first line with a decimal point, with a decimal comma, and with a doubtful comma.
    marks: dict[str, int] = {}
    while batch := list(islice(rows, 1 + CELLS_AT_ONCE // len(columns))):
        texts = ["\t".join(pick(cells)[:-1]) for _, cells in batch]
        values = _plain_numbers(texts)
        if values.shape != (len(batch), len(columns)):
            values = np.array(
                [
                    [_number(cells[c], line, c, marks, path) for c in columns]
                    for line, cells in batch
                ]
            )
        if (values != np.rint(values)).any() or values.min() < 0:
            largest = np.inf
        if points := [line for (line, _), text in zip(batch, texts, strict=True) if "." in text]:
            marks.setdefault("point", points[0])
        spool.write(values.data)
        count, largest = count + len(batch), max(largest, values.max())
    if (comma := marks.get("comma") or marks.get("doubt")) and (
        "point" in marks or "comma" not in marks
    ):
        raise MultilinearError(
            f"A comma in a number on line {comma} of {path} may mark decimals or thousands. Save "
            "the table without separators of thousands, and with decimal points."
        )
    return count, np.uint8 if largest < 256 else np.uint16 if largest < 65536 else float


def _plain_numbers(lines: list[str]) -> Array:
    """The quick way, for cells with tabs between them. It gives nothing unless all are plain."""
    if not all(lines):
        return np.empty(0)
    # Whole numbers are parsed several times as fast.
    dtype = float if any(mark in line for line in lines for mark in ".eEnN") else np.int64
    try:
        return np.loadtxt(lines, dtype, None, "\t", ndmin=2).astype(float)
    except ValueError:
        return np.empty(0)


def _number(cell: str, line: int, column: int, marks: dict[str, int], path: Path) -> float:
    text = cell.strip().replace("\u2212", "-")
    if text.lower() in MISSING:
        return np.nan
    if _DECIMAL_COMMA.fullmatch(text):
        marks.setdefault("doubt" if _THOUSANDS.fullmatch(text) else "comma", line)
        text = text.replace(",", ".")
    try:
        return float(text)
    except ValueError:
        raise MultilinearError(
            f"Line {line} of {path} has {cell!r} in column {column + 1}, where a plain number "
            "belongs."
        ) from None


def _gathered(spool: IO[bytes], count: int, dtype: Any, width: int, memory: int) -> Array:
    data, step = allocate((count, width), np.dtype(dtype), memory // 4), 1 + CELLS_AT_ONCE // width
    spool.seek(0)
    for start in range(0, count, step):
        part = data[start : start + step]
        part[...] = np.frombuffer(spool.read(8 * part.size)).reshape(part.shape)
        release_pages(part)
    return data
