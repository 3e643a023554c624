"""The Tucker transform of a block, whose images are first cut into tiles where that saves bits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import log, prod
from typing import Literal

import numpy as np

from multilinear.codec.waves.entropy import LARGEST_MAGNITUDE
from multilinear.engine import eigen, kernels
from multilinear.engine.arrays import DOUBLE, Array, DType, Shape, Tile, spread
from multilinear.engine.data import Data
from multilinear.engine.sources.source import Source
from multilinear.engine.spectrum import SUBSPACE, Keep, leading
from multilinear.engine.threads import run_map
from multilinear.engine.unfolding import Unfolding

#: A longer mode's basis would cost more than it could save, and take long to find.
LONGEST_MODE = 2048
#: The elements on which tilings are tried, and those on which one mode's basis is judged.
TRIAL_ELEMENTS, JUDGED_ELEMENTS = 600_000, 250_000
#: The entries of a core from which its error at a step is estimated.
SAMPLED_ENTRIES = 200_000
#: A factor's column is rounded to this many steps over the length of its slice of the core.
FACTOR_STEP = 4.0
#: A coefficient of under 1 / KNEE steps is mostly lost, and one above it mostly coded.
KNEE = 2.0


@dataclass(frozen=True)
class Tiling:
    """Each of `axes` becomes two: which tile, and where in the tile."""

    axes: tuple[int, ...] = ()
    side: int = 1

    def shape(self, shape: Shape) -> Shape:
        side = self.side
        split = ((-(-n // side), side) if a in self.axes else (n,) for a, n in enumerate(shape))
        return tuple(length for lengths in split for length in lengths)

    @property
    def between_tiles(self) -> tuple[int, ...]:
        """The axes of the tiled shape that count tiles."""
        return tuple(axis + position for position, axis in enumerate(self.axes))

    def cut(self, block: Array, fill: Literal["edge", "constant"] = "edge") -> Array:
        padding = [(0, -n % self.side * (a in self.axes)) for a, n in enumerate(block.shape)]
        padded = np.pad(block, padding, fill) if np.any(padding) else block
        return padded.reshape(self.shape(block.shape))

    def joined(self, tiled: Array) -> Array:
        """The reverse of `cut`, with the padding left on."""
        shape = list(tiled.shape)
        for axis in self.axes:
            shape[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
        return tiled.reshape(shape)

    def around(self, window: Tile) -> tuple[Tile, Tile]:
        """The whole tiles that cover `window`, and where it lies in them once they are joined."""
        tiled, crop, side = [], [], self.side
        for axis, cut in enumerate(window):
            skipped = cut.start % side if axis in self.axes else 0
            crop.append(slice(skipped, skipped + cut.stop - cut.start))
            tiles = slice(cut.start // side, -(-cut.stop // side))
            tiled += [tiles, slice(0, side)] if axis in self.axes else [cut]
        return tuple(tiled), tuple(crop)


def image_axes(shape: Shape) -> tuple[int, ...]:
    """The axes that look like an image's rows and columns: the last two, colour aside."""
    last = len(shape) - (len(shape) > 2 and shape[-1] <= 4)
    return tuple(range(max(0, last - 2), last))


@dataclass(frozen=True, eq=False)
class Basis:
    """A mode's directions as whole numbers: column j times any positive scale is direction j."""

    integers: Array

    def orthonormal(self) -> Array:
        """What encoder and decoder use. The core is taken in it, so rounding loses nothing."""
        return eigen.orthonormal(self.integers.astype(DOUBLE))

    @property
    def bits(self) -> float:
        return float(len(self.integers) * np.log2(1 + 4 * self.integers.std(axis=0)).sum())


#: A core, and the basis of each transformed axis.
Transformed = tuple[Array, dict[int, Basis]]
#: (a tiled block, its tiling, the step, the dtype, the share of the bases' cost that it bears)
Transform = Callable[[Array, Tiling, float, DType, float], Transformed]


def estimated_bits(values: Array, step: float) -> float:
    """About the bits that `values` take at `step`, counting what is lost as the bits it saves."""
    logs = np.log(1 + np.square(values * (KNEE / step)), dtype=values.dtype)
    return float(logs.sum(dtype=float)) / log(4)


def drawn(total: int, count: int) -> Array:
    """As `spread`, but with repeats, which is quicker."""
    rng = np.random.default_rng(0)
    return np.arange(total) if total <= count else np.sort(rng.integers(total, size=count))


def transform(
    tiled: Array, tiling: Tiling, step: float, dtype: DType, share: float = 1.0
) -> Transformed:
    """Transform `tiled` along all but the axes that count tiles."""
    # Pixels' neighbours first: what remains across samples can be judged only after them.
    axes = [axis for axis in reversed(range(tiled.ndim)) if axis not in tiling.between_tiles]
    spatial = image_axes(tiled.shape) if not tiling.axes else [a + 1 for a in tiling.between_tiles]
    return along(tiled, sorted(axes, key=lambda axis: axis not in spatial), step, dtype, share)


def along(core: Array, axes: Sequence[int], step: float, dtype: DType, share: float) -> Transformed:
    """Transform, in turn, each of `axes` whose basis saves more than it costs.

    `share` is the part of the real block that `core` is, and so of the bases' cost that it bears.
    """
    bases = {}
    for axis in (axis for axis in axes if 1 < core.shape[axis] <= LONGEST_MODE):
        data = Data(Source(core), dtype)
        basis = _basis(data, axis, Keep(lose_share=_negligible(data, step)), step)
        directions = basis.orthonormal()
        if _saving(core, axis, directions.astype(dtype), step) > share * basis.bits:
            core, bases[axis] = data.project({axis: directions}), basis
    return kernels.cast(core, dtype), bases


def transform_to_ranks(block: Array, ranks: Mapping[int, int], step: float) -> Transformed:
    core, bases = block, {}
    for axis in sorted(ranks, reverse=True):
        data = Data(Source(core), block.dtype)
        # A small core leaves most of the allowed error to the bases.
        bases[axis] = _basis(data, axis, Keep(ranks[axis]), step * (16 / len(ranks)) ** 0.5)
        core = data.project({axis: bases[axis].orthonormal()})
    return core, bases


def _negligible(data: Data, step: float) -> float:
    """The share of the energy that is far too little to survive quantisation."""
    return min(1.0, 1e-4 * prod(data.shape) * step**2 / (data.energy or 1.0))


def _basis(data: Data, axis: int, keep: Keep, step: float) -> Basis:
    found = leading(Unfolding(data, (axis,)), keep, SUBSPACE)
    length, rank = found.vectors.shape
    steps = FACTOR_STEP
    if rank < length:
        # Rounding now moves the subspace too, which is a real loss: hold it to 3% of the error.
        steps = min(steps, (0.03 * prod(data.shape) / (rank * length)) ** 0.5)
    # Never so coarse that the columns stop being nearly orthogonal.
    scales = np.maximum(np.sqrt(found.values) / (steps * step), 1.5 * len(found.vectors) ** 0.5)
    scaled = found.vectors * np.minimum(scales, LARGEST_MAGNITUDE / 2)
    return Basis(np.rint(scaled).astype(np.int64))


def _saving(core: Array, axis: int, directions: Array, step: float) -> float:
    """The bits that `directions` save, from a random sample of the mode's fibres."""
    others = [length for other, length in enumerate(core.shape) if other != axis] or [1]
    places = drawn(prod(others), max(64, JUDGED_ELEMENTS // core.shape[axis]))
    fibres = np.moveaxis(core, axis, -1).reshape(*others, -1)[np.unravel_index(places, others)]
    before = estimated_bits(fibres.astype(directions.dtype), step)
    return (before - estimated_bits(fibres @ directions, step)) * prod(others) / len(places)


def best_tiling(block: Array, step: float, transform: Transform) -> Tiling:
    """Try whole images and each tile size on a sample of the block."""
    axes = image_axes(block.shape)
    lengths, sides = [block.shape[a] for a in axes], (8, 16, 32) if len(axes) == 2 else (32,)
    options = [Tiling(axes, side) for side in sides if min(lengths) >= 3 * side]
    if not options:
        return Tiling(axes, 16) if min(lengths) > LONGEST_MODE else Tiling()
    sample, is_whole = _trial_sample(block, axes)
    share = sample.size / block.size

    def cost(tiling: Tiling) -> float:
        # A basis overfits the few samples that it is found from, by about a tenth of its size.
        charged = share + 0.1 * (1 - share)
        core, bases = transform(tiling.cut(sample), tiling, step, block.dtype, charged)
        return estimated_bits(core, step) + charged * sum(basis.bits for basis in bases.values())

    options = [Tiling()] * is_whole + options
    return options[int(np.argmin(run_map(cost, options)))]


def _trial_sample(block: Array, axes: tuple[int, ...]) -> tuple[Array, bool]:
    """Evenly spread images, and whether they are uncropped."""
    leading_shape, image_shape = block.shape[: axes[0]], block.shape[axes[0] :]
    is_whole = prod(image_shape) <= 3 * TRIAL_ELEMENTS and max(image_shape) <= LONGEST_MODE
    if not is_whole:
        side = 512 if len(axes) == 2 else TRIAL_ELEMENTS
        starts = [max(0, (block.shape[axis] - side) // 2) for axis in axes]
        block = block[(slice(None),) * axes[0] + tuple(slice(s, s + side) for s in starts)]
    total, count = prod(leading_shape), max(1, TRIAL_ELEMENTS // prod(block.shape[axes[0] :]))
    if total > count:
        block = block[np.unravel_index(spread(total, count), leading_shape)]
        block = block.reshape(*[1] * (len(leading_shape) - 1), *block.shape)
    return block, is_whole
