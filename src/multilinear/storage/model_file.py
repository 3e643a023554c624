"""Model files. The dataclasses' field names are the format: see docs/file-format.md."""

import os
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from multilinear.algebra.types import Array
from multilinear.errors import FileFormatError
from multilinear.images.collection import Preparation
from multilinear.models.reducer import Reducer
from multilinear.storage.container import read_container, write_container
from multilinear.storage.schemas import BIOMETRIC, GALLERIES, MODELS

FORMAT_VERSION = 1

Model = TypeVar("Model")


@dataclass(frozen=True)
class Saved(Generic[Model]):
    """A model, the options that it was fitted with, and how its input was prepared."""

    method: str
    options: dict[str, Any]
    model: Model
    preparation: Preparation | None = None
    feature_names: list[str] | None = None
    format_version: int = field(default=FORMAT_VERSION)


@dataclass(frozen=True)
class _GalleryHead:
    method: str = ""


@dataclass(frozen=True)
class _Head:
    format_version: int
    method: str = ""
    model: _GalleryHead = _GalleryHead()


def save_model(path: str | os.PathLike[str], saved: Saved[Any]) -> None:
    arrays: dict[str, Array] = {}

    def encode(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise NotImplementedError(f"Cannot save a {type(value).__name__}.")
        arrays[name := f"array{len(arrays)}"] = value
        return name

    options = msgspec.to_builtins(saved.options, enc_hook=lambda value: np.asarray(value).tolist())
    document = msgspec.json.encode({**vars(saved), "options": options}, enc_hook=encode)
    write_container(path, document.decode(), arrays, private=saved.method in BIOMETRIC)


def load_reducer(path: str | os.PathLike[str]) -> Saved[Reducer]:
    """A model that can be applied to new samples."""
    saved = load_model(path)
    if not isinstance(saved.model, Reducer):
        raise FileFormatError(f"{path} holds a {saved.method} model, which does not give features.")
    return saved


def load_model(path: str | os.PathLike[str]) -> Saved[Any]:
    document, arrays = read_container(path)

    def decode(_: type, name: object) -> Array:
        if not isinstance(name, str) or name not in arrays:
            raise FileFormatError(f"it lacks the array {name!r}")
        return arrays[name]

    try:
        head = msgspec.json.decode(document, type=_Head)
        kind = (
            GALLERIES.get(head.model.method)
            if head.method == "gallery"
            else MODELS.get(head.method)
        )
        if head.format_version > FORMAT_VERSION or kind is None:
            raise FileFormatError(
                f"{path} holds a {head.method!r} model in format version {head.format_version}, "
                "which is newer than this release can read. Upgrade multilinear."
            )
        schema: Any = Saved.__class_getitem__(kind)  # type: ignore[attr-defined]
        saved: Saved[Any] = msgspec.json.decode(document, type=schema, dec_hook=decode)
    except msgspec.DecodeError as error:
        raise FileFormatError(f"{path} is not a valid model: {error}.") from error
    return saved
