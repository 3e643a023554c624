"""Turn one file into pixels, as a viewer would show them."""

import io
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from multilinear.engine.arrays import Array
from multilinear.errors import UnreadableImageError
from multilinear.io.images import netpbm
from multilinear.io.images.faithful import (
    Extras,
    colours_and_alpha,
    dropped_from,
    forget_other_pages,
    has_colour,
    has_sixteen_bits,
    in_plain_mode,
    picture_pages,
    refuse_silent_loss,
)
from multilinear.io.images.form import MOST_PIXELS, Depth, Form, require_few_pixels, to_depth
from multilinear.io.images.listing import ImageFile as Listed

#: Commonest first: Pillow imports every plugin on reaching a format beyond the first five.
FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000")
#: A JPEG is decoded at a reduced size only if Lanczos then shrinks it this many times more.
DRAFT_MARGIN = 3

_DEPTHS: dict[str, Depth] = {"L": "uint8", "RGB": "uint8", "I;16": "uint16", "F": "float32"}


@dataclass(frozen=True, slots=True)
class Decoded:
    #: Of the upright picture in the file.
    native: Form
    #: At that depth, and in the size and colour that were asked for.
    pixels: Array
    extras: Extras


class _PillowSettings:
    """Pillow keeps two of our decisions in globals. They are ours while any reader is open."""

    lock, readers = threading.Lock(), 0
    theirs: tuple[Any, Any] = (None, None)

    @classmethod
    def hold(cls, change: int) -> None:
        with cls.lock:
            if cls.readers == 0:
                cls.theirs = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
            cls.readers += change
            settings = (MOST_PIXELS, False) if cls.readers else cls.theirs
            Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = settings


class ImageReader:
    """Reads files from any thread, stretched to `size` and made `grey` if so asked.

    With `extras`, transparency is set apart among them, and not flattened onto white.
    """

    def __init__(
        self, size: tuple[int, int] | None = None, grey: bool = False, extras: bool = False
    ) -> None:
        self._size, self._grey, self._extras = size, grey, extras
        # Reaching a TIFF's page means walking all those before it, unless the file stays open.
        self._paged: dict[str, ImageFile.ImageFile] = {}
        self._open_files = ExitStack()
        self._turn = threading.Lock()

    def __enter__(self) -> "ImageReader":
        _PillowSettings.hold(1)
        return self

    def __exit__(self, *_: object) -> None:
        _PillowSettings.hold(-1)
        self._open_files.close()

    def pages(self, path: str) -> list[int]:
        """The pictures in a TIFF file."""
        with _naming(path):
            return picture_pages(self._open_paged(path))

    def widest(self, files: Sequence[Listed]) -> tuple[bool, bool]:
        """Whether any of `files` has colour, and any has 16 bits, going by their headers."""
        colour = deep = False
        for file in files:
            # A damaged file is reported to whoever asks for its pixels.
            with suppress(UnreadableImageError), _naming(file.place), ExitStack() as opened:
                if file.page is None:
                    image = opened.enter_context(Image.open(file.path, formats=FORMATS))
                    picture_pages(image)
                else:
                    (image := self._open_paged(file.path)).seek(file.page)
                deep = deep or has_sixteen_bits(image)
                colour = colour or (not self._grey and has_colour(image))
        return colour, deep

    def read(self, file: Listed) -> Decoded:
        with _naming(file.place):
            if file.page is not None:
                with self._turn:
                    image = self._open_paged(file.path)
                    image.seek(file.page)
                    return self._decoded(image, b"")
            with open(file.path, "rb", buffering=0) as stream:
                content = stream.readall()
            if not content:
                raise UnreadableImageError("it is empty")
            if content[:2] in (b"P5", b"P6"):
                return self._from_netpbm(content)
            image = Image.open(io.BytesIO(content), formats=FORMATS)
            if len(picture_pages(image)) > 1:
                raise UnreadableImageError(
                    "it holds several pages or frames; save each as a file, or give a TIFF as the "
                    "whole source"
                )
            return self._decoded(image, content)

    def _open_paged(self, path: str) -> ImageFile.ImageFile:
        if path not in self._paged:
            # Given a name, Pillow maps the file, and scrambles pages that are stored turned.
            stream = self._open_files.enter_context(open(path, "rb"))  # noqa: SIM115
            self._paged[path] = Image.open(stream, formats=["TIFF"])
        return self._paged[path]

    def _from_netpbm(self, content: bytes) -> Decoded:
        pixels = netpbm.read_binary(content)
        height, width = pixels.shape[:2]
        native = Form(
            width, height, pixels.ndim == 3, "uint8" if pixels.itemsize == 1 else "uint16"
        )
        if self._size not in (None, (width, height)) or (self._grey and native.colour):
            pixels = self._as_asked(Image.fromarray(pixels))
        dropped = netpbm.dropped_from_header(content) if self._extras else frozenset()
        return Decoded(native, pixels, Extras(dropped=dropped))

    def _decoded(self, image: ImageFile.ImageFile, content: bytes) -> Decoded:
        require_few_pixels(*image.size)
        refuse_silent_loss(image, content)
        forget_other_pages(image)
        was_colour = image.mode == "RGB"
        scale = self._draft(image) if image.format in ("JPEG", "MPO") else 1
        image.load()
        if image.format in ("TIFF", "AVIF") or _ORIENTING & image.info.keys():
            ImageOps.exif_transpose(image, in_place=True)
        plain, alpha = colours_and_alpha(image) if self._extras else (in_plain_mode(image), None)
        width, height = (scale * length for length in plain.size)
        native = Form(width, height, plain.mode == "RGB", _DEPTHS[plain.mode])
        if not self._extras:
            return Decoded(native, self._as_asked(plain), Extras())
        dropped = dropped_from(image) | netpbm.dropped_from_header(content)
        if was_colour and not native.colour:
            dropped |= {"colour"}
        if content and getattr(image, "n_frames", 1) > 1:
            dropped |= {"previews"}
        opacity = None if alpha is None else self._as_asked(alpha)
        extras = Extras(opacity, image.info.get("icc_profile") or None, dropped)
        return Decoded(native, self._as_asked(plain, alpha), extras)

    def _draft(self, image: ImageFile.ImageFile) -> int:
        """Have a JPEG decoded straight to grey, and to a whole fraction of its size."""
        width, height, scale = *image.size, 1
        if self._size is not None:
            is_turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            wide, high = self._size[::-1] if is_turned else self._size
            most = min(width / wide, height / high) / DRAFT_MARGIN
            scale = max(
                (s for s in (2, 4, 8) if s <= most and width % s == height % s == 0), default=1
            )
        if self._grey or scale > 1:
            image.draft("L" if self._grey else None, (width // scale, height // scale))
        return width // image.width

    def _as_asked(self, image: Image.Image, alpha: Image.Image | None = None) -> Array:
        if self._grey and image.mode == "RGB":
            image = image.convert("L")
        if self._size is None or self._size == image.size:
            return np.asarray(image)
        if alpha is not None and image.mode != "I;16":
            # Pillow then weighs by opacity, so that hidden colours do not bleed into the edges.
            merged = Image.merge(image.mode + "A", (*image.split(), alpha))
            return np.asarray(
                merged.resize(self._size, Image.Resampling.LANCZOS).convert(image.mode)
            )
        # Pillow's 16-bit resampling wraps around where Lanczos overshoots.
        wide = image.convert("F") if image.mode == "I;16" else image
        resized = wide.resize(self._size, Image.Resampling.LANCZOS)
        return to_depth(np.asarray(resized), _DEPTHS[image.mode])


#: Where Pillow looks for an orientation.
_ORIENTING = {"exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp"}


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files.
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        if isinstance(error, UnidentifiedImageError):
            cause = "it is damaged, or in a format that is not supported"
        elif isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning):
            cause = f"it has more than the limit of {MOST_PIXELS:,} pixels"
        raise UnreadableImageError(f"Cannot read {place}: {cause}.") from error
