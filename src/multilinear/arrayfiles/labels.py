"""Labels that come from a vector in a file, or from a text file."""

import csv
import re
from pathlib import Path

import numpy as np

from multilinear.algebra.types import Array
from multilinear.arrayfiles.numpy_files import open_npy
from multilinear.errors import MultilinearError
from multilinear.sources.spelling import normal_form

_NAME_THEN_LABEL = re.compile(r"(\S+\.\w{3,4}|\d+)[\s,]+\S")
#: Not "007", which is a name, nor one too long for a float to hold.
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d*)?(e[+-]\d\d)?")


def read_labels(path: Path) -> Array:
    """A `.npy` vector, or a text file or one-column table with a label on each line."""
    if path.suffix.lower() == ".npy":
        return as_labels(open_npy(path), path)
    try:
        lines = path.read_text("utf-8-sig").splitlines(keepends=True)
        if "\0" in "".join(lines):
            raise UnicodeError
        rows = list(csv.reader(lines)) if path.suffix.lower() == ".csv" else [[x] for x in lines]
    except (UnicodeError, csv.Error) as error:
        raise MultilinearError(
            f"{path} is not UTF-8 text. Save it as UTF-8, or as .npy."
        ) from error
    # A spreadsheet that separates with semicolons ends every line with some for its empty columns.
    padding = ";" if all(line.rstrip()[-1:] in ("", ";") for line in lines) else ""
    labels = []
    for number, row in enumerate(rows, 1):
        cells = [cell for text in row if (cell := text.strip().rstrip(padding).strip())]
        if len(cells) > 1 or re.search(r"[;\t].", "".join(cells)):
            raise MultilinearError(
                f"Line {number} of {path} has several columns. Give one label on each line."
            )
        labels += cells
    if labels and all(map(_NAME_THEN_LABEL.match, labels)):
        raise MultilinearError(
            f"{path} has two columns, as in {labels[0]!r}. Keep the labels alone."
        )
    return as_labels(np.array(labels, float if all(map(_NUMBER.fullmatch, labels)) else str), path)


def as_labels(values: Array, origin: object) -> Array:
    """A vector of text or of whole numbers."""
    if values.size != max(values.shape, default=0) or not values.size:
        raise MultilinearError(
            f"Labels are one value per sample, but {origin} has shape {values.shape}."
        )
    labels = np.array(values, subok=False).ravel()
    if labels.dtype.kind in "biu":
        return labels
    if labels.dtype.kind == "f" and (np.abs(labels) < 2**53).all() and (labels % 1 == 0).all():
        return labels.astype(int)
    if labels.dtype.kind not in "SUTO":
        raise MultilinearError(f"Labels are text or whole numbers, and {origin} holds others.")
    texts = (
        x.decode("utf-8", "backslashreplace") if isinstance(x, bytes) else x
        for x in labels.tolist()
    )
    # Rows of a character matrix are padded with spaces.
    return np.array([normal_form(text.rstrip()) for text in texts])


def require_one_each(labels: Array, count: int, origin: object) -> Array:
    if len(labels) != count:
        hint = " If the first is a heading, remove it." if len(labels) == count + 1 else ""
        raise MultilinearError(f"{origin} has {len(labels)} labels, for {count} samples.{hint}")
    return labels
