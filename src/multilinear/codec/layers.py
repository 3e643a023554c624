"""What a codec provides, which is to code one layer; and how a chunk is made of layers.

Most chunks are one layer. Samples on another scale, and those left too coarse, get their own.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from multilinear.codec.gaps import observed
from multilinear.engine.arrays import Array, DType, Shape

#: No sample's squared error may be more than 6 dB over the target's.
FLOOR = 10**0.6
#: A finer layer aims at this share of that limit, so that few of its samples need another.
AIM = 0.8
#: The layers over each sample, on average: 1, and at most 1 / FLOOR / (1 - AIM) finer ones.
MOST_DEPTH = 3


class Layout(ABC):
    """What a decoder needs besides the bytes. Each codec has a dataclass, stored in the index."""

    @abstractmethod
    def is_valid(self, shape: Shape, dtype: DType) -> bool:
        """Whether it is safe to decode any bytes with this. A file can hold anything."""

    @abstractmethod
    def decoding_bytes(self, shape: Shape) -> tuple[int, int]:
        """The memory that `decode` takes: what counts against the budget, and the rest."""

    @abstractmethod
    def decode(self, content: bytes, shape: Shape, dtype: DType, base: Array | None) -> Array:
        """The block, added to any `base`, then rounded and clipped. Bad bytes raise ValueError."""


@dataclass(frozen=True, eq=False)
class Coded:
    layout: Layout
    content: bytes
    #: The squared error of what a decoder returns, summed over all but the leading axes.
    errors: Array
    #: Gives what `layout.decode` would, from a shape, a dtype and a base.
    restore: Callable[[Shape, DType, Array | None], Array]


@dataclass(frozen=True)
class Codec:
    """Each encoder takes a block, how many of its axes count samples, and then its target.

    The block may be a masked array, whose masked entries count for nothing in the errors.
    """

    layout: type[Layout]
    #: A root mean square error, and any base that the layer adds to.
    within_error: Callable[[Array, int, float, Array | None], Coded]
    within_bytes: Callable[[Array, int, int], Coded]
    #: Ranks by axis, and the peak of the values.
    at_ranks: Callable[[Array, int, Mapping[int, int], float], Coded]
    #: The memory that encoding takes per element of up to 2 bytes. Wider ones take twice as much.
    working_bytes: int


@dataclass(frozen=True)
class Layer:
    """One coded stream, whose values add to what the earlier layers gave its samples."""

    #: Counted within the chunk, rising; None is all of them.
    samples: tuple[int, ...] | None
    layout: Layout
    size: int

    def shape(self, chunk: Shape, leading: int) -> Shape:
        if self.samples is None:
            return chunk
        return (*[1] * (leading - 1), len(self.samples), *chunk[leading:])


#: Layers in the order of coding, each with the positions of its samples.
Stacked = Iterable[tuple[Array, Coded]]


def refined(codec: Codec, block: Array, leading: int, first: Coded, rmse: float) -> Stacked:
    """`first` and finer layers, until no sample is 6 dB worse than `rmse`."""
    samples, coded, base = np.arange(first.errors.size), first, None
    limit = FLOOR * min(rmse, 1e100) ** 2
    yield samples, first
    while len(poor := np.flatnonzero(coded.errors > limit * observed(block, leading))):
        base = _picked(coded.restore(block.shape, block.dtype, base), poor, leading)
        block, samples = _picked(block, poor, leading), samples[poor]
        coded = codec.within_error(block, leading, (AIM * limit) ** 0.5, base)
        yield samples, coded


def encode(
    block: Array, peaks: Array, code: Callable[[Array, float], Stacked]
) -> tuple[bytes, list[Layer], Array]:
    """Have `code` make the layers of the samples of each peak. Also gives their squared errors."""
    streams: list[bytes] = []
    layers, errors = [], np.zeros(peaks.shape)
    for peak in np.unique(peaks).tolist():
        group = np.flatnonzero(peaks == peak)
        for chosen, coded in code(_picked(block, group, peaks.ndim), peak):
            samples = None if len(chosen) == peaks.size else tuple(group[chosen].tolist())
            layers.append(Layer(samples, coded.layout, len(coded.content)))
            streams.append(coded.content)
            errors.flat[group[chosen]] = coded.errors.ravel()
    return b"".join(streams), layers, errors


def decode(
    content: bytes, layers: Sequence[Layer], shape: Shape, leading: int, dtype: DType
) -> Array:
    block, start = np.zeros(shape, dtype), 0
    for layer in layers:
        stream, start = content[start : start + layer.size], start + layer.size
        if layer.samples is None:
            block = layer.layout.decode(stream, shape, dtype, None)
        else:
            rows, samples = block.reshape(-1, *shape[leading:]), list(layer.samples)
            own = layer.shape(shape, leading)
            restored = layer.layout.decode(stream, own, dtype, rows[samples].reshape(own))
            rows[samples] = restored.reshape(own[leading - 1 :])
    return block


def _picked(block: Array, samples: Array, leading: int) -> Array:
    """Some of a block's samples, in the shape of their layer."""
    if len(samples) == np.prod(block.shape[:leading]):
        return block
    rows = block.reshape(*[1] * (leading - 1), -1, *block.shape[leading:])
    return rows.take(samples, leading - 1)
