"""The formats that Pillow opens. It cuts deep colour to 8 bits, so imagecodecs decodes that."""

import io
import struct
from typing import IO

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from multilinear.engine.arrays import Array
from multilinear.errors import UnsupportedImageError
from multilinear.io.images import faithful, netpbm
from multilinear.io.images.faithful import NO_EXTRAS, Extras
from multilinear.io.images.form import Depth, require_few_pixels, to_full_scale
from multilinear.io.images.wanted import Decoded, Wanted, upright

#: Commonest first: Pillow imports every plugin on reaching a format beyond the first five.
PLUGINS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "AVIF", "JPEG2000")
SEVERAL_FRAMES = (
    "it holds several pages or frames; save each as a file, or give a TIFF or a video as the "
    "whole source"
)
#: Where Pillow looks for an orientation.
_ORIENTING = {"exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp"}
#: The chunks of a PNG that change nothing in its pixels.
_PLAIN_CHUNKS = {b"IDAT", b"IEND", b"pHYs", b"gAMA", b"sRGB", b"cHRM", b"tIME", b"bKGD"}
_CHUNK, _PNG_HEADER = struct.Struct(">I4s"), struct.Struct(">16xIIBB")
_JPEG_2000_SIZES = b"\xff\x4f\xff\x51"


def read_png(content: bytes, wanted: Wanted) -> Decoded:
    """Pillow's bookkeeping takes five times as long as decoding a small file."""
    if not wanted.extras and _is_plain_png(content):
        try:
            return wanted.from_array(imagecodecs.spng_decode(content))
        except imagecodecs.SpngError:
            pass  # Pillow names the cause.
    return read_with_pillow(content, wanted)


def _is_plain_png(content: bytes) -> bool:
    """Whether it is 8-bit grey or colour, with no palette, transparency, orientation or frames."""
    position, last, kind = 33, len(content) - 12, b""
    while position <= last:
        length, kind = _CHUNK.unpack_from(content, position)
        if kind not in _PLAIN_CHUNKS:
            return False
        position += length + 12
    if kind != b"IEND":
        return False
    width, height, bits, colour_type = _PNG_HEADER.unpack_from(content)
    require_few_pixels(width, height)
    return bool(bits == 8 and colour_type in (0, 2))


def read_with_pillow(content: bytes, wanted: Wanted) -> Decoded:
    image = opened(io.BytesIO(content))
    if (deep := _deep_pixels(image, content)) is not None:
        extras = extras_of(image, content, wanted)
        return wanted.from_array_with_alpha(upright(deep, orientation_of(image)), extras)
    image.load()
    if image.format == "AVIF" or _ORIENTING & image.info.keys():
        ImageOps.exif_transpose(image, in_place=True)
    return wanted.from_image(image, extras_of(image, content, wanted))


def opened(stream: IO[bytes]) -> ImageFile.ImageFile:
    """One picture's header."""
    image = Image.open(stream, formats=PLUGINS)
    # A phone's JPEG may carry a preview or a depth map after the picture.
    if image.format != "MPO" and getattr(image, "is_animated", False):
        raise UnsupportedImageError(SEVERAL_FRAMES)
    require_few_pixels(*image.size)
    return image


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
