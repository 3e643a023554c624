"""Find the coarsest quantisation of a block that meets its target, as measured by decoding it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from math import inf, log, sqrt
from typing import Protocol

import numpy as np

from multilinear.codec import transform
from multilinear.codec.gaps import IN_CACHE, observed, squared_errors
from multilinear.codec.layers import Coded, Encoders, Layout
from multilinear.codec.transform import Tiling, Transformed, estimated_bits
from multilinear.codec.waves.entropy import LARGEST_MAGNITUDE
from multilinear.decompose.hosvd import sequential, thin_ranks
from multilinear.engine import kernels
from multilinear.engine.arrays import DOUBLE, Array, DType, Shape, Tile
from multilinear.engine.data import Data
from multilinear.engine.sources.source import Source
from multilinear.engine.spectrum import Keep
from multilinear.errors import MultilinearError

#: The step that a root mean square error roughly calls for, as a multiple of it.
STEP_PER_ERROR = 3.5
#: A search ends this close under its target, or up to three times as far if it is slow to settle.
#: MARGIN allows for another machine's rounding.
CLOSE_ENOUGH, MARGIN = 0.01, 2e-4
#: With ranks, quantisation may add this share to the squared error that they cause.
ADDED_TO_RANKS = 0.05
#: No move of a search scales the step by more than this.
STRIDE = 50.0
#: At any step, a bit less adds this much squared error, in steps: 2 ln 2 times a step's 1 / 12.
ERROR_PER_BIT = 0.115
#: The multiples of the first guess that are considered for a layer whose errors are mended.
MENDING_STEPS = 2 ** np.arange(-0.5, 3.1, 0.25)

#: By axis.
Ranks = Mapping[int, int]


class Quantised(Protocol):
    @property
    def layout(self) -> Layout: ...

    def to_bytes(self) -> bytes: ...

    def to_array(self, shape: Shape, dtype: DType, base: Array | None) -> Array:
        """What decoding the bytes gives."""


class Prepared(ABC):
    """A block, transformed for about one error, that can be quantised at any step."""

    def __init__(self, block: Array, rmse: float, base: Array | None, ranks: Ranks | None) -> None:
        self._block, self._base, block = block, base, np.asarray(block)
        if base is not None:
            block = np.subtract(block, base, dtype=DOUBLE)
        low, high = float(block.min()), float(block.max())
        # An offset would add one to the rank.
        self.offset = low / 2 + high / 2 if ranks is None else 0.0
        largest, reach = max(high, -low), max(high - self.offset, self.offset - low)
        # Float32 must be far finer than the error. In a small block, even one value that another
        # machine rounds the other way would show.
        single = max(1e-4 * largest, 1e-9) < rmse and largest < 1e12 and block.size > 100_000
        dtype = kernels.working_dtype(block.dtype) if single else DOUBLE
        finest = 8 * reach / LARGEST_MAGNITUDE
        self.step = max(STEP_PER_ERROR * min(rmse, 2 * largest), finest) or 1.0
        #: The squared error that it is prepared for.
        self.aim = min(rmse, 2 * largest) ** 2 * block.size
        centred = np.empty(block.shape, dtype)

        def centre(part: Array, tile: Tile) -> None:
            np.subtract(part, self.offset, centred[tile], dtype=dtype, casting="unsafe")

        Source(block).scan(centre, IN_CACHE)
        if ranks is None:
            self.tiling, (core, self.bases) = self._decompose(centred)
        else:
            self.tiling = Tiling()
            core, self.bases = transform.transform_to_ranks(centred, ranks, self.step)
        self.modes, self.double = tuple(sorted(self.bases)), dtype == DOUBLE
        self.mean_step, self.mean = self._take_mean(core)
        self.peak = self._hold(core)

    @abstractmethod
    def _decompose(self, centred: Array) -> tuple[Tiling, Transformed]: ...

    @abstractmethod
    def _hold(self, core: Array) -> float:
        """Get ready to quantise `core`. Returns its largest magnitude."""

    @abstractmethod
    def squared_error(self, step: float) -> float:
        """Estimated from a sample of the core."""

    @abstractmethod
    def quantised(self, step: float) -> Quantised: ...

    def _take_mean(self, core: Array) -> tuple[float | None, Array | None]:
        """Subtract the mean over axis 0, in place, if that saves more than it costs."""
        if 0 in self.modes or len(core) < 4:
            return None, None
        step = self.step / sqrt(len(core)) * 2
        mean = np.rint(core.mean(axis=0, keepdims=True) / step)
        few = core[:: max(1, min(len(core) // 4, core.size // transform.JUDGED_ELEMENTS))]
        saving = estimated_bits(few, self.step) - estimated_bits(few - mean * step, self.step)
        cost = 1.5 * estimated_bits(mean, 1.0) + 400
        if saving * len(core) / len(few) <= cost or np.abs(mean).max() > LARGEST_MAGNITUDE:
            return None, None
        core -= mean * step
        return float(step), mean.astype(np.int64)

    @property
    def step_range(self) -> tuple[float, float]:
        """From the finest that can be coded to one that leaves only zeros."""
        return (2 * self.peak / LARGEST_MAGNITUDE, 4 * self.peak) if self.peak else (1.0, 1.0)

    def step_for(self, squared_error: float) -> float:
        return _solve(self.squared_error, squared_error, self.step, *self.step_range, 1e-3)

    def checked(self, quantised: Quantised, leading: int) -> tuple[Array, Array]:
        """Each sample's squared error, and the block as it is restored."""
        block = self._block
        restored = quantised.to_array(block.shape, block.dtype, self._base)
        return squared_errors(block, restored, leading), restored


def encoders(kind: type[Prepared]) -> Encoders:
    return Encoders(
        partial(_within_error, kind),
        partial(_for_mending, kind),
        partial(_within_bytes, kind),
        partial(_at_ranks, kind),
    )


def _for_mending(
    kind: type[Prepared], block: Array, rmse: float, mending_bits: Callable[[float], float]
) -> tuple[Layout, bytes, Array]:
    """The step is chosen from the core alone, so the block is coded only once."""
    prepared = kind(block, rmse, None, None)
    steps = np.clip(prepared.step * MENDING_STEPS, *prepared.step_range)
    errors = np.array([prepared.squared_error(step) for step in steps]) / block.size
    saved = np.diff(errors) / steps[1:] / steps[:-1] / ERROR_PER_BIT
    bits = [mending_bits(sqrt(error)) for error in errors] - np.append(0, saved.cumsum())
    quantised = prepared.quantised(float(steps[bits.argmin()]))
    restored = quantised.to_array(block.shape, block.dtype, None)
    return quantised.layout, quantised.to_bytes(), restored


def _within_error(
    kind: type[Prepared],
    block: Array,
    leading: int,
    rmse: float,
    base: Array | None,
    ranks: Ranks | None = None,
) -> Coded:
    prepared = kind(block, rmse * (1 if ranks is None else ADDED_TO_RANKS**0.5), base, ranks)
    budget = min(rmse, 1e100) ** 2 * float(observed(block)) * (1 - MARGIN)
    finest, coarsest = prepared.step_range
    best: tuple[Quantised, Array, Array] | None = None
    # The estimate misses rounding, clipping and truncation; each decoding shows by how much.
    goal = budget - (block.dtype.kind != "f") * min(budget / 2, block.size / 12)
    passes, fails = 0.0, np.inf
    for attempt in range(64):
        step = prepared.step_for(goal) if attempt < 4 else 0
        if not passes < step < fails:
            step = _between(passes, fails, finest, coarsest)
        quantised = prepared.quantised(step)
        errors, restored = prepared.checked(quantised, leading)
        error = float(errors.sum())
        if error <= budget:
            best, passes = (quantised, errors, restored), step
        else:
            fails = step
        if ranks is not None and best is None and attempt > 3:
            # Ranks promise no error, and on a tiny block rounding can exceed the allowance.
            best = (quantised, errors, restored)
            break
        is_close = 0 < budget * (1 - CLOSE_ENOUGH * min(max(1, attempt), 3)) <= error <= budget
        is_bracketed = passes >= coarsest or fails <= max(finest, 1.01 * passes)
        if is_close or is_bracketed or (best and attempt > 8):
            break
        goal = prepared.squared_error(step) + budget * (1 - CLOSE_ENOUGH / 2) - error
    if best is None:
        raise MultilinearError(
            f"A root mean square error of {rmse:.3g} is finer than the codec's arithmetic can "
            f"promise on values of this size; it reached {sqrt(error / block.size):.3g}."
        )
    return Coded(best[0].layout, best[0].to_bytes(), *best[1:])


def _at_ranks(kind: type[Prepared], block: Array, leading: int, ranks: Ranks, peak: float) -> Coded:
    thin = thin_ranks(block.shape)
    ranks = {axis: min(rank, thin[axis]) for axis, rank in ranks.items()}
    keeps = {axis: Keep(ranks[axis]) for axis in sorted(ranks, reverse=True)}
    lost = sequential(Data(Source(np.asarray(block)), DOUBLE), keeps).squared_error
    lost /= max(1, int(observed(block)))
    # In data of a bit or two, the usual allowance for rounding would be all that it holds.
    rounding = min((block.dtype.kind != "f") / 12, (1e-2 * peak) ** 2)
    rounding += (1e-3 * peak) ** 2
    rmse = sqrt(lost * (1 + ADDED_TO_RANKS) + rounding)
    return _within_error(kind, block, leading, rmse, None, ranks)


def _within_bytes(kind: type[Prepared], block: Array, leading: int, size: int) -> Coded:
    """The finest quantisation that fits `size` bytes, or else the coarsest that there is."""
    bits, spread = (
        8 * max(size, 1) / block.size,
        float(np.asarray(block).max()) - float(np.asarray(block).min()),
    )
    rmse = spread / 25 / 2 ** min(36, bits) / min(1, 2 * bits) ** 0.4
    for _ in range(4):
        # Whole numbers come back exactly from this error, so more bytes would buy nothing.
        prepared = kind(block, max(rmse, 0.05 * (block.dtype.kind != "f")), None, None)
        step, quantised, content = _finest_within(prepared, size, 0.25 * (block.dtype.kind != "f"))
        # The layout and the bases' precision suit only the step that they were made for.
        if 0.5 < step / prepared.step < 2:
            break
        rmse = step / STEP_PER_ERROR
    return Coded(quantised.layout, content, *prepared.checked(quantised, leading))


def _finest_within(
    prepared: Prepared, size: int, least_step: float
) -> tuple[float, Quantised, bytes]:
    finest, coarsest = prepared.step_range
    best: list[tuple[float, Quantised, bytes]] = []

    def room(step: float) -> float:
        quantised = prepared.quantised(step)
        content = quantised.to_bytes()
        if (len(content) <= size or step == coarsest) and not (best and best[0][0] <= step):
            best[:] = [(step, quantised, content)]
        return max(size, 0) / max(len(content), 1)

    least = min(max(finest, least_step), coarsest)
    _solve(room, 1 + CLOSE_ENOUGH, prepared.step, least, coarsest, CLOSE_ENOUGH)
    if not best:
        room(coarsest)
    return best[0]


def _between(low: float, high: float, least: float, most: float) -> float:
    """The geometric middle of a bracket; where it is open, a move toward that side."""
    if low and high < inf:
        return sqrt(low * high)
    return min(2 * low, most) if low else max(min(high / 2, most), least)


def _solve(
    rising: Callable[[float], float], goal: float, x: float, least: float, most: float, tol: float
) -> float:
    """Where a rising function that is close to a power law reaches `goal`, by secants in logs."""
    x, slope, low, high = min(max(x, least), most), 1.3, 0.0, inf
    last = (0.0, 0.0)
    for _ in range(30):
        y = rising(x)
        low, high = (x, high) if y < goal else (low, x)
        if abs(y - goal) <= tol * goal or low >= most or high <= max(least, 1.002 * low):
            break
        if min(y, last[1]) > 0:
            slope = min(3.0, max(0.02, log(y / last[1]) / log(x / last[0])))
        last = (x, y)
        ratio = min(STRIDE, max(1 / STRIDE, goal / y)) if y > 0 else STRIDE
        x = min(max(x * min(STRIDE, max(1 / STRIDE, ratio ** (1 / slope))), least), most)
        if not low < x < high:
            x = _between(low, high, least, most)
    return x
