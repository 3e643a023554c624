"""The named arrays in a file, and which of them hold the samples and the labels."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from numbers import Integral
from pathlib import Path
from typing import Any, Literal

from multilinear.engine.arrays import DType, Shape
from multilinear.errors import MultilinearError, UnreadableImageError
from multilinear.io.foreign import HEAD_BYTES, why_foreign

Kind = Literal["numbers", "text", "other"]

_LABEL_WORDS = {"gnd", "y", "label", "labels", "target", "targets", "class", "classes"}
_MOST_LISTED = 20


@dataclass(frozen=True)
class Entry:
    name: str
    #: As the program that wrote it shows it.
    shape: Shape
    kind: Kind
    #: Gives a NumPy array, or one that is read a chunk at a time.
    load: Callable[[], Any]
    #: Whether `load` gives the axes in reverse, as MATLAB's HDF5 files hold them.
    is_reversed: bool = False
    #: Whether `load` reads nothing, so that each worker can call it for its own part.
    is_lazy: bool = False
    #: Whether it only describes another array, as coordinates and previews do.
    is_auxiliary: bool = False
    #: Whether the format says that these are the labels.
    is_labels: bool = False
    #: Whether a NaN in it is a declared hole, where `load` gives a NumPy array.
    marks_holes: bool = False
    #: Whether the file says things about it that its values alone do not keep.
    has_metadata: bool = False
    #: How it was found in the file, where a summary should say so.
    layout: str | None = None

    @property
    def is_vector(self) -> bool:
        return prod(self.shape) == max(self.shape, default=1)

    def __str__(self) -> str:
        return f"{self.name} ({'x'.join(map(str, self.shape))})"


def kind_of(dtype: DType) -> Kind:
    return "numbers" if dtype.kind in "biuf" else "text" if dtype.kind in "SUT" else "other"


@contextmanager
def reading(path: Path, remedy: str = "") -> Iterator[None]:
    """Turn whatever a format's library raises on a damaged file into a message that names it."""
    try:
        yield
    except UnreadableImageError as error:
        raise MultilinearError(f"Cannot read {path}: {error}.") from error
    except (MultilinearError, MemoryError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        if foreign := _foreign(path, cause):
            raise MultilinearError(f"Cannot read {path}: {foreign}.") from error
        raise MultilinearError(
            f"Cannot read {path}: it is damaged, or not a {path.suffix} file of numbers "
            f"({cause}).{remedy}"
        ) from error


def _foreign(path: Path, cause: str) -> str | None:
    if "Python objects" in cause:
        return "it holds pickled objects, which are not read; save an array of numbers"
    if not path.is_file() or path.suffix.lower() == ".gz":
        return None
    with path.open("rb") as file:
        return why_foreign(file.read(HEAD_BYTES))


def listed(entries: Sequence[Entry]) -> str:
    more = ", and more" if len(entries) > _MOST_LISTED else ""
    return ", ".join(map(str, entries[:_MOST_LISTED])) + more or "nothing"


def named(entries: Sequence[Entry], name: str) -> Entry | None:
    return next((entry for entry in entries if entry.name == name.strip("/")), None)


def samples_entry(path: Path, entries: Sequence[Entry], key: str | None) -> Entry:
    numeric = [entry for entry in entries if entry.kind == "numbers" and 0 not in entry.shape]
    if not numeric:
        raise MultilinearError(
            f"{path} has no array of real numbers. It holds {listed(entries)}; pickled objects, "
            "cells and complex numbers are not read."
        )
    if key is not None:
        if (entry := named(numeric, key)) is None:
            raise MultilinearError(
                f"{path} has no array of numbers named {key!r}. Choose from: {listed(numeric)}."
            )
        return entry
    numeric = [entry for entry in numeric if not entry.is_auxiliary] or numeric
    choices = [entry for entry in numeric if not entry.is_vector] or numeric
    if (entry := choices[0] if len(choices) == 1 else named(choices, "fea")) is None:
        raise MultilinearError(
            f"{path} holds several arrays: {listed(choices)}. "
            f"Pick one with `key={choices[0].name!r}`."
        )
    return entry


def label_entries(entries: Sequence[Entry], samples: Entry) -> tuple[list[Entry], list[Entry]]:
    """The vectors that could be the labels, and those whose name and place say that they are."""
    vectors = [e for e in entries if e.is_vector and e.kind != "other" and e is not samples]
    vectors = [entry for entry in vectors if prod(entry.shape) in samples.shape]
    own, words = _words(samples.name), {entry.name: _words(entry.name) for entry in vectors}
    # "y_train" goes with "x_train", and "test/target" does not go with "train/data".
    likely = {name for name, w in words.items() if w & _LABEL_WORDS and w - _LABEL_WORDS <= own}
    declared = [entry for entry in vectors if entry.is_labels]
    return vectors, declared or [entry for entry in vectors if entry.name in likely]


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name)}


def sample_axes(entry: Entry, shape: Shape | None, counts: Collection[int]) -> list[int]:
    """Which of the first and last axis agree with a sample's `shape` and the labels' `counts`."""
    axes = sorted({0, len(entry.shape) - 1})
    if shape is not None:
        axes = [a for a in axes if prod(entry.shape) == entry.shape[a] * prod(shape)] or axes
    return [axis for axis in axes if entry.shape[axis] in counts] or axes


def checked_axis(entry: Entry, axis: object) -> int:
    order = len(entry.shape)
    if not (isinstance(axis, Integral) and -order <= int(axis) < order):
        raise MultilinearError(f"{entry} has the axes 0 to {order - 1}, and no axis {axis!r}.")
    return int(axis) % order


def ambiguous_axis(path: Path, entry: Entry) -> MultilinearError:
    first, *middle, last = entry.shape

    def choice(axis: int, count: int, sample: Sequence[int]) -> str:
        return f"`sample_axis={axis}` for {count} samples of {'x'.join(map(str, sample))}"

    return MultilinearError(
        f"Nothing in {path} says which axis of {entry} holds the samples. Pass "
        f"{choice(len(middle) + 1, last, [first, *middle])}, or "
        f"{choice(0, first, [*middle, last])}."
    )
