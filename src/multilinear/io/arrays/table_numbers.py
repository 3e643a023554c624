"""Turn the cells of a table into an array of numbers, within the memory budget."""

import re
import tempfile
from collections.abc import Iterator
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from multilinear.engine.arrays import Array
from multilinear.engine.memory import allocate, release_pages
from multilinear.engine.threads import run_map
from multilinear.errors import MultilinearError
from multilinear.io.arrays.table_runs import (
    Batch,
    Columns,
    narrowest,
    of_digits,
    of_numbers,
    plain_numbers,
)
from multilinear.io.tables import RUN_LENGTH, Row, Run

CELLS_AT_ONCE = 50_000
MISSING = {"", "na", "n/a", "#n/a", "null", "none"}
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def numbers_of(
    parts: Iterator[Row | Run], columns: Columns, path: Path, memory: int
) -> tuple[Array, list[list[str]]]:
    """The pixels, in 8 or 16 bits where they fit and with NaN for empty cells; and the others."""
    texts: list[list[str]] = [[] for _ in columns.others]
    #: The first line with a decimal comma, and with a doubtful comma.
    marks: dict[str, int] = {}
    counts, dtypes, has_point = [], [], False
    with tempfile.SpooledTemporaryFile(memory // 16) as spool:
        for batch in _batches(parts, columns, marks, path, memory):
            spool.write(batch.values.data)
            counts.append(len(batch.values))
            dtypes.append(batch.values.dtype)
            has_point |= batch.has_point
            for column, cells in zip(texts, batch.texts, strict=True):
                column.extend(cells)
        if (comma := marks.get("comma") or marks.get("doubt")) and (
            has_point or "comma" not in marks
        ):
            raise MultilinearError(
                f"A comma in a number on line {comma} of {path} may mark decimals or thousands. "
                "Save the table without separators of thousands, and with decimal points."
            )
        shape, start = (sum(counts), len(columns.pixels)), 0
        data = allocate(shape, np.result_type(*set(dtypes)), memory // 4)
        spool.seek(0)
        for count, dtype in zip(counts, dtypes, strict=True):
            part, start = data[start : start + count], start + count
            part[...] = np.ndarray(part.shape, dtype, spool.read(part.size * dtype.itemsize))
            release_pages(part)
    return data, texts


def is_number(text: str) -> bool:
    try:
        float(text.replace(",", ".", 1).replace("\u2212", "-"))
    except ValueError:
        return False
    return True


def count_numbers(cells: list[str]) -> int:
    return len(cells) if all(map(str.isdecimal, cells)) else sum(map(is_number, cells))


def _batches(
    parts: Iterator[Row | Run], columns: Columns, marks: dict[str, int], path: Path, memory: int
) -> Iterator[Batch]:
    def of_rows(rows: Iterator[Row]) -> Iterator[Batch]:
        while some := list(islice(rows, 1 + CELLS_AT_ONCE // len(columns.pixels))):
            yield _of_rows(some, columns, marks, path)

    def of_runs(runs: Iterator[Run]) -> Iterator[Batch]:
        while some := list(islice(runs, 1 + min(7, memory // (64 * RUN_LENGTH)))):
            # Only this way frees the GIL, so the others would gain nothing from threads.
            quickest = run_map(lambda run: of_digits(run, columns), some)
            for run, found in zip(some, quickest, strict=True):
                batch = found or of_numbers(run, columns)
                yield from [batch] if batch else of_rows(run.rows())

    for kind, alike in groupby(parts, type):
        read: Any = of_runs if kind is Run else of_rows
        yield from read(alike)


def _of_rows(rows: list[Row], columns: Columns, marks: dict[str, int], path: Path) -> Batch:
    pixels, width = columns.pixels, columns.width
    for line, cells in rows:
        if len(cells) != width and (len(cells) < width or "".join(cells[width:]).strip()):
            raise MultilinearError(f"Line {line} of {path} has {len(cells)} columns, not {width}.")
    pick = itemgetter(*pixels, pixels[0])
    lines = ["\t".join(pick(cells)[:-1]) for _, cells in rows]
    holds = "".join(lines).__contains__
    values = plain_numbers(lines, "\t", None, holds)
    if values is None or values.shape != (len(rows), len(pixels)):
        values = np.array(
            [[_number(cells[c], line, c, marks, path) for c in pixels] for line, cells in rows]
        )
    texts = [[cells[column].strip() for _, cells in rows] for column in columns.others]
    return Batch(narrowest(values), texts, holds("."))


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
