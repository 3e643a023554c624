"""Stream a model's reconstructions to disk."""

from functools import partial
from pathlib import Path

import numpy as np

from multilinear.algebra.types import Array
from multilinear.errors import MultilinearError
from multilinear.images.collection import ImageCollection
from multilinear.images.form import to_depth
from multilinear.models.quality import Quality
from multilinear.models.reducer import Reducer
from multilinear.sources.source import Source
from multilinear.storage.arrays import new_npy
from multilinear.storage.atomic import new_folder
from multilinear.storage.pictures import output_names, write_image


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
