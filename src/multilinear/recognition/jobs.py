"""Make, edit and ask a gallery file in one call. Edits of one file take turns, so none is lost."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from multilinear.engine.threads import own_cores
from multilinear.errors import FileFormatError, MultilinearError
from multilinear.io.atomic import locked
from multilinear.io.dataset import (
    Conditions,
    Dataset,
    Device,
    Memory,
    PathLike,
    Report,
    Samples,
    as_dataset,
)
from multilinear.io.images.collection import Preparation
from multilinear.io.model_file import Saved, load_model, save_model
from multilinear.recognition.calibrate import check_rate
from multilinear.recognition.gallery import Gallery, Roster, fit_gallery, roster_for
from multilinear.subspaces.reducer import check_samples

DEFAULT_RATE = 0.01


@own_cores()
def enroll(
    source: Samples,
    out: PathLike | None = None,
    *,
    into: PathLike | None = None,
    y: ArrayLike | None = None,
    label: str | None = None,
    conditions: Conditions | None = None,
    method: str | None = None,
    false_accept_rate: float | None = None,
    memory: Memory = None,
    device: Device = None,
) -> Report:
    """Enrol labelled images in a new gallery file, `out`, or add them `into` one.

    With `label`, every image is of that person. `Recognizer` describes the other parameters.
    Unlike loading a gallery and saving it again, `into` cannot undo another program's edit.
    """
    data = as_dataset(source, y, conditions, memory=memory, device=device)
    if into is None and out is not None:
        path, rate = (
            data.spare(out),
            DEFAULT_RATE if false_accept_rate is None else false_accept_rate,
        )
        gallery = new_gallery(data, method or "auto", rate, label)
        save_gallery(path, gallery, data.preparation)
    elif out is None and into is not None:
        with editing_gallery(into) as saved:
            if method not in (None, saved.model.method):
                raise MultilinearError(
                    f"{into} uses the method {saved.model.method}. To change that, enrol all the "
                    "images in a new gallery."
                )
            data.prepare_for(saved.model.sample_shape, saved.preparation)
            gallery = extended_gallery(saved.model, data, false_accept_rate, label)
            save_gallery(into, gallery, saved.preparation, saved.feature_names)
    else:
        raise MultilinearError("Give either `out` or `into`.")
    return {**data.summary(), **gallery.summary(), "output": str(out or into)}


@own_cores()
def forget(gallery: PathLike, label: object) -> Report:
    """Remove all that a gallery file holds of one person, then refit and recalibrate it."""
    with editing_gallery(gallery) as saved:
        # A command can give a label that is a number only as text.
        label = {str(known): known for known in saved.model.roster.classes.values}.get(label, label)  # type: ignore[call-overload]
        remaining = saved.model.without(label)
        save_gallery(gallery, remaining, saved.preparation, saved.feature_names)
    return {"forgotten": label, **remaining.summary()}


@own_cores()
def identify(
    gallery: PathLike | Saved[Gallery[Any]],
    source: Samples,
    *,
    memory: Memory = None,
    device: Device = None,
) -> list[Report]:
    """Ask a gallery file who is in each image. Each answer has a `Match`'s fields, and a `path`."""
    saved = gallery if isinstance(gallery, Saved) else load_gallery(gallery)
    data = as_dataset(source, memory=memory, device=device)
    found = saved.model.identify(
        data.prepare_for(saved.model.sample_shape, saved.preparation).samples
    )
    return [
        {"path": path} | {k: v for k, v in vars(match).items() if k != "condition" or v is not None}
        for path, match in zip(data.places, found, strict=True)
    ]


def new_gallery(data: Dataset, method: str, rate: float, label: str | None = None) -> Gallery[Any]:
    rate = check_rate(rate)
    return fit_gallery(method, data.samples.shape[1:], _roster(data, method, label), rate)


def extended_gallery(
    gallery: Gallery[Any], data: Dataset, rate: float | None, label: str | None = None
) -> Gallery[Any]:
    check_samples(data.samples.shape, gallery.sample_shape)
    # A roster holds floats, which no longer show the depth that they came in.
    gallery.check_scale(data.samples)
    return gallery.with_more(_roster(data, gallery.method, label), rate)


def _roster(data: Dataset, method: str, label: str | None) -> Roster:
    if label is None:
        labels = data.labels(" If all are of one person, enrol them with `label='NAME'`.")
    elif not label.strip():
        raise MultilinearError("`label` needs a name.")
    else:
        labels = np.full(data.samples.shape[0], label)
    return roster_for(method, data.samples, labels, data.names, data.conditions)


def save_gallery(
    path: PathLike,
    gallery: Gallery[Any],
    preparation: Preparation | None,
    feature_names: list[str] | None = None,
) -> None:
    save_model(path, Saved("gallery", gallery.options, gallery, preparation, feature_names))


def load_gallery(path: PathLike) -> Saved[Gallery[Any]]:
    saved = load_model(path)
    if not isinstance(saved.model, Gallery):
        raise FileFormatError(f"{path} holds a {saved.method} model, not a gallery from 'enroll'.")
    return saved


@contextmanager
def editing_gallery(path: PathLike) -> Iterator[Saved[Gallery[Any]]]:
    """The gallery at `path`. Any other writer waits until the block ends."""
    with locked(Path(path).expanduser().resolve(strict=True)):
        yield load_gallery(path)
