"""Class labels: read from a vector or a text file, spelled one way, and kept with their type."""

import csv
import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from multilinear.engine.arrays import Array, to_host
from multilinear.engine.memory import DEFAULT_MEMORY
from multilinear.engine.sources.opening import is_foreign, refuse_masks
from multilinear.errors import MultilinearError, require_consistent
from multilinear.io.arrays import idx_files
from multilinear.io.arrays.numpy_files import open_npy

_OTHER_SPACE = re.compile(r"[\xa0\u2000-\u200a\u202f\u205f\u3000]")
#: The soft hyphen and the spaces of no width. Not the joiners, which change how words are written.
_INVISIBLE = re.compile(r"[\xad\u200b\u2060\ufeff]")

_NAME_THEN_LABEL = re.compile(r"(\S+\.\w{3,4}|\d+)[\s,]+\S")
#: Not "007", which is a name, nor one too long for a float to hold.
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d*)?([eE][+-]\d\d)?")

_Kind = Literal["bool", "int", "uint", "float", "str", "object"]
_KINDS: dict[str, _Kind] = {"b": "bool", "i": "int", "u": "uint", "f": "float", "U": "str"}


def normal_form(label: Any) -> Any:
    """Text with composed accents, plain spaces, and none at its ends. Numbers stay as they are."""
    if not isinstance(label, str):
        return label
    if not label.isascii():
        label = unicodedata.normalize("NFC", _OTHER_SPACE.sub(" ", _INVISIBLE.sub("", label)))
    return label.strip(" ") or label


def one_spelling(labels: Array, known: Iterable[Any] = ()) -> Array:
    """`labels`, with each name spelled as it first is in `known`, or else in `labels`.

    That, and not the normal form, so that what a model answers equals the user's own labels.
    """
    if labels.dtype.kind not in "UTO":
        return labels
    values, known = labels.ravel().tolist(), list(known)
    first: dict[Any, Any] = {}
    spelled = {v: first.setdefault(normal_form(v), v) for v in dict.fromkeys([*known, *values])}
    _refuse_case_twins(first, set(map(normal_form, known)))
    if len(first) == len(spelled):
        return labels
    dtype = object if labels.dtype.kind == "O" else str
    return np.array([spelled[value] for value in values], dtype).reshape(labels.shape)


def _refuse_case_twins(names: Iterable[Any], known: Collection[Any]) -> None:
    """They may be one class or two. Single letters are two, as in a set of handwriting."""
    first: dict[str, str] = {}
    for name in names:
        if isinstance(name, str) and len(name) > 1:
            other = first.setdefault(name.casefold(), name)
            if other != name and name not in known:
                raise MultilinearError(
                    f"The labels {other!r} and {name!r} differ only by letter case. Spell them "
                    "alike if they are one class, and rename one if they are two."
                )


def as_known(label: Any, known: Collection[Any]) -> Any:
    """`label` as `known` spells it, if it is there."""
    same = [name for name in known if normal_form(name) == normal_form(label)]
    return same[0] if same and label not in same else label


def read_labels(path: Path) -> Array:
    """A `.npy` or idx vector, or a text file or one-column table with a label on each line."""
    if path.suffix.lower() == ".npy":
        return as_labels(open_npy(path), path)
    if path.name.lower().endswith(idx_files.ENDINGS):
        return as_labels(idx_files.open_idx(path, DEFAULT_MEMORY), path)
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
    return as_labels(from_text(labels), path)


def from_text(labels: list[str]) -> Array:
    """Numbers if all are written as numbers, and else text."""
    return np.array(labels, float if all(map(_NUMBER.fullmatch, labels)) else str)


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


@dataclass(frozen=True)
class Classes:
    """The distinct labels, sorted."""

    values: tuple[bool | int | float | str, ...]
    kind: _Kind

    def __post_init__(self) -> None:
        try:
            distinct = np.unique(self.to_array()).tolist()
        except OverflowError:
            distinct = []
        require_consistent(len(distinct) > 0 and tuple(distinct) == self.values, "classes")

    @classmethod
    def of(cls, classes: Array) -> "Classes":
        values = tuple(v.item() if isinstance(v, np.generic) else v for v in classes.tolist())
        if not all(isinstance(value, bool | int | float | str) for value in values):
            raise MultilinearError(f"Labels must be text or numbers, not {values[0]!r}.")
        return cls(values, _KINDS.get(classes.dtype.kind, "object"))

    def to_array(self) -> Array:
        return np.array(self.values, dtype=self.kind)


def plain_labels(y: ArrayLike) -> ArrayLike:
    """`y` on this machine, with any text as NumPy's own."""
    refuse_masks(y, "y")
    y = np.asarray(to_host(y)) if is_foreign(y) else y
    if isinstance(y, np.ndarray) and y.dtype.kind in "ST":
        return np.strings.decode(y, "utf-8") if y.dtype.kind == "S" else np.array(y.tolist())
    return y


def checked_labels(y: ArrayLike, count: int) -> Array:
    """A vector of `count` class labels, with each name in one spelling."""
    labels = np.asarray(plain_labels(y))
    if labels.shape not in ((count,), (count, 1)):
        found = len(labels) if labels.ndim == 1 else f"a table of {labels.shape}"
        raise MultilinearError(f"Got {found} labels for {count} samples.")
    labels, kind = labels.ravel(), labels.dtype.kind
    if kind not in "biuUfO":
        raise MultilinearError(f"Labels must be text or numbers, not {labels.dtype}.")
    # scikit-learn's users know these two refusals by their words.
    if kind == "f" and not np.isfinite(labels).all():
        raise MultilinearError(
            f"Input y contains {'NaN' if np.isnan(labels).any() else 'infinity'}."
        )
    if (kind == "f" and (labels % 1).any()) or (
        kind == "O" and not all(isinstance(label, str) for label in labels)
    ):
        found = "continuous" if kind == "f" else "unknown"
        raise MultilinearError(f"Unknown label type: {found}. Labels must name classes.")
    return one_spelling(labels)


def require_classes(classes: Array) -> None:
    if len(classes) < 2:
        raise MultilinearError(
            f"Telling classes apart needs two or more, but there is only 1 class, "
            f"{classes.tolist()[0]!r}. In a folder, labels come from the subfolders, or from a "
            "pattern such as `pattern='{person}.{view}'`."
        )


def class_indices(labels: Array) -> tuple[Array, Array, Array]:
    """The sorted classes, the index of each sample's class, and the class sizes."""
    classes, groups, counts = np.unique(labels, return_inverse=True, return_counts=True)
    require_classes(classes)
    return classes, groups, counts
