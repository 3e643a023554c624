"""jobs"""

import os
from functools import partial
from pathlib import Path

import numpy as np

from multilinear.engine.arrays import Array
from multilinear.engine.sources.source import Source
from multilinear.errors import FileFormatError, MultilinearError
from multilinear.io.atomic import new_folder
from multilinear.io.exports import new_npy
from multilinear.io.images.collection import ImageCollection
from multilinear.io.images.form import to_depth
from multilinear.io.model_file import (
    Saved,
    load_model,
)
from multilinear.io.pictures import output_names, write_image
from multilinear.subspaces.quality import Quality
from multilinear.subspaces.reducer import Reducer


def to_npy(model: Reducer, source: Source, path: Path) -> Quality:
    """Write the reconstructions unrounded, as one array."""
    with new_npy(path, source.shape, model.precision(source.dtype)) as array:
        return model.reconstruct(source, lambda block, rows: source.write(array, (rows,), block))


def to_folder(model: Reducer, images: ImageCollection, source: Source, path: Path) -> Quality:
    """Write each image under its source name, rounded and clipped to its depth."""
    form, grouping = images.preparation.form, images.preparation.grouping
    names = output_names([file.name for file in images.files], [form] * len(images.files))
    if path.exists():
        originals = {original.resolve() for original in images.paths}
        if any((path / name).resolve() in originals for name in names):
            raise MultilinearError(f"Writing to {path} would overwrite images of the source.")
    with new_folder(path) as folder:

        def write(stored: Array, samples: slice) -> None:
            pictures = np.moveaxis(stored, -1, 1).reshape(-1, *form.shape) if grouping else stored
            first = (samples.start or 0) * (grouping.n_views if grouping else 1)
            for index, picture in enumerate(pictures, first):
                write_image(folder / names[index], picture)

        return model.reconstruct(source, write, partial(to_depth, depth=form.depth))


def load_reducer(path: str | os.PathLike[str]) -> Saved[Reducer]:
    """A model that can be applied to new samples."""
    saved = load_model(path)
    if not isinstance(saved.model, Reducer):
        raise FileFormatError(f"{path} holds a {saved.method} model, which does not give features.")
    return saved
