"""Leading eigenpairs of a symmetric positive semi-definite operator, by iteration."""

from collections.abc import Callable, Iterator

import numpy as np

from multilinear.algebra.eigen import Eigenpairs, all_eigenpairs, orthonormal
from multilinear.algebra.tiles import CACHE_ELEMENTS
from multilinear.algebra.types import DOUBLE, Array, Shape


class Columns:
    """A growing set of long vectors, handled a slab at a time, so that it may lie on disk."""

    def __init__(self, room: Array, release: Callable[[Array], None] = lambda _: None) -> None:
        self._room, self._release, self.count = room, release, 0

    def _slabs(self) -> Iterator[tuple[slice, Array]]:
        step = max(1, CACHE_ELEMENTS // self._room.shape[1])
        for start in range(0, len(self._room), step):
            rows = slice(start, start + step)
            yield rows, self._room[rows]
            self._release(self._room[rows])

    def append(self, block: Array) -> None:
        for rows, slab in self._slabs():
            slab[:, self.count : self.count + block.shape[1]] = block[rows]
        self.count += block.shape[1]

    def overlap(self, block: Array) -> Array:
        """Their products with the columns of `block`."""
        return np.asarray(sum(slab[:, : self.count].T @ block[r] for r, slab in self._slabs()))

    def add_to(self, block: Array, mix: Array) -> Array:
        """Add the combinations `mix` of them to `block`, in place."""
        for rows, slab in self._slabs():
            block[rows] += slab[:, : self.count] @ mix
        return block

    def rotate(self, mix: Array) -> None:
        """Replace them by their combinations `mix`."""
        for _, slab in self._slabs():
            slab[:, : mix.shape[1]] = slab[:, : self.count] @ mix
        self.count = mix.shape[1]


def leading_eigenpairs(
    gram: Array, rank: int, tolerance: float, start: Array | None = None
) -> Eigenpairs:
    """At least the first `rank` eigenpairs of a dense matrix, by the cheaper method."""
    size = len(gram)
    widths = size // block_width(rank)
    # LAPACK's whole decomposition wins unless the matrix is several blocks wide.
    if size > 64 and widths >= (4 if tolerance > 0.1 else 10):
        found = iterate_eigenpairs(gram.__matmul__, size, rank, tolerance, start, max_steps=widths)
        if found is not None:
            return found
    return all_eigenpairs(gram)


def block_width(rank: int) -> int:
    return rank + max(6, rank // 8)


def iterate_eigenpairs(
    apply: Callable[[Array], Array],
    size: int,
    rank: int,
    tolerance: float,
    start: Array | None = None,
    *,
    max_steps: int,
    rounding: float = float(np.finfo(DOUBLE).eps),
    columns: Callable[[Shape], Columns] = lambda shape: Columns(np.empty(shape)),
) -> Eigenpairs | None:
    """The first `rank` eigenpairs of an operator, or None if `max_steps` products fall short.

    This is subspace iteration that keeps its earlier blocks (block Krylov with thick restarts).
    Pair i has converged when its residual is under `tolerance` * sqrt(value_i * value_{rank+1}),
    which bounds the energy that it misses by a share of what is discarded anyway. `rounding` is
    the relative precision of `apply`.
    """
    width = min(size, block_width(rank))
    block = np.random.default_rng(0).standard_normal((size, width))
    if start is None:
        block = apply(block)
    else:
        block[:, : start.shape[1]] = start[:, :width]
    basis, images = columns((size, 4 * width)), columns((size, 4 * width))
    projected = np.empty((4 * width, 4 * width))
    for _ in range(max_steps):
        known = basis.count
        basis.append(block := _new_directions(block, basis))
        images.append(block := apply(block))
        projected[known : basis.count, : basis.count] = basis.overlap(block).T
        del block
        # LAPACK reads the lower triangle alone.
        values, mix = all_eigenpairs(projected[: basis.count, : basis.count])
        values, mix = np.maximum(values[: 2 * width], 0), np.ascontiguousarray(mix[:, : 2 * width])
        top, best = values[:width], mix[:, :width]
        block = basis.add_to(images.add_to(np.zeros((size, width)), best), best * -top)
        scale = tolerance * np.sqrt(top[min(rank, width - 1)]) + 8 * rounding * top[0] ** 0.5
        allowed = np.sqrt(top) * scale + rounding * top[0]
        pending = np.sqrt(np.einsum("ij,ij->j", block, block)) > allowed
        if not pending[:rank].any() or basis.count == size:
            return top[:rank], basis.add_to(np.zeros((size, rank)), best[:, :rank])
        if basis.count + pending.sum() > 4 * width:
            basis.rotate(mix)
            images.rotate(mix)
            projected[: basis.count, : basis.count] = np.diag(values)
        block = block.take(np.flatnonzero(pending)[: size - basis.count], axis=1)
    return None


def completed(basis: Array, count: int) -> Array:
    """Orthonormal `basis`, extended to `count` columns with arbitrary ones."""
    if count == basis.shape[1]:
        return basis
    extra = np.random.default_rng(0).standard_normal((len(basis), count - basis.shape[1]))
    known = Columns(basis)
    known.count = basis.shape[1]
    return np.hstack([basis, _new_directions(extra.astype(basis.dtype), known)])


def _new_directions(block: Array, basis: Columns) -> Array:
    """Orthonormal columns that span `block` outside `basis`. `block` is overwritten."""
    if not basis.count:
        return orthonormal(block)
    block = orthonormal(basis.add_to(block, -basis.overlap(block)))
    overlap = basis.overlap(block)
    return orthonormal(basis.add_to(block, -overlap)) if np.abs(overlap).max() > 1e-14 else block
