"""Code an integer tensor, each entry under the magnitude that its coded neighbours predict.

Entries go in waves: the anti-diagonals of the first two axes, whose neighbours all lie in earlier
waves, so that a whole wave is one vector operation. Every probability comes from integer counts
through integer arithmetic, so every machine decodes the same symbols.
"""

from collections.abc import Callable
from functools import cache
from math import prod

import constriction
import numpy as np

from multilinear.engine.arrays import Array, Shape, Tile

models = constriction.stream.model

#: Predictions are fixed-point with this many fractional bits.
FRACTION = 12
#: Magnitudes below this, after shifting, are symbols; the last symbol escapes to plain bits.
SYMBOLS = 40
#: A prediction of this size or more is shifted down, and the low bits are sent as they are.
LARGE = 8 << FRACTION
LARGEST_MAGNITUDE = 1 << 40
#: Counts are halved beyond this sum, so that they follow the data and are exact as floats.
COUNT_LIMIT = 1 << 22
_COUNT_STEP = 32
_POWERS = 1 << np.arange(62)
_PLAIN_BITS = 16
#: Magnitudes fall fast from wave to wave, so the encoder sends a gain for every so many entries.
ENTRIES_PER_GAIN = 2000
_GAIN_BITS = 6
#: The waves of a tensor are no more than this, where its shape is ours to choose.
MOST_WAVES = 4096
_GAINS = np.array(
    [1, 2, 3, 4, 6, 8, 11, 16, 20, 25, 32, 40, 51, 64, 81, 102, 128, 181, 256, 362, 511]
)

#: (contexts, shifts, the wave's part of the tensor) -> that part's magnitudes
_WaveCoder = Callable[[Array, Array | None, Array], Array]
#: (twice the predictions, the wave's part, the first row of each group) -> indices into _GAINS
_GainCoder = Callable[[Array, Array, Array], Array]


@cache
def _tables() -> tuple[Array, Array]:
    """The context of each prediction below `LARGE`, and each context's first counts."""
    edges = [0, 2]
    while edges[-1] < LARGE:
        edges.append(edges[-1] + max(2, edges[-1] // (2 if edges[-1] < 64 else 4)))
    counts = np.empty((len(edges) - 1, SYMBOLS), np.int64)
    for context, mean in enumerate(edges[1:]):
        # A geometric distribution of that mean, worth 24 observations.
        mass = (24 * _COUNT_STEP << 16 + FRACTION) // (mean + (1 << FRACTION))
        for symbol in range(SYMBOLS):
            counts[context, symbol] = max(1, mass >> 16)
            mass = mass * mean // (mean + (1 << FRACTION))
    return (np.searchsorted(edges, np.arange(LARGE), "right") - 1).astype(np.uint8), counts


def _walk(tensor: Array, first: int, choose_gains: _GainCoder, code: _WaveCoder) -> None:
    """Visit the waves of a C-ordered tensor of two or more axes, predicting each from the last."""
    rows, columns = tensor.shape[:2]
    entries, contexts_of = tensor.reshape(rows * columns, -1), _tables()[0]
    # Per row, a running mean of the magnitudes up to the last wave.
    trail = np.empty((rows + 1, entries.shape[1]), np.int64)
    trail[1] = max(1, first) << FRACTION
    rows_per_gain = -(-ENTRIES_PER_GAIN // entries.shape[1])
    for wave in range(rows + columns - 1):
        low, high = max(0, wave - columns + 1), min(rows - 1, wave) + 1
        trail[0] = trail[1]
        if 0 < wave < rows:
            trail[wave + 1] = trail[wave]
        own = trail[low:high] + trail[low + 1 : high + 1]
        part = entries[wave + low * (columns - 1) :: max(1, columns - 1)][: high - low]
        gains = _GAINS[choose_gains(own, part, np.arange(0, high - low, rows_per_gain))]
        own *= gains.repeat(rows_per_gain)[: high - low, None]
        own >>= _GAIN_BITS + 1
        np.minimum(own, LARGEST_MAGNITUDE << FRACTION, out=own)
        predicted, shifts = own.ravel(), None
        if predicted.max() >= LARGE:
            shifts = np.searchsorted(_POWERS, predicted // LARGE, "right")
            predicted = predicted >> shifts
        magnitudes = code(contexts_of.take(predicted), shifts, part)
        mean = np.left_shift(magnitudes.reshape(own.shape), FRACTION, dtype=np.int64)
        mean += own
        mean >>= 1
        np.maximum(mean, 8, out=trail[low + 1 : high + 1])


def _codable(shape: Shape) -> Shape:
    """`shape`, unless it has too many waves or too few axes. Then one of no fewer entries."""
    if len(shape) > 1 and shape[0] + shape[1] <= MOST_WAVES:
        return shape
    return (32, 32, -(-prod(shape) // 1024))


class _Statistics:
    def __init__(self) -> None:
        self._counts = _tables()[1].copy()
        self._gain_counts = np.ones(len(_GAINS), np.int64)

    def code_gains(self, code: Callable[[object], Array]) -> Array:
        gains = code(models.Categorical(self._gain_counts.astype(np.float64), perfect=False))
        self._gain_counts += 4 * np.bincount(gains, minlength=len(_GAINS))
        return gains

    def code(self, contexts: Array, code: Callable[[object, slice], Array]) -> Array:
        """Call `code(model, run)` on each context's run of the wave, sorted by context."""
        runs, start = [], 0
        sizes = np.bincount(contexts)
        for context in np.flatnonzero(sizes).tolist():
            counts, stop = self._counts[context], start + int(sizes[context])
            model = models.Categorical(counts.astype(np.float64), perfect=False)
            runs.append(code(model, slice(start, stop)))
            counts += _COUNT_STEP * np.bincount(runs[-1], minlength=SYMBOLS)
            start = stop
        excess = np.searchsorted(_POWERS, self._counts.sum(axis=1) // COUNT_LIMIT, "right")
        self._counts = np.maximum(self._counts >> excess[:, None], 1)
        return np.concatenate(runs)


class Encoder:
    """Any number of tensors, one after another, in one stream."""

    def __init__(self) -> None:
        self._coder = constriction.stream.queue.RangeEncoder()

    def to_bytes(self) -> bytes:
        return bytes(self._coder.get_compressed().astype("<u4").tobytes())

    def write(self, tensor: Array) -> None:
        tensor, statistics = np.ascontiguousarray(tensor), _Statistics()
        first, peak = int(np.abs(tensor[0, 0]).mean()), int(max(tensor.max(), -tensor.min()))
        self._write_numbers(np.array([first, peak]))

        def write_wave(contexts: Array, shifts: Array | None, part: Array) -> Array:
            values = part.ravel()
            magnitudes: Array = np.abs(values)
            high = magnitudes if shifts is None else magnitudes >> shifts
            order = np.argsort(contexts, kind="stable")
            symbols = np.minimum(high, SYMBOLS - 1).astype(np.int32, copy=False).take(order)

            def write_run(model: object, run: slice) -> Array:
                self._coder.encode(symbols[run], model)
                return np.asarray(symbols[run])

            statistics.code(contexts, write_run)
            self._write_numbers(high[high >= SYMBOLS - 1] - (SYMBOLS - 1))
            if shifts is not None:
                self._write_bits(magnitudes, shifts)
            self._coder.encode((values[values != 0] < 0).astype(np.int32), models.Uniform(2))
            return magnitudes

        def write_gains(doubled: Array, part: Array, starts: Array) -> Array:
            expected = np.add.reduceat(doubled.sum(axis=1, dtype=float), starts) / (2 << FRACTION)
            found = np.add.reduceat(np.abs(part).sum(axis=1, dtype=float), starts)
            # A group with few non-zero entries says little, and keeps a gain near 1.
            ratios = (found + 100) / (expected + 100) * (1 << _GAIN_BITS)
            gains = np.searchsorted(np.sqrt(_GAINS[1:] * _GAINS[:-1]), ratios).astype(np.int32)

            def write(model: object) -> Array:
                self._coder.encode(gains, model)
                return np.asarray(gains)

            return statistics.code_gains(write)

        if peak:
            _walk(tensor, first, write_gains, write_wave)

    def _write_numbers(self, numbers: Array) -> None:
        if numbers.size:
            widths = np.searchsorted(_POWERS, numbers + 1, "right") - 1
            self._coder.encode(widths.astype(np.int32), models.Uniform(48))
            self._write_bits(numbers + 1, widths)

    def _write_bits(self, values: Array, widths: Array) -> None:
        for start in range(0, int(widths.max()), _PLAIN_BITS):
            wanted = widths > start
            sizes = 1 << np.minimum(widths[wanted] - start, _PLAIN_BITS)
            digits = (values[wanted] >> start) % sizes
            self._coder.encode(digits.astype(np.int32), models.Uniform(), sizes.astype(np.int32))


class Decoder:
    def __init__(self, content: bytes) -> None:
        words = np.frombuffer(content, "<u4").astype(np.uint32)
        self._coder = constriction.stream.queue.RangeDecoder(words)

    def read(self, shape: Shape) -> Array:
        first, peak = self._read_numbers(2).tolist()
        tensor = np.zeros(shape, np.int32 if peak < 1 << 30 else np.int64)
        statistics = _Statistics()

        def read_run(model: object, run: slice) -> Array:
            return np.asarray(self._coder.decode(model, run.stop - run.start))

        def read_wave(contexts: Array, shifts: Array | None, part: Array) -> Array:
            magnitudes = np.empty(len(contexts), tensor.dtype)
            magnitudes[np.argsort(contexts, kind="stable")] = statistics.code(contexts, read_run)
            escaped = np.flatnonzero(magnitudes == SYMBOLS - 1)
            magnitudes[escaped] += self._read_numbers(len(escaped)).astype(tensor.dtype)
            if shifts is not None:
                magnitudes = magnitudes << shifts | self._read_bits(shifts)
            if not 0 <= magnitudes.min() <= magnitudes.max() <= peak:
                raise ValueError("a coded value is out of range")
            values, present = magnitudes.copy(), np.flatnonzero(magnitudes != 0)
            values[present] *= 1 - 2 * self._coder.decode(models.Uniform(2), len(present))
            part[...] = values.reshape(part.shape)
            return magnitudes

        def read_gains(_: Array, __: Array, starts: Array) -> Array:
            return statistics.code_gains(lambda model: self._coder.decode(model, len(starts)))

        if not first <= peak <= LARGEST_MAGNITUDE:
            raise ValueError("a coded value is out of range")
        if peak:
            _walk(tensor, first, read_gains, read_wave)
        return tensor

    def _read_numbers(self, count: int) -> Array:
        if not count:
            return np.zeros(0, np.int64)
        widths = self._coder.decode(models.Uniform(48), count).astype(np.int64)
        return np.asarray((1 << widths | self._read_bits(widths)) - 1)

    def _read_bits(self, widths: Array) -> Array:
        values = np.zeros(len(widths), np.int64)
        for start in range(0, int(widths.max()), _PLAIN_BITS):
            wanted = widths > start
            sizes = 1 << np.minimum(widths[wanted] - start, _PLAIN_BITS)
            digits = self._coder.decode(models.Uniform(), sizes.astype(np.int32))
            values[wanted] |= digits.astype(np.int64) << start
        return values


def pack_integers(integers: Array) -> bytes:
    encoder, shape = Encoder(), _codable(integers.shape)
    padded = np.pad(integers.ravel(), (0, prod(shape) - integers.size))
    encoder.write(padded.astype(np.int64).reshape(shape))
    return encoder.to_bytes()


def unpack_integers(content: bytes, shape: Shape, window: Tile) -> Array:
    return Decoder(content).read(_codable(shape)).ravel()[: prod(shape)].reshape(shape)[window]
