"""An image as a tensor of Gabor magnitudes."""

from dataclasses import dataclass
from math import prod
from typing import Any

from multilinear.algebra import kernels
from multilinear.algebra.backend import Backend, reshape
from multilinear.algebra.filters import LUMA
from multilinear.algebra.gabor import gabor_scale
from multilinear.algebra.ranks import is_count
from multilinear.algebra.types import Array, DType, Shape
from multilinear.errors import MultilinearError
from multilinear.models.reducer import BlockFunction, Reducer


@dataclass(frozen=True, eq=False)
class GaborModel(Reducer):
    scales: int
    orientations: int
    step: int

    def __post_init__(self) -> None:
        are_counts = all(map(is_count, (self.scales, self.orientations, self.step)))
        if not are_counts or self.scales > 16 or self.orientations > 360:
            raise MultilinearError(
                "scales, orientations and step must be whole numbers of 1 or more, with at most "
                f"16 scales and 360 orientations, not {self.scales!r}, {self.orientations!r} and "
                f"{self.step!r}."
            )
        if len(self.sample_shape) > 2 and self.sample_shape[2:] != (3,):
            raise MultilinearError(
                f"Gabor filters take grey or colour images, not samples of {self.sample_shape}."
            )
        # Each filter is a matrix that grows with the square of a side.
        if max(self.sample_shape, default=0) > 65_535:
            raise MultilinearError(
                f"Gabor filters take sides of up to 65,535, not {self.sample_shape}. Resize them."
            )

    @property
    def _image_shape(self) -> Shape:
        return (1, *self.sample_shape) if len(self.sample_shape) == 1 else self.sample_shape[:2]

    @property
    def tensor_shape(self) -> Shape:
        rows, columns = (-(-length // self.step) for length in self._image_shape)
        return (rows, columns, self.scales * self.orientations)

    @property
    def n_features(self) -> int:
        return prod(self.tensor_shape)

    def encoder(self, dtype: DType, backend: Backend) -> BlockFunction:
        rows, columns, depth = self.tensor_shape
        shape, scales, orientations = self._image_shape, range(self.scales), self.orientations
        luma = backend.put(LUMA, dtype)

        def encode(block: Array) -> Array:
            images = kernels.cast(block, dtype)
            images = reshape(images @ luma if images.ndim == 4 else images, -1, *shape)
            planes = [gabor_scale(images, (rows, columns), s, orientations) for s in scales]
            return reshape(backend.xp.concat(planes), depth, -1).T

        return encode

    def summary(self) -> dict[str, Any]:
        return {"sample_shape": self.sample_shape, "tensor_shape": self.tensor_shape}
