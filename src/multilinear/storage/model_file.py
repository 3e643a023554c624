"""Model files. The dataclasses' field names are the format: see docs/file-format.md."""

import os
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from multilinear.algebra.types import Array
from multilinear.errors import FileFormatError, MultilinearError
from multilinear.images.collection import Preparation
from multilinear.models.reducer import Reducer
from multilinear.storage import consistency
from multilinear.storage.container import read_container, write_container
from multilinear.storage.schemas import BIOMETRIC, RECOGNISERS, model_class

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


class _TooNew(Exception):
    """A version or a method that this release does not know."""


def save_model(path: str | os.PathLike[str], saved: Saved[Any]) -> None:
    arrays: dict[str, Array] = {}

    def encode(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise NotImplementedError(f"Cannot save a {type(value).__name__}.")
        arrays[name := f"array{len(arrays)}"] = value
        return name

    try:
        options = msgspec.to_builtins(saved.options, enc_hook=lambda v: np.asarray(v).tolist())
        document = msgspec.json.encode({**vars(saved), "options": options}, enc_hook=encode)
        # JSON turns NaN into null, for one. A file that cannot be read must not replace a good one.
        _decode(document, arrays)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise MultilinearError(f"The model cannot be stored in {path}: {error}.") from error
    write_container(path, document.decode(), arrays, private=saved.method in BIOMETRIC)


def load_reducer(path: str | os.PathLike[str]) -> Saved[Reducer]:
    """A model that can be applied to new samples."""
    saved = load_model(path)
    if not isinstance(saved.model, Reducer):
        raise FileFormatError(f"{path} holds a {saved.method} model, which does not give features.")
    return saved


def load_model(path: str | os.PathLike[str]) -> Saved[Any]:
    document, arrays = read_container(path)
    try:
        return _decode(document.encode(), arrays)
    except _TooNew as error:
        raise FileFormatError(
            f"{path} holds {error}, which is newer than this release can read. Upgrade multilinear."
        ) from None
    except (msgspec.DecodeError, MultilinearError, RecursionError) as error:
        raise FileFormatError(f"{path} is not a valid model: {str(error).rstrip('.')}.") from error


def _decode(document: bytes, arrays: dict[str, Array]) -> Saved[Any]:
    unused = dict(arrays)

    def decode(_: type, name: object) -> Array:
        if not isinstance(name, str) or name not in unused:
            raise FileFormatError("an array is missing")
        consistency.check_array(unused[name])
        return unused.pop(name)

    head = msgspec.json.decode(document, type=_Head)
    kind = model_class(head.method, head.model.method)
    if head.format_version > FORMAT_VERSION or kind is None:
        raise _TooNew(f"a {head.method!r} model in format version {head.format_version}")
    schema: Any = Saved.__class_getitem__(kind)  # type: ignore[attr-defined]
    saved: Saved[Any] = msgspec.json.decode(document, type=schema, dec_hook=decode)
    if any(isinstance(value, int) and abs(value) >= 2**64 for value in saved.options.values()):
        raise FileFormatError("an option is out of range")
    if saved.options.keys() & {"memory", "device"}:
        raise FileFormatError("it sets a memory budget or a device, which belong to the machine")
    # The one option that is used as it stands. The others wait for a fit, which checks them.
    msgspec.convert(saved.options.get("tolerance"), float | None)
    model = saved.model
    if saved.method != "tucker":
        consistency.check_input(model.sample_shape, saved.preparation, saved.feature_names)
    if saved.method in RECOGNISERS:
        from multilinear.recognition.consistency import check_classifier, check_gallery

        if saved.method == "gallery":
            check_gallery(model)
        else:
            check_classifier(model, sum(array.size for array in arrays.values()))
    return saved
