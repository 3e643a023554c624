"""What follows a chunk's layers to give a bound on every element, and holes that are exact.

The layers only predict. Each element that they miss by more than the bound is moved by a whole
number of steps of about twice the bound, and any that this cannot mend is kept as it is.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import floor, prod

import numpy as np

from multilinear.codec import holes as exact
from multilinear.codec.gaps import gaps, observed, rounded, squared_errors
from multilinear.codec.layers import Codec, Coded
from multilinear.codec.waves.entropy import LARGEST_MAGNITUDE, Decoder, Encoder, codable
from multilinear.engine.arrays import DOUBLE, Array, DType, spread

#: Larger magnitudes would overflow when squared, and are kept exactly.
LARGEST = 1e90
#: So are those of more than this many bounds, which float64 could not predict finely enough.
MOST_BOUNDS = 2.0**33
#: Another machine's inverse transform differs by less than this share of the values' range.
DRIFT = 1e-10
#: The prediction aims at this share of the bound, at which few elements need a step. Where that
#: takes over `DENSE` bits an element, it is cheaper to aim at the second and give most a step.
FINE_AIM, COARSE_AIM, DENSE = 0.4, 1.6, 1.5


@dataclass(frozen=True)
class Patch:
    #: The range of the predicted elements, to which they are clipped.
    low: float
    high: float
    #: None where there is no bound. Otherwise the layers are decoded in float64.
    step: float | None
    #: The lengths of the steps' stream and of the exact values'.
    sizes: tuple[int, int]

    def is_valid(self) -> bool:
        in_range = -LARGEST <= self.low <= self.high <= LARGEST
        return in_range and 0 <= (self.step or 0) <= 4 * LARGEST and min(self.sizes) >= 0

    def applied(self, content: bytes, predicted: Array, dtype: DType) -> Array:
        """The block as it is given back. Bad bytes raise ValueError."""
        steps, block = np.zeros(predicted.size, np.int8), np.empty(predicted.shape, dtype)
        if self.sizes[0]:
            steps = Decoder(content[: self.sizes[0]]).read(codable(block.shape)).ravel()
        for piece in _pieces(block.size):
            block.ravel()[piece] = self.moved(predicted.ravel()[piece], steps[piece], dtype)
        exact.unpack_into(block, content[self.sizes[0] :])
        return block

    def moved(self, predicted: Array, steps: Array, dtype: DType) -> Array:
        values = predicted + steps * DOUBLE.type(self.step or 0)
        return rounded(values.clip(self.low, self.high, out=values), dtype).astype(dtype)


def around_holes(block: Array, holes: Array, filled: Array) -> tuple[Patch, bytes]:
    """For layers that were coded from `filled`."""
    content = exact.packed(block, holes)
    return Patch(*_range_of(filled), None, (0, len(content))), content


def within_bound(
    codec: Codec, block: Array, holes: Array, leading: int, bound: float
) -> tuple[Coded, Patch, bytes]:
    """One layer, and a patch with which no element of `block` is further off than `bound`."""
    bound = min(bound, LARGEST)
    # Rounding to whole numbers takes up half a unit for nothing.
    reach = bound if block.dtype.kind == "f" else floor(bound) + 0.5
    apart = holes | _out_of_reach(block, holes, reach)
    values, best = exact.filled(block, apart, DOUBLE), []
    for aim in (FINE_AIM, COARSE_AIM):
        layer = codec.within_error(values, leading, aim * reach if observed(values) else 1.0, None)
        predicted = layer.restore(block.shape, DOUBLE, None)
        patch, content, restored = _patched(block, values, predicted, bound, reach)
        errors = squared_errors(
            np.ma.MaskedArray(np.where(apart, 0, block).astype(block.dtype), apart),
            restored,
            leading,
        )
        best.append((Coded(layer.layout, layer.content, errors, layer.restore), patch, content))
        if 8 * len(layer.content) < DENSE * block.size:
            break
    return min(best, key=lambda coded: len(coded[0].content) + len(coded[2]))


def _out_of_reach(block: Array, holes: Array, reach: float) -> Array:
    """The values that are too large to predict, and rare spikes, which would spread everywhere."""
    if reach < 1 / LARGEST:
        return np.ones(block.shape, bool)
    most = DOUBLE.type(min(LARGEST, MOST_BOUNDS * reach))
    low, high, drawn = -most, most, spread(block.size, 100_000)
    sample = block.ravel()[drawn][~holes.ravel()[drawn]].astype(DOUBLE)
    if len(sample := sample[np.abs(sample) <= most]) > 2000:
        least, greatest = np.quantile(sample, [0.001, 0.999])
        margin = 8 * (greatest - least + reach)
        low, high = max(low, least - margin), min(high, greatest + margin)
    return np.asarray(~((low <= block) & (block <= high)))


def _patched(
    block: Array, values: Array, predicted: Array, bound: float, reach: float
) -> tuple[Patch, bytes, Array]:
    """`values` is `block` in float64, masked where it is kept apart. Also gives the result."""
    low, high = _range_of(values)
    drift = DRIFT * (high - low) + 1e-15 * max(-low, high)
    if block.dtype.kind == "f":
        slack = drift + float(np.finfo(block.dtype).eps) * max(-low, high) / 2
        reach = max(reach - slack, reach / 2)
    patch = Patch(low, high, 2 * reach, (0, 0))
    apart, restored = np.ma.getmaskarray(values).flatten(), np.empty(block.size, block.dtype)
    steps = np.zeros(prod(codable(block.shape)), np.int64)
    for piece in _pieces(block.size):
        guess, wanted = predicted.ravel()[piece], np.asarray(values).ravel()[piece]
        found = np.rint((wanted - guess) / (2 * reach or 1))
        steps[piece] = np.where(apart[piece] | (np.abs(found) >= LARGEST_MAGNITUDE), 0, found)
        original = np.where(apart[piece], 0, block.ravel()[piece]).astype(block.dtype)
        # The bound must hold wherever within the drift another machine's prediction falls.
        for shift in (-drift, drift, 0):
            restored[piece] = patch.moved(guess + shift, steps[piece], block.dtype)
            apart[piece] |= gaps(original, restored[piece]) > (
                bound if block.dtype.kind == "f" else floor(bound)
            )
        np.copyto(restored[piece], original, where=apart[piece])
    encoder = Encoder()
    if steps.any():
        encoder.write(steps.reshape(codable(block.shape)))
    streams = encoder.to_bytes(), exact.packed(block, apart.reshape(block.shape))
    sizes = len(streams[0]), len(streams[1])
    return replace(patch, sizes=sizes), b"".join(streams), restored.reshape(block.shape)


def _range_of(values: Array) -> tuple[float, float]:
    return (float(values.min()), float(values.max())) if observed(values) else (0.0, 0.0)


def _pieces(size: int) -> Iterator[slice]:
    return (slice(start, min(start + (1 << 17), size)) for start in range(0, size, 1 << 17))
