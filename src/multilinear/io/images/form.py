"""An image's size, colour and depth, and bringing pixels to another's."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from multilinear.engine.arrays import Array, Shape
from multilinear.errors import MultilinearError, UnreadableImageError

Depth = Literal["uint8", "uint16", "float32"]

#: Above the 200 million of the largest phone cameras, which Pillow's own limit is not.
MOST_PIXELS = 500_000_000


@dataclass(frozen=True)
class Form:
    """The size, colour and depth of an image."""

    width: int
    height: int
    colour: bool
    depth: Depth

    @property
    def shape(self) -> Shape:
        return (self.height, self.width, 3) if self.colour else (self.height, self.width)

    def __str__(self) -> str:
        depth = {"uint8": "8-bit", "uint16": "16-bit", "float32": "floating-point"}[self.depth]
        return f"{self.width}x{self.height} {depth} {'colour' if self.colour else 'grey'}"


def require_few_pixels(width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise UnreadableImageError(f"it has more than the limit of {MOST_PIXELS:,} pixels")


def in_form(pixels: Array, depth: Depth, form: Form, place: str) -> Array:
    """`pixels` of `depth` on the scale of `form`, and broadcastable to its shape."""
    if depth != form.depth:
        if "float32" in (depth, form.depth):
            raise MultilinearError(
                f"{place} has {depth} pixels where {form.depth} is expected, and floating-point "
                "images have no fixed scale to convert by. Save all the images at one depth."
            )
        pixels = to_depth(pixels * (np.iinfo(form.depth).max / np.iinfo(depth).max), form.depth)
    return pixels[..., None] if form.colour and pixels.ndim == 2 else pixels


def to_depth(pixels: Array, depth: Depth) -> Array:
    """Round and clip to a stored depth."""
    if pixels.dtype != depth and depth != "float32":
        pixels = np.rint(pixels).clip(0, np.iinfo(depth).max)
    return pixels.astype(depth, copy=False)
