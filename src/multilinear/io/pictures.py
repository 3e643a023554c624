"""Write images under their source names, in formats that lose nothing."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import starmap
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from multilinear.engine.arrays import Array
from multilinear.io.images.decoding import IMAGE_SUFFIXES
from multilinear.io.images.form import Form

#: (colour, depth) -> the suffixes that can hold such an image exactly, the default first.
#: TIFF alone holds all the others.
_LOSSLESS = {
    (False, "uint8"): (".png", ".pgm", ".pnm", ".tif", ".tiff", ".bmp"),
    (True, "uint8"): (".png", ".ppm", ".pnm", ".tif", ".tiff", ".bmp"),
    (False, "uint16"): (".png", ".pgm", ".pnm", ".tif", ".tiff"),
    (True, "uint16"): (".png", ".tif", ".tiff"),
}
_TIFF = (".tif", ".tiff")
#: Those of them that also hold transparency and a colour profile.
_WITH_EXTRAS = (".png", ".tif", ".tiff")

ON_WINDOWS = os.name == "nt"
#: There, a backslash leads to another folder, a colon to a drive or a hidden stream, and a dot or
#: a space at the end of a name is dropped.
_NOT_FOR_WINDOWS = re.compile(r'[<>:"\\|?*\x00-\x1f]|[. ](?=/|$)')
#: These name devices, whatever their suffix.
_DEVICE = re.compile(r"(?i)(?<![^/])(con(in\$|out\$)?|prn|aux|nul|(com|lpt)[\d¹²³])(?= *([./]|$))")


def output_names(
    names: Sequence[str], forms: Sequence[Form], with_extras: Collection[int] = ()
) -> list[str]:
    """Each name as it is if its format is lossless, else with a lossless suffix; all distinct.

    `with_extras` holds the positions of the images with transparency or a colour profile.
    On Windows, what a name cannot hold there becomes an underscore.
    """

    def lossless(position: int, form: Form) -> list[str]:
        suffixes = _TIFF if form.bands else _LOSSLESS.get((form.colour, form.depth), _TIFF)
        return [s for s in suffixes if s in _WITH_EXTRAS or position not in with_extras]

    def preferred(name: str, suffixes: list[str]) -> str:
        name = _allowed(name)
        suffix = PurePosixPath(name).suffix
        if suffix.lower() in suffixes:
            return name
        stem = name.removesuffix(suffix) if suffix.lower() in IMAGE_SUFFIXES else name
        return stem + suffixes[0]

    choices = list(starmap(lossless, enumerate(forms)))
    wanted = Counter(map(_folded, map(preferred, names, choices)))
    taken: set[str] = set()
    chosen = []
    for name, suffixes in zip(names, choices, strict=True):
        output = preferred(name, suffixes)
        if _folded(output) in taken or (output != name and wanted[_folded(output)] > 1):
            output = _allowed(name) + suffixes[0]
            while _folded(output) in taken or _folded(output) in wanted:
                output += suffixes[0]
        taken.add(_folded(output))
        chosen.append(output)
    return chosen


def _allowed(name: str) -> str:
    return _DEVICE.sub(r"\g<0>_", _NOT_FOR_WINDOWS.sub("_", name)) if ON_WINDOWS else name


def _folded(name: str) -> str:
    """Many file systems ignore case, and those of macOS also how an accent is encoded."""
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).casefold())


def write_image(
    path: Path, pixels: Array, alpha: Array | None = None, profile: bytes | None = None
) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Pillow has no modes for these. Its 16-bit transparency is one value, which only PNG holds.
    is_tiff, is_png = path.name.lower().endswith(_TIFF), path.name.lower().endswith(".png")
    is_graded = alpha is not None and (is_tiff or bool((alpha % 255).any()))
    is_deep = pixels.itemsize > 1 and (pixels.ndim == 3 or is_graded)
    is_beyond_pillow = is_deep or pixels.itemsize == 8 or pixels.shape[2:] not in ((), (3,))
    if is_beyond_pillow or (is_png and (alpha is None or pixels.itemsize == 1)):
        step = np.uint8(1) if pixels.itemsize == 1 else np.uint16(257)
        values = pixels if alpha is None else np.dstack([pixels, alpha * step])
        write = _write_tiff if is_tiff else _write_png
        return write(path, np.ascontiguousarray(values), alpha is not None, profile)
    from PIL import Image

    # Pillow sees no suffix in a name such as "..png".
    kind = Image.registered_extensions()[path.suffix.lower()]
    options: dict[str, Any] = {"icc_profile": profile} if profile else {}
    if alpha is not None and pixels.dtype == np.uint8:
        pixels = np.dstack([pixels, alpha])
    elif alpha is not None and (clear := alpha < 128).any():
        pixels, options["transparency"] = _keyed(pixels, clear)
    # PNG's default level takes three times as long, for files about a tenth smaller.
    Image.fromarray(np.ascontiguousarray(pixels)).save(path, kind, compress_level=1, **options)
    return None


def _write_tiff(path: Path, values: Array, has_alpha: bool, profile: bytes | None) -> None:
    import tifffile

    bands = np.atleast_3d(values).shape[2] - has_alpha
    extra = ["unassalpha"] if has_alpha else ["unspecified"] * (0 if bands == 3 else bands - 1)
    tifffile.imwrite(
        path,
        values,
        photometric="rgb" if bands == 3 else "minisblack",
        planarconfig="contig" if values.ndim == 3 else None,
        extrasamples=extra or None,
        iccprofile=profile or None,
        metadata=None,
        software=False,
    )


def _write_png(path: Path, values: Array, _: bool, profile: bytes | None) -> None:
    from multilinear.io.images.png import png_of

    path.write_bytes(png_of(values, profile))


def _keyed(pixels: Array, clear: Array) -> tuple[Array, int]:
    """Pillow writes 16-bit transparency only as one value, which no opaque pixel may have."""
    counts = np.bincount(pixels[~clear], minlength=65536)
    rarest = np.flatnonzero(counts == counts.min())
    key = int(rarest[np.abs(rarest - np.median(pixels[clear])).argmin()])
    return np.where(clear, key, pixels ^ (pixels == key)).astype(np.uint16), key
