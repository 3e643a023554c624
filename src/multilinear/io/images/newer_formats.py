"""HEIC and JPEG XL, which Pillow does not open."""

import io
import re

import imagecodecs
import numpy as np

from multilinear.errors import UnsupportedImageError, import_extra
from multilinear.io.images.extras import Extras
from multilinear.io.images.form import require_few_pixels, to_full_scale
from multilinear.io.images.pillow_files import SEVERAL_FRAMES
from multilinear.io.images.wanted import Decoded, Wanted

#: These readers see only some of a file's metadata, so they never say that none is lost.
_UNSEEN = frozenset({"text and other metadata"})
#: The widths over the heights that a JPEG XL header can name.
_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))


def read_heic(content: bytes, wanted: Wanted) -> Decoded:
    heif = import_extra("pi_heif", "heic", "HEIC")
    file = heif.open_heif(io.BytesIO(content), convert_hdr_to_8bit=False, hdr_to_16bit=False)
    if len(file) > 1:
        raise UnsupportedImageError(SEVERAL_FRAMES)
    require_few_pixels(*file.size)
    # The library turns it upright.
    pixels = np.array(file)
    bits = 8 if pixels.itemsize == 1 else int(file.mode.partition(";")[2][:2])
    dropped = _UNSEEN | ({"scale of values"} if bits not in (8, 16) else set())
    extras = Extras(None, file.info.get("icc_profile"), dropped)
    return wanted.from_array_with_alpha(to_full_scale(pixels, 2**bits - 1), extras)


def read_jpeg_xl(content: bytes, wanted: Wanted) -> Decoded:
    size = _declared_size(content)
    require_few_pixels(*size)
    pixels = imagecodecs.jpegxl_decode(content)
    if pixels.ndim > 3 or sorted(pixels.shape[:2]) != sorted(size):
        raise UnsupportedImageError(SEVERAL_FRAMES)
    pixels = pixels.astype(np.float32) if pixels.dtype == np.float16 else pixels
    return wanted.from_array_with_alpha(pixels, Extras(dropped=_UNSEEN | {"colour profile"}))


def _declared_size(content: bytes) -> tuple[int, int]:
    """(width, height), which the decoder tells only once it has made room for the pixels."""
    start = re.search(rb"(?s)(?:^|jxlc|jxlp....)\xff\x0a(.{1,9})", content)
    bits = int.from_bytes(start[1] if start else b"", "little")

    def take(count: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 1 << count)
        return value

    def length() -> int:
        return 8 * (take(5) + 1) if is_small else take((9, 13, 18, 30)[take(2)]) + 1

    is_small = take(1)
    height, ratio = length(), take(3)
    return height * _RATIOS[ratio - 1][0] // _RATIOS[ratio - 1][1] if ratio else length(), height
