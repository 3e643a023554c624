"""Elements that are kept exactly and apart, and what stands in for them in the transform."""

import zlib
from math import prod

import numpy as np

from multilinear.codec.gaps import rounded
from multilinear.codec.transform import image_axes
from multilinear.engine.arrays import DOUBLE, Array, DType, Shape, Tile


def filled(block: Array, holes: Array, dtype: DType) -> Array:
    """`block` in `dtype` with its holes masked, and filled so smoothly that they cost few bits."""
    if not holes.any():
        return block.astype(dtype, copy=False)
    weights = (~holes).astype(DOUBLE)
    values = np.where(holes, 0, block).astype(DOUBLE, copy=False)
    # Within an image first, so that a fixed mask leaves the images as alike as they were.
    axes = image_axes(block.shape)
    smooth = _pushed_and_pulled(values, weights, [axes, tuple(range(block.ndim))])
    return np.ma.MaskedArray(np.where(holes, rounded(smooth, dtype), values).astype(dtype), holes)


def _pushed_and_pulled(sums: Array, weights: Array, stages: list[tuple[int, ...]]) -> Array:
    """Each cell's mean or, where it holds no value, that of coarser cells, interpolated."""
    means, is_empty = sums / np.maximum(weights, 1), weights == 0
    halved = ([axis for axis in axes if sums.shape[axis] > 1] for axes in stages)
    if not is_empty.any() or not (axes := next(filter(None, halved), [])):
        return np.asarray(means)
    for axis in axes:
        pairs = np.arange(0, sums.shape[axis], 2)
        sums, weights = (np.add.reduceat(part, pairs, axis) for part in (sums, weights))
    coarse = _pushed_and_pulled(sums, weights, stages)
    for axis in axes:
        fine = np.arange(means.shape[axis])
        beside = (fine // 2 + 2 * (fine % 2) - 1).clip(0, coarse.shape[axis] - 1)
        coarse = 0.75 * coarse.take(fine // 2, axis) + 0.25 * coarse.take(beside, axis)
    np.copyto(means, coarse, where=is_empty)
    return np.asarray(means)


def packed(block: Array, places: Array) -> bytes:
    """The bits of `block` at `places`: where they are, where they change, and what to."""
    if not places.any():
        return b""
    # A mask is often the same in every sample.
    moves = np.concatenate([places[:1], places[1:] ^ places[:-1]])
    bits = block[places].view(f"u{block.itemsize}")
    changes = np.append(True, bits[1:] != bits[:-1])
    planes = bits[changes].astype(f"<u{block.itemsize}").view(np.uint8).reshape(-1, block.itemsize)
    return zlib.compress(
        b"".join(map(bytes, (np.packbits(moves), np.packbits(changes), planes.T.copy())))
    )


def unpack_into(block: Array, content: bytes, shape: Shape, window: Tile) -> None:
    """The reverse of `packed`, where `block` is a window of `shape`. Bad bytes raise ValueError."""
    if not content:
        return
    size = prod(shape)
    try:
        raw = zlib.decompressobj().decompress(content, size * block.itemsize + size // 4 + 3)
    except zlib.error as error:
        raise ValueError(error) from error
    rest = np.frombuffer(raw, np.uint8)

    def flags(count: int) -> Array:
        nonlocal rest
        mine, rest = np.split(rest, [-(-count // 8)])
        if 8 * len(mine) < count:
            raise ValueError("its exact values are cut short")
        return np.unpackbits(mine, count=count).view(bool)

    places = np.logical_xor.accumulate(flags(size).reshape(shape), axis=0)
    changes = flags(int(np.count_nonzero(places)))
    if not (changes[:1].all() and len(rest) == block.itemsize * np.count_nonzero(changes)):
        raise ValueError("its exact values do not fit their places")
    values = rest.reshape(block.itemsize, -1).T.copy().view(block.dtype.newbyteorder("<"))[:, 0]
    values = (values.view(np.uint8) > 0 if block.dtype == bool else values)[changes.cumsum() - 1]
    if block.shape != shape:
        is_inside = np.zeros(shape, bool)
        is_inside[window] = True
        values = values[is_inside[places]]
    block[places[window]] = values
