"""How far restored values are from their originals. Holes are masked entries, and count nothing."""

from math import floor

import numpy as np

from multilinear.engine.arrays import DOUBLE, Array, DType, Tile
from multilinear.engine.blocks import Blocking
from multilinear.engine.sources.opening import values_and_mask
from multilinear.engine.sources.source import Source

#: Elementwise steps go in blocks that stay in cache.
IN_CACHE = Blocking(size=1 << 17)


def gaps(original: Array, restored: Array) -> Array:
    """For whole numbers they are exact, even beyond those that floats can hold."""
    if original.dtype.kind not in "iu":
        return np.asarray(np.abs(np.subtract(original, restored, dtype=DOUBLE)))
    wrapped = np.maximum(original, restored) - np.minimum(original, restored)
    return np.asarray(wrapped.astype(f"u{original.itemsize}"))


def whole_bound(bound: float, dtype: DType) -> float:
    """What the `gaps` may reach. For whole numbers it is one too, and so compares exactly."""
    return bound if dtype.kind == "f" else floor(bound)


def squared_errors(block: Array, restored: Array, leading: int) -> Array:
    """Summed over all but the `leading` axes."""
    (values, holes), errors = values_and_mask(block), np.zeros(block.shape[:leading])

    def squares(part: Array, tile: Tile) -> tuple[Tile, Array]:
        found = gaps(part, restored[tile]).astype(DOUBLE, copy=False)
        if holes is not None:
            found[holes[tile]] = 0
        rows = found.reshape(*found.shape[:leading], -1)
        return tile[:leading], np.square(rows, out=rows).sum(axis=-1)

    def add(result: tuple[Tile, Array]) -> None:
        errors[result[0]] += result[1]

    Source(np.asarray(values)).scan(squares, IN_CACHE, add)
    return errors


def observed(block: Array, leading: int = 0) -> Array:
    """How many elements are not holes, over all but the `leading` axes."""
    shape, holes = block.shape[:leading], values_and_mask(block)[1]
    size = np.full(shape, np.prod(block.shape[leading:], dtype=int))
    return size if holes is None else size - holes.reshape(*shape, -1).sum(axis=-1)


def rounded(values: Array, dtype: DType) -> Array:
    """`values`, rounded and clipped in place to what `dtype` can hold."""
    if dtype.kind != "f":
        np.rint(values, out=values)
    return values.clip(*limits(dtype), out=values)


def limits(dtype: DType) -> tuple[float, float]:
    if dtype.kind == "b":
        return 0, 1
    if dtype.kind == "f":
        top = float(np.finfo(dtype).max) if dtype.itemsize < 8 else np.inf
        return -top, top
    low, high = float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)
    # The largest 64-bit integers round up, and out of range, as floats.
    return low, float(np.nextafter(high, 0)) if dtype.itemsize == 8 else high
