"""Make or edit a gallery file in one call. Edits of one file take turns, so none is lost."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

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
from multilinear.recognition.by_hand import check_threshold, set_by_hand
from multilinear.recognition.enrolment import extended_gallery, gallery_without, new_gallery
from multilinear.recognition.framing import Find
from multilinear.recognition.gallery import Gallery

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
    find: Find | None = None,
    threshold: float | None = None,
    memory: Memory = None,
    device: Device = None,
) -> Report:
    """Enrol labelled images in a new gallery file, `out`, or add them `into` one.

    With `label`, every image is of that person. `Recognizer` describes the other parameters.
    Unlike loading a gallery and saving it again, `into` cannot undo another program's edit.

    Examples
    --------
    >>> report = ml.enroll("faces/", "gallery.safetensors")
    >>> ml.identify("gallery.safetensors", "faces/person1/1.png")[0]["label"]
    'person1'
    """
    data = as_dataset(source, y, conditions, memory=memory, device=device)
    threshold = check_threshold(threshold)
    if into is None and out is not None:
        path, rate = (
            data.spare(out),
            DEFAULT_RATE if false_accept_rate is None else false_accept_rate,
        )
        gallery, passed = new_gallery(data, method or "auto", rate, find or "auto", label)
        preparation = None if gallery.framing.is_scenes else data.preparation
        save_gallery(path, gallery, preparation, None, threshold)
    elif out is None and into is not None:
        with editing_gallery(into) as saved:
            _require_same_steps(into, saved.model, method, find)
            data = prepared_for(saved, data)
            gallery, passed = extended_gallery(saved.model, data, false_accept_rate, label)
            threshold = saved.options.get("threshold") if threshold is None else threshold
            save_gallery(into, gallery, saved.preparation, saved.feature_names, threshold)
    else:
        raise MultilinearError("Give either `out` or `into`.")
    left_out = {**vars(passed), "advice": passed.advice} if gallery.framing.is_scenes else {}
    summary = gallery.summary() | set_by_hand(threshold)
    return {**data.summary(), **summary, **left_out, "output": str(out or into)}


@own_cores()
def forget(gallery: PathLike, label: object) -> Report:
    """Remove all that a gallery file holds of one person, and recalibrate it."""
    with editing_gallery(gallery) as saved:
        # A command can give a label that is a number only as text.
        label = {str(known): known for known in saved.model.roster.classes.values}.get(label, label)  # type: ignore[call-overload]
        remaining, threshold = gallery_without(saved.model, label), saved.options.get("threshold")
        save_gallery(gallery, remaining, saved.preparation, saved.feature_names, threshold)
    return {"forgotten": label, **remaining.summary(), **set_by_hand(threshold)}


def prepared_for(saved: Saved[Gallery[Any]], data: Dataset) -> Dataset:
    """Scenes may have any size. Other samples are read as the enrolled ones were."""
    if saved.model.framing.is_scenes:
        return data
    return data.prepare_for(saved.model.sample_shape, saved.preparation)


def _require_same_steps(
    path: PathLike, gallery: Gallery[Any], method: str | None, find: Find | None
) -> None:
    finds = "face" if gallery.framing.is_scenes else "none"
    if method not in (None, gallery.method) or find not in (None, "auto", finds):
        raise MultilinearError(
            f"{path} uses the method {gallery.method}, with `find={finds!r}`. To change that, "
            "enrol all the images in a new gallery."
        )


def save_gallery(
    path: PathLike,
    gallery: Gallery[Any],
    preparation: Preparation | None,
    feature_names: list[str] | None = None,
    threshold: float | None = None,
) -> None:
    options = gallery.options | {"threshold": threshold}
    save_model(path, Saved("gallery", options, gallery, preparation, feature_names))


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
