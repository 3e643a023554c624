"""One subspace per class: U_c holds the leading singular vectors of the samples of class c.

A sample x goes to the class with the least relative residual, |x - U_c U_c' x| / |x|.
"""

from dataclasses import dataclass
from math import prod

import numpy as np

from multilinear.engine import eigen
from multilinear.engine.arrays import HOST, Array
from multilinear.engine.blocks import CACHE_ELEMENTS, WORK_BYTES
from multilinear.engine.data import Data, sample_axes
from multilinear.engine.ranks import RankRequest
from multilinear.engine.sources.source import Source
from multilinear.engine.spectrum import SUBSPACE, Keep, leading
from multilinear.engine.survey import survey
from multilinear.engine.threads import run_all
from multilinear.engine.unfolding import Unfolding
from multilinear.errors import require_consistent
from multilinear.recognition.match import Matcher, Scores, positions_in_class
from multilinear.recognition.prepare import in_batches
from multilinear.subspaces.csa import fit_csa

LARGEST_RANK, FOLDS = 60, 5
#: Up to so many multiplications, planning a class's solve would take longer than LAPACK's SVD.
TINY_SOLVE = 200_000


@dataclass(frozen=True, eq=False)
class SubspaceMatcher(Matcher):
    """The score is minus the relative residual."""

    #: (features, classes, rank). A class with fewer directions to give has columns of zeros.
    bases: Array

    def __post_init__(self) -> None:
        require_consistent(self.bases.ndim == 3, "bases")

    def explained(self, features: Array) -> Array:
        """(probes, classes, rank): each direction's share of the probe's energy."""
        along = features @ self.bases.reshape(len(self.bases), -1)
        energies = np.square(features, dtype=float).sum(axis=1, keepdims=True)
        shares = np.square(along, dtype=float) / np.where(energies > 0, energies, 1)
        return np.asarray(shares.reshape(len(features), *self.bases.shape[1:]))

    def scores(self, features: Array) -> Scores:
        residuals = np.sqrt((1 - self.explained(features).sum(axis=2)).clip(0))
        return Scores(-residuals, np.full(residuals.shape, -1))


def fit_subspaces(
    source: Source, groups: Array, rank: int | None = None, image_ranks: RankRequest | None = None
) -> SubspaceMatcher:
    """With `image_ranks`, each class's samples are first reduced mode by mode."""
    data = survey(source).data
    return _fit(data, groups, rank or _best_rank(data, groups, image_ranks), image_ranks)


def _fit(data: Data, groups: Array, rank: int, image_ranks: RankRequest | None) -> SubspaceMatcher:
    """Samples whose group is negative are left out."""
    bases = np.zeros((prod(data.shape[1:]), groups.max() + 1, rank), data.dtype)
    most = int(np.bincount(groups[groups >= 0]).max())
    is_tiny = most**2 * len(bases) <= TINY_SOLVE and most * bases[..., 0].size <= CACHE_ELEMENTS
    if is_tiny and image_ranks is None and data.source.memory >= CACHE_ELEMENTS * WORK_BYTES:
        return _fit_at_once(data.source, groups, bases)

    def fit_class(index: int) -> None:
        own = Data(data.source.subset(np.flatnonzero(groups == index)), data.dtype)
        basis = _basis(own, rank, image_ranks)
        bases[:, index, : basis.shape[1]] = basis

    # A class that is large has threads of its own, and needs the whole budget.
    is_small = prod(data.shape) * WORK_BYTES <= data.source.memory
    run_all(fit_class, range(bases.shape[1]), max_workers=None if is_small else 1)
    return SubspaceMatcher(bases)


def _fit_at_once(source: Source, groups: Array, bases: Array) -> SubspaceMatcher:
    """Fill `bases` from one stack of the classes, whose sizes are evened out with zeros."""
    (width, count, rank), kept = bases.shape, np.flatnonzero(groups >= 0)
    positions = positions_in_class(groups[kept])
    stack = np.zeros((count, positions.max() + 1, width))
    stack[groups[kept], positions] = source.subset(kept).to_array().reshape(len(kept), -1)
    vectors, values, _ = np.linalg.svd(stack.mT, full_matrices=False)
    found = (vectors * (values > 1e-6 * values[:, :1])[:, None])[..., :rank].swapaxes(0, 1)
    bases[..., : found.shape[2]] = found
    eigen.fix_signs(bases.reshape(width, -1))
    return SubspaceMatcher(bases)


def _basis(data: Data, rank: int, image_ranks: RankRequest | None) -> Array:
    if image_ranks is None:
        matrix = Unfolding(data, sample_axes(data.shape))
        found = leading(matrix, Keep(min(rank, matrix.width, matrix.height)), SUBSPACE)
        return found.vectors[:, found.values > 1e-12 * found.values[0]]
    csa = fit_csa(data.source, ranks=image_ranks, tol=1e-3)
    reduced = _basis(Data(csa.features(data.source).kept(), data.dtype), rank, None)
    if not reduced.size:
        return np.empty((prod(data.shape[1:]), 0))
    images = csa.decoder(data.dtype, HOST)(reduced.T)
    return eigen.fix_signs(images.reshape(len(images), -1).T.copy())


def _best_rank(data: Data, groups: Array, image_ranks: RankRequest | None) -> int:
    """The rank with the fewest cross-validated errors, averaged with its neighbours'."""
    sizes, positions = np.bincount(groups), positions_in_class(groups)
    largest = max(1, min(LARGEST_RANK, prod(data.shape[1:]) - 1, int(sizes.max())))
    errors = np.zeros(largest)
    for fold in range(FOLDS):
        held = (positions % FOLDS == fold) & (sizes[groups] > 1)
        if held.any():
            matcher = _fit(data, np.where(held, -1, groups), largest, image_ranks)
            batches = in_batches(data.source.subset(np.flatnonzero(held)), None)
            guesses = [matcher.explained(rows).cumsum(axis=2).argmax(axis=1) for rows in batches]
            errors += (np.concatenate(guesses) != groups[held, None]).sum(axis=0)
    reach = largest // 12
    smoothed = np.convolve(np.pad(errors, reach, "edge"), np.ones(2 * reach + 1), "valid")
    # A tie goes to the largest rank, since the final bases see more samples than the folds did.
    return largest - int(smoothed[::-1].argmin())
