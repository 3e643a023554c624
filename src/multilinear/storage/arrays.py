"""NumPy files and CSV tables, read and written without holding them whole."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import numpy as np

from multilinear.algebra.types import Array, DType, Shape
from multilinear.errors import MultilinearError
from multilinear.sources.memory import reserve
from multilinear.storage.atomic import new_file


def is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy" and not path.is_dir()


def open_npy(path: Path) -> Array:
    """A read-only memory map of a `.npy` file. Pickled content is refused."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise MultilinearError(
            f"Cannot read {path}: it is not a whole .npy file of numbers ({error})."
        ) from error


@contextmanager
def new_npy(path: Path, shape: Shape, dtype: DType) -> Iterator[Array]:
    """A memory map to fill, which becomes the `.npy` file at `path`."""
    with new_file(path) as staged:
        array = np.lib.format.open_memmap(staged, mode="w+", dtype=dtype, shape=shape)
        with staged.open("rb+") as file:
            reserve(file.fileno(), staged.stat().st_size)
        yield array
        array.flush()


def write_csv(
    path: Path, text: Mapping[str, Sequence[str]], header: Sequence[str], numbers: Array
) -> None:
    """Write named columns of text, then `numbers` under `header`, at their full precision."""
    number_format = ",".join(["%.9g" if numbers.itemsize <= 4 else "%r"] * len(header)) + "\n"
    with _new_text(path) as file:
        file.write(",".join([*text, *header]) + "\n")
        cells = csv.writer(file, lineterminator=",", quoting=csv.QUOTE_ALL)
        for index, row in enumerate(numbers):
            if text:
                cells.writerow([_as_text(column[index]) for column in text.values()])
            file.write(number_format % tuple(row.tolist()))


def write_table(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """Write a small table whose rows share their keys."""
    with _new_text(path) as file:
        writer = csv.writer(file)
        writer.writerows([list(row) for row in rows[:1]])
        writer.writerows(
            [_as_text(v) if isinstance(v, str) else v for v in row.values()] for row in rows
        )


@contextmanager
def _new_text(path: Path) -> Iterator[TextIO]:
    with (
        new_file(path) as staged,
        staged.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        yield file


def _as_text(cell: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
