"""Code some of a chunk's samples apart: those on another scale, and those left too coarse."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from multilinear.codec.waves.chunk import Chunk, Layout
from multilinear.codec.waves.encoder import Coded, encode_within_error
from multilinear.engine.arrays import Array, DType, Shape

#: No sample's squared error may be more than 6 dB over the target's.
FLOOR = 10**0.6
#: A finer layer aims at this share of that limit, so that few of its samples need another.
AIM = 0.8
#: The layers over each sample, on average: 1, and at most 1 / FLOOR / (1 - AIM) finer ones.
MOST_DEPTH = 3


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


def _picked(block: Array, samples: Array, leading: int) -> Array:
    """Some of a block's samples, in the shape of their layer."""
    if len(samples) == np.prod(block.shape[:leading]):
        return block
    return block.reshape(*[1] * (leading - 1), -1, *block.shape[leading:]).take(
        samples, leading - 1
    )


def refined(block: Array, first: Coded, rmse: float, leading: int) -> Iterator[tuple[Array, Coded]]:
    """`first` and finer layers, with their samples, until none is 6 dB worse than `rmse`."""
    samples, coded, base = np.arange(first.errors.size), first, None
    limit = FLOOR * min(rmse, 1e100) ** 2
    yield samples, first
    while len(poor := np.flatnonzero(coded.errors > limit * block.size / len(samples))):
        base = _picked(coded.chunk.to_array(block.shape, block.dtype, base), poor, leading)
        block, samples = _picked(block, poor, leading), samples[poor]
        coded = encode_within_error(block, (AIM * limit) ** 0.5, leading, base=base)
        yield samples, coded


def encode(
    block: Array, peaks: Array, code: Callable[[Array, float], Iterable[tuple[Array, Coded]]]
) -> tuple[bytes, list[Layer], Array]:
    """Have `code` make the layers of the samples of each peak. Also gives their squared errors."""
    streams: list[bytes] = []
    layers, errors = [], np.zeros(peaks.shape)
    for peak in np.unique(peaks).tolist():
        group = np.flatnonzero(peaks == peak)
        for chosen, coded in code(_picked(block, group, peaks.ndim), peak):
            samples = None if len(chosen) == peaks.size else tuple(group[chosen].tolist())
            layers.append(Layer(samples, coded.chunk.layout, len(coded.content)))
            streams.append(coded.content)
            errors.flat[group[chosen]] = coded.errors.ravel()
    return b"".join(streams), layers, errors


def decode(
    content: bytes, layers: Sequence[Layer], shape: Shape, leading: int, dtype: DType
) -> Array:
    block, start = np.zeros(shape, dtype), 0
    for layer in layers:
        own = layer.shape(shape, leading)
        chunk = Chunk.from_bytes(content[start : start + layer.size], layer.layout, own)
        start += layer.size
        if layer.samples is None:
            block = chunk.to_array(shape, dtype)
        else:
            rows, samples = block.reshape(-1, *shape[leading:]), list(layer.samples)
            restored = chunk.to_array(own, dtype, rows[samples].reshape(own))
            rows[samples] = restored.reshape(own[leading - 1 :])
    return block
