"""What a codec provides, which is to code one layer; and how a chunk is made of layers.

Most chunks are one layer. Samples on another scale, and those left too coarse, get their own.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from multilinear.codec import windows
from multilinear.codec.gaps import observed
from multilinear.engine.arrays import Array, DType, Shape, Tile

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
    def decode(
        self, content: bytes, shape: Shape, dtype: DType, base: Array | None, window: Tile
    ) -> Array:
        """A window of the block, added to any `base` of its size, then rounded and clipped.

        Bad bytes raise ValueError.
        """


@dataclass(frozen=True, eq=False)
class Coded:
    layout: Layout
    content: bytes
    #: The squared error of what a decoder returns, summed over all but the leading axes.
    errors: Array
    restored: Array


@dataclass(frozen=True)
class Encoders:
    """Most take a block, how many of its axes count samples, and then a target.

    The block may be a masked array, whose masked entries count for nothing in the errors.
    """

    #: A root mean square error, and any base that the layer adds to.
    within_error: Callable[[Array, int, float, Array | None], Coded]
    #: From a block, a likely error, and the bits per element that any error would cost to mend:
    #: the layout and the bytes that are cheapest in all, and what they restore.
    for_mending: Callable[[Array, float, Callable[[float], float]], tuple[Layout, bytes, Array]]
    within_bytes: Callable[[Array, int, int], Coded]
    #: Ranks by axis, and the peak of the values.
    at_ranks: Callable[[Array, int, Mapping[int, int], float], Coded]


@dataclass(frozen=True)
class Codec:
    layout: type[Layout]
    encode: Encoders
    #: Whole numbers to bytes; and from those and the shape, a window of them.
    pack_integers: Callable[[Array], bytes]
    unpack_integers: Callable[[bytes, Shape, Tile], Array]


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
    samples, coded = np.arange(first.errors.size), first
    limit = FLOOR * min(rmse, 1e100) ** 2
    yield samples, first
    while len(poor := np.flatnonzero(coded.errors > limit * observed(block, leading))):
        base = _picked(coded.restored, poor, leading)
        block, samples = _picked(block, poor, leading), samples[poor]
        coded = codec.encode.within_error(block, leading, (AIM * limit) ** 0.5, base)
        yield samples, coded


@dataclass(frozen=True, eq=False)
class Stack:
    """A chunk's layers, with each sample's squared error and the block as it is restored."""

    content: bytes
    layers: list[Layer]
    errors: Array
    restored: Array


def encode(block: Array, peaks: Array, code: Callable[[Array, float], Stacked]) -> Stack:
    """Have `code` make the layers of the samples of each peak."""
    streams: list[bytes] = []
    layers, errors, restored = [], np.zeros(peaks.shape), np.empty(block.shape, block.dtype)
    for peak in np.unique(peaks).tolist():
        group = np.flatnonzero(peaks == peak)
        for chosen, coded in code(_picked(block, group, peaks.ndim), peak):
            samples = None if len(chosen) == peaks.size else tuple(group[chosen].tolist())
            layers.append(Layer(samples, coded.layout, len(coded.content)))
            streams.append(coded.content)
            errors.flat[group[chosen]] = coded.errors.ravel()
            if samples is None:
                restored = coded.restored
            else:
                own = coded.restored.reshape(-1, *block.shape[peaks.ndim :])
                restored[np.unravel_index(samples, peaks.shape)] = own
    return Stack(b"".join(streams), layers, errors, restored)


def decode(
    content: bytes, layers: Sequence[Layer], shape: Shape, leading: int, dtype: DType, window: Tile
) -> Array:
    block, start = np.zeros(windows.extents(window), dtype), 0
    for layer in layers:
        stream, start = content[start : start + layer.size], start + layer.size
        if layer.samples is None:
            block = layer.layout.decode(stream, shape, dtype, None, window)
            continue
        corner = [cut.start for cut in window[:leading]]
        places = np.transpose(np.unravel_index(layer.samples, shape[:leading])) - corner
        seen = np.flatnonzero(((places >= 0) & (places < block.shape[:leading])).all(axis=1))
        if len(seen):
            run = slice(int(seen[0]), int(seen[-1]) + 1)
            own = (*windows.whole((1,) * (leading - 1)), run, *window[leading:])
            base = np.zeros(windows.extents(own), dtype)
            rows, index = seen - run.start, tuple(places[seen].T)
            base.reshape(-1, *base.shape[leading:])[rows] = block[index]
            restored = layer.layout.decode(stream, layer.shape(shape, leading), dtype, base, own)
            block[index] = restored.reshape(-1, *base.shape[leading:])[rows]
    return block


def _picked(block: Array, samples: Array, leading: int) -> Array:
    """Some of a block's samples, in the shape of their layer."""
    if len(samples) == np.prod(block.shape[:leading]):
        return block
    rows = block.reshape(*[1] * (leading - 1), -1, *block.shape[leading:])
    return rows.take(samples, leading - 1)
