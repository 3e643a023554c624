"""What Pillow's modes look like to a viewer, and what its pixels do not keep of a file."""

import io

import numpy as np
from PIL import Image

from multilinear.engine.arrays import Array
from multilinear.io.images.extras import profile_space

#: Pillow's keys that are kept, or that only say how the pixels were stored.
_NO_LOSS = {"transparency", "icc_profile", "compression", "interlace", "progressive", "progression"}
_NO_LOSS |= {"jfif", "jfif_version", "jfif_unit", "jfif_density", "adobe", "adobe_transform"}
_NO_LOSS |= {"version", "background", "loop", "duration", "timestamp"}
#: What a report calls the loss of each other key, and of each of Pillow's modes.
_KINDS = {"exif": "EXIF", "Raw profile type exif": "EXIF", "xmp": "XMP", "XML:com.adobe.xmp": "XMP"}
_KINDS |= dict.fromkeys(("dpi", "resolution", "aspect"), "resolution")
_KINDS |= dict.fromkeys(("gamma", "chromaticity", "srgb"), "gamma and primaries")
_MODES = {"P": "palette", "PA": "palette", "CMYK": "CMYK inks"}


def in_plain_mode(image: Image.Image) -> Image.Image:
    """The opaque picture, in mode L, RGB, I;16 or F."""
    mode = image.mode
    if mode.startswith("I"):
        return Image.fromarray(_sixteen_bits(image))
    if mode in ("L", "RGB", "F") and not image.has_transparency_data:
        return image
    if mode == "CMYK" and image.info.get("icc_profile"):
        return _cmyk_to_rgb(image)
    plain = "RGB" if has_colour(image) else "L"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(plain)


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
    grey = not has_colour(image) and not (image.mode[0] == "P" and profile_space(profile) == "RGB")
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
    if image.mode in _MODES:
        kinds.add(_MODES[image.mode])
    return frozenset(kinds)


def _sixteen_bits(image: Image.Image) -> Array:
    values = np.asarray(image).astype(np.uint16)
    if "transparency" in image.info:
        values[values == image.info["transparency"]] = 65535
    return values


def _cmyk_to_rgb(image: Image.Image) -> Image.Image:
    """CMYK as sRGB. The inks' colours are defined only by the file's profile."""
    from PIL import ImageCms

    inks, screen = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
    return ImageCms.profileToProfile(image, inks, screen, outputMode="RGB") or image


def _uses_only_greys(image: Image.Image) -> bool:
    palette = np.reshape(image.getpalette("RGB") or [], (-1, 3))
    used = palette[np.array(image.histogram()[: len(palette)]) > 0]
    return bool((used == used[:, :1]).all())
