"""Turn one file into pixels, as a viewer would show them."""

import io
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError
from PIL.Image import Resampling

from multilinear.engine.arrays import Array
from multilinear.errors import UnreadableImageError
from multilinear.io.images import faithful, netpbm
from multilinear.io.images.faithful import Extras, colours_and_alpha, in_plain_mode, picture_pages
from multilinear.io.images.form import MOST_PIXELS, Depth, Form, require_few_pixels, to_depth

if TYPE_CHECKING:
    from multilinear.io.images.listing import ImageFile as Listed

#: Commonest first: Pillow imports every plugin on reaching a format beyond the first five.
PLUGINS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000")
#: A JPEG is decoded at a reduced size only if Lanczos then shrinks it this many times more.
DRAFT_MARGIN = 3
NO_EXTRAS = Extras()
#: Where Pillow looks for an orientation.
_ORIENTING = {"exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp"}
#: By Pillow's mode, and by the bytes in a value.
_DEPTHS: dict[str, Depth] = {"L": "uint8", "RGB": "uint8", "I;16": "uint16", "F": "float32"}
_DEPTHS_BY_SIZE: dict[int, Depth] = {1: "uint8", 2: "uint16", 4: "float32"}


@dataclass(frozen=True, slots=True)
class Decoded:
    #: Of the upright picture in the file.
    native: Form
    #: At that depth, and in the size and colour that were asked for.
    pixels: Array
    extras: Extras


@dataclass(frozen=True)
class Wanted:
    """How a picture is to be given."""

    #: (width, height) to stretch it to.
    size: tuple[int, int] | None = None
    grey: bool = False
    #: Whether to fill in its `Extras`. Transparency is then among them, not flattened onto white.
    extras: bool = False

    def from_array(self, pixels: Array, extras: Extras = NO_EXTRAS) -> Decoded:
        """For a reader that has upright pixels: 8-bit colour, or grey of any `Depth`."""
        height, width = pixels.shape[:2]
        native = Form(width, height, pixels.ndim == 3, _DEPTHS_BY_SIZE[pixels.itemsize])
        if self.size not in (None, (width, height)) or (self.grey and native.colour):
            pixels = self.pixels_of(Image.fromarray(pixels))
        return Decoded(native, pixels, extras)

    def pixels_of(self, image: Image.Image, alpha: Image.Image | None = None) -> Array:
        if self.grey and image.mode == "RGB":
            image = image.convert("L")
        if self.size is None or self.size == image.size:
            return np.asarray(image)
        if alpha is not None and image.mode != "I;16":
            # Pillow then weighs by opacity, so that hidden colours do not bleed into the edges.
            merged = Image.merge(image.mode + "A", (*image.split(), alpha))
            return np.asarray(merged.resize(self.size, Resampling.LANCZOS).convert(image.mode))
        # Pillow's 16-bit resampling wraps around where Lanczos overshoots.
        wide = image.convert("F") if image.mode == "I;16" else image
        return to_depth(np.asarray(wide.resize(self.size, Resampling.LANCZOS)), _DEPTHS[image.mode])


def _read_netpbm(content: bytes, wanted: Wanted) -> Decoded:
    extras = Extras(dropped=netpbm.dropped_from_header(content)) if wanted.extras else NO_EXTRAS
    return wanted.from_array(netpbm.read_binary(content), extras)


def _read_with_pillow(content: bytes, wanted: Wanted) -> Decoded:
    image = Image.open(io.BytesIO(content), formats=PLUGINS)
    if len(picture_pages(image)) > 1:
        remedy = "save each as a file, or give a TIFF as the whole source"
        raise UnreadableImageError(f"it holds several pages or frames; {remedy}")
    return _from_pillow(image, content, wanted)


@dataclass(frozen=True)
class Format:
    #: Matches a file's first 32 bytes.
    signature: re.Pattern[bytes]
    #: Separated by spaces. They only mark a file as a picture; its content chooses the reader.
    suffixes: str
    read: Callable[[bytes, Wanted], Decoded]


#: The first whose signature matches reads a file, and the last reads all the rest. It also lists
#: HEIC and JPEG XL, which it cannot decode, so that those are refused and not passed over.
FORMATS = (
    Format(netpbm.SIGNATURE, ".pgm .ppm .pnm", _read_netpbm),
    Format(
        re.compile(
            rb"(?s)\xff\xd8\xff|\x89PNG|GIF8[79]a|BM....\0\0\0\0|II[*+]\0|MM\0[*+]|RIFF....WEBP"
            rb"|....ftyp(?:avif|hei[cx])|\0\0\0\x0cjP  |P[1-4]\s+(?:#|\d+\s+\d)"
        ),
        ".jpg .jpeg .jpe .jfif .png .gif .bmp .tif .tiff .webp .avif .jp2 .pbm .heic .heif .jxl",
        _read_with_pillow,
    ),
)


def _reader_for(content: bytes) -> Callable[[bytes, Wanted], Decoded]:
    for kind in FORMATS[:-1]:
        if kind.signature.match(content):
            return kind.read
    return FORMATS[-1].read


class ImageReader:
    """Reads files from any thread. See `Wanted` for the parameters."""

    def __init__(
        self, size: tuple[int, int] | None = None, grey: bool = False, extras: bool = False
    ) -> None:
        self._wanted = Wanted(size, grey, extras)
        # Reaching a TIFF's page means walking all those before it, unless the file stays open.
        self._paged: dict[str, ImageFile.ImageFile] = {}
        self._open_files, self._turn = ExitStack(), threading.Lock()

    def __enter__(self) -> "ImageReader":
        _PillowSettings.hold(1)
        return self

    def __exit__(self, *_: object) -> None:
        _PillowSettings.hold(-1)
        self._open_files.close()

    def read(self, file: "Listed") -> Decoded:
        with _naming(file.place):
            if file.page is not None:
                with self._turn:
                    (image := self._open_paged(file.path)).seek(file.page)
                    return _from_pillow(image, b"", self._wanted)
            with open(file.path, "rb", buffering=0) as stream:
                content = stream.readall()
            if not content:
                raise UnreadableImageError("it is empty")
            return _reader_for(content)(content, self._wanted)

    def pages(self, path: str) -> list[int]:
        """The pictures in a TIFF file."""
        with _naming(path):
            return picture_pages(self._open_paged(path))

    def widest(self, files: Sequence["Listed"]) -> tuple[bool, bool]:
        """Whether any of `files` has colour, and any has 16 bits. Pillow reads only headers."""
        colour = deep = False
        for file in files:
            # A damaged file is reported to whoever asks for its pixels.
            with suppress(UnreadableImageError), _naming(file.place), open(file.path, "rb") as raw:
                if file.page is not None:
                    (image := self._open_paged(file.path)).seek(file.page)
                elif _reader_for(raw.read(32)) in (_read_netpbm, _read_with_pillow):
                    picture_pages(image := Image.open(raw, formats=PLUGINS))
                else:
                    form = self.read(file).native
                    colour, deep = colour or form.colour, deep or form.depth == "uint16"
                    continue
                deep = deep or faithful.has_sixteen_bits(image)
                colour = colour or (not self._wanted.grey and faithful.has_colour(image))
        return colour and not self._wanted.grey, deep

    def _open_paged(self, path: str) -> ImageFile.ImageFile:
        if path not in self._paged:
            # Given a name, Pillow maps the file, and scrambles pages that are stored turned.
            stream = self._open_files.enter_context(open(path, "rb"))  # noqa: SIM115
            self._paged[path] = Image.open(stream, formats=["TIFF"])
        return self._paged[path]


def _from_pillow(image: ImageFile.ImageFile, content: bytes, wanted: Wanted) -> Decoded:
    require_few_pixels(*image.size)
    faithful.refuse_silent_loss(image, content)
    faithful.forget_other_pages(image)
    was_colour = image.mode == "RGB"
    scale = _draft(image, wanted) if image.format in ("JPEG", "MPO") else 1
    image.load()
    if image.format in ("TIFF", "AVIF") or _ORIENTING & image.info.keys():
        ImageOps.exif_transpose(image, in_place=True)
    plain, alpha = colours_and_alpha(image) if wanted.extras else (in_plain_mode(image), None)
    width, height = (scale * length for length in plain.size)
    native = Form(width, height, plain.mode == "RGB", _DEPTHS[plain.mode])
    if not wanted.extras:
        return Decoded(native, wanted.pixels_of(plain), NO_EXTRAS)
    dropped = faithful.dropped_from(image) | netpbm.dropped_from_header(content)
    if was_colour and not native.colour:
        dropped |= {"colour"}
    if content and getattr(image, "n_frames", 1) > 1:
        dropped |= {"previews"}
    opacity = None if alpha is None else wanted.pixels_of(alpha)
    extras = Extras(opacity, image.info.get("icc_profile") or None, dropped)
    return Decoded(native, wanted.pixels_of(plain, alpha), extras)


def _draft(image: ImageFile.ImageFile, wanted: Wanted) -> int:
    """Have a JPEG decoded straight to grey, and to a whole fraction of its size."""
    width, height, scale = *image.size, 1
    if wanted.size is not None:
        is_turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        wide, high = wanted.size[::-1] if is_turned else wanted.size
        most = min(width / wide, height / high) / DRAFT_MARGIN
        scale = max((s for s in (2, 4, 8) if s <= most and width % s == height % s == 0), default=1)
    if wanted.grey or scale > 1:
        image.draft("L" if wanted.grey else None, (width // scale, height // scale))
    return width // image.width


class _PillowSettings:
    """Two of Pillow's settings are global. They have our values while any reader is open."""

    lock, readers = threading.Lock(), 0
    theirs: tuple[int | None, bool] = (None, False)

    @classmethod
    def hold(cls, change: int) -> None:
        with cls.lock:
            if cls.readers == 0:
                cls.theirs = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
            cls.readers += change
            settings = (MOST_PIXELS, False) if cls.readers else cls.theirs
            Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = settings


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
