"""Write images under their source names, in formats that lose nothing."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import starmap
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from multilinear.engine.arrays import Array
from multilinear.errors import MultilinearError
from multilinear.io.images.form import Form
from multilinear.io.images.listing import IMAGE_SUFFIXES

#: (colour, depth) -> the suffixes that can hold such an image exactly, the default first.
_LOSSLESS = {
    (False, "uint8"): (".png", ".pgm", ".pnm", ".tif", ".tiff", ".bmp"),
    (True, "uint8"): (".png", ".ppm", ".pnm", ".tif", ".tiff", ".bmp"),
    (False, "uint16"): (".png", ".pgm", ".pnm", ".tif", ".tiff"),
    (False, "float32"): (".tif", ".tiff"),
}
#: Those of them that also hold transparency and a colour profile.
_WITH_EXTRAS = (".png", ".tif", ".tiff")


def output_names(
    names: Sequence[str], forms: Sequence[Form], with_extras: Collection[int] = ()
) -> list[str]:
    """Each name as it is if its format is lossless, else with a lossless suffix; all distinct.

    `with_extras` holds the positions of the images with transparency or a colour profile.
    """

    def lossless(position: int, form: Form) -> list[str]:
        if (form.colour, form.depth) not in _LOSSLESS:
            raise MultilinearError(
                f"No image format holds {form} pixels. Write a .npy file instead."
            )
        suffixes = _LOSSLESS[form.colour, form.depth]
        return [s for s in suffixes if s in _WITH_EXTRAS or position not in with_extras]

    def preferred(name: str, suffixes: list[str]) -> str:
        suffix = PurePosixPath(name).suffix
        if suffix.lower() in suffixes:
            return name
        stem = name.removesuffix(suffix) if suffix.lower() in IMAGE_SUFFIXES else name
        return stem + suffixes[0]

    choices = list(starmap(lossless, enumerate(forms)))
    # Folded, because many file systems ignore case.
    wanted = Counter(name.casefold() for name in map(preferred, names, choices))
    taken: set[str] = set()
    chosen = []
    for name, suffixes in zip(names, choices, strict=True):
        output = preferred(name, suffixes)
        if output.casefold() in taken or (output != name and wanted[output.casefold()] > 1):
            output = name + suffixes[0]
            while output.casefold() in taken or output.casefold() in wanted:
                output += suffixes[0]
        taken.add(output.casefold())
        chosen.append(output)
    return chosen


def write_image(
    path: Path, pixels: Array, alpha: Array | None = None, profile: bytes | None = None
) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Pillow sees no suffix in a name such as "..png".
    kind = Image.registered_extensions()[path.suffix.lower()]
    options: dict[str, Any] = {"icc_profile": profile} if profile else {}
    if alpha is not None and pixels.dtype == np.uint8:
        pixels = np.dstack([pixels, alpha])
    elif alpha is not None and (clear := alpha < 128).any():
        pixels, options["transparency"] = _keyed(pixels, clear)
    # PNG's default level takes three times as long, for files about a tenth smaller.
    Image.fromarray(np.ascontiguousarray(pixels)).save(path, kind, compress_level=1, **options)


def _keyed(pixels: Array, clear: Array) -> tuple[Array, int]:
    """Pillow writes 16-bit transparency only as one value, which no opaque pixel may have."""
    counts = np.bincount(pixels[~clear], minlength=65536)
    rarest = np.flatnonzero(counts == counts.min())
    key = int(rarest[np.abs(rarest - np.median(pixels[clear])).argmin()])
    return np.where(clear, key, pixels ^ (pixels == key)).astype(np.uint16), key
