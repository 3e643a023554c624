"""A picture at every scale, and square cuts from it at any place, size and angle."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import log2

import numpy as np
from PIL import Image, ImageFilter

from multilinear.engine.arrays import SINGLE, Array
from multilinear.engine.filters import LUMA
from multilinear.errors import MultilinearError
from multilinear.faces.tally import searched

#: (left, top, width, height), in pixels.
Box = tuple[int, int, int, int]

_LOGS = np.rint(255 / np.log(1 + 255 / 6) * np.log1p(np.arange(256) / 6)).astype(np.uint8)


@dataclass(frozen=True)
class Frame:
    """A similarity transform. Points are complex numbers, column + 1j * row.

    The point u of the square from -0.5 - 0.5j to 0.5 + 0.5j lies at centre + side * u.
    """

    centre: complex
    side: complex

    @property
    def width(self) -> float:
        return abs(self.side)

    def moved(self, shift: complex, stretch: complex) -> "Frame":
        """`shift` is in sides. `stretch` is the log of a zoom, plus 1j times a turn in radians."""
        return Frame(self.centre + self.side * shift, self.side * complex(np.exp(stretch)))

    def overlaps(self, other: "Frame") -> bool:
        return abs(self.centre - other.centre) < 0.6 * max(self.width, other.width)

    def box(self, shape: tuple[int, ...]) -> Box:
        """The upright square of the same centre and width, within a picture of `shape`."""
        corners = np.array([self.centre.real, self.centre.imag]) + np.c_[[-0.5, 0.5]] * self.width
        (left, top), (right, bottom) = corners.round().clip(0, shape[1::-1]).astype(int).tolist()
        return left, top, right - left, bottom - top


class Picture:
    """The pixels of one image, as (rows, columns), on any scale."""

    def __init__(self, pixels: Array) -> None:
        self.shape, dtype = pixels.shape, np.uint8 if pixels.dtype == np.uint8 else SINGLE
        self._halvings = [np.ascontiguousarray(pixels, dtype).view()]
        # As the later halvings are, so that one compiled loop serves all.
        self._halvings[0].flags.writeable = False
        self._in_bytes: dict[int, Image.Image] = {}
        if dtype is SINGLE and not np.isfinite(self._range).all():
            raise MultilinearError("An image in which faces are sought holds NaN or infinity.")

    @classmethod
    def in_grey(cls, pixels: Array) -> "Picture":
        if pixels.shape[2:] not in ((), (3,)):
            return cls(pixels.mean(axis=2))
        if pixels.ndim == 3 and pixels.dtype == np.uint8:
            return cls(np.asarray(Image.fromarray(pixels).convert("L")))
        return cls(pixels @ LUMA.astype(SINGLE) if pixels.ndim == 3 else pixels)

    def in_bytes(self, scale: float) -> Array:
        """The picture in 8 bits, with `scale` times as many pixels a side."""
        level = max(0, int(-log2(scale) - 0.5))
        if level not in self._in_bytes:
            if (pixels := self._halved(level)).dtype != np.uint8:
                low, high = self._range
                pixels = ((pixels - low) * (255 / (high - low or 1))).astype(np.uint8)
            self._in_bytes[level] = Image.fromarray(pixels)
        height, width = self.shape
        size = round(width * scale), round(height * scale)
        whole = (0, 0, width / 2**level, height / 2**level)
        return np.asarray(self._in_bytes[level].resize(size, Image.Resampling.LANCZOS, whole))

    def cut(self, frame: Frame, rows: int, columns: int | None = None) -> Array:
        """The pixels under `frame`, which spans the columns. The picture's edge is repeated."""
        return np.asarray(self.cuts([frame], rows, columns)[0])

    def cuts(self, frames: Sequence[Frame], rows: int, columns: int | None = None) -> Array:
        """Each frame's `cut`."""
        columns = columns or rows
        # Four samples to a pixel, each at most a stored pixel and a half apart, do not alias.
        down, across = _steps(2 * rows, 2 * columns)
        fine = np.empty((len(frames), 2 * rows, 2 * columns), SINGLE)
        sample = _bilinear
        if searched.repays_compiling:
            from multilinear.faces.loops import bilinear as sample
        for frame, out in zip(frames, fine, strict=True):
            level = max(0, int(log2(frame.width / columns / 1.5)))
            centre, side = frame.centre / 2**level - 0.5 - 0.5j, frame.side / 2**level
            place = np.array([centre.real, centre.imag, side.real, side.imag], SINGLE)
            sample(self._halved(level), place, down, across, out)
        pairs = fine[:, ::2] + fine[:, 1::2]
        return np.asarray(0.25 * (pairs[..., ::2] + pairs[..., 1::2]))

    @cached_property
    def _range(self) -> tuple[float, float]:
        return float(self._halvings[0].min()), float(self._halvings[0].max())

    def _halved(self, times: int) -> Array:
        while len(self._halvings) <= times:
            self._halvings.append(np.asarray(Image.fromarray(self._halvings[-1]).reduce(2)))
        return self._halvings[times]


def relative_brightness(images: Array) -> Array:
    """Each image over its mean, so that neither the exposure nor the scale of values counts."""
    images = images - np.minimum(images.min(axis=(-2, -1), keepdims=True), 0)
    brightness = images.mean(axis=(-2, -1), keepdims=True)
    return np.asarray(images / np.where(brightness > 0, brightness, 1), SINGLE)


def in_logs(images: Array) -> Array:
    """Shading multiplies, so it hardly changes the differences of these."""
    return np.asarray(np.log(relative_brightness(images) + 0.03))


def evenly_lit(pixels: Array, radius: float) -> Array:
    """An 8-bit picture with the shading that is broader than `radius` divided out."""
    logs = _LOGS.take(pixels)
    shading = np.asarray(Image.fromarray(logs).filter(ImageFilter.GaussianBlur(radius)))
    return np.asarray((logs + (128 - shading.astype(np.int16))).clip(0, 255), np.uint8)


def grid(rows: int, columns: int) -> Array:
    """The pixels' centres, about 0 and in widths of the whole."""
    down, across = _steps(rows, columns)
    return np.asarray(across + 1j * down[:, None], np.complex64)


@lru_cache(maxsize=8)
def _steps(rows: int, columns: int) -> list[Array]:
    return [((np.arange(n) + 0.5 - n / 2) / columns).astype(SINGLE) for n in (rows, columns)]


def _bilinear(pixels: Array, place: Array, down: Array, across: Array, out: Array) -> None:
    """Sample at the points centre + side * (across + 1j * down). `place` has their four parts."""
    (height, width), (x, y, cosine, sine) = pixels.shape, place
    rows = ((y + cosine * down)[:, None] + sine * across).clip(0, height - 1)
    columns = ((x - sine * down)[:, None] + cosine * across).clip(0, width - 1)
    top, left = np.floor(rows), np.floor(columns)
    first = top.astype(np.intp) * width + left.astype(np.intp)
    # A neighbour beyond the edge has no weight, so any pixel will do for it.
    a, b, c, d = (
        pixels.take(first + step, mode="clip").astype(SINGLE) for step in (0, 1, width, width + 1)
    )
    upper, lower = a + (columns - left) * (b - a), c + (columns - left) * (d - c)
    np.add(upper, (rows - top) * (lower - upper), out=out)
