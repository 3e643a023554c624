"""CSV files with one sample in each row, and perhaps a heading and a column of labels."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice, pairwise, zip_longest
from math import isqrt, prod
from pathlib import Path

import numpy as np

from multilinear.engine.arrays import Array, Shape
from multilinear.errors import MultilinearError
from multilinear.io.arrays.entries import Entry
from multilinear.io.arrays.table_numbers import MISSING, count_numbers, is_number, numbers_of
from multilinear.io.arrays.table_runs import Columns
from multilinear.io.labels import from_text
from multilinear.io.tables import (
    FIRST_LINES,
    Row,
    Run,
    as_rows,
    is_blank,
    label_columns,
    table_parts,
)

#: Fewer numbers than this in a row are taken for no picture.
FEWEST_PIXELS = 16
_ROW_NUMBERS = re.compile(r"|unnamed: 0|index|(?:image|img|row|sample)?[-_ ]?id")
_PIXEL = re.compile(r"(?:pixels?|pix|px)[-_ .]?#(?:[-_]#)*|#x#")


def table_entries(path: Path, memory: int) -> list[Entry]:
    """The numbers as "data", and each other column as a vector."""
    parts = _with_pixels_apart(table_parts(path))
    head = list(as_rows(islice(parts, FIRST_LINES)))
    headings, head = _split_heading(head, path)
    pixels, others = _columns(headings, [cells for _, cells in head])
    if not pixels:
        raise MultilinearError(f"{path} has no column of numbers beside its labels and names.")
    data, texts = numbers_of(chain(head, parts), Columns(pixels, others), path, memory)
    names = {c: (headings[c] if headings else "") or f"column{c + 1}" for c in others}
    # Without headings, the only column of text is the labels.
    labels = label_columns(headings) if headings else others * (len(others) == 1)
    left_out = f", without {', '.join(names.values())}" if others else ""
    table = Entry("data", data.shape, "numbers", lambda: data, marks_holes=True)
    layout = f"{len(pixels)} columns of numbers{left_out}"
    entries = [replace(table, has_metadata=bool(headings), layout=layout)]
    for column, values in zip(others, texts, strict=True):
        load = partial(_vector, values, f"the column {names[column]} of {path}")
        vector = Entry(names[column], (len(values),), "text", load, is_auxiliary=True)
        entries.append(replace(vector, is_labels=column in labels))
    return entries


def with_label_column(entries: list[Entry], shape: Shape | None, labels: object) -> list[Entry]:
    """In a table without headings, take the first or the last column for labels where it is."""
    table, *others = entries
    if others or table.has_metadata or (count := table.shape[1] - 1) < 2:
        return entries
    data = table.load()
    is_picture = count >= FEWEST_PIXELS and any(k * isqrt(count // k) ** 2 == count for k in (1, 3))
    if labels in ("first", "last"):
        ends = [labels]
    elif prod(shape) == count if shape else is_picture:
        first = np.array(data[:1000], float)
        sides = {"first": first[:, :3].T, "last": first[:, :-4:-1].T}
        ends = [end for end, columns in sides.items() if _is_unlike_a_pixel(*columns)]
    else:
        return entries
    if len(ends) != 1:
        if shape:
            raise MultilinearError(
                f"The table has one column more than `shape={shape}` needs, and no headings. Say "
                "which holds the labels, with `labels='first'` or `labels='last'`."
            )
        return entries
    column, rest = (data[:, 0], data[:, 1:]) if ends == ["first"] else (data[:, -1], data[:, :-1])
    note = f"{count} columns of numbers, without the {ends[0]}, which holds labels"
    vector = Entry(
        str(ends[0]),
        column.shape,
        "numbers",
        lambda: column.astype(float),
        is_auxiliary=True,
        is_labels=True,
    )
    return [replace(table, shape=rest.shape, load=lambda: rest, layout=note), vector]


def _is_unlike_a_pixel(column: Array, second: Array, third: Array) -> bool:
    """Labels are whole numbers that repeat, and a pixel is about as near its neighbour as any."""
    counts = np.unique(column, return_counts=True)[1]
    if (column % 1).any() or len(counts) == len(column) or counts.max() > 0.9 * len(column):
        return False
    return bool(np.abs(column - second).mean() > 3 * np.abs(second - third).mean())


def _vector(values: list[str], origin: str) -> Array:
    for row, text in enumerate(values, 1):
        if is_blank(text):
            raise MultilinearError(f"Sample {row} has {text!r} in {origin}, where a label belongs.")
    return from_text([_plain_integer(text) for text in values])


def _plain_integer(text: str) -> str:
    """A spreadsheet may write the class 3 as 3,0, or in the digits of another script."""
    whole = re.fullmatch(r"(\d+)(?:,0)?", text)
    return "".join(str(int(digit)) for digit in whole[1]) if whole else text


def _with_pixels_apart(parts: Iterator[Row | Run]) -> Iterator[Row | Run]:
    """Some tables hold a whole picture in one cell, with spaces between its values."""
    head = list(as_rows(islice(parts, 2)))
    cells = head[-1][1] if head else []
    packed = [
        c
        for c, text in enumerate(cells)
        if len(words := text.split()) >= FEWEST_PIXELS and all(map(is_number, words))
    ]
    if len(packed) != 1:
        yield from chain(head, parts)
        return
    column, count = packed[0], len(cells[packed[0]].split())
    for line, cells in chain(head, as_rows(parts)):
        values = "".join(cells[column : column + 1]).split()
        if line == head[0][0] and len(values) == 1:
            values = [f"pixel{index}" for index in range(count)]
        yield line, [*cells[:column], *values, *cells[column + 1 :]]


def _split_heading(head: list[Row], path: Path) -> tuple[list[str], list[Row]]:
    """The headings, if any, and the rows of data. Titles and units above those are passed over."""
    counts = [count_numbers(cells) for _, cells in head]
    usual = sorted(counts)[len(counts) * 2 // 3] if counts else 0
    if not usual:
        raise MultilinearError(f"{path} has no rows of numbers. Labels go with `labels`.")
    width = min(len(cells) for (_, cells), n in zip(head, counts, strict=True) if n == usual)
    start = next(
        at
        for at, (_, cells) in enumerate(head)
        if 2 * counts[at] > usual or (len(cells) >= width and _is_data_with_holes(cells))
    )
    if start + 1 < len(head) and _counts_columns(head[start][1]) > _counts_columns(
        head[start + 1][1]
    ):
        if counts[start] < FEWEST_PIXELS and all(map(is_number, head[start][1])):
            raise MultilinearError(
                f"Line {head[start][0]} of {path} counts the columns, and may be a heading or a "
                "sample. Give the table a heading of words."
            )
        return [text.strip() for text in head[start][1]], head[start + 1 :]
    above = [
        [text.strip("# ") for text in cells] for _, cells in head[:start] if len(cells) >= width
    ]
    # Of a row of groups, one of names and one of units, the names differ most.
    headings = max(above, key=lambda cells: len(set(cells) - {""}), default=[])
    return headings if 2 * sum(map(bool, headings)) >= width else [], head[start:]


def _is_data_with_holes(cells: list[str]) -> bool:
    filled = [text for text in cells if text.strip().lower() not in MISSING]
    return 2 * count_numbers(filled) > len(filled)


def _counts_columns(cells: list[str]) -> bool:
    """Whether its numbers are 0, 1, 2 and so on, which pandas writes for columns without names."""
    numbers = [text.strip() for text in cells if is_number(text)]
    if len(numbers) < 3 or not all(map(str.isdecimal, numbers)):
        return False
    return numbers[0] in ("0", "1") and all(b - a == 1 for a, b in pairwise(map(int, numbers)))


def _columns(headings: list[str], rows: list[list[str]]) -> tuple[list[int], list[int]]:
    """Those of the samples' values, in order, and the others that hold anything."""
    width = max(len(headings), Counter(map(len, rows)).most_common(1)[0][0])
    names = [*map(str.lower, headings), *[""] * (width - len(headings))]
    by_column = islice(zip_longest(*rows, [""] * width, fillvalue=""), width)
    cells = [list(filter(None, map(str.strip, column))) for column in by_column]
    # A separator at the end of each row makes a column of nothing.
    used = list(range(width))
    while used and not (cells[used[-1]] or names[used[-1]]):
        used.pop()
    labels, kinds = label_columns(headings), [re.sub(r"\d+", "#", name) for name in names]
    commonest, count = Counter(kinds[c] for c in used).most_common(1)[0]
    if _PIXEL.fullmatch(commonest) and count > 1:
        pixels = [c for c in used if kinds[c] == commonest]
        pixels.sort(key=lambda c: list(map(int, re.findall(r"\d+", names[c]))))
    else:
        pixels = [
            c
            for c in used
            if c not in labels
            and not (headings and _ROW_NUMBERS.fullmatch(names[c]))
            and (not cells[c] or any(is_number(t) or t.lower() in MISSING for t in cells[c]))
        ]
    return pixels, sorted(set(used) - set(pixels))
