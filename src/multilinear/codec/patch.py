"""What follows a chunk's layers to give a bound on every element, and holes that are exact.

The layers only predict. Each element that they miss by more than the bound is moved by a whole
number of steps of about twice the bound, and any that this cannot mend is kept as it is.
"""

from dataclasses import dataclass, replace
from math import erfc, sqrt

import numpy as np

from multilinear.codec import holes as exact
from multilinear.codec.gaps import IN_CACHE, gaps, observed, rounded, squared_errors, whole_bound
from multilinear.codec.layers import Codec, Layer, Stack
from multilinear.codec.waves.entropy import LARGEST_MAGNITUDE
from multilinear.engine.arrays import DOUBLE, Array, DType, Shape, Tile, spread
from multilinear.engine.sources.source import Source

#: Larger magnitudes would overflow when squared, and are kept exactly.
LARGEST = 1e90
#: So are those of more than this many bounds, which float64 could not predict finely enough.
MOST_BOUNDS = 2.0**33
#: Another machine's inverse transform differs by less than this share of the values' range.
DRIFT = 1e-10
#: The prediction is made ready for errors of this share of the bound, at which few need a step.
LIKELY = 0.4
#: Real errors miss the bound about as often as normal ones that are this much wider.
TAILS = 1.1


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

    def applied(
        self,
        codec: Codec,
        content: bytes,
        predicted: Array,
        shape: Shape,
        dtype: DType,
        window: Tile,
    ) -> Array:
        """A window of the block as it is given back. Bad bytes raise ValueError."""
        steps = np.broadcast_to(0.0, predicted.shape)
        if self.sizes[0]:
            steps = codec.unpack_integers(content[: self.sizes[0]], shape, window)
        block = np.empty(predicted.shape, dtype)
        Source(predicted).map(lambda b, tile: self.moved(b, steps[tile], dtype), IN_CACHE, block)
        exact.unpack_into(block, content[self.sizes[0] :], shape, window)
        return block

    def moved(self, predicted: Array, steps: Array | float, dtype: DType) -> Array:
        values = np.add(predicted, steps * DOUBLE.type(self.step or 0), dtype=DOUBLE)
        values.clip(self.low, self.high, out=values)
        return rounded(values, dtype).astype(dtype, copy=False)


def around_holes(filled: Array, stack: Stack, content: bytes) -> tuple[Stack, Patch]:
    """For a `stack` that was coded from `filled`, and the `content` of its packed holes."""
    patch, dtype = Patch(*_range_of(filled), None, (0, len(content))), filled.dtype
    restored = np.empty(filled.shape, dtype)
    Source(stack.restored).map(lambda b, _: patch.moved(b, 0.0, dtype), IN_CACHE, restored)
    errors = squared_errors(filled, restored, stack.errors.ndim)
    return Stack(stack.content + content, stack.layers, errors, restored), patch


def within_bound(
    codec: Codec, block: Array, holes: Array | None, leading: int, bound: float
) -> tuple[Stack, Patch]:
    """One layer, and a patch with which no element of `block` is further off than `bound`."""
    bound = whole_bound(min(bound, LARGEST), block.dtype)
    # Rounding to whole numbers takes up half a unit for nothing.
    reach = bound + 0.5 * (block.dtype.kind != "f")
    apart = _out_of_reach(block, holes, reach)
    values = exact.filled(block, apart, DOUBLE)
    reach_of_layer = reach if observed(values) else 1.0
    layout, content, predicted = codec.encode.for_mending(
        values, LIKELY * reach_of_layer, lambda rmse: _step_bits(TAILS * rmse / reach_of_layer)
    )
    patch, rest, restored = _patched(codec, block, values, predicted, bound, reach)
    if apart.any():
        block = np.ma.MaskedArray(np.where(apart, block.dtype.type(0), block), apart)
    errors = squared_errors(block, restored, leading)
    return Stack(content + rest, [Layer(None, layout, len(content))], errors, restored), patch


def _step_bits(deviation: float) -> float:
    """The entropy of the steps that mend normal errors of this `deviation`, in bounds."""
    beyond = [erfc(edge / sqrt(2) / max(deviation, 1e-3)) for edge in range(1, 60, 2)]
    shares = -np.diff([1, *beyond, 0])
    return float(beyond[0] - shares @ np.log2(shares + 1e-300))


def _out_of_reach(block: Array, holes: Array | None, reach: float) -> Array:
    """The holes, values too large to predict, and rare spikes, which would spread everywhere."""
    if reach < 1 / LARGEST:
        return np.ones(block.shape, bool)
    most = DOUBLE.type(min(LARGEST, MOST_BOUNDS * reach))
    low, high, drawn = -most, most, spread(block.size, 100_000)
    sample = block.ravel()[drawn if holes is None else drawn[~holes.ravel()[drawn]]].astype(DOUBLE)
    if len(sample := sample[np.abs(sample) <= most]) > 2000:
        least, greatest = np.quantile(sample, [0.001, 0.999])
        margin = 8 * (greatest - least + reach)
        low, high = max(low, least - margin), min(high, greatest + margin)
    beyond: Array = ~((low <= block) & (block <= high))
    return beyond if holes is None else beyond | holes


def _patched(
    codec: Codec, block: Array, values: Array, predicted: Array, bound: float, reach: float
) -> tuple[Patch, bytes, Array]:
    """`values` is `block` in float64, masked where it is kept apart. Also gives the result."""
    (low, high), dtype = _range_of(values), block.dtype
    slack = drift = DRIFT * (high - low) + 1e-15 * max(-low, high)
    if dtype.kind == "f":
        slack += float(np.finfo(dtype).eps) * max(-low, high, float(np.finfo(dtype).tiny)) / 2
    half = max(reach - slack, reach / 2) if dtype.kind == "f" else reach
    patch, apart = Patch(low, high, 2 * half, (0, 0)), np.ma.getmaskarray(values).copy()
    steps, restored = np.empty(block.shape), np.empty(block.shape, dtype)

    def mend(wanted: Array, tile: Tile) -> None:
        guess, original, own, kept = predicted[tile], block[tile], steps[tile], apart[tile]
        missed = wanted - guess
        np.rint(missed / (2 * half or 1), out=own)
        own[kept | (np.abs(own) >= LARGEST_MAGNITUDE)] = 0
        restored[tile] = patch.moved(guess, own, dtype)
        # The bound must hold wherever within the drift another machine's prediction falls.
        close = (np.abs(missed - own * (2 * half)) >= reach - 2 * slack) & ~kept
        if close.any():
            moves = (patch.moved(guess[close] + x, own[close], dtype) for x in (-drift, 0, drift))
            kept[close] = np.any([gaps(original[close], moved) > bound for moved in moves], axis=0)
        if kept.any():
            np.copyto(restored[tile], original, where=kept)
            restored[tile][np.ma.getmaskarray(values[tile])] = 0

    Source(np.asarray(values)).scan(mend, IN_CACHE)
    streams = codec.pack_integers(steps) if steps.any() else b"", exact.packed(block, apart)
    return replace(patch, sizes=(len(streams[0]), len(streams[1]))), b"".join(streams), restored


def _range_of(values: Array) -> tuple[float, float]:
    return (float(values.min()), float(values.max())) if observed(values) else (0.0, 0.0)
