"""An image's size, bands and depth, and bringing pixels to another's."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, get_args

import numpy as np

from multilinear.engine.arrays import Array, DType, Shape
from multilinear.errors import MultilinearError, UnsupportedImageError, require_consistent

#: From the narrowest to the widest.
Depth = Literal["uint8", "uint16", "float32", "float64"]
DEPTHS: tuple[Depth, ...] = get_args(Depth)

#: Above the 200 million of the largest phone cameras, which Pillow's own limit is not.
MOST_PIXELS = 500_000_000
TOO_MANY_PIXELS = f"it has more than the limit of {MOST_PIXELS:,} pixels"


@dataclass(frozen=True)
class Form:
    """The size, colour and depth of an image."""

    width: int
    height: int
    colour: bool
    depth: Depth
    #: How many an image has that is neither grey nor colour.
    bands: int | None = None

    def __post_init__(self) -> None:
        if self.bands is not None:
            require_consistent(self.bands > 1 and self.bands != 3 and not self.colour, "bands")

    @property
    def shape(self) -> Shape:
        bands = 3 if self.colour else self.bands
        return (self.height, self.width, bands) if bands else (self.height, self.width)

    @property
    def channels(self) -> str:
        return f"{self.bands}-band" if self.bands else "colour" if self.colour else "grey"

    def __str__(self) -> str:
        words = ("8-bit", "16-bit", "floating-point", "double-precision")
        return f"{self.width}x{self.height} {words[DEPTHS.index(self.depth)]} {self.channels}"


@lru_cache(maxsize=256)
def form_of(shape: Shape, dtype: DType) -> Form:
    """Of pixels of (rows, columns[, bands]). Three bands are colour."""
    depth: Any = dtype.name
    bands = shape[2] if shape[2:] not in ((), (3,)) else None
    return Form(shape[1], shape[0], shape[2:] == (3,), depth, bands)


def wider(one: Depth, other: Depth) -> Depth:
    """The depth that holds both. Whole numbers and floats share no scale, and give `one`."""
    return max(one, other, key=DEPTHS.index) if one[0] == other[0] else one


def require_few_pixels(width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise UnsupportedImageError(TOO_MANY_PIXELS)


def in_form(pixels: Array, native: Form, form: Form, place: str) -> Array:
    """`pixels` of a `native` image on the scale of `form`, and broadcastable to its shape."""
    if native.bands != form.bands:
        raise MultilinearError(
            f"{place} is a {native.channels} image, where {form.channels} ones are expected. "
            "Images that are read together need the same bands."
        )
    if (depth := native.depth) != form.depth:
        if depth[0] != form.depth[0]:
            raise MultilinearError(
                f"{place} has {depth} pixels where {form.depth} is expected, and floating-point "
                "images have no fixed scale to convert by. Save all the images at one depth."
            )
        if pixels.dtype.kind == "u":
            pixels = pixels * (np.iinfo(form.depth).max / np.iinfo(depth).max)
        pixels = to_depth(pixels, form.depth)
    return pixels[..., None] if form.colour and pixels.ndim == 2 else pixels


def to_depth(pixels: Array, depth: str) -> Array:
    """Round and clip to a stored depth."""
    if depth[0] == "u" and pixels.dtype != depth:
        pixels = np.rint(pixels).clip(0, 255 if depth == "uint8" else 65535)
    return pixels.astype(depth, copy=False)


def to_full_scale(pixels: Array, maximum: int) -> Array:
    """Values from 0 to `maximum` on the whole 8- or 16-bit scale, as a viewer shows them."""
    full, depth = (255, "uint8") if maximum < 256 else (65535, "uint16")
    if maximum == full:
        return pixels.astype(depth, copy=False)
    return to_depth(pixels / maximum * full, depth)
