"""What an image file holds besides its colours, and which of that an archive cannot keep."""

from dataclasses import dataclass, replace

from PIL import Image

from multilinear.algebra.types import Array
from multilinear.images.form import Form

#: Pillow's keys that are kept, or that only say how the pixels were stored.
_NO_LOSS = {"transparency", "icc_profile", "compression", "interlace", "progressive", "progression"}
_NO_LOSS |= {"jfif", "jfif_version", "jfif_unit", "jfif_density", "adobe", "adobe_transform"}
_NO_LOSS |= {"version", "background", "loop", "duration", "timestamp"}
_KINDS = {"exif": "EXIF", "Raw profile type exif": "EXIF", "xmp": "XMP", "XML:com.adobe.xmp": "XMP"}
_KINDS |= dict.fromkeys(("dpi", "resolution", "aspect"), "resolution")
_KINDS |= dict.fromkeys(("gamma", "chromaticity", "srgb"), "gamma and primaries")
#: The same for TIFF. Resolution and XMP also show among the keys.
_PLAIN_TAGS = {254, 256, 257, 258, 259, 262, 266, 273, 277, 278, 279, 282, 283, 284, 296, 317, 320}
_PLAIN_TAGS |= {322, 323, 324, 325, 338, 339, 347, 530, 532, 700, 34675}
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
        fits = not self.profile or profile_space(self.profile) == ("GRAY", "RGB")[form.colour]
        lost = {
            "original size": native.shape[:2] != form.shape[:2],
            "colour": native.colour > form.colour,
            "bit depth": native.depth != form.depth,
            "colour profile": not fits,
        }
        dropped = self.dropped | {kind for kind, is_lost in lost.items() if is_lost}
        return replace(self, profile=self.profile if fits else None, dropped=dropped)


def profile_space(profile: bytes | None) -> str:
    return (profile or b"")[16:20].decode("latin-1").strip()


def dropped_from(image: Image.Image) -> frozenset[str]:
    """A key that is not known counts as lost."""
    unset = (None, b"", "", (0, 0), (1, 1))
    keys = {key for key, value in image.info.items() if value not in unset} - _NO_LOSS
    kinds = {_KINDS.get(str(key), "text and other metadata") for key in keys}
    if set(getattr(image, "tag_v2", ())) - _PLAIN_TAGS:
        kinds.add("TIFF tags")
    if image.mode in _MODES:
        kinds.add(_MODES[image.mode])
    return frozenset(kinds)
