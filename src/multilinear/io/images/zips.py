"""The files in a zip, which is read in place and never unpacked."""

import os
import re
import zipfile
from contextlib import suppress

from multilinear.engine.memory import amount
from multilinear.errors import MultilinearError

MOST_MEMBERS = 2_000_000
#: Unpacked: all the members, and any one image, which is held in memory.
LARGEST_TOTAL, LARGEST_MEMBER = 200 * 10**9, 2 * 10**9
#: Small files may pack as well as they like; beyond this many bytes, a whole zip must not.
FREE_BYTES, BEST_RATIO = 10**9, 200
_OUTSIDE = re.compile(r"^/|^[A-Za-z]:/|(?:^|/)\.\.(?:/|$)")
_UTF8, _ENCRYPTED = 0x800, 0x1


def members_of(archive: zipfile.ZipFile) -> dict[str, str]:
    """Each file's name in the zip, by its plain relative path."""
    path, files = archive.filename, [info for info in archive.infolist() if not info.is_dir()]
    total, packed = sum(info.file_size for info in files), os.path.getsize(str(path))
    if total > (limit := min(LARGEST_TOTAL, max(FREE_BYTES, BEST_RATIO * packed))):
        raise MultilinearError(
            f"{path} unpacks to {amount(total)}, and the limit for a zip of its size is "
            f"{amount(limit)}. Unpack it, and give the folder."
        )
    members: dict[str, str] = {}
    for info in files:
        name = _spelled(info).replace("\\", "/")
        if _OUTSIDE.search(name):
            raise MultilinearError(f"{path} has a name that leads outside it: {name!r}.")
        if info.flag_bits & _ENCRYPTED:
            raise MultilinearError(f"{path} is encrypted. Unpack it, and give the folder.")
        if name.endswith("/"):
            continue
        if (name := "/".join(part for part in name.split("/") if part not in ("", "."))) in members:
            raise MultilinearError(f"{path} holds two files named {name!r}.")
        members[name] = info.filename
    return members


def open_zip(path: str) -> zipfile.ZipFile:
    # Listing the members takes seconds a million, so their count is read first.
    with open(path, "rb") as file:
        file.seek(max(0, os.path.getsize(path) - (1 << 16) - 98))
        large = re.search(rb"(?s)PK\x06\x06.{28}(.{8}).{16}PK\x06\x07", file.read())
    if large and (count := int.from_bytes(large[1], "little")) > MOST_MEMBERS:
        raise MultilinearError(f"{path} holds {count:,} files, and the limit is {MOST_MEMBERS:,}.")
    try:
        return zipfile.ZipFile(path)
    except (zipfile.BadZipFile, UnicodeError, NotImplementedError) as error:
        raise MultilinearError(f"Cannot read {path}: it is not a whole zip ({error}).") from error


def _spelled(info: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 without setting the flag that says so."""
    if not info.flag_bits & _UTF8:
        with suppress(UnicodeError):
            return info.filename.encode("cp437").decode("utf-8")
    return info.filename
