"""The leading singular directions of an unfolding T: the one eigen-solver under every method.

The work is done on T's shorter side, by one of two solvers, which `_choose_solver` picks:
`_solve_by_gram` forms TᵀT in one pass, and `_solve_by_iteration` multiplies a block of vectors by
TᵀT in each of several passes. Precision rises when the request reaches values that rounding hides.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from multilinear.engine import bands, eigen
from multilinear.engine.arrays import DOUBLE, HOST, SINGLE, Array, spread
from multilinear.engine.eigen import completed, iterate_eigenpairs, leading_eigenpairs
from multilinear.engine.memory import amount, require_memory
from multilinear.engine.unfolding import Unfolding
from multilinear.errors import MultilinearError

#: A float64 Gram matrix gives good directions for eigenvalues above this share of its largest.
#: Cutting there leaks 1e-16 / sqrt(share) of the norm, so the finest requests cut higher.
DOUBLE_RESOLUTION, FINEST_RESOLUTION = 1e-7, 1e-4
#: Float32 rows whose products are summed in float64 serve down to this share.
MIXED_RESOLUTION = 1e-10
#: A loose iteration in float32 serves down to this one.
ITERATED_RESOLUTION = 1e-8
#: Singular values under 1e-14 of the largest are rounding, whatever the method.
NEGLIGIBLE = 1e-28
#: A Gram matrix this small costs less than the second pass that the other side needs.
ALWAYS_DIRECT = 128
MAX_PASSES = 300
#: An iteration over this many float32 elements, or over data that each pass must fetch, has a
#: looser tolerance. The values are then right to about its square.
LARGE, LARGE_TOLERANCE, FETCHED_TOLERANCE = 10_000_000, 1e-3, 1e-2
#: An iteration over samples starts from the directions of up to this many of them.
STARTING_SAMPLES = 512


@dataclass(frozen=True)
class Accuracy:
    """An iteration's tolerance, and the least eigenvalue, over the largest, left to float32."""

    tolerance: float
    single_resolution: float


#: Values and directions to working precision.
EXACT = Accuracy(1e-11, 1e-5)
#: A subspace that keeps all but about a millionth of the energy that the best one keeps.
SUBSPACE = Accuracy(3e-3, 1e-6)
#: Good enough to start from.
ROUGH = Accuracy(0.3, 2e-8)


@dataclass(frozen=True)
class Keep:
    """Keep `rank` directions, or the fewest that lose at most `lose_share` of the energy.

    With a rank, a share of 0 says that nothing should be lost.
    """

    rank: int | None = None
    lose_share: float = 1.0

    @property
    def resolution(self) -> float:
        return FINEST_RESOLUTION if self.lose_share < 1e-20 else DOUBLE_RESOLUTION

    def count(self, values: Array, energy: float) -> int:
        """How many of the falling `values`, a whole spectrum, to keep."""
        if self.rank is not None:
            return self.rank
        tails = np.cumsum(values[::-1].clip(0))[::-1]
        return max(1, int(np.count_nonzero(tails > self.lose_share * energy)))


@dataclass(frozen=True)
class Spectrum:
    """Squared singular values, falling, with their directions as orthonormal columns."""

    values: Array
    vectors: Array
    #: Of the whole unfolding, and of the directions that were not kept.
    energy: float
    discarded: float
    #: The Gram matrix that the vectors come from, where one was formed.
    gram: Array | None = None
    #: How much less than usual rounding biases the energies; see `Data.steadiness`.
    steadiness: float = 1
    #: The directions after `vectors`, as far as they were found on the way.
    further: Array | None = None


def leading(
    matrix: Unfolding, keep: Keep, accuracy: Accuracy = EXACT, start: Array | None = None
) -> Spectrum:
    """The leading right singular vectors of `matrix`, signs fixed. `start` may speed it up."""
    if matrix.width <= max(matrix.height, ALWAYS_DIRECT) or _iterates_in_order(matrix, keep):
        found, _ = _short_side(matrix, keep, accuracy, start)
        return replace(found, vectors=eigen.fix_signs(np.array(found.vectors, order="C")))
    found, vectors = both_sides(matrix.transposed(), keep, accuracy)
    return replace(found, vectors=eigen.fix_signs(vectors), gram=None, further=None)


def _iterates_in_order(matrix: Unfolding, keep: Keep) -> bool:
    """Whether to iterate on the longer side, where a step is one pass in the order of storage."""
    source = matrix.data.source
    if not (matrix.rows_are_samples and keep.rank) or source.is_remote:
        return False
    # Its long vectors must fit the budget, or else cost little beside so many samples.
    has_room = 200 * keep.rank * matrix.width <= source.memory or matrix.height >= 200 * keep.rank
    iterates = _choose_solver(matrix.transposed(), keep) is _solve_by_iteration
    return iterates and source.backend is HOST and (has_room or source.is_out_of_core)


def spectrum_of_gram(gram: Array, keep: Keep) -> Spectrum:
    """As `leading`, where the Gram matrix is all that is left of the data."""
    values, vectors = eigen.all_eigenpairs(gram)
    return _cut(gram, values, eigen.fix_signs(vectors.copy()), keep, float(gram.trace()))


def both_sides(tall: Unfolding, keep: Keep, accuracy: Accuracy = EXACT) -> tuple[Spectrum, Array]:
    """The right singular vectors of a matrix that is no wider than high, and the left ones.

    The left ones go on to `keep.rank` even where the matrix has no more to give.
    """
    # Centring takes one dimension from the samples.
    limit = max(1, tall.width - (tall.axes == (0,) and tall.data.mean is not None))
    reachable = keep if keep.rank is None else replace(keep, rank=min(keep.rank, limit))
    require_room(keep.rank or 1, tall.height, tall.width)
    found, tall = _short_side(tall, reachable, accuracy, None)
    # Unit columns, so that a float32 Gram matrix of them cannot overflow or vanish.
    norms = np.sqrt(np.where(found.values > 0, found.values, 1))
    require_room(len(norms), tall.height, 0)
    left = eigen.orthonormal(tall.times(found.vectors / norms))
    rank = keep.rank or len(norms)
    values = np.pad(found.values, (0, rank - len(norms)))
    return replace(found, values=values), completed(left, rank)


def require_room(rank: int, length: int, short_side: int) -> None:
    """Refuse `rank` directions of `length` values where the machine could not hold them."""
    direct = 4 * short_side**2 * DOUBLE.itemsize if 8 * rank >= short_side else 0
    require_memory(
        max(direct, 3 * rank * length * SINGLE.itemsize),
        f"Finding {rank:,} directions of {length:,} values",
        "Ask for fewer, or make the samples smaller with `size`.",
    )


def _short_side(
    matrix: Unfolding, keep: Keep, accuracy: Accuracy, start: Array | None
) -> tuple[Spectrum, Unfolding]:
    """The spectrum, and `matrix` at the precision that it turned out to need."""
    solve = _choose_solver(matrix, keep)
    if matrix.data.dtype == SINGLE:
        # Float32 data has no digits to give beyond this.
        rough = replace(accuracy, tolerance=max(accuracy.tolerance, 1e-5))
        ill_conditioned = matrix.data.ill_conditioned
        # An iteration never squares the data, so float32 takes it further than a Gram matrix.
        is_loose = solve is _solve_by_iteration and _loosened(matrix, 0)
        reach = ITERATED_RESOLUTION if is_loose else rough.single_resolution
        trials = [] if matrix.axes in ill_conditioned else [(matrix, reach)]
        trials.append((replace(matrix, sums_in_double=True), MIXED_RESOLUTION))
        for trial, resolution in trials:
            if keep.rank is not None or keep.lose_share >= resolution:
                found = solve(trial, keep, rough, start, resolution)
                if found and found.values[-1] >= resolution * found.values[0]:
                    return found, trial
                ill_conditioned.add(matrix.axes)
        matrix = matrix.in_double()
    # Iteration is slow on an ill-conditioned matrix, so it gives way to a Gram matrix that fits.
    has_choice = solve is _solve_by_iteration and _gram_bytes(matrix) <= matrix.data.source.memory
    found = solve(matrix, keep, accuracy, start, MIXED_RESOLUTION if has_choice else 0)
    if has_choice and not (found and found.values[-1] >= MIXED_RESOLUTION * found.values[0]):
        found = _solve_by_gram(matrix, keep, accuracy, None, 0)
    if found is None:
        raise MultilinearError(
            f"The leading directions did not converge in {MAX_PASSES} passes. Raise `memory` "
            f"to {amount(_gram_bytes(matrix))}, which allows a direct solution."
        )
    return found, matrix


def _gram_bytes(matrix: Unfolding) -> int:
    return bands.COPIES * matrix.width**2 * DOUBLE.itemsize


def _choose_solver(matrix: Unfolding, keep: Keep) -> Callable[..., Spectrum | None]:
    """The solver that should take fewer operations per element of T."""
    width = matrix.width
    if keep.rank is None:
        # The rank follows from the tail of the spectrum, which iteration reaches only by doubling.
        is_direct = width <= 2048 or keep.lose_share < DOUBLE_RESOLUTION
    elif width <= max(640, 8 * keep.rank):
        is_direct = True  # The matrix is small, or an iteration's basis would span most of it.
    else:
        # Multiplying by a block of vectors and back costs 4 * block. An iteration makes some 10
        # such passes over T. A Gram matrix costs `width` to form, and then its own iteration
        # makes some 16 passes over a matrix that is width / height as large as T.
        # Each pass of either kind also has to project the data.
        block, projecting = keep.rank + 10, 2 * sum(map(len, matrix.factors.values()))
        forming = 0.7 if matrix.has_exact_gram else 1
        is_cheaper = width * (forming + 64 * block / matrix.height) <= 40 * block + 4 * projecting
        is_direct = is_cheaper and _gram_bytes(matrix) <= matrix.data.source.memory
    return _solve_by_gram if is_direct else _solve_by_iteration


def _solve_by_gram(
    matrix: Unfolding, keep: Keep, accuracy: Accuracy, start: Array | None, resolution: float
) -> Spectrum:
    require_room(keep.rank or matrix.width, matrix.width, matrix.width)
    gram, energy, steadiness = matrix.measured_gram()
    if keep.rank is None:
        values, vectors = eigen.all_eigenpairs(gram)
    else:
        values, vectors = leading_eigenpairs(gram, keep.rank, accuracy.tolerance, start, resolution)
    if matrix.data.dtype == DOUBLE and _reaches_below(values, keep, energy, values[0]):
        if len(values) < len(gram):
            values, vectors = eigen.all_eigenpairs(gram)
        values, vectors = _resolve_tail(matrix, values.copy(), vectors.copy(), keep, energy)
    return replace(_cut(gram, values, vectors, keep, energy), steadiness=steadiness)


def _cut(gram: Array, values: Array, vectors: Array, keep: Keep, energy: float) -> Spectrum:
    rank = keep.count(values, energy)
    complete = len(values) == len(gram)
    rest = values[rank:].sum() if complete else gram.trace() - values[:rank].sum()
    values = values.clip(0)
    discarded, further = max(float(rest), 0.0), vectors[:, rank:]
    return Spectrum(values[:rank], vectors[:, :rank], energy, discarded, gram, further=further)


def _reaches_below(values: Array, keep: Keep, energy: float, top: float) -> bool:
    """Whether the request depends on values too small for a Gram matrix that peaks at `top`."""
    floor = keep.resolution * top
    if keep.rank is None and keep.lose_share * energy < floor:
        return bool(values[-1] < floor)
    return bool(values[keep.count(values, energy) - 1] < floor)


def _resolve_tail(
    matrix: Unfolding, values: Array, vectors: Array, keep: Keep, energy: float
) -> eigen.Eigenpairs:
    """Redo the small eigenpairs from the Gram matrix of the data's part in their span.

    With the large directions gone, rounding is relative to what is left. Each round gains as
    many digits as the first, which reaches a QR factorisation's accuracy at matmul speed.
    """
    top = values[0]
    while top > NEGLIGIBLE * values[0] and _reaches_below(values, keep, energy, top):
        first = int(np.argmax(values < keep.resolution * top))
        values[first:], rotation = eigen.all_eigenpairs(matrix.gram(vectors[:, first:])[0])
        vectors[:, first:] = vectors[:, first:] @ np.ascontiguousarray(rotation)
        top = values[first]
    return values, vectors


def _solve_by_iteration(
    matrix: Unfolding, keep: Keep, accuracy: Accuracy, start: Array | None, resolution: float
) -> Spectrum | None:
    energy = 0.0

    def apply(vectors: Array) -> Array:
        nonlocal energy
        images, energy = matrix.apply(vectors)
        # Scaled, so that float32 can hold their squares.
        return np.divide(images, energy or 1, out=images)

    rank, source = keep.rank or 32, matrix.data.source
    tolerance = _loosened(matrix, accuracy.tolerance)
    dtype = matrix.dtype if tolerance >= LARGE_TOLERANCE else DOUBLE
    while 8 * rank < matrix.width:
        # A wider block takes fewer passes.
        width = eigen.block_width(rank)
        if not matrix.factors and 16 * rank * matrix.width * dtype.itemsize <= source.memory:
            width = max(width, rank * 8 // 5)
        pairs = iterate_eigenpairs(
            apply,
            matrix.width,
            rank,
            tolerance,
            _start(matrix, width) if start is None else start,
            max_steps=MAX_PASSES,
            rounding=float(np.finfo(matrix.dtype).eps),
            resolution=resolution,
            memory=source.memory,
            width=width,
            dtype=dtype,
        )
        if pairs is None:
            return None
        values, start = pairs[0] * energy, pairs[1]
        rest = max(energy - float(values.sum()), 0.0)
        is_resolved = values[-1] >= resolution * values[0]
        if keep.rank is None and is_resolved and rest > keep.lose_share * energy:
            rank *= 2
            continue
        rank = min(rank, keep.count(np.append(values, rest), energy))
        smallest = values[rank - 1] / (values[0] or 1)
        if matrix.data.dtype == DOUBLE and resolution <= smallest < DOUBLE_RESOLUTION:
            values, start = _polish(matrix, start)
        return Spectrum(values[:rank], start[:, :rank], energy, rest + float(values[rank:].sum()))
    return _solve_by_gram(matrix, keep, accuracy, None, resolution)


def _loosened(matrix: Unfolding, tolerance: float) -> float:
    if matrix.data.source.is_out_of_core:
        return max(tolerance, FETCHED_TOLERANCE)
    is_large = matrix.data.dtype == SINGLE and prod(matrix.data.shape) >= LARGE
    return max(tolerance, LARGE_TOLERANCE if is_large else 0)


def _start(matrix: Unfolding, width: int) -> Array | None:
    """Where an iteration begins: at the directions of some samples, or at random sums of rows."""
    data = matrix.data
    count = min(STARTING_SAMPLES, data.shape[0] // 4, int((data.source.memory / 32) ** 0.5))
    if matrix.factors or data.source.backend is not HOST:
        return None
    if not matrix.rows_are_samples or count < width:
        mix = np.random.default_rng(0).standard_normal((matrix.height, width), matrix.dtype)
        start = matrix.transposed().times(mix)
        return np.divide(start, np.sqrt(data.energy) or 1, out=start)
    chosen = spread(data.shape[0], count)
    groups = None if data.groups is None else data.groups[chosen]
    some = Unfolding(replace(data, source=data.source.subset(chosen), groups=groups), (0,))
    values, vectors = eigen.all_eigenpairs(some.gram()[0])
    return some.times(vectors[:, :width] / (values[0] ** 0.5 if values[0] > 0 else 1))


def _polish(matrix: Unfolding, vectors: Array) -> eigen.Eigenpairs:
    """Power steps that orthonormalise between T and Tᵀ, and so never square a small value."""
    values = np.zeros(vectors.shape[1])
    if matrix.factors:
        matrix = Unfolding(matrix.data.shrunk(matrix.factors), matrix.axes)
    for _ in range(MAX_PASSES):
        left = np.linalg.qr(matrix.times(vectors))[0]
        vectors, singular, _ = np.linalg.svd(matrix.transposed().times(left), full_matrices=False)
        settled = np.allclose(singular, values, rtol=1e-6, atol=1e-14 * singular[0])
        values = singular
        if settled:
            break
    return values**2, vectors
