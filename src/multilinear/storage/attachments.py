"""What an archive keeps exactly, after its chunks: transparency, colour profiles and labels."""

import hashlib
import re
import sys
import zlib
from dataclasses import dataclass
from math import prod
from typing import IO

import numpy as np

from multilinear.algebra.types import Array, Shape

#: Booleans, whole numbers and text, little-endian.
_DTYPES = re.compile(r"\|[biu]1|<[iu][248]|<U[1-9][0-9]{0,6}")
#: Deflate cannot shrink anything more.
_BEST_RATIO = 1032


def digest_of(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]


@dataclass(frozen=True)
class Attachment:
    """An array's bytes, compressed with zlib."""

    dtype: str
    shape: Shape
    size: int
    digest: bytes

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * np.dtype(self.dtype).itemsize

    def is_valid(self) -> bool:
        return (
            _DTYPES.fullmatch(self.dtype) is not None
            and len(self.shape) in (1, 2)
            and min(self.shape) > 0
            and self.nbytes <= _BEST_RATIO * self.size
        )

    def unpacked(self, content: bytes) -> Array:
        raw = zlib.decompressobj().decompress(content, self.nbytes + 1)
        array = np.frombuffer(raw, self.dtype).reshape(self.shape)
        if array.dtype.kind == "U" and array.view("<u4").max() > sys.maxunicode:
            raise ValueError("it is not text")
        return array


class Attacher:
    """Gathers attachments in `spool`, each distinct one once."""

    def __init__(self, spool: IO[bytes]) -> None:
        self.spool = spool
        self.numbers: dict[Attachment, int] = {}

    def add(self, array: Array) -> int:
        """The number that the index knows it by."""
        array = array.astype(array.dtype.newbyteorder("<"), copy=False)
        content = zlib.compress(array.tobytes())
        entry = Attachment(array.dtype.str, array.shape, len(content), digest_of(content))
        if entry not in self.numbers:
            self.spool.write(content)
        return self.numbers.setdefault(entry, len(self.numbers))
