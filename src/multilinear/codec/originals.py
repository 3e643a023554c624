"""Recognise the files that an archive was made from, so that no lossy copy replaces one."""

import filecmp
import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from multilinear.engine.arrays import Array
from multilinear.errors import MultilinearError


def fingerprint(source: str | os.PathLike[str] | Array) -> bytes:
    """Of a file or, for an array, of the `.npy` file that it may have been loaded from."""
    if isinstance(source, np.ndarray):
        digest = hashlib.sha256()
        sink: Any = SimpleNamespace(write=digest.update)
        np.lib.format.write_array(sink, source)
        return digest.digest()
    with open(source, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


@dataclass(frozen=True)
class Originals:
    """The first `width` bytes of each file's SHA-256, end to end."""

    width: int
    digests: bytes

    @classmethod
    def of(cls, fingerprints: Sequence[bytes]) -> "Originals":
        # Enough that under one decompression in a million takes another file for an original.
        width = (2 * len(fingerprints).bit_length() + 27) // 8
        return cls(width, b"".join(sorted({digest[:width] for digest in fingerprints})))

    def is_valid(self) -> bool:
        return 0 < self.width <= 32 and len(self.digests) % self.width == 0


def spare_originals(originals: Originals | None, moves: Sequence[tuple[Path, Path]]) -> None:
    """Refuse if any (new file, destination) would change an original. None: any file may be one."""
    width, digests = (1, b"") if originals is None else (originals.width, originals.digests)
    known = {digests[start : start + width] for start in range(0, len(digests), width)}
    for new, destination in moves:
        old = destination.expanduser()
        if not old.is_file() or filecmp.cmp(new, old, shallow=False):
            continue
        if originals is None:
            raise MultilinearError(
                f"{old} may be an original, which an archive of format 1 cannot tell, and a lossy "
                "copy would replace it. Choose another output, or remove the file."
            )
        if fingerprint(old)[:width] in known:
            raise MultilinearError(
                f"{old} is an original that this archive was made from, and a lossy copy would "
                "replace it. Choose another output, or remove the file."
            )
