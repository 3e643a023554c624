"""Open the SOURCE argument."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from multilinear.engine.arrays import Array
from multilinear.engine.sources.source import Source
from multilinear.errors import MultilinearError
from multilinear.io.arrays.array_file import ArrayFile, is_array_file, open_array
from multilinear.io.dataset import source_of
from multilinear.io.images.collection import ImageCollection, Preparation, load_images
from multilinear.io.images.listing import would_list
from multilinear.io.labels import read_labels, require_one_each
from multilinear.io.model_file import Saved
from multilinear.subspaces.reducer import check_collection

_IMAGE_OPTIONS = ("size", "grey", "pattern", "exclude", "group_by")
_ARRAY_OPTIONS = ("key", "shape", "sample_axis")


@dataclass(frozen=True)
class Input:
    """The samples, and the images that they came from, if any."""

    source: Source
    #: Called only where labels are needed, with a hint to add if there are none.
    find_labels: Callable[[str], Array]
    images: ImageCollection | None = None

    @property
    def preparation(self) -> Preparation | None:
        return None if self.images is None else self.images.preparation

    def labels(self, hint: str = "") -> Array:
        return self.find_labels(hint)

    def conditions(self) -> dict[str, Array]:
        return self.images.conditions if self.images else {}

    def paths(self, path: Path) -> list[str]:
        """A name for each sample, given the path of the source."""
        if self.images is None or self.images.preparation.grouping:
            return [f"{path}[{index}]" for index in range(self.source.shape[0])]
        return [file.place for file in self.images.files]

    def summary(self) -> dict[str, Any]:
        if self.images is None:
            return {}
        return {
            **describe(self.images.preparation),
            "passed_over": len(self.images.passed_over),
            "unreadable": self.images.unreadable,
        }


def describe(preparation: Preparation) -> dict[str, Any]:
    grouping = preparation.grouping
    return {
        "images": f"{preparation.form}{', resized' if preparation.resize else ''}",
        "grouped_by": grouping.field if grouping else None,
    }


def open_source(arguments: argparse.Namespace, saved: Saved[Any] | None = None) -> Input:
    """Read SOURCE under the source options, prepared for the model in `saved` if one is given."""
    opened, device = open_lazily(arguments), getattr(arguments, "device", None)
    if isinstance(opened, ArrayFile):
        expected = saved.model.sample_shape if saved else None
        opened.find_samples(arguments.sample_axis, expected)
        data = opened.to_dask() if getattr(arguments, "scheduler", None) else opened.data
        source = source_of(data, arguments.memory, device)
        check_collection(source.shape, arguments.source)
        return Input(source, lambda _: opened.labels)
    images = opened
    if saved and saved.preparation:
        images = images.prepared_as(saved.preparation)
    elif getattr(arguments, "group_by", None):
        images = images.group_by(arguments.group_by)
    if arguments.labels is None:
        return Input(source_of(images, None, device), images.class_labels, images)
    labels = require_one_each(read_labels(Path(arguments.labels)), len(images), arguments.labels)
    return Input(source_of(images, None, device), lambda _: labels, images)


def open_lazily(arguments: argparse.Namespace) -> ImageCollection | ArrayFile:
    """SOURCE under the source options, with nothing decoded yet."""
    path = arguments.source
    if is_array_file(path):
        _refuse(arguments, _IMAGE_OPTIONS, f"image files, but {path} is an array")
        return open_array(path, arguments.key, arguments.labels, arguments.shape, arguments.memory)
    if store := next((folder for folder in path.parents if folder.suffix == ".zarr"), None):
        key = path.relative_to(store).as_posix()
        raise MultilinearError(f"{path} is inside a Zarr store. Give {store} with --key {key}.")
    # A folder's order is ours, so a list of labels could not be trusted to follow it.
    unusable = (*_ARRAY_OPTIONS, "labels") if path.is_dir() else _ARRAY_OPTIONS
    _refuse(arguments, unusable, f"array files, but {path} holds images")
    images = load_images(
        path,
        size=arguments.size,
        grey=arguments.grey,
        pattern=arguments.pattern,
        exclude=arguments.exclude,
        skip_unreadable=arguments.skip_unreadable,
        memory=arguments.memory,
        on_workers=bool(getattr(arguments, "scheduler", None)),
    )
    output = getattr(arguments, "output", None)
    if output and images.includes(output):
        raise MultilinearError(f"{output} is one of the source's images. Choose another output.")
    return images


def keep_out_of_source(arguments: argparse.Namespace, names: Iterable[str] = ("",)) -> None:
    """Refuse an output folder whose images, under `names`, would become part of SOURCE."""
    source, output = arguments.source, arguments.output
    folders = [output / folder for folder in {name.rpartition("/")[0] for name in names}]
    if source.is_dir() and not is_array_file(source) and would_list(source, folders):
        raise MultilinearError(
            f"Writing to {output} would add images to the source, {source}, and later commands "
            "would read them. Choose a folder outside it."
        )


def _refuse(arguments: argparse.Namespace, names: Sequence[str], why: str) -> None:
    for name in names:
        value = getattr(arguments, name, None)
        if value is not None and value is not False and value != []:
            raise MultilinearError(f"--{name.replace('_', '-')} applies to {why}.")
