"""One subspace per class; a sample goes to the class that leaves the least of it unexplained."""

from dataclasses import dataclass

import numpy as np

from multilinear.algebra import eigen, kernels
from multilinear.algebra.ranks import RankRequest
from multilinear.algebra.types import Array, Shape
from multilinear.models.csa import fit_csa
from multilinear.models.reducer import require_consistent
from multilinear.recognition.matcher import Enrolled, Matcher, Scores
from multilinear.solvers.spectrum import SUBSPACE, Keep, leading
from multilinear.solvers.survey import survey
from multilinear.solvers.unfolding import Unfolding
from multilinear.sources.source import Source
from multilinear.sources.threads import run_map

LARGEST_RANK, FOLDS = 60, 5


@dataclass(frozen=True, eq=False)
class SubspaceMatcher(Matcher):
    """The score is minus the relative residual."""

    #: (features, classes, rank). A class with fewer directions to give has columns of zeros.
    bases: Array

    def __post_init__(self) -> None:
        require_consistent(self.bases.ndim == 3)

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
    enrolled: Enrolled,
    shape: Shape,
    rank: int | None = None,
    image_ranks: RankRequest | None = None,
) -> SubspaceMatcher:
    """With `image_ranks`, each class's samples, of `shape`, are first reduced mode by mode."""
    features, groups = enrolled.features, enrolled.groups
    rank = rank or _best_rank(enrolled, shape, image_ranks)
    bases = np.zeros((features.shape[1], enrolled.n_classes, rank), features.dtype)

    def fit_class(index: int) -> None:
        basis = _basis(features[groups == index], shape, rank, image_ranks)
        bases[:, index, : basis.shape[1]] = basis

    run_map(fit_class, range(enrolled.n_classes))
    return SubspaceMatcher(bases)


def _basis(rows: Array, shape: Shape, rank: int, image_ranks: RankRequest | None) -> Array:
    if image_ranks is None:
        matrix = Unfolding(survey(Source(rows)).data, (1,))
        found = leading(matrix, Keep(min(rank, *rows.shape)), SUBSPACE)
        return found.vectors[:, found.values > 1e-12 * found.values[0]]
    images = Source(rows.reshape(-1, *shape))
    csa = fit_csa(images, ranks=image_ranks, tol=1e-3)
    small = _basis(csa.transform(images), shape, rank, None)
    expand = csa.decoder(kernels.working_dtype(rows.dtype))
    return (
        eigen.fix_signs(expand(small.T).reshape(-1, rows.shape[1]).T.copy())
        if small.size
        else np.empty((rows.shape[1], 0))
    )


def _best_rank(enrolled: Enrolled, shape: Shape, image_ranks: RankRequest | None) -> int:
    """The rank with the fewest cross-validated errors, averaged with its neighbours'."""
    sizes, positions = np.bincount(enrolled.groups), enrolled.positions()
    largest = max(1, min(LARGEST_RANK, enrolled.features.shape[1] - 1, int(sizes.max())))
    errors = np.zeros(largest)
    for fold in range(FOLDS):
        held = (positions % FOLDS == fold) & (sizes[enrolled.groups] > 1)
        if held.any():
            matcher = fit_subspaces(enrolled.subset(~held), shape, largest, image_ranks)
            guesses = matcher.explained(enrolled.features[held]).cumsum(axis=2).argmax(axis=1)
            errors += (guesses != enrolled.groups[held, None]).sum(axis=0)
    reach = largest // 12
    smoothed = np.convolve(np.pad(errors, reach, "edge"), np.ones(2 * reach + 1), "valid")
    # Of equals the largest, since the final bases see more samples than the folds did.
    return largest - int(smoothed[::-1].argmin())
