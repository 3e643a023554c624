"""Replace a decoded image by its aligned face."""

from dataclasses import replace

import numpy as np

from multilinear.errors import UnsupportedImageError
from multilinear.faces.finder import CLEAR
from multilinear.faces.picture import Picture
from multilinear.faces.prior import finder
from multilinear.io.images.form import to_depth
from multilinear.io.images.wanted import Decoded


def face_of(image: Decoded, size: tuple[int, int], place: str) -> Decoded:
    """The largest face, at (width, height), in the image's own colours and depth."""
    faces = finder().faces(Picture.in_grey(image.pixels))
    if not faces or faces[0].evidence < CLEAR:
        raise UnsupportedImageError(f"No face was found in {place}.")

    def cut(pixels: np.ndarray) -> np.ndarray:
        bands = np.moveaxis(np.atleast_3d(pixels), 2, 0)
        cuts = np.dstack([Picture(band).cut(faces[0].frame, *size[::-1]) for band in bands])
        return to_depth(cuts.reshape(*size[::-1], *pixels.shape[2:]), pixels.dtype.name)

    alpha = None if image.extras.alpha is None else cut(image.extras.alpha)
    return Decoded(image.native, cut(image.pixels), replace(image.extras, alpha=alpha))
