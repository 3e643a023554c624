"""The rows of a CSV file, as spreadsheets and programs save it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np

from multilinear.errors import MultilinearError
from multilinear.io.foreign import HEAD_BYTES, why_foreign

#: Its line's number, and its cells.
Row = tuple[int, list[str]]

#: The separator is chosen by this many lines.
FIRST_LINES = 50
#: Later lines come in runs of about this many characters.
RUN_LENGTH = 1 << 20
#: The headings of a column of labels, the surest first.
_LABEL_HEADINGS = (
    "labels?",
    "class(?:es)?|targets?|gnd|y|category|person|subject|identity|digit|emotion",
    r"(?:label|class|person|subject)[-_ ]?(?:id|name)",
)
_NO_VALUE = re.compile(r"|nan|NaN|-?inf|[Nn]/[Aa]|#N/A|#NAME\?|#[A-Z/0]+!")


@dataclass(frozen=True)
class Run:
    """Whole lines with no quotes, so that each is a row and each separator ends a cell."""

    #: In UTF-8. Every line ends in a line feed alone.
    content: bytes
    separator: str
    #: The numbers of its lines in the file.
    lines: range
    path: Path

    def rows(self) -> Iterator[Row]:
        lines = io.StringIO(self.content.decode())
        return _rows(lines, self.separator, self.lines.start - 1, self.path)


def table_rows(path: Path) -> Iterator[Row]:
    """Those that are not empty. Spaces around a cell are kept only after it."""
    return as_rows(table_parts(path))


def as_rows(parts: Iterable[Row | Run]) -> Iterator[Row]:
    return chain.from_iterable(part.rows() if isinstance(part, Run) else [part] for part in parts)


def table_parts(path: Path) -> Iterator[Row | Run]:
    """The first `FIRST_LINES` rows, then runs, and rows again from any quote onward."""
    with path.open("rb") as start:
        if cause := why_foreign(start.read(HEAD_BYTES)):
            raise MultilinearError(f"Cannot read {path} as CSV: {cause}.")
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            head = list(islice(file, FIRST_LINES))
            if head and re.fullmatch(r"sep=.\s*", head[0]):
                head[0] = "\n"
            separator, done = _separator(head), 0
            for row in islice(_rows(chain(head, file), separator, 0, path), FIRST_LINES):
                yield row
                done = row[0]
            while (text := file.read(RUN_LENGTH) + file.readline()) and '"' not in text:
                if "\r" in text:
                    text = text.replace("\r\n", "\n").replace("\r", "\n")
                content = (text if text.endswith("\n") else f"{text}\n").encode()
                count = int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n")))
                yield Run(content, separator, range(done + 1, done + 1 + count), path)
                done += count
            yield from _rows(chain(io.StringIO(text, newline=""), file), separator, done, path)
    except UnicodeError as error:
        raise MultilinearError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from error


def _rows(lines: Iterable[str], separator: str, lines_above: int, path: Path) -> Iterator[Row]:
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in rows:
            line = lines_above + rows.line_num
            if "\0" in (text := "".join(cells)):
                raise MultilinearError(
                    f"Line {line} of {path} holds a NUL, as UTF-16 text does. Save it as CSV in "
                    "UTF-8."
                )
            if text and not text.isspace():
                yield line, cells
    except csv.Error as error:
        raise MultilinearError(f"Cannot read {path} as CSV: {error}.") from error


def _separator(lines: Sequence[str]) -> str:
    """The one that cuts most lines into equally many cells. Commas may also be decimal."""
    filled = [line for line in lines if line.strip()]

    def agreement(separator: str) -> int:
        # Without the quoted cells, in which any character is text.
        counts = Counter(re.sub(r'"[^"]*"', "", line).count(separator) for line in filled)
        return max((lines for count, lines in counts.items() if count), default=0)

    best = max("\t;,", key=agreement)
    return best if 3 * agreement(best) >= len(filled) or not agreement(" ") else " "


def is_blank(cell: str) -> bool:
    """Whether it is empty, or holds what a program writes in place of a value."""
    return _NO_VALUE.fullmatch(cell) is not None


def label_columns(headings: Sequence[str], *last_resort: str) -> list[int]:
    """The columns whose headings say most surely that they hold labels."""
    if "x" in (text.strip().lower() for text in headings):  # Then y is a coordinate.
        headings = [text if text.strip().lower() != "y" else "" for text in headings]
    for words in (*_LABEL_HEADINGS, *last_resort):
        pattern = re.compile(rf"[#\s]*(?:{words})\s*", re.IGNORECASE)
        if found := [column for column, text in enumerate(headings) if pattern.fullmatch(text)]:
            return found
    return []
