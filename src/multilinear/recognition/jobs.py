"""jobs"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from multilinear.errors import FileFormatError
from multilinear.io.atomic import locked
from multilinear.io.images.collection import Preparation
from multilinear.io.model_file import Saved, load_model, save_model
from multilinear.recognition.gallery import Gallery


def save_gallery(
    path: str | os.PathLike[str],
    gallery: Gallery[Any],
    preparation: Preparation | None,
    feature_names: list[str] | None = None,
) -> None:
    save_model(path, Saved("gallery", gallery.options, gallery, preparation, feature_names))


def load_gallery(path: Path) -> Saved[Gallery[Any]]:
    saved = load_model(path)
    if not isinstance(saved.model, Gallery):
        raise FileFormatError(f"{path} holds a {saved.method} model, not a gallery from 'enroll'.")
    return saved


@contextmanager
def editing_gallery(path: Path) -> Iterator[Saved[Gallery[Any]]]:
    """The gallery at `path`. Any other writer waits until the block ends."""
    with locked(path.resolve(strict=True)):
        yield load_gallery(path)
