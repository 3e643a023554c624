"""The quick ways through a run of a table's lines. They pass up any run that is not regular."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from multilinear.engine.arrays import Array
from multilinear.io.tables import Run


@dataclass(frozen=True)
class Columns:
    #: Those of the samples' values, in order, and the others that hold anything.
    pixels: list[int]
    others: list[int]

    @cached_property
    def width(self) -> int:
        return max(*self.pixels, *self.others, 0) + 1

    @cached_property
    def picker(self) -> slice | list[int]:
        """`pixels`, as a slice if they lie side by side."""
        span = range(self.pixels[0], self.pixels[-1] + 1)
        return slice(span.start, span.stop) if list(span) == self.pixels else self.pixels


@dataclass(frozen=True)
class Batch:
    """Some rows of a table."""

    values: Array
    #: The cells of each of the other columns.
    texts: list[list[str]]
    #: Whether a value was written with a decimal point.
    has_point: bool


def narrowest(values: Array) -> Array:
    """As 8- or 16-bit pixels where they fit, and else as float64."""
    is_whole = values.dtype.kind != "f" or (values == np.rint(values)).all()
    largest = values.max() if is_whole and values.min() >= 0 else np.inf
    dtype = np.uint8 if largest < 256 else np.uint16 if largest < 65536 else float
    return values.astype(dtype, "C", copy=False)


def plain_numbers(
    lines: list[str], separator: str, columns: list[int] | None, holds: Callable[[str], bool]
) -> Array | None:
    """Those columns, if all are numbers as programs write them. `holds` finds a letter in them."""
    if not all(lines):
        return None
    # Whole numbers are parsed several times as fast.
    dtype = float if any(map(holds, ".eEnN")) else np.int64
    try:
        return np.loadtxt(lines, dtype, None, separator, usecols=columns, ndmin=2)
    except ValueError:
        return None


def of_digits(run: Run, columns: Columns) -> Batch | None:
    """For lines that hold only short whole numbers, as most tables of pixels do."""
    characters = np.frombuffer(run.content, np.uint8)
    digits = characters - np.uint8(ord("0"))
    is_digit, shape = digits < 10, (len(run.lines), columns.width)
    separators = np.count_nonzero(characters == ord(run.separator))
    if len(digits) - np.count_nonzero(is_digit) != separators + shape[0]:
        return None
    # The last digit of each cell. An empty cell has none.
    ends = np.flatnonzero(is_digit[:-1] > is_digit[1:])
    if not len(ends) == separators + shape[0] == shape[0] * shape[1]:
        return None
    ends = ends.reshape(shape)
    if (characters[ends[:, -1] + 1] != ord("\n")).any():
        return None
    if (numbers := _numbers_ending_at_each(digits, is_digit)) is None:
        return None

    def cells(column: int) -> list[str]:
        starts = ends[:, column - 1] + 2 if column else np.append(0, ends[:-1, -1] + 2)
        spans = zip(starts.tolist(), ends[:, column].tolist(), strict=True)
        return [run.content[start : end + 1].decode() for start, end in spans]

    values = narrowest(numbers.take(ends)[:, columns.picker])
    return Batch(values, list(map(cells, columns.others)), False)


def _numbers_ending_at_each(digits: Array, is_digit: Array) -> Array | None:
    """Each round doubles the digits that are taken in. There is no result past eight of them."""
    # From place `span` on: whether the number goes on that far back.
    numbers, goes_on = digits, is_digit[1:] & is_digit[:-1]
    for span, dtype in ((1, np.uint8), (2, np.uint16), (4, np.uint32)):
        if not goes_on.any():
            return numbers
        earlier: Array = (numbers[:-span] * goes_on.view(np.uint8)).astype(dtype, copy=False)
        earlier *= 10**span
        numbers = numbers.astype(dtype, copy=False)
        numbers[span:] += earlier
        goes_on = goes_on[span:] & goes_on[:-span]
    return None if goes_on.any() else numbers


def of_numbers(run: Run, columns: Columns) -> Batch | None:
    """For lines of equal width, with no value missing."""
    text, separator, width = run.content.decode(), run.separator, columns.width
    lines = text.split("\n")[:-1]
    if "\0" in text or any(line.count(separator) != width - 1 for line in lines):
        return None

    def cells(column: int) -> list[str]:
        if 2 * column < width:
            return [line.split(separator, column + 1)[column].strip() for line in lines]
        return [line.rsplit(separator, width - column)[column - width].strip() for line in lines]

    def holds(mark: str) -> bool:
        return text.count(mark) > beside.count(mark) if mark in beside else mark in text

    texts = list(map(cells, columns.others))
    if not all(map(all, texts)):  # Spaces that separate cells count as one, however many.
        return None
    beside = "".join(map("".join, texts))
    values = plain_numbers(lines, separator, columns.pixels, holds)
    return None if values is None else Batch(narrowest(values), texts, holds("."))
