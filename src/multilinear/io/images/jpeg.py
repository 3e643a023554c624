"""JPEG files, decoded straight to grey and to a fraction of their size where that is wanted."""

import io
import re
from dataclasses import replace
from functools import lru_cache
from math import ceil

import numpy as np
import simplejpeg

from multilinear.engine.arrays import Array
from multilinear.errors import UnreadableImageError, UnsupportedImageError
from multilinear.io.images.extras import NO_EXTRAS
from multilinear.io.images.form import form_of, require_few_pixels, to_depth
from multilinear.io.images.wanted import Decoded, Wanted, upright

#: A JPEG is decoded at a reduced size only if Lanczos then shrinks it this many times more.
DRAFT_MARGIN = 3
#: Lanczos makes this many rows in one product, from only the rows that reach them.
ROWS_AT_ONCE = 8
#: The decoder's warnings that mean wrong pixels. Pillow ignores them.
_DAMAGE = re.compile(r"Corrupt JPEG data: (?!\d+ extraneous|bad ICC)")
_BYTES = np.dtype(np.uint8)
_APP1, _START_OF_SCAN = 0xE1, 0xDA


def read_jpeg(content: bytes, wanted: Wanted) -> Decoded:
    try:
        return _read(content, wanted)
    except UnreadableImageError:
        raise
    except ValueError as error:
        if _DAMAGE.search(str(error)):
            raise UnreadableImageError(f"it is damaged ({error})") from error
        if "precision" in str(error):
            raise UnsupportedImageError("JPEG of more than 8 bits is not supported") from error
    from multilinear.io.images.pillow_files import read_with_pillow

    # Pillow takes inks and rare kinds of sampling, bears harmless quirks, and names other damage.
    return read_with_pillow(content, wanted)


def _read(content: bytes, wanted: Wanted) -> Decoded:
    height, width, space, _ = simplejpeg.decode_jpeg_header(content)
    if space in ("CMYK", "YCCK"):
        raise ValueError(space)
    require_few_pixels(width, height)
    orientation, extras, has_colour = None, NO_EXTRAS, space != "Gray"
    if wanted.extras or _has_metadata(content):
        from multilinear.io.images.pillow_files import extras_of, opened, orientation_of

        header = opened(io.BytesIO(content))
        orientation, extras = orientation_of(header), extras_of(header, content, wanted)
    is_turned = orientation in (5, 6, 7, 8)
    seen = (width, height) if is_turned else (height, width)
    native = form_of((*seen, 3) if has_colour else seen, _BYTES)
    eighths = 8
    if size := wanted.size:
        needed = ceil(8 * DRAFT_MARGIN * max(size[0] / native.width, size[1] / native.height))
        eighths = needed if needed <= 4 else 8
    across, down = width * eighths / 8, height * eighths / 8
    mode = "RGB" if has_colour and not wanted.grey else "GRAY"
    least = {"min_width": ceil(across), "min_height": ceil(down)} if eighths < 8 else {}
    pixels = simplejpeg.decode_jpeg(content, mode, **least)
    if size and eighths < 8:
        wide, high = size[::-1] if is_turned else size
        pixels = _shrunk(_shrunk(pixels, down, high).swapaxes(0, 1), across, wide)
        pixels = to_depth(pixels.swapaxes(0, 1), "uint8")
    pixels = upright(pixels if mode == "RGB" else pixels[..., 0], orientation)
    if eighths < 8:
        return Decoded(native, pixels, extras)
    return replace(wanted.from_array(pixels, extras), native=native)


def _has_metadata(content: bytes) -> bool:
    """Whether it may have EXIF or XMP, and so an orientation."""
    position = 2
    while position + 4 < len(content) and content[position] == 0xFF:
        if (marker := content[position + 1]) in (_APP1, _START_OF_SCAN):
            return marker == _APP1
        position += 2 + 256 * content[position + 2] + content[position + 3]
    return True


def _shrunk(pixels: Array, length: float, count: int) -> Array:
    """The first `length` rows as `count`. As a product, it is several times as fast as Pillow's."""
    taken, weights = _lanczos(length, count)
    blocks = pixels.reshape(len(pixels), -1).take(taken, axis=0).astype(np.float32, copy=False)
    shrunk: Array = (weights @ blocks).reshape(-1, *pixels.shape[1:])
    return shrunk[:count]


@lru_cache(maxsize=32)
def _lanczos(length: float, count: int) -> tuple[Array, Array]:
    """The banded matrix in equal blocks: the rows that each takes, and its weights."""
    step, made = length / count, np.arange(ceil(count / ROWS_AT_ONCE) * ROWS_AT_ONCE)
    centres = (np.minimum(made, count - 1).reshape(-1, ROWS_AT_ONCE, 1) + 0.5) * step
    taken = np.floor(centres[:, :1] - 3 * step) + np.arange(ceil((ROWS_AT_ONCE + 5) * step) + 1)
    offsets = (taken + 0.5 - centres) / step
    is_within = (np.abs(offsets) < 3) & (taken >= 0) & (taken < length)
    weights = np.sinc(offsets) * np.sinc(offsets / 3) * is_within
    weights /= weights.sum(axis=2, keepdims=True)
    return taken[:, 0].clip(0, ceil(length) - 1).astype(np.intp), weights.astype(np.float32)
