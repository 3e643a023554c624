"""The formats that Pillow opens. It cuts deep colour to 8 bits, so imagecodecs decodes that."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from multilinear.engine.arrays import Array
from multilinear.errors import UnreadableImageError, UnsupportedImageError
from multilinear.io.images import faithful, netpbm
from multilinear.io.images.extras import NO_EXTRAS, Extras
from multilinear.io.images.form import (
    MOST_PIXELS,
    TOO_MANY_PIXELS,
    Depth,
    require_few_pixels,
    to_full_scale,
)
from multilinear.io.images.wanted import Decoded, Wanted, upright

#: Commonest first: Pillow imports every plugin on reaching a format beyond the first five.
PLUGINS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "AVIF", "JPEG2000")
SEVERAL_FRAMES = (
    "it holds several pages or frames; save each as a file, or give a TIFF or a video as the "
    "whole source"
)
#: Where Pillow looks for an orientation.
_ORIENTING = {"exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp"}
_JPEG_2000_SIZES = b"\xff\x4f\xff\x51"


class _Settings:
    """Two of Pillow's settings are global. They have our values while any thread reads a file."""

    lock, readers = threading.Lock(), 0
    theirs: tuple[int | None, bool] = (None, False)

    @classmethod
    def hold(cls, change: int) -> None:
        with cls.lock:
            if cls.readers == 0:
                cls.theirs = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
            cls.readers += change
            settings = (MOST_PIXELS, False) if cls.readers else cls.theirs
            Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = settings


@contextmanager
def _on_our_terms() -> Iterator[None]:
    """Pillow with our settings, and our errors for its own."""
    _Settings.hold(1)
    try:
        yield
    except UnidentifiedImageError as error:
        cause = "its header is damaged, or of a kind that is not supported"
        raise UnreadableImageError(cause) from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise UnsupportedImageError(TOO_MANY_PIXELS) from error
    finally:
        _Settings.hold(-1)


@_on_our_terms()
def knows(head: bytes) -> bool:
    """Whether Pillow takes these first bytes for a picture's."""
    try:
        Image.open(io.BytesIO(head), formats=PLUGINS)
    except UnidentifiedImageError:
        return False
    return True


@_on_our_terms()
def read_with_pillow(content: bytes, wanted: Wanted) -> Decoded:
    image = opened(io.BytesIO(content))
    if (deep := _deep_pixels(image, content)) is not None:
        extras = extras_of(image, content, wanted)
        return wanted.from_array_with_alpha(upright(deep, orientation_of(image)), extras)
    image.load()
    if image.format == "AVIF" or _ORIENTING & image.info.keys():
        ImageOps.exif_transpose(image, in_place=True)
    return wanted.from_image(image, extras_of(image, content, wanted))


@_on_our_terms()
def opened(stream: IO[bytes]) -> ImageFile.ImageFile:
    """One picture's header."""
    image = Image.open(stream, formats=PLUGINS)
    # A phone's JPEG may carry a preview or a depth map after the picture.
    if image.format != "MPO" and getattr(image, "is_animated", False):
        raise UnsupportedImageError(SEVERAL_FRAMES)
    require_few_pixels(*image.size)
    return image


@_on_our_terms()
def glance(stream: IO[bytes]) -> tuple[bool, Depth] | None:
    """Whether the picture has colour, and its depth; or None if only decoding it would tell."""
    image = opened(stream)
    if image.format in ("AVIF", "JPEG2000") or image.mode == "F" or _bits(image, b"") > 8:
        return None
    return faithful.has_colour(image), "uint16" if image.mode.startswith("I") else "uint8"


def orientation_of(image: Image.Image) -> object:
    return image.getexif().get(ExifTags.Base.Orientation)


def extras_of(image: Image.Image, content: bytes, wanted: Wanted) -> Extras:
    """All but the transparency."""
    if not wanted.extras:
        return NO_EXTRAS
    dropped = faithful.dropped_from(image) | netpbm.dropped_from_header(content)
    if getattr(image, "n_frames", 1) > 1:
        dropped |= {"previews"}
    if _bits(image, content) not in (8, 16):
        dropped |= {"scale of values"}
    return Extras(None, image.info.get("icc_profile") or None, dropped)


def _bits(image: Image.Image, content: bytes) -> int:
    """The bits in each value of a file that Pillow gives at 8; else 8."""
    if image.format == "AVIF":
        # The third byte of the AV1 configuration has flags for 10 and for 12 bits.
        flags = content[content.index(b"av1C") + 6]
        return 8 if not flags & 0x40 else 12 if flags & 0x20 else 10
    if image.mode not in ("RGB", "RGBA", "LA"):
        return 8
    if image.format == "JPEG2000":
        # The first component's depth, less one, lies 42 bytes into the code stream.
        return max(8, 1 + (content[content.index(_JPEG_2000_SIZES) + 42] & 127))
    tiles = getattr(image, "tile", None)
    layout = tiles[0].args if tiles else None
    is_deep_ppm = image.format == "PPM" and isinstance(layout, tuple) and layout[-1] > 255
    return 16 if is_deep_ppm or (image.format == "PNG" and ";16" in str(layout)) else 8


def _deep_pixels(image: Image.Image, content: bytes) -> Array | None:
    """The pixels on the 16-bit scale, if Pillow would cut them."""
    if (bits := _bits(image, content)) == 8:
        return None
    if image.format == "PPM":
        return netpbm.read_pixels(content)
    from multilinear.io.tiffs import strictly

    decoders = {"PNG": "png_decode", "AVIF": "avif_decode", "JPEG2000": "jpeg2k_decode"}
    with strictly():
        pixels = getattr(imagecodecs, decoders[str(image.format)])(content)
    if pixels.dtype != np.uint16:
        raise UnsupportedImageError(f"its {bits}-bit {pixels.dtype} colours are not supported")
    return to_full_scale(pixels, 2**bits - 1)
