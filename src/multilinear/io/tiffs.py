"""Open TIFF files with tifffile, which only logs much that it finds wrong with them."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from multilinear.errors import UnreadableImageError, UnsupportedImageError
from multilinear.io.foreign import RAW

#: The photometric interpretations of a sensor's own values.
_SENSOR_DATA = (32803, 34892)
#: What tifffile says when it goes on with fewer pages or tags, or with zeros.
_LOSS = re.compile(
    r"page offset|first page|corrupted (?:tag|file)|invalid value offset|incorrect Strip"
    r"|missing data offset|are zeroed|failed to re|incompletely|is missing|circular reference"
)
_heard = threading.local()


def _overhear(record: logging.LogRecord) -> bool:
    messages = getattr(_heard, "messages", None)
    if messages is not None:
        messages.append(record.getMessage())
    return messages is None


for _library in ("tifffile", "imagecodecs"):
    logging.getLogger(_library).addFilter(_overhear)


@contextmanager
def strictly() -> Iterator[None]:
    """Raise if tifffile logs a loss in this thread. Its other remarks are not shown."""
    outer, messages = getattr(_heard, "messages", None), list[str]()
    _heard.messages = messages
    try:
        yield
    finally:
        _heard.messages = outer
    for message in filter(_LOSS.search, messages):
        cause = re.sub(r"<tifffile[^>]*> ?", "", message)
        raise UnreadableImageError(f"it is truncated or damaged ({cause})")


def count_pages(file: Any) -> int:
    """Inside `strictly`. Not every release of tifffile logs a cut in the link to the next page."""
    count = len(file.pages)
    if count and file.pages.next_page_offset + file.tiff.offsetsize > file.filehandle.size:
        raise UnreadableImageError("it is truncated")
    return count


def refuse_raw(page: Any) -> None:
    """A raw file's first page is a thumbnail, which any TIFF reader takes for the picture."""
    inner = list(page.pages or ()) if page.subifds else []
    is_sensor = any(part.photometric in _SENSOR_DATA for part in (page, *inner))
    if page.is_dng or is_sensor or (page.is_reduced and not all(p.is_reduced for p in inner)):
        raise UnsupportedImageError(RAW)


def has_stale_description(file: Any) -> bool:
    """A program that crops or splits a file may copy tifffile's note of a shape that it had."""
    if not file.is_shaped or '"truncated": true' in file.pages.first.shaped_description:
        return False
    try:
        with strictly():
            ends = [
                (series.dataoffset or 0) + series.nbytes
                for series in file.series
                if series.is_truncated
            ]
    except UnreadableImageError:
        return True
    return bool(max(ends, default=0) > file.filehandle.size)


def is_picture(page: Any) -> bool:
    """Whether it is neither a preview nor a transparency mask."""
    return not (page.is_reduced or page.is_mask)


def require_decodable(page: Any) -> None:
    from tifffile import TIFF

    if page.compression not in TIFF.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        raise UnsupportedImageError(f"its compression, {name}, is not supported")
    if page.dtype is None or page.dtype.kind == "c":
        raise UnsupportedImageError("its numbers are complex, or of a type that is not supported")
    if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))) > (
        page.parent.filehandle.size
    ):
        raise UnreadableImageError("it is truncated")


def fill_value(page: Any) -> dict[str, str]:
    """The value that GDAL declares for holes, as an attribute of the CF conventions."""
    declared = page.tags.valueof("GDAL_NODATA")
    return {} if declared is None else {"_FillValue": declared}
