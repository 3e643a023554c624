"""Ask a gallery file who is in each image, and draw each answer."""

from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from multilinear.engine.arrays import Array
from multilinear.engine.threads import own_cores
from multilinear.errors import MultilinearError
from multilinear.io.atomic import new_folder
from multilinear.io.dataset import Dataset, Device, Memory, PathLike, Report, Samples, as_dataset
from multilinear.recognition.by_hand import check_threshold
from multilinear.recognition.gallery import Gallery
from multilinear.recognition.jobs import load_gallery, prepared_for
from multilinear.recognition.match import Match

#: A photograph is drawn from at most about this many pixels a side.
LONGEST_SIDE = 900
#: So many photographs are held at a time for drawing.
AT_ONCE = 32


@own_cores()
def identify(
    gallery: PathLike,
    source: Samples,
    *more: Samples,
    threshold: float | None = None,
    all_faces: bool = False,
    out: PathLike | None = None,
    memory: Memory = None,
    device: Device = None,
) -> list[Report]:
    """Ask a gallery file who is in each image. Each answer has a `Match`'s fields, and a `path`.

    Parameters
    ----------
    gallery : str or path
    source, *more
        The images, as for `Recognizer.identify`.
    threshold : float, optional
        The least score to accept, in place of the gallery's own.
    all_faces : bool
        Answer for every face in each photograph, from left to right, and not only the largest.
    out : str or path, optional
        A folder for a picture of each probe, with its boxes, beside the closest enrolled images.
    memory, device
        As for `Recognizer`.
    """
    saved, answers = load_gallery(gallery), []
    model, chosen = saved.model, check_threshold(threshold)
    chosen = saved.options.get("threshold") if chosen is None else chosen
    for given in (source, *more):
        data = prepared_for(saved, as_dataset(given, memory=memory, device=device))
        if out is not None and not data.holds_pictures:
            raise MultilinearError("`out` draws images, and these samples are not images.")
        if out is not None:
            data.keep_out(out)
        if all_faces:
            answers.append((data, model.identify_faces(data, chosen)))
        else:
            answers.append((data, [[match] for match in model.identify(data, chosen)]))
    if out is not None:
        with new_folder(out, report="identify") as folder:
            _draw_all(model, answers, folder)
    return [
        {"path": path} | {k: v for k, v in vars(match).items() if k != "condition" or v is not None}
        for data, found in answers
        for path, matches in zip(data.places, found, strict=True)
        for match in matches
    ]


def _draw_all(
    gallery: Gallery[Any], answers: Sequence[tuple[Dataset, list[list[Match]]]], folder: Path
) -> None:
    # Imported here because matplotlib takes longer to load than an answer takes.
    from matplotlib.figure import Figure

    from multilinear.plot import probe_and_matches

    number, digits = 0, len(str(sum(len(found) for _, found in answers)))
    for data, found in answers:
        places = data.places
        for start in range(0, len(found), AT_ONCE):
            rows = np.arange(start, min(start + AT_ONCE, len(found)))
            for row, (pixels, step) in zip(rows, data.some_pictures(_thinned, rows), strict=True):
                closest = [_closest_image(gallery, match) for match in found[row]]
                figure = Figure(figsize=(8, 4.5))
                probe_and_matches(figure, pixels, step, found[row], closest)
                # The number keeps apart the probes of one name.
                number, stem = number + 1, PurePath(places[row]).stem[:80]
                stem = "".join(c if c.isalnum() or c in "-_" else "_" for c in stem)
                figure.savefig(folder / f"{number:0{digits}}-{stem}.png", dpi=100)


def _thinned(pixels: Array) -> tuple[Array, int]:
    step = -(-max(pixels.shape[:2]) // LONGEST_SIDE)
    return pixels[::step, ::step].copy(), step


def _closest_image(gallery: Gallery[Any], match: Match) -> Array | None:
    if not match.candidates:
        return None
    best, roster = match.candidates[0], gallery.roster
    rows = np.flatnonzero(roster.groups == roster.classes.values.index(best["label"]))
    row = next((row for row in rows if roster.names[row] == best["source_name"]), rows[0])
    return np.asarray(roster.samples[row])
