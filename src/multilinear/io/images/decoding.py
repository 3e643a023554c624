"""Turn one listed image into pixels, whatever it comes from: a file, a zip, a page or a frame."""

import os
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import IO, Any, NoReturn

from multilinear.engine.arrays import Array
from multilinear.engine.memory import amount
from multilinear.errors import (
    MissingExtraError,
    UnreadableImageError,
    UnsupportedImageError,
)
from multilinear.io.foreign import HEAD_BYTES, RAW, why_foreign
from multilinear.io.images import netpbm
from multilinear.io.images.extras import NO_EXTRAS, Extras
from multilinear.io.images.form import Depth, wider
from multilinear.io.images.image_file import ImageFile as Listed
from multilinear.io.images.wanted import Decoded as Decoded
from multilinear.io.images.wanted import Wanted as Wanted
from multilinear.registry import deferred

#: A file is read this far, and further only if it looks like a picture.
FIRST_READ = 1 << 16
_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0)


def _read_netpbm(content: bytes, wanted: Wanted) -> Decoded:
    extras = Extras(dropped=netpbm.dropped_from_header(content)) if wanted.extras else NO_EXTRAS
    image = wanted.from_array(netpbm.read_pixels(content), extras)
    base: object = image.pixels.base
    if base is content:  # Nothing has converted them.
        image.raw_header = netpbm.header_of(content)
    return image


# Pillow takes longer to load than a small folder of plain files takes to read.
_read_with_pillow = deferred("io.images.pillow_files.read_with_pillow")


def _refuse_raw(*_: object) -> NoReturn:
    raise UnsupportedImageError(RAW)


@dataclass(frozen=True)
class Format:
    #: Matches a file's first 32 bytes.
    signature: re.Pattern[bytes]
    #: Separated by spaces. They only mark a file as a picture; its content chooses the reader.
    suffixes: str
    read: Callable[[bytes, Wanted], Decoded]
    #: Whether Pillow can tell the colour and the depth from the header.
    has_plain_header: bool = False


def _starting(pattern: bytes) -> re.Pattern[bytes]:
    return re.compile(pattern, re.DOTALL)


CAMERA_RAW = Format(
    _starting(rb"II\*\0....CR|IIR[OS]|MMOR|IIU\0|FUJIFILMCCD|....ftypcrx |FOVb|II.{4}HEAPCCDR"),
    ".dng .cr2 .cr3 .crw .nef .nrw .arw .srw .orf .rw2 .raf .pef .x3f .3fr .iiq",
    _refuse_raw,
)
TIFF = Format(_starting(rb"II[*+]\0|MM\0[*+]"), ".tif .tiff", deferred("io.images.tiff.read_tiff"))
#: The first whose signature matches reads a file.
FORMATS = (
    Format(_starting(rb"\x89PNG"), ".png", deferred("io.images.png.read_png"), True),
    Format(
        _starting(rb"\xff\xd8\xff"),
        ".jpg .jpeg .jpe .jfif",
        deferred("io.images.jpeg.read_jpeg"),
        True,
    ),
    Format(netpbm.SIGNATURE, ".pgm .ppm .pnm", _read_netpbm, True),
    CAMERA_RAW,
    TIFF,
    Format(
        _starting(
            rb"GIF8[79]a|BM....\0\0\0\0|RIFF....WEBP|....ftyp(?:....){0,5}avi[fs]|\0\0\0\x0cjP  "
            rb"|P[1-4]\s+(?:#|\d+\s+\d)"
        ),
        ".gif .bmp .webp .avif .jp2 .pbm",
        _read_with_pillow,
        True,
    ),
    Format(
        _starting(rb"....ftyp(?:hei[cxms]|hev[cx]|mif1|msf1)"),
        ".heic .heif .hif",
        deferred("io.images.newer_formats.read_heic"),
    ),
    Format(
        _starting(rb"\xff\x0a|\0\0\0\x0cJXL "),
        ".jxl",
        deferred("io.images.newer_formats.read_jpeg_xl"),
    ),
)
IMAGE_SUFFIXES = frozenset(suffix for kind in FORMATS for suffix in kind.suffixes.split())
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".flv", ".ogv"),
    *(".mts", ".m2ts", ".3gp", ".y4m"),
)
#: Pillow knows a few more kinds of header than the signatures do.
_UNLISTED = Format(_starting(b""), "", _read_with_pillow, True)


def format_of(head: bytes) -> Format:
    for kind in FORMATS:
        if kind.signature.match(head):
            return kind
    if not head:
        raise UnreadableImageError("it is empty")
    from multilinear.io.images.pillow_files import knows

    if not knows(head):
        cause = why_foreign(head) or "its content is in no format that is supported"
        raise UnsupportedImageError(cause)
    return _UNLISTED


def is_video(path: str) -> bool:
    return path.lower().endswith(VIDEO_SUFFIXES)


class ImageReader:
    """Reads listed images from any thread. See `Wanted` for the parameters."""

    def __init__(
        self, size: tuple[int, int] | None = None, grey: bool = False, extras: bool = False
    ) -> None:
        self._wanted = Wanted(size, grey, extras)
        #: The zips, TIFFs and videos that stay open, by their paths. Threads take turns at them.
        self._containers: dict[str, Any] = {}
        self._open_files, self._turn = ExitStack(), threading.Lock()

    def __enter__(self) -> "ImageReader":
        return self

    def __exit__(self, *_: object) -> None:
        self._open_files.close()
        self._containers.clear()

    def read(self, file: Listed) -> Decoded:
        try:
            if file.page is None:
                kind, content = self._content(file)
                if kind is TIFF and file.name.lower().endswith(tuple(CAMERA_RAW.suffixes.split())):
                    _refuse_raw()
                return kind.read(content, self._wanted)
            with self._turn:
                timing = (file.timestamp,) if is_video(file.path) else ()
                image: Decoded = self._paged(file.path).read(file.page, *timing, self._wanted)
                return image
        except Exception as error:  # Decoders raise many kinds on damaged files.
            raise _named(error, file.place) from error

    def read_raw(self, file: Listed, header: bytes, pixels: Array) -> bool:
        """Read straight into `pixels`, and tell whether the file is just `header` and those."""
        if file.member is not None or file.page is not None or not hasattr(os, "readv"):
            return False
        found, surplus = bytearray(len(header)), bytearray(1)
        try:
            descriptor = os.open(file.path, _READING)
            try:
                length = os.readv(descriptor, [found, pixels.data, surplus])
            finally:
                os.close(descriptor)
        except OSError:
            return False  # `read` names the cause.
        return length == len(header) + pixels.nbytes and found == header

    def pages(self, path: str) -> tuple[list[int | None], str | None]:
        """A timestamp, or None, for each picture of a video or a TIFF; and any layout to state."""
        try:
            paged = self._paged(path)
            if is_video(path):
                return paged.timestamps(), None
            return [None] * len(paged), paged.layout
        except Exception as error:
            raise _named(error, path) from error

    def widest(self, files: Sequence[Listed]) -> tuple[bool, Depth | None]:
        """Whether any of `files` has colour, and the depth that holds them all."""
        colour, depth = False, None
        for file in files[:1] if is_video(files[0].path) else files:
            # A damaged file is reported to whoever asks for its pixels.
            with suppress(UnreadableImageError):
                if (seen := self._glance(file)) is None:
                    form = self.read(file).native
                    seen = form.colour, form.depth
                colour, depth = colour or seen[0], wider(depth or seen[1], seen[1])
        return colour and not self._wanted.grey, depth

    def _glance(self, file: Listed) -> tuple[bool, Depth] | None:
        """The colour and the depth, where the header tells them."""
        from multilinear.io.images import pillow_files

        try:
            if file.page is not None:
                return None if is_video(file.path) else self._paged(file.path).glance(file.page)
            with self._stream(file) as stream:
                if format_of(stream.read(HEAD_BYTES)).has_plain_header:
                    return pillow_files.glance(stream)
        except Exception as error:
            raise _named(error, file.place) from error
        return None

    def _content(self, file: Listed) -> tuple[Format, bytes]:
        if file.member is not None:
            with self._turn, self._stream(file) as stream:
                return format_of(head := stream.read(FIRST_READ)), head + stream.read()
        # For a small file, Python's file objects cost as much again as the reading.
        descriptor = os.open(file.path, _READING)
        try:
            kind = format_of(content := os.read(descriptor, FIRST_READ))
            size = os.fstat(descriptor).st_size if len(content) == FIRST_READ else 0
            while len(content) < size and (more := os.read(descriptor, size - len(content))):
                content += more
        finally:
            os.close(descriptor)
        return kind, content

    def _stream(self, file: Listed) -> IO[bytes]:
        if file.member is None:
            return open(file.path, "rb")
        from multilinear.io.images.zips import LARGEST_MEMBER, open_zip

        if file.path not in self._containers:
            self._containers[file.path] = self._open_files.enter_context(open_zip(file.path))
        archive = self._containers[file.path]
        if archive.getinfo(file.member).file_size > LARGEST_MEMBER:
            raise UnsupportedImageError(f"it unpacks to over the limit of {amount(LARGEST_MEMBER)}")
        stream: IO[bytes] = archive.open(file.member)
        return stream

    def _paged(self, path: str) -> Any:
        if path not in self._containers:
            keep = self._open_files.enter_context
            if is_video(path):
                from multilinear.io.images.video import VideoFrames

                self._containers[path] = keep(closing(VideoFrames(path)))
            else:
                from multilinear.io.images.tiff import TiffPictures

                self._containers[path] = TiffPictures(keep(open(path, "rb")))  # noqa: SIM115
        return self._containers[path]


def _named(error: Exception, place: str) -> Exception:
    """The error to raise for what went wrong with the image at `place`."""
    if isinstance(error, MemoryError):
        return MemoryError(*error.args)
    cause = getattr(error, "strerror", None) or " ".join(str(error).split()).rstrip(".")
    is_valid = isinstance(error, UnsupportedImageError | MissingExtraError | PermissionError)
    if isinstance(error, NotImplementedError) or "nsupported" in cause:
        cause, is_valid = f"it uses a feature that is not supported ({cause})", True
    elif not (is_valid or isinstance(error, UnreadableImageError | OSError)):
        cause = f"it is truncated or damaged ({cause or type(error).__name__})"
    kind = UnsupportedImageError if is_valid else UnreadableImageError
    return kind(f"Cannot read {place}: {cause}.")
