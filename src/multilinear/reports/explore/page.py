"""Explore a collection, and write what is found as one page with its tables beside it."""

from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from multilinear.engine.arrays import Array, spread
from multilinear.engine.threads import own_cores
from multilinear.io.atomic import new_folder
from multilinear.io.dataset import Dataset, Memory, PathLike, Report, Samples, as_dataset
from multilinear.io.exports import write_table
from multilinear.io.images.listing import natural_key
from multilinear.io.labels import one_spelling
from multilinear.reports.explore.findings import LEAST_AGREEMENT, Findings, findings_in
from multilinear.reports.explore.mosaic import mosaic
from multilinear.reports.explore.pictures import Pictures, as_address, pictures_of, shrink_files
from multilinear.reports.pages import PAGE, title_of, write_page
from multilinear.subspaces.pca import fit_pca

#: The page has at most so many images on its map, cards in a section, and images on a card.
ON_MAP, CARDS, ON_CARD = 480, 36, 6
EIGENFACES, SAMPLES_FOR_EIGENFACES = 11, 1000


@own_cores()
def explore(
    source: Samples, out: PathLike, *, y: ArrayLike | None = None, memory: Memory = None
) -> Report:
    """Show what a collection holds, as one page in the folder `out`, and return the findings.

    Those are `duplicates` and `groups`, as lists of lists of names; `outliers`, the oddest first;
    `wrong_labels`; and `label_agreement`, the share of images whose closest one has their label.
    The images of an array are named by their indices.

    Parameters
    ----------
    y : array-like, optional
        A label for each image. By default a collection's or an array file's own, if it has any.

    Examples
    --------
    >>> found = ml.explore("faces/", "explored/")
    >>> sum(len(group) for group in found["groups"]) == found["n_samples"]
    True
    """
    data = replace(as_dataset(source, y, memory=memory))
    path = data.keep_out(out)
    shrink_files(data)
    pictures, labels = pictures_of(data), _labels(data)
    names = data.names or [str(row) for row in range(data.count)]
    values, indices = np.unique(labels, return_inverse=True)
    classes = indices if len(values) > 1 else None
    found = findings_in(pictures, classes)
    said = labels.tolist()
    wrong = [
        {"name": names[d.row], "label": said[d.row], "resembles": said[d.resembles]}
        for d in found.doubts
    ]
    key = sorted(enumerate(values), key=lambda pair: natural_key(str(pair[1])))
    with new_folder(path, report="explore") as folder:
        _write_tables(folder, found, names, said, wrong)
        facts = {"title": title_of(data), "names": names, "labels": said, "classes": classes}
        shown = _shown(pictures, found)
        write_page(folder, "explore/page.html", found=found, key=key, **facts, **shown)
    return {
        **data.summary(),
        "n_samples": len(names),
        "output": str(Path(out, PAGE)),
        "duplicates": [[names[row] for row in rows] for rows in found.duplicates],
        "outliers": [names[row] for row in found.outliers],
        "label_agreement": found.agreement,
        "wrong_labels": wrong,
        "groups": [[names[row] for row in rows] for rows in found.groups],
    }


def _labels(data: Dataset) -> Array:
    if data.y is None and data.images is not None:
        return one_spelling(data.images.labels)
    has_own = data.file is not None and data.file.has_labels
    return data.labels() if data.y is not None or has_own else np.full(data.count, "")


def _write_tables(
    folder: Path, found: Findings, names: list[str], labels: list[Any], wrong: list[Report]
) -> None:
    def named(row: int) -> Report:
        return {"name": names[row], "label": labels[row]}

    def numbered(sets: list[Array], key: str) -> list[Report]:
        return [{key: n} | named(row) for n, rows in enumerate(sets, 1) for row in rows.tolist()]

    def odd(row: int) -> Report:
        oddness = round(float(found.oddness[row]), 3)
        return named(row) | {"oddness": oddness, "closest": names[found.closest[row]]}

    places = enumerate(found.places.tolist())
    write_table(folder / "map.csv", [named(row) | {"x": x, "y": y} for row, (x, y) in places])
    write_table(folder / "groups.csv", numbered(found.groups, "group"))
    write_table(
        folder / "duplicates.csv", numbered(found.duplicates, "set"), ("set", "name", "label")
    )
    outliers = [odd(row) for row in found.outliers]
    write_table(folder / "outliers.csv", outliers, ("name", "label", "oddness", "closest"))
    rows = [row | {"ratio": round(d.ratio, 3)} for row, d in zip(wrong, found.doubts, strict=True)]
    write_table(folder / "wrong-labels.csv", rows, ("name", "label", "resembles", "ratio"))


def _shown(pictures: Pictures, found: Findings) -> dict[str, object]:
    """The rows on the map and on each card, and the pictures."""
    mapped = spread(len(found.places), ON_MAP)
    side, cells = mosaic(found.places[mapped])
    cards: dict[str, list[Any]] = {
        "duplicates": [rows[:ON_CARD] for rows in found.duplicates[:CARDS]],
        "outliers": [(row, found.closest[row]) for row in found.outliers[:CARDS]],
        "doubts": [(d.row, d.resembles, d.own) for d in found.doubts[:CARDS]],
        # From the most typical to the least.
        "groups": [
            rows[np.unique(np.linspace(0, len(rows) - 1, ON_CARD, dtype=int))]
            for rows in found.groups[:CARDS]
        ],
    }
    rows = np.unique(np.concatenate([mapped, *(card for some in cards.values() for card in some)]))
    return {
        "side": side,
        "least_agreement": LEAST_AGREEMENT,
        "cells": list(zip(mapped.tolist(), cells.tolist(), strict=True)),
        "cards": cards,
        "thumbnails": pictures.thumbnails(rows),
        "eigenfaces": _eigenfaces(pictures),
    }


def _eigenfaces(pictures: Pictures) -> list[tuple[str, str]]:
    """Each caption and picture, starting with the mean."""
    some = pictures.data.source.subset(spread(pictures.data.shape[0], SAMPLES_FOR_EIGENFACES))
    pca = fit_pca(some, n_components=min(EIGENFACES, some.shape[0] - 1, prod(some.shape[1:])))
    faces = zip(pca.variance_shares, pca.directions.T.reshape(-1, *pca.mean.shape), strict=True)
    return [("mean", as_address(pca.mean, pictures.black, pictures.white))] + [
        (f"{share:.1%}", as_address(face, face.min(), face.max())) for share, face in faces
    ]
