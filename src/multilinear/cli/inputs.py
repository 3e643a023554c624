"""Open the SOURCE argument."""

import argparse
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from multilinear.algebra.types import Array
from multilinear.errors import MultilinearError
from multilinear.images.collection import ImageCollection, Preparation, load_images
from multilinear.recognition.gallery import Roster, roster_for
from multilinear.sources.memory import parse_memory
from multilinear.sources.source import Source, array_source
from multilinear.storage.arrays import is_npy, open_npy

_IMAGE_OPTIONS = ("size", "grey", "pattern", "exclude", "group_by")


@dataclass(frozen=True)
class Input:
    """The samples, and the images that they came from, if any."""

    source: Source
    images: ImageCollection | None = None

    @property
    def preparation(self) -> Preparation | None:
        return None if self.images is None else self.images.preparation

    def labels(self, hint: str = "") -> Array:
        if self.images is None:
            raise MultilinearError(
                "This method needs labels, and an array file has none. Give a folder of images, "
                "or pass the labels to fit() in Python."
            )
        return self.images.class_labels(hint)

    def conditions(self) -> dict[str, Array]:
        return self.images.conditions if self.images else {}

    def roster(self, method: str, label: str | None) -> Roster:
        """What a gallery keeps of the samples; all are of `label`, if that is given."""
        if label is None:
            labels = self.labels(" If all are of one person, pass --label NAME.")
        elif not label.strip():
            raise MultilinearError("--label needs a name.")
        else:
            labels = np.full(self.source.shape[0], unicodedata.normalize("NFC", label))
        names = self.images.names if self.images else None
        return roster_for(method, self.source, labels, names, self.conditions())

    def paths(self, path: Path) -> list[str]:
        """A name for each sample, given the path of the source."""
        if self.images is None or self.images.preparation.grouping:
            return [f"{path}[{index}]" for index in range(self.source.shape[0])]
        return [file.path for file in self.images.files]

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


def open_source(arguments: argparse.Namespace, preparation: Preparation | None = None) -> Input:
    """Read SOURCE under the source options, prepared for a model if `preparation` is given."""
    images = open_lazily(arguments)
    if isinstance(images, Source):
        if len(images.shape) < 2:
            raise MultilinearError(
                f"{arguments.source} has shape {images.shape}, but a collection needs samples "
                "along axis 0 and at least one more axis."
            )
        return Input(images)
    if preparation:
        images = images.prepared_as(preparation)
    elif getattr(arguments, "group_by", None):
        images = images.group_by(arguments.group_by)
    return Input(images.source, images)


def open_lazily(arguments: argparse.Namespace) -> ImageCollection | Source:
    """SOURCE under the source options, with no image decoded yet."""
    path = arguments.source
    if is_npy(path):
        return _open_array(arguments)
    images = load_images(
        path,
        size=arguments.size,
        grey=arguments.grey,
        pattern=arguments.pattern,
        exclude=arguments.exclude,
        skip_unreadable=arguments.skip_unreadable,
        memory=arguments.memory,
    )
    output = getattr(arguments, "output", None)
    if output and images.includes(output):
        raise MultilinearError(f"{output} is one of the source's images. Choose another output.")
    return images


def _open_array(arguments: argparse.Namespace) -> Source:
    path = arguments.source
    for option in _IMAGE_OPTIONS:
        if getattr(arguments, option, None):
            flag = option.replace("_", "-")
            raise MultilinearError(f"--{flag} applies to image files, but {path} is an array.")
    return array_source(open_npy(path), parse_memory(arguments.memory))
