"""Models that multiply each mode of a sample by its own matrix."""

from dataclasses import dataclass
from math import prod

from multilinear.algebra import kernels
from multilinear.algebra.backend import Backend, reshape
from multilinear.algebra.types import Array, DType, Factors, Shape
from multilinear.models.reducer import BlockFunction, Reducer, require_consistent
from multilinear.sources.source import Mapped, Source


@dataclass(frozen=True, eq=False)
class ModewiseModel(Reducer):
    #: One (length, rank) matrix per mode; None where the mode is left alone.
    factors: tuple[Array | None, ...]
    mean: Array | None

    def __post_init__(self) -> None:
        require_consistent(len(self.factors) == len(self.sample_shape))
        require_consistent(self.mean is None or self.mean.shape == self.sample_shape)
        for factor, length in zip(self.factors, self.sample_shape, strict=True):
            require_consistent(factor is None or (factor.ndim == 2 and len(factor) == length))
        require_consistent(0 < self.core_size <= prod(self.sample_shape))

    @property
    def by_axis(self) -> Factors:
        """The factors, keyed by their axis in a collection."""
        return {mode + 1: factor for mode, factor in enumerate(self.factors) if factor is not None}

    @property
    def ranks(self) -> Shape:
        """The shape of a reduced sample."""
        return kernels.projected_shape((1, *self.sample_shape), self.by_axis)[1:]

    @property
    def core_size(self) -> int:
        return prod(self.ranks)

    @property
    def n_features(self) -> int:
        return self.core_size

    def whole_cores(self) -> "ModewiseModel":
        """The model whose features are the flattened cores, whole and in order."""
        return self

    def cores(self, source: Source) -> Mapped:
        return self.whole_cores().features(source, self.ranks)

    def encoder(self, dtype: DType, backend: Backend) -> BlockFunction:
        factors = backend.put_factors(self.by_axis, dtype)
        mean = None if self.mean is None else backend.put(self.mean, dtype)

        def encode(block: Array) -> Array:
            cores = kernels.project(block, factors, dtype, kernels.for_each_sample(mean, block))[0]
            return reshape(cores, block.shape[0], -1)

        return encode
