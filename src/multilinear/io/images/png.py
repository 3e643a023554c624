"""Plain PNG files, read and written without Pillow, which takes several times as long."""

import struct
import zlib

import imagecodecs
import numpy as np

from multilinear.engine.arrays import Array
from multilinear.io.images.form import require_few_pixels
from multilinear.io.images.wanted import Decoded, Wanted

#: The chunks of a PNG that change nothing in its pixels.
_PLAIN_CHUNKS = {b"IDAT", b"IEND", b"pHYs", b"gAMA", b"sRGB", b"cHRM", b"tIME", b"bKGD"}
_CHUNK, _PNG_HEADER = struct.Struct(">I4s"), struct.Struct(">16xIIBB")
#: By the number of bands: grey or colour, each without or with opacity.
_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
#: The filter that stores each byte less the one above it.
_UP = 2
_LONGEST_CHUNK = 1 << 30


def read_png(content: bytes, wanted: Wanted) -> Decoded:
    if not wanted.extras and _is_plain_png(content):
        try:
            return wanted.from_array(imagecodecs.spng_decode(content))
        except imagecodecs.SpngError:
            pass  # Pillow names the cause.
    from multilinear.io.images.pillow_files import read_with_pillow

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


def png_of(values: Array, profile: bytes | None) -> bytes:
    """The file of 8- or 16-bit `values`. A second or a fourth band is their opacity."""
    height, width, bands = np.atleast_3d(values).shape
    big_endian = values.astype(f">u{values.itemsize}", "C", "equiv", copy=False)
    rows = big_endian.reshape(height, -1).view(np.uint8)
    filtered = np.empty((height, 1 + rows.shape[1]), np.uint8)
    filtered[:, 0], filtered[0, 1:] = _UP, rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    # libdeflate is twice as fast as zlib. Higher levels take far longer, for a tenth less.
    stream = bytes(imagecodecs.deflate_encode(filtered.tobytes(), level=1))
    header = struct.pack(">IIBB3x", width, height, 8 * values.itemsize, _COLOUR_TYPES[bands])
    chunks = [b"IHDR" + header]
    chunks += [b"iCCP" + b"ICC Profile\0\0" + zlib.compress(profile)] if profile else []
    starts = range(0, len(stream), _LONGEST_CHUNK)
    chunks += [*(b"IDAT" + stream[at : at + _LONGEST_CHUNK] for at in starts), b"IEND"]
    framed = ((len(body) - 4).to_bytes(4) + body + zlib.crc32(body).to_bytes(4) for body in chunks)
    return b"".join([b"\x89PNG\r\n\x1a\n", *framed])
