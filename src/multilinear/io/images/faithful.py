"""Where Pillow's pixels differ from a file's: correct them, note the loss, or refuse the file."""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image, ImageFile

from multilinear.engine.arrays import Array
from multilinear.errors import UnreadableImageError
from multilinear.io.images.form import Form
from multilinear.io.images.netpbm import DEEP_COLOUR

_SUBFILE_TYPE, _BITS, _PHOTOMETRIC, _DESCRIPTION, _SAMPLE_FORMAT = 254, 258, 262, 270, 339
_PROFILE = 34675
#: In a TIFF's subfile type, the marks of a preview and of a transparency mask.
_NOT_A_PICTURE = 0b101
_JPEG_2000_SIZES = b"\xff\x4f\xff\x51"

#: Pillow's keys that are kept, or that only say how the pixels were stored.
_NO_LOSS = {"transparency", "icc_profile", "compression", "interlace", "progressive", "progression"}
_NO_LOSS |= {"jfif", "jfif_version", "jfif_unit", "jfif_density", "adobe", "adobe_transform"}
_NO_LOSS |= {"version", "background", "loop", "duration", "timestamp"}
#: The same for TIFF tags. Resolution and XMP also show among the keys.
_PLAIN_TAGS = {254, 256, 257, 258, 259, 262, 266, 273, 277, 278, 279, 282, 283, 284, 296, 317, 320}
_PLAIN_TAGS |= {322, 323, 324, 325, 338, 339, 347, 530, 532, 700, 34675}
#: What a report calls the loss of each other key, and of each of Pillow's modes.
_KINDS = {"exif": "EXIF", "Raw profile type exif": "EXIF", "xmp": "XMP", "XML:com.adobe.xmp": "XMP"}
_KINDS |= dict.fromkeys(("dpi", "resolution", "aspect"), "resolution")
_KINDS |= dict.fromkeys(("gamma", "chromaticity", "srgb"), "gamma and primaries")
_MODES = {"P": "palette", "PA": "palette", "CMYK": "CMYK inks", "LAB": "Lab colours"}


@dataclass(frozen=True, slots=True)
class Extras:
    #: 8-bit opacity; None for an opaque image.
    alpha: Array | None = None
    profile: bytes | None = None
    #: The kinds of thing that the file has, and the decoded image lacks.
    dropped: frozenset[str] = frozenset()

    def in_form(self, native: Form, form: Form) -> "Extras":
        """What remains once an image is brought from its `native` form to `form`."""
        # A profile describes one colour space, and would misdescribe pixels in another.
        fits = not self.profile or _profile_space(self.profile) == ("GRAY", "RGB")[form.colour]
        lost = {
            "original size": native.shape[:2] != form.shape[:2],
            "colour": native.colour > form.colour,
            "bit depth": native.depth != form.depth,
            "colour profile": not fits,
        }
        dropped = self.dropped | {kind for kind, is_lost in lost.items() if is_lost}
        return replace(self, profile=self.profile if fits else None, dropped=dropped)


def picture_pages(image: ImageFile.ImageFile) -> list[int]:
    """The frames that are pictures of their own. `image` is left on the first of them."""
    # A phone's JPEG may carry a preview or a depth map after the picture.
    if image.format == "MPO" or (image.format != "TIFF" and not getattr(image, "is_animated", 0)):
        return [0]
    if image.format != "TIFF":
        return [0, 1]
    tiff: Any = image
    declared = re.match(r"ImageJ=.*?\bimages=(\d+)", str(tiff.tag_v2.get(_DESCRIPTION)), re.DOTALL)
    if declared and int(declared[1]) > tiff.n_frames:
        raise UnreadableImageError(
            f"it is an ImageJ stack of {declared[1]} images with only {tiff.n_frames} page(s); "
            "save it as BigTIFF or as an image sequence"
        )
    pages = []
    for page in range(tiff.n_frames):
        tiff.seek(page)
        if not tiff.tag_v2.get(_SUBFILE_TYPE, 0) & _NOT_A_PICTURE:
            pages.append(page)
    # Pillow only warns of a page's directory that is cut short, and takes it for the last.
    if getattr(tiff.tag_v2, "next", None) != 0:
        raise UnreadableImageError(f"it is truncated or damaged at page {tiff.n_frames}")
    tiff.seek(min(pages, default=0))
    return pages or [0]


def forget_other_pages(image: Image.Image) -> None:
    """Pillow gives a TIFF's page the profile of one that it read earlier."""
    if image.format == "TIFF" and _PROFILE not in _tags(image):
        image.info.pop("icc_profile", None)


def refuse_silent_loss(image: ImageFile.ImageFile, content: bytes) -> None:
    # The third byte of the AV1 configuration has a flag for more than 8 bits.
    if image.format == "AVIF" and content[content.index(b"av1C") + 6] & 0x40:
        raise UnreadableImageError(
            "it has 10 or 12 bits, which would be cut to 8; save it as 8-bit, or as 16-bit grey PNG"
        )
    if image.mode not in ("RGB", "RGBA", "CMYK", "LA"):
        return
    layout = image.tile[0].args if image.tile else None
    deep = (
        (image.format == "PNG" and ";16" in str(layout))
        or (image.format == "PPM" and isinstance(layout, tuple) and layout[-1] > 255)
        or (image.format == "TIFF" and np.max(_tags(image).get(_BITS, 8)) > 8)
        # The first component's depth, less one, lies 42 bytes into the code stream.
        or (image.format == "JPEG2000" and content[content.index(_JPEG_2000_SIZES) + 42] & 127 > 7)
    )
    if deep:
        raise UnreadableImageError(DEEP_COLOUR)


def in_plain_mode(image: Image.Image) -> Image.Image:
    """The opaque picture, in mode L, RGB, I;16 or F."""
    mode = image.mode
    if mode.startswith("I") or (mode == "L" and _tags(image).get(_SAMPLE_FORMAT) == (2,)):
        return Image.fromarray(_whole_numbers(image))
    if mode in ("L", "RGB", "F") and not image.has_transparency_data:
        return image
    if mode == "CMYK" and image.info.get("icc_profile"):
        return _cmyk_to_rgb(image)
    plain = "RGB" if has_colour(image) else "L"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(plain)


def has_sixteen_bits(image: Image.Image) -> bool:
    return image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PPM", "PNG"))


def has_colour(image: Image.Image) -> bool:
    """Only a palette with colours in it makes this look at the pixels."""
    if image.mode not in ("P", "PA"):
        return Image.getmodebase(image.mode) != "L"
    swatch = Image.frombytes("P", (256, 1), bytes(range(256)))
    swatch.putpalette(image.palette or [])
    return not (_uses_only_greys(swatch) or _uses_only_greys(image))


def colours_and_alpha(image: Image.Image) -> tuple[Image.Image, Image.Image | None]:
    """The picture in a plain mode, but not flattened; and its opacity, unless it is opaque."""
    alpha, profile = None, image.info.get("icc_profile")
    if image.mode.startswith("I") and "transparency" in image.info:
        alpha = Image.fromarray(np.asarray(image) != image.info.pop("transparency")).convert("L")
    elif image.has_transparency_data:
        alpha = image.convert("RGBA").getchannel("A")
    # Even a palette of greys needs three channels to carry a colour profile.
    grey = not has_colour(image) and not (image.mode[0] == "P" and _profile_space(profile) == "RGB")
    if image.has_transparency_data or image.mode == "P":
        plain = image.convert("RGBA").convert("L" if grey else "RGB")
    else:
        plain = in_plain_mode(image)
    return plain, None if alpha is None or alpha.getextrema() == (255, 255) else alpha


def dropped_from(image: Image.Image) -> frozenset[str]:
    """The kinds of thing that the pixels do not keep. An unknown key counts as one."""
    unset = (None, b"", "", (0, 0), (1, 1))
    keys = {key for key, value in image.info.items() if value not in unset} - _NO_LOSS
    kinds = {_KINDS.get(str(key), "text and other metadata") for key in keys}
    if set(_tags(image)) - _PLAIN_TAGS:
        kinds.add("TIFF tags")
    if image.mode in _MODES:
        kinds.add(_MODES[image.mode])
    return frozenset(kinds)


def _profile_space(profile: bytes | None) -> str:
    return (profile or b"")[16:20].decode("latin-1").strip()


def _tags(image: Image.Image) -> Mapping[int, Any]:
    return getattr(image, "tag_v2", {})


def _whole_numbers(image: Image.Image) -> Array:
    """Unsigned 16-bit values as they are, and signed or wider ones as floats."""
    values, tags = np.asarray(image), _tags(image)
    if has_sixteen_bits(image):
        values = values.astype(np.uint16)
        if "transparency" in image.info:
            values[values == image.info["transparency"]] = 65535
        # Pillow inverts a TIFF whose zero is white only up to 8 bits.
        return 65535 - values if tags.get(_PHOTOMETRIC) == 0 else values
    # Pillow reads 8 bits as unsigned and 32 as signed, whatever the file says.
    kind = "i" if tags.get(_SAMPLE_FORMAT) == (2,) else "u"
    values = values.view(f"{kind}{values.itemsize}")
    floats = values.astype(np.float32)
    if not np.array_equal(floats, values):
        raise UnreadableImageError("its 32-bit values are too large to hold exactly")
    return floats


def _cmyk_to_rgb(image: Image.Image) -> Image.Image:
    """CMYK as sRGB. The inks' colours are defined only by the file's profile."""
    from PIL import ImageCms

    inks, screen = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
    return ImageCms.profileToProfile(image, inks, screen, outputMode="RGB") or image


def _uses_only_greys(image: Image.Image) -> bool:
    palette = np.reshape(image.getpalette("RGB") or [], (-1, 3))
    used = palette[np.array(image.histogram()[: len(palette)]) > 0]
    return bool((used == used[:, :1]).all())
