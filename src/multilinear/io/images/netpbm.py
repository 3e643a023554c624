"""Binary PGM and PPM, and 16-bit colour written as text.

Pillow returns shifted pixels for a file that went through a newline conversion, and decodes
any maximum value but 255 in pure Python. Research face sets are full of both.
"""

import re

import numpy as np

from multilinear.engine.arrays import Array
from multilinear.errors import UnreadableImageError
from multilinear.io.images.form import require_few_pixels, to_full_scale

SIGNATURE = re.compile(rb"P[56](?:\s*#|\s+\d+(?:\s*#|\s+\d))")
_GAP = rb"(?:\s|#[^\r\n]*[\r\n])+"
_HEADER = re.compile(rb"P([2356])" + (_GAP + rb"(\d{1,9})") * 3 + rb"\s")


def header_of(content: bytes) -> bytes | None:
    return header[0] if (header := _HEADER.match(content)) else None


def dropped_from_header(content: bytes) -> frozenset[str]:
    """The kinds of thing in the header that the pixels do not keep."""
    header = _HEADER.match(content)
    lost = {
        "text and other metadata": header and b"#" in header[0],
        "scale of values": header and int(header[4]) not in (255, 65535),
    }
    return frozenset(kind for kind, is_lost in lost.items() if is_lost)


def read_pixels(content: bytes) -> Array:
    """The image on the full 8- or 16-bit scale, as a viewer shows it."""
    header = _HEADER.match(content)
    kind, width, height, maximum = map(int, header.groups()) if header else (0, 0, 0, 0)
    if not (header and width and height and 0 < maximum < 65536):
        raise UnreadableImageError("its header is not valid")
    require_few_pixels(width, height)
    dtype = np.dtype("u1" if maximum < 256 else ">u2")
    shape = (height, width) if kind in (2, 5) else (height, width, 3)
    if kind in (2, 3):
        words = re.sub(rb"#[^\r\n]*", b"", content[header.end() :]).split()
        return to_full_scale(np.array(words, np.int32).reshape(shape), maximum)
    start, size = header.end(), width * height * (1 if kind == 5 else 3) * dtype.itemsize
    extra = content[start + size :]
    if len(content) < start + size:
        raise UnreadableImageError("it is truncated")
    if extra and content[start - 1 : start + 1] == b"\r\n":
        raise UnreadableImageError("a newline conversion has damaged its pixels")
    if extra.strip():
        raise UnreadableImageError(f"it holds {len(extra)} more byte(s) than its header declares")
    return to_full_scale(np.ndarray(shape, dtype, content, start), maximum)
