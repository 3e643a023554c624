"""Turn one file into pixels, as a viewer would show them."""

import io
from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from multilinear.algebra.types import Array, Shape
from multilinear.errors import MultilinearError, UnreadableImageError
from multilinear.images import netpbm

Depth = Literal["uint8", "uint16", "float32"]

#: Commonest first: Pillow imports every plugin on reaching a format beyond the first five.
FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000")
_DEPTHS: dict[str, Depth] = {"L": "uint8", "RGB": "uint8", "I;16": "uint16", "F": "float32"}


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


def form_of(image: Image.Image) -> Form:
    """The form of an image that `read_image` returned."""
    return Form(image.width, image.height, image.mode == "RGB", _DEPTHS[image.mode])


def read_image(path: str) -> Image.Image:
    """The upright, opaque picture in a file, in mode L, RGB, I;16 or F."""
    try:
        with open(path, "rb") as file:
            content = file.read()
        if content[:2] in (b"P5", b"P6"):
            return netpbm.read_binary(content)
        image = Image.open(io.BytesIO(content), formats=FORMATS)
        _refuse_silent_loss(image)
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        return _in_plain_mode(image)
    except MemoryError:
        raise
    except UnidentifiedImageError as error:
        cause = "it is damaged, or in a format that is not supported" if content else "it is empty"
        raise UnreadableImageError(f"Cannot read {path}: {cause}.") from error
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files.
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise UnreadableImageError(f"Cannot read {path}: {cause}.") from error


def _refuse_silent_loss(image: ImageFile.ImageFile) -> None:
    # A phone's JPEG may carry a preview or a depth map after the picture.
    if image.format != "MPO" and getattr(image, "is_animated", False):
        raise UnreadableImageError("it holds several pages or frames; save each as a file")
    if image.mode in ("RGB", "RGBA", "CMYK", "LA"):
        layout = image.tile[0].args if image.tile else None
        deep = (
            (image.format == "PNG" and ";16" in str(layout))
            or (image.format == "PPM" and isinstance(layout, tuple) and layout[-1] > 255)
            or (image.format == "TIFF" and np.max(image.getexif().get(258, 8)) > 8)
        )
        if deep:
            raise UnreadableImageError(netpbm.DEEP_COLOUR)


def _in_plain_mode(image: Image.Image) -> Image.Image:
    mode = image.mode
    if mode.startswith("I"):
        unsigned = mode.startswith("I;16") or image.format in ("PPM", "PNG")
        values = np.asarray(image)
        plain = values.astype(np.uint16 if unsigned else np.float32)
        if not unsigned and not np.array_equal(plain, values):
            raise UnreadableImageError("its 32-bit values are too large to hold exactly")
        return Image.fromarray(plain)
    if mode in _DEPTHS and not image.has_transparency_data:
        return image
    grey = mode in ("1", "L", "LA") or (mode in ("P", "PA") and _uses_only_greys(image))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L" if grey else "RGB")


def _uses_only_greys(image: Image.Image) -> bool:
    palette = np.reshape(image.getpalette("RGB") or [], (-1, 3))
    used = palette[np.array(image.histogram()[: len(palette)]) > 0]
    return bool((used == used[:, :1]).all())


def pixels_in_form(image: Image.Image, form: Form, path: str, *, grey: bool) -> Array:
    """The image in the colour, size and depth of `form`; made grey first if `grey`."""
    if image.mode == "RGB" and (grey or not form.colour):
        image = image.convert("L")
    depth = _DEPTHS[image.mode]
    if image.size != (form.width, form.height):
        # Pillow's 16-bit resampling wraps around where Lanczos overshoots.
        image = image.convert("F") if depth == "uint16" else image
        image = image.resize((form.width, form.height), Image.Resampling.LANCZOS)
    pixels = np.asarray(image)
    if depth != form.depth:
        if "float32" in (depth, form.depth):
            raise MultilinearError(
                f"{path} has {depth} pixels where {form.depth} is expected, and floating-point "
                "images have no fixed scale to convert by. Save all the images at one depth."
            )
        pixels = pixels * (np.iinfo(form.depth).max / np.iinfo(depth).max)
    pixels = to_depth(pixels, form.depth)
    return pixels[..., None] if form.colour and pixels.ndim == 2 else pixels


def to_depth(pixels: Array, depth: Depth) -> Array:
    """Round and clip to a stored depth."""
    if pixels.dtype != depth and depth != "float32":
        pixels = np.rint(pixels).clip(0, np.iinfo(depth).max)
    return pixels.astype(depth, copy=False)
