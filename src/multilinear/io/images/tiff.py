"""The pictures in a TIFF file: its pages, the slices of its volumes, and stacks behind a page."""

import io
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import IO, Any

import numpy as np
import tifffile
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from multilinear.engine.arrays import DOUBLE, SINGLE, Array, DType
from multilinear.engine.memory import allocate, release_pages
from multilinear.engine.sources.physical import Packing
from multilinear.errors import UnreadableImageError, UnsupportedImageError
from multilinear.io.images.extras import Extras
from multilinear.io.images.form import Depth, require_few_pixels, to_depth, to_full_scale
from multilinear.io.images.pillow_files import SEVERAL_FRAMES
from multilinear.io.images.wanted import Decoded, Wanted, upright
from multilinear.io.tiffs import (
    count_pages,
    fill_value,
    has_stale_description,
    is_picture,
    refuse_raw,
    require_decodable,
    strictly,
)

#: A larger volume is decoded to a temporary file.
LARGEST_HELD = 32_000_000
#: The tags that only say how the pixels were stored, or that are kept.
_PLAIN_TAGS = {254, 256, 257, 258, 259, 262, 266, 273, 277, 278, 279, 282, 283, 284, 296, 317, 320}
_PLAIN_TAGS |= {322, 323, 324, 325, 338, 339, 347, 530, 532, 700, 34675}
#: The colour spaces that Pillow converts: its mode, and what a report calls the loss.
_SPACES = {
    PHOTOMETRIC.SEPARATED: ("CMYK", "CMYK inks"),
    PHOTOMETRIC.CIELAB: ("LAB", "Lab colours"),
    PHOTOMETRIC.YCBCR: ("YCbCr", "YCbCr colours"),
}
_ALPHAS = ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))


def read_tiff(content: bytes, wanted: Wanted) -> Decoded:
    pictures = TiffPictures(io.BytesIO(content))
    if len(pictures) > 1:
        raise UnsupportedImageError(SEVERAL_FRAMES)
    return pictures.read(0, wanted)


class TiffPictures:
    """For one thread at a time. The stream stays its caller's."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._held = stream, (-1, np.empty(0))
        #: Each picture's page, and its place among that page's.
        self._places: list[tuple[int, int]] = []
        with strictly():
            # For these two formats, tifffile would read the tags of the first page only.
            self._file = self._opened(is_scanimage=False, is_lsm=False)
            count = count_pages(self._file)
        with strictly():
            refuse_raw(first := self._file.pages.first)
            is_described = first.is_imagej or first.is_stk or first.is_shaped
            described = self._opened(is_ome=False) if is_described else None
            # ImageJ writes a large stack as one page, and the rest of the pixels after it.
            self._hidden = {
                stack.keyframe.index: stack.size // stack.keyframe.size
                for stack in (
                    described.series
                    if described is not None and not has_stale_description(described)
                    else ()
                )
                if len(stack.pages) == 1 and stack.size > stack.keyframe.size
            }
            for index, page in enumerate(self._file.pages):
                if is_picture(page):
                    planes = range(self._hidden.get(index, 1) * page.imagedepth)
                    self._places += [(index, plane) for plane in planes]
            self._places = self._places or [(0, 0)]
            self._has_previews = len({index for index, _ in self._places}) < count or first.subifds
            declared = (self._file.imagej_metadata or {}).get("images", 0)
            if declared > len(self) * first.samplesperpixel:
                raise UnreadableImageError(
                    f"it is truncated: it declares {declared} images, and holds {len(self)}"
                )

    def __len__(self) -> int:
        return len(self._places)

    @cached_property
    def layout(self) -> str | None:
        """How the pictures are arranged, where they have more than one axis."""
        first = self._file.pages.first
        if not (first.is_imagej or first.is_shaped or first.is_ome or first.is_lsm):
            return None
        try:
            with strictly():
                stack = self._opened().series[0]
        except UnreadableImageError:
            return None  # The description is of a set of files, or of the file that this came from.
        outer = [(a, n) for a, n in zip(stack.axes, stack.shape, strict=True) if a not in "YXS"]
        if len(outer) < 2 or prod(length for _, length in outer) != len(self):
            return None
        axes = " x ".join(f"{length} {axis}" for axis, length in outer)
        return f"one sample for each plane of {axes}, the last changing fastest"

    def glance(self, number: int) -> tuple[bool, Depth] | None:
        """Whether a picture has colour, and its depth; or None if only decoding it would tell."""
        page = self._file.pages[self._places[number][0]]
        if page.samplesperpixel > 1 or page.photometric == PHOTOMETRIC.PALETTE or fill_value(page):
            return None
        depth: Any = _depth(page.dtype).name
        return False, depth

    def read(self, number: int, wanted: Wanted) -> Decoded:
        index, plane = self._places[number]
        with strictly():
            page = self._file.pages[index]
            require_few_pixels(page.imagewidth, page.imagelength)
            require_decodable(page)
            values = upright(self._values(page, plane), page.tags.valueof("Orientation"))
        extras = (
            Extras(None, page.iccprofile or None, self._dropped(page))
            if wanted.extras
            else Extras()
        )
        return _as_seen(values, page, wanted, extras)

    def _opened(self, **flags: Any) -> Any:
        return tifffile.TiffFile(self._stream, offset=0, _multifile=False, **flags)

    def _values(self, page: Any, plane: int) -> Array:
        """(rows, columns, bands), as they are stored."""
        behind, level = divmod(plane, page.imagedepth)
        if page.index in self._hidden:
            self._file.filehandle.seek(page.dataoffsets[0] + behind * page.nbytes)
            stored = self._file.filehandle.read_array(
                self._file.byteorder + page.dtype.char, page.size
            )
        elif page.imagedepth == 1:
            stored = page.asarray(maxworkers=1)
        else:
            if self._held[0] != page.index:
                room = allocate(page.shaped, page.dtype, LARGEST_HELD)
                self._held = page.index, page.asarray(out=room, maxworkers=1)
            release_pages(stored := self._held[1])
        # Bands lie on the first axis or on the last, and the other has length 1.
        bands: Array = np.moveaxis(stored.reshape(page.shaped)[:, level], 0, -1)
        return bands.reshape(*bands.shape[:2], -1)

    def _dropped(self, page: Any) -> frozenset[str]:
        tags = page.tags
        lost = {
            "TIFF tags": {tag.code for tag in tags} - _PLAIN_TAGS,
            "resolution": tags.valueof("XResolution", (1, 1)) != (1, 1),
            "XMP": "XMP" in tags,
            "previews": self._has_previews,
            "palette": page.photometric == PHOTOMETRIC.PALETTE,
            "number format": page.dtype != _depth(page.dtype)
            or page.bitspersample != 8 * page.dtype.itemsize
            or page.extrasamples == _ALPHAS[0],
        }
        return frozenset(kind for kind, is_lost in lost.items() if is_lost)


def _depth(dtype: DType) -> DType:
    """The narrowest that holds every value of `dtype`."""
    if dtype.kind in "bu" and dtype.itemsize <= 2:
        return np.dtype(f"u{dtype.itemsize}")
    return SINGLE if np.can_cast(dtype, SINGLE) else DOUBLE


def _as_seen(values: Array, page: Any, wanted: Wanted, extras: Extras) -> Decoded:
    space = page.photometric
    if space == PHOTOMETRIC.PALETTE:
        return wanted.from_array_with_alpha(_from_palette(values, page), extras)
    # The JPEG decoder has already made RGB of YCbCr, unless its planes were coded apart.
    is_converted = page.compression in (6, 7, 33007, 34892) and page.planarconfig == 1
    if space in _SPACES and not (space == PHOTOMETRIC.YCBCR and is_converted):
        return _from_other_space(values, page, wanted, extras)
    if space not in (0, 1, PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR):
        raise UnsupportedImageError(f"its colour space, {space!r}, is not supported")
    pixels = _numbers(values, page)
    if pixels.shape[2] == 1:
        return wanted.from_array(pixels[..., 0], extras)
    if page.extrasamples not in _ALPHAS or pixels.dtype.kind != "u":
        return wanted.from_array(pixels, extras)
    if page.extrasamples == _ALPHAS[0]:
        opacity = np.maximum(pixels[..., -1:], 1) / np.iinfo(pixels.dtype).max
        pixels = np.dstack(
            [to_depth(pixels[..., :-1] / opacity, pixels.dtype.name), pixels[..., -1]]
        )
    return wanted.from_array_with_alpha(pixels, extras)


def _numbers(values: Array, page: Any) -> Array:
    if packing := Packing.declared(fill_value(page), values.dtype):
        return packing.unpacked(values)
    pixels = values.astype(_depth(values.dtype), copy=False)
    if values.itemsize == 8 and values.dtype.kind != "f" and np.abs(pixels).max() >= 2**53:
        raise UnsupportedImageError("its 64-bit integers are too large to hold exactly")
    if pixels.dtype.kind == "u":
        maximum = 2**page.bitspersample - 1 if isinstance(page.bitspersample, int) else 255
        if page.photometric == PHOTOMETRIC.MINISWHITE and "PhotometricInterpretation" in page.tags:
            pixels = np.dstack([maximum - pixels[..., 0], pixels[..., 1:]])
        if maximum < 255:
            pixels = to_full_scale(pixels, maximum)
    return pixels


def _from_palette(values: Array, page: Any) -> Array:
    palette = page.colormap.T
    colours = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)
    pixels: Array = colours[values[..., 0].astype(np.intp)]
    pixels = pixels[..., 0] if (pixels == pixels[..., :1]).all() else pixels
    return np.dstack([pixels, values[..., 1]]) if page.extrasamples in _ALPHAS else pixels


def _from_other_space(values: Array, page: Any, wanted: Wanted, extras: Extras) -> Decoded:
    mode, name = _SPACES[page.photometric]
    if values.dtype != np.uint8 or values.shape[2] != Image.getmodebands(mode):
        raise UnsupportedImageError(
            f"{name} are supported only at 8 bits and without further bands; save it as RGB, or "
            "read its stored values with `sample_axis=0`"
        )
    image = Image.frombytes(mode, (values.shape[1], values.shape[0]), values.tobytes())
    image.info["icc_profile"] = page.iccprofile
    return wanted.from_image(image, replace(extras, dropped=extras.dropped | {name}))
