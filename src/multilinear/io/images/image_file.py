"""One listed image: where it is, and what it is called."""

import os
import unicodedata
from contextlib import suppress
from dataclasses import dataclass


@dataclass(slots=True)
class ImageFile:
    """One listed image. Like a frozen one, which is slower to make, it is never changed."""

    #: The file, or else the zip, TIFF or video that holds it.
    path: str
    #: The path from the collection's root, with forward slashes.
    name: str
    label: str
    #: What the pattern's named fields matched.
    fields: dict[str, str]
    #: Which picture of a TIFF or frame of a video, from 0.
    page: int | None = None
    #: Where a video can be sought for that frame.
    timestamp: int | None = None
    #: Its name in a zip.
    member: str | None = None

    @property
    def place(self) -> str:
        if self.member is not None:
            return f"{self.path}/{self.member}"
        return self.path if self.page is None else f"{self.path}[{self.page}]"


def as_text(name: str) -> str:
    """A name from the system as UTF-8 in any locale. Bytes that are not UTF-8 are escaped."""
    # What the locale cannot encode came from the program, and is text already.
    with suppress(UnicodeEncodeError):
        return os.fsencode(name).decode("utf-8", "backslashreplace")
    return name


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)
