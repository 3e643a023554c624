"""Give listed images their labels from a table, which is matched to them by name."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from multilinear.errors import MultilinearError
from multilinear.io.images.decoding import IMAGE_SUFFIXES
from multilinear.io.images.image_file import ImageFile
from multilinear.io.labels import normal_form, read_labels, require_one_each
from multilinear.io.tables import Row, is_blank, label_columns, table_rows

#: Each way of writing an image's name -> the images that it fits, and whether it is the whole.
Index = dict[str, list[tuple[int, bool]]]


def with_labels(files: list[ImageFile], table: Path, root: Path) -> list[ImageFile]:
    if files[0].page is not None:
        labels = list(map(str, require_one_each(read_labels(table), len(files), table).tolist()))
    else:
        labels = _by_name(files, table, root.resolve().name)
    return [replace(file, label=label) for file, label in zip(files, labels, strict=True)]


def _by_name(files: Sequence[ImageFile], table: Path, top: str) -> list[str]:
    rows = [] if table.suffix.lower() == ".npy" else list(table_rows(table))
    width, index = max((len(cells) for _, cells in rows), default=0), _index(files, top)
    rows = [
        (line, [*map(normal_form, cells), *[""] * (width - len(cells))]) for line, cells in rows
    ]
    matches = [[_named(cells[column], index) for _, cells in rows] for column in range(width)]
    counts = [len({found[0] for found, _ in column if found}) for column in matches]
    if width < 2 or not max(counts):
        raise MultilinearError(
            f"{table} needs a column of file names, such as {files[0].name!r}, and one of labels. "
            "A list of labels alone is for array files, TIFF pages and video frames."
        )
    names = counts.index(max(counts))
    first = next(at for at, (found, _) in enumerate(matches[names]) if found)
    column = _label_column(rows[:first], rows[first:], names, table)
    # By image: how many levels of its path the best row gave, that row's line, and its label.
    best: dict[int, list[tuple[int, int, str]]] = {}
    for (line, cells), (found, levels) in zip(rows, matches[names], strict=True):
        if len(found) > 1:
            raise MultilinearError(
                f"{cells[names]!r}, on line {line} of {table}, could be {files[found[0]].name} or "
                f"{files[found[1]].name}. Write each name with its folder and its suffix."
            )
        if found and not is_blank(cells[column]):
            best.setdefault(found[0], []).append((levels, line, cells[column]))
    if lacking := [file.name for at, file in enumerate(files) if at not in best]:
        raise MultilinearError(
            f"{table} has no label for {len(lacking)} image(s), such as {lacking[0]}. Add them, "
            "or leave them out with `exclude`."
        )
    return [_agreed(best[at], file, table) for at, file in enumerate(files)]


def _agreed(rows: list[tuple[int, int, str]], file: ImageFile, table: Path) -> str:
    levels, line, label = max(rows)
    for other_levels, other_line, other in rows:
        if other_levels == levels and other != label:
            raise MultilinearError(
                f"Lines {other_line} and {line} of {table} label {file.name} as {other!r} and as "
                f"{label!r}. Keep one."
            )
    return label


def _label_column(above: list[Row], rows: list[Row], names: int, table: Path) -> int:
    for _, headings in above:
        others = ["" if column == names else text for column, text in enumerate(headings)]
        # A title has nothing over the file names.
        if headings[names] and len(named := label_columns(others, "name")) == 1:
            return named[0]
    filled = sorted({c for _, cells in rows for c, text in enumerate(cells) if text} - {names})
    # A table that pandas wrote starts with the numbers of its rows.
    if len(filled) == 2 and above and not above[-1][1][0] and filled[0] == 0:
        filled = filled[1:]
    if len(filled) != 1:
        raise MultilinearError(
            f"{table} has {len(filled)} columns with values beside the file names. It needs one, "
            "or one with the heading 'label'."
        )
    return filled[0]


def _index(files: Sequence[ImageFile], top: str) -> Index:
    index: Index = {}
    for at, file in enumerate(files):
        stem, suffix = os.path.splitext(name := f"{top}/{file.name}")
        for spelling in (name, stem) if suffix.lower() in IMAGE_SUFFIXES else (name,):
            for levels, ending in _endings(spelling):
                index.setdefault(ending, []).append((at, levels > file.name.count("/")))
    return index


def _endings(path: str) -> Iterator[tuple[int, str]]:
    """The path from each of its levels on, longest first, with the number of levels."""
    parts = [part for part in normal_form(path).replace("\\", "/").split("/") if part != "."]
    # A spreadsheet takes the zeros from the front of a number.
    parts[-1:] = [part.lstrip("0") or "0" if part.isdigit() else part for part in parts[-1:]]
    for start in range(len(parts)):
        yield len(parts) - start, "/".join(parts[start:])


def _named(cell: str, index: Index) -> tuple[list[int], int]:
    """The images that `cell` names, and by how many levels. Either path may be the longer."""
    for skipped, (levels, ending) in enumerate(_endings(cell)):
        found = index.get(ending, ())
        if whole := [at for at, is_whole in found if is_whole]:
            return whole, levels
        if found and not skipped:
            return [at for at, _ in found], levels
    return [], 0
