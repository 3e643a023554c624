"""Write images under their source names, in formats that lose nothing."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from multilinear.algebra.types import Array
from multilinear.errors import MultilinearError
from multilinear.images.form import Form
from multilinear.images.listing import IMAGE_SUFFIXES

#: (colour, depth) -> the suffixes that can hold such an image exactly, the default first.
_LOSSLESS = {
    (False, "uint8"): (".png", ".pgm", ".pnm", ".tif", ".tiff", ".bmp"),
    (True, "uint8"): (".png", ".ppm", ".pnm", ".tif", ".tiff", ".bmp"),
    (False, "uint16"): (".png", ".pgm", ".pnm", ".tif", ".tiff"),
    (False, "float32"): (".tif", ".tiff"),
}


def output_names(names: Sequence[str], forms: Sequence[Form]) -> list[str]:
    """Each name as it is if its format is lossless, else with a lossless suffix; all distinct."""

    def lossless(form: Form) -> tuple[str, ...]:
        if (form.colour, form.depth) not in _LOSSLESS:
            raise MultilinearError(
                f"No image format holds {form} pixels. Write a .npy file instead."
            )
        return _LOSSLESS[form.colour, form.depth]

    def preferred(name: str, form: Form) -> str:
        suffix = PurePosixPath(name).suffix
        if suffix.lower() in lossless(form):
            return name
        stem = name.removesuffix(suffix) if suffix.lower() in IMAGE_SUFFIXES else name
        return stem + lossless(form)[0]

    # Folded, because many file systems ignore case.
    wanted = Counter(name.casefold() for name in map(preferred, names, forms))
    taken: set[str] = set()
    chosen = []
    for name, form in zip(names, forms, strict=True):
        output, suffixes = preferred(name, form), lossless(form)
        if output.casefold() in taken or (output != name and wanted[output.casefold()] > 1):
            output = name + suffixes[0]
            while output.casefold() in taken or output.casefold() in wanted:
                output += suffixes[0]
        taken.add(output.casefold())
        chosen.append(output)
    return chosen


def write_image(path: Path, pixels: Array) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Pillow sees no suffix in a name such as "..png".
    kind = Image.registered_extensions()[path.suffix.lower()]
    # PNG's default level takes three times as long, for files about a tenth smaller.
    Image.fromarray(np.ascontiguousarray(pixels)).save(path, kind, compress_level=1)
