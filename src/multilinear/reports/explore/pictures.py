"""A collection at the size at which it is explored, and its thumbnails."""

import base64
from dataclasses import dataclass
from math import prod

import numpy as np
import simplejpeg

from multilinear.engine.arrays import Array
from multilinear.engine.data import Data
from multilinear.engine.filters import resize_matrix
from multilinear.engine.progress import quiet
from multilinear.engine.sources.source import Source
from multilinear.engine.survey import survey
from multilinear.errors import MultilinearError
from multilinear.io.dataset import Dataset
from multilinear.recognition.prepare import at_most

#: Images are shrunk to the larger area, or towards the smaller until all hold so many pixels.
SMALLEST_AREA, LARGEST_AREA, MOST_PIXELS = 32 * 32, 112 * 112, 100_000_000
FEWEST_IMAGES = 3


@dataclass(frozen=True, eq=False)
class Pictures:
    #: (n, rows, columns[, 3]).
    data: Data
    black: float
    white: float

    def thumbnails(self, rows: Array) -> dict[int, str]:
        pixels = self.data.source.subset(rows).to_array()
        pictures = (as_address(picture, self.black, self.white) for picture in pixels)
        return dict(zip(rows.tolist(), pictures, strict=True))


def shrink_files(dataset: Dataset) -> None:
    """Have files of any sizes decoded at one small size, of the typical one's proportions."""
    if (images := dataset.images) is None or images.options["size"] or not dataset.holds_pictures:
        return
    with quiet():
        shapes = dataset.some_pictures(lambda pixels: pixels.shape[:2], 9)
    typical = sorted(shapes, key=lambda shape: (shape[0] / shape[1], shape))[len(shapes) // 2]
    rows, columns = at_most(typical, _area(images.n_listed))
    dataset.data = images.resized((columns, rows))


def pictures_of(dataset: Dataset) -> Pictures:
    shape = dataset.samples.shape
    is_grouped = dataset.images is not None and not dataset.holds_pictures
    if len(shape) not in (3, 4) or is_grouped:
        raise MultilinearError(
            f"Exploring needs single images, but the samples have shape {shape[1:]}. "
            "Unflatten rows of pixels with `shape`."
        )
    if shape[0] < FEWEST_IMAGES:
        raise MultilinearError(f"Exploring needs {FEWEST_IMAGES} images or more, not {shape[0]}.")
    surveyed = survey(dataset.samples)
    data, span = surveyed.data, surveyed.span
    # Rounding may have left the files a little over the area.
    is_large = prod(shape[1:3]) > 1.1 * _area(shape[0])
    factors = resizing(shape, at_most(shape[1:], _area(shape[0]))) if is_large else {}
    if shape[3:] not in ((), (3,)):
        factors[3] = np.full((shape[3], 1), 1 / shape[3])
    data = data.shrunk(factors) if factors else data
    pixels = data.source.on_host()
    source = Source(pixels[..., 0] if 3 in factors else pixels, data.source.memory)
    return Pictures(Data(source, data.dtype), span.low, span.high)


def resizing(shape: tuple[int, ...], size: tuple[int, int]) -> dict[int, Array]:
    """The factors that bring a collection's images to `size`."""
    return {axis: resize_matrix(shape[axis], length) for axis, length in enumerate(size, 1)}


def as_address(picture: Array, black: float, white: float) -> str:
    """A JPEG, as the address by which a page holds it."""
    shades = (picture.astype(float) - black) * (255 / (white - black or 1))
    pixels = np.atleast_3d(np.rint(shades).clip(0, 255)).astype(np.uint8, order="C")
    content = simplejpeg.encode_jpeg(pixels, 88, "RGB" if picture.ndim == 3 else "GRAY")
    return f"data:image/jpeg;base64,{base64.b64encode(content).decode()}"


def _area(count: int) -> int:
    return min(LARGEST_AREA, max(SMALLEST_AREA, MOST_PIXELS // count))
