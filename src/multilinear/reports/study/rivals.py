"""PCA, 2DPCA and per-image SVD: each one's error at every number of components, found once."""

from dataclasses import dataclass
from math import prod

import numpy as np

from multilinear.engine import eigen, kernels
from multilinear.engine.arrays import DOUBLE, Array, Tile
from multilinear.engine.blocks import Blocking
from multilinear.engine.data import Data, sample_axes
from multilinear.engine.moments import WIDEST_SCATTER
from multilinear.engine.sources.source import Source
from multilinear.engine.spectrum import SUBSPACE, Keep, leading
from multilinear.engine.survey import survey
from multilinear.engine.unfolding import Unfolding
from multilinear.reports.study.design import Design

#: Per-image SVD is measured on samples that hold at most this many elements.
SVD_ELEMENTS = 100_000_000


@dataclass(frozen=True, eq=False)
class Rival:
    #: The numbers stored for each component, over the whole collection.
    numbers_each: int
    #: At index k, the summed squared error with k components.
    errors: Array
    held_out_errors: Array | None
    #: The numbers in the mean sample, which is stored once.
    mean_numbers: int = 0

    def numbers(self, components: int) -> int:
        return components * self.numbers_each + self.mean_numbers

    def components_within(self, numbers: int) -> int:
        return min(max(0, numbers - self.mean_numbers) // self.numbers_each, len(self.errors) - 1)


@dataclass(frozen=True, eq=False)
class Split:
    train: Array
    test: Array


def split_of(count: int) -> Split | None:
    """A fifth of the samples, drawn with a fixed seed, are held out."""
    drawn = np.random.default_rng(0).permutation(count)
    return Split(np.sort(drawn[count // 5 :]), np.sort(drawn[: count // 5])) if count >= 5 else None


def _remaining(energy: float, captured: Array, length: int) -> Array:
    """The error after 0 to `length` components."""
    taken = np.pad(captured[:length], (1, max(0, length - len(captured))))
    return np.asarray((energy - np.cumsum(taken)).clip(0))


def pca(centred: Data, split: Split | None, most_numbers: int) -> Rival:
    count, size = centred.shape[0], prod(centred.shape[1:])
    most = max(1, min(most_numbers // (count + size), count, size))
    if count > min(size, WIDEST_SCATTER):
        return _along(centred, split, sample_axes(centred.shape), count + size, most)
    # Every error follows from the samples' products with each other, with no eigenface formed.
    gram, held_out = Unfolding(centred, (0,)).gram()[0], None
    if split:
        means = gram[:, split.train].mean(axis=1)
        shifted = gram - means - means[:, None] + means[split.train].mean()
        values, vectors = eigen.all_eigenpairs(shifted[np.ix_(split.train, split.train)])
        real = values > 1e-6 * values[0]
        along = shifted[np.ix_(split.test, split.train)] @ (
            vectors[:, real] / np.sqrt(values[real])
        )
        held_out = _remaining(
            shifted.diagonal()[split.test].sum(), np.square(along).sum(axis=0), most
        )
    errors = _remaining(float(gram.trace()), eigen.all_eigenpairs(gram)[0], most)
    return Rival(count + size, errors, held_out, size)


def two_d_pca(centred: Data, split: Split | None) -> Rival:
    columns = centred.shape[2]
    return _along(centred, split, (2,), prod(centred.shape) // columns + columns, columns)


def _along(
    centred: Data, split: Split | None, axes: tuple[int, ...], each: int, most: int
) -> Rival:
    found, held_out = leading(Unfolding(centred, axes), Keep(most), SUBSPACE), None
    if split:
        train = survey(centred.source.subset(split.train), center=True).data
        test = Data(centred.source.subset(split.test), train.dtype, train.mean)
        basis = leading(Unfolding(train, axes), Keep(most), SUBSPACE).vectors
        gram, energy = Unfolding(test, axes).gram(basis)
        held_out = _remaining(energy, gram.diagonal(), most)
    return Rival(
        each, _remaining(found.energy, found.values, most), held_out, prod(centred.shape[1:])
    )


def per_image_svd(source: Source, design: Design, split: Split | None) -> Rival:
    """A colour image is one matrix, with its channels side by side. Nothing is learnt."""
    rows, columns = design.sample_shape[0], design.sample_shape[1] * (3 if design.colour else 1)

    def energies(block: Array, _: Tile) -> tuple[Array]:
        total = np.zeros(min(rows, columns))
        for image in design.images(block):
            matrix = kernels.cast(image, DOUBLE).reshape(rows, columns)
            matrix = matrix if rows <= columns else matrix.T
            total += np.linalg.eigvalsh(matrix @ matrix.T)[::-1]
        return (total,)

    def errors(samples: Array) -> Array:
        few = samples[:: -(-len(samples) * prod(design.sample_shape) // SVD_ELEMENTS)]
        values = source.subset(few).reduce(energies, Blocking(sample_axes(source.shape)))[0]
        values *= len(samples) / len(few)
        return _remaining(values.sum(), values, len(values))

    each = prod(source.shape) // (rows * columns) * (rows + columns)
    return Rival(each, errors(np.arange(source.shape[0])), errors(split.test) if split else None)
