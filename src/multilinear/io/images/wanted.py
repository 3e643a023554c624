"""Bring decoded pixels to the size and colour that were asked for, as a viewer shows them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from multilinear.engine.arrays import Array
from multilinear.engine.filters import LUMA
from multilinear.errors import UnsupportedImageError
from multilinear.io.images.extras import NO_EXTRAS, Extras
from multilinear.io.images.form import Form, form_of, to_depth

# Pillow is loaded only for the pictures that need it.
if TYPE_CHECKING:
    from PIL import Image


@dataclass(slots=True)
class Decoded:
    #: Of the upright picture in the file.
    native: Form
    #: At that depth, and in the size and colour that were asked for.
    pixels: Array
    extras: Extras
    #: The file's header, if `pixels` follow it just as they lie in memory.
    raw_header: bytes | None = None


@dataclass(frozen=True)
class Wanted:
    """How a picture is to be given."""

    #: (width, height) to stretch it to.
    size: tuple[int, int] | None = None
    grey: bool = False
    #: Whether to fill in its `Extras`. Transparency is then among them, not flattened onto white.
    extras: bool = False

    def from_array(self, pixels: Array, extras: Extras = NO_EXTRAS) -> Decoded:
        """For upright, opaque pixels of (rows, columns[, bands]), of any `Depth`."""
        native = form_of(pixels.shape, pixels.dtype)
        if self.grey and native.bands:
            raise UnsupportedImageError(f"it has {native.bands} bands, which make no grey image")
        if self.size not in (None, pixels.shape[1::-1]) or (self.grey and native.colour):
            pixels = self._fitted(pixels)
        return Decoded(native, pixels, extras)

    def from_array_with_alpha(self, pixels: Array, extras: Extras = NO_EXTRAS) -> Decoded:
        """For 8- or 16-bit grey or colour pixels. A second or a fourth band is their opacity."""
        if pixels.shape[2:] not in ((2,), (4,)) or pixels.dtype.kind != "u":
            return self.from_array(pixels, extras)
        if pixels.dtype == np.uint8:
            from PIL import Image

            return self.from_image(Image.fromarray(pixels), extras)
        colours, opacity = pixels[..., :-1], pixels[..., -1:]
        if not self.extras:
            colours = to_depth(65535 - (65535 - colours) * (opacity / 65535), "uint16")
        elif opacity.min() < 65535:
            coarse = {"depth of transparency"} if (opacity % 257).any() else set()
            alpha = self._fitted(to_depth(opacity[..., 0] / 257, "uint8"))
            extras = replace(extras, alpha=alpha, dropped=extras.dropped | coarse)
        return self.from_array(colours[..., 0] if colours.shape[2] == 1 else colours, extras)

    def from_image(self, image: "Image.Image", extras: Extras = NO_EXTRAS) -> Decoded:
        """For an upright image in any of Pillow's modes."""
        from multilinear.io.images.faithful import colours_and_alpha, in_plain_mode

        plain, alpha = colours_and_alpha(image) if self.extras else (in_plain_mode(image), None)
        if alpha is not None:
            extras = replace(extras, alpha=self._fitted(np.asarray(alpha)))
        if plain.mode not in ("L", "RGB"):
            return self.from_array(np.asarray(plain), extras)
        native = Form(*plain.size, plain.mode == "RGB", "uint8")
        return Decoded(native, self._fitted_bytes(plain, alpha), extras)

    def _fitted_bytes(self, image: "Image.Image", alpha: "Image.Image | None" = None) -> Array:
        from PIL import Image

        if self.grey and image.mode == "RGB":
            image = image.convert("L")
        if self.size is None or self.size == image.size:
            return np.asarray(image)
        if alpha is None:
            return np.asarray(image.resize(self.size, Image.Resampling.LANCZOS))
        # Pillow then weighs by opacity, so that hidden colours do not bleed into the edges.
        merged = Image.merge(image.mode + "A", (*image.split(), alpha))
        return np.asarray(merged.resize(self.size, Image.Resampling.LANCZOS).convert(image.mode))

    def _fitted(self, pixels: Array) -> Array:
        from PIL import Image

        depth = pixels.dtype.name
        if depth == "uint8" and pixels.shape[2:] in ((), (3,)):
            return self._fitted_bytes(Image.fromarray(pixels))
        if self.grey and pixels.ndim == 3:
            pixels = to_depth(pixels @ LUMA, depth)
        if self.size is None or self.size == pixels.shape[1::-1]:
            return pixels
        # Pillow has no such modes, and its 16-bit resampling wraps where Lanczos overshoots.
        bands = map(Image.fromarray, np.moveaxis(np.atleast_3d(pixels), 2, 0).astype(np.float32))
        lanczos = Image.Resampling.LANCZOS
        resized = np.dstack([np.asarray(band.resize(self.size, lanczos)) for band in bands])
        return to_depth(resized if pixels.ndim == 3 else resized[..., 0], depth)


def upright(pixels: Array, orientation: object) -> Array:
    """`pixels` that are stored in one of EXIF's eight orientations, turned as they are seen."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels[:, ::-1] if orientation in (2, 3, 6, 7) else pixels
