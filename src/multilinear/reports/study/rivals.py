"""PCA, 2DPCA and per-image SVD: each one's error at every number of components, found once."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from multilinear.engine import eigen, kernels
from multilinear.engine.arrays import DOUBLE, Array, Tile
from multilinear.engine.blocks import Blocking
from multilinear.engine.data import Data, sample_axes
from multilinear.engine.moments import WIDEST_SCATTER
from multilinear.engine.sources.source import Source
from multilinear.engine.spectrum import SUBSPACE, Keep, leading
from multilinear.engine.unfolding import Unfolding
from multilinear.reports.study.design import Design
from multilinear.reports.study.scatters import Parts, Split

#: Per-image SVD is measured on samples that hold at most this many elements, half held out.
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


def _remaining(energy: float, captured: Array, length: int) -> Array:
    """The error after 0 to `length` components."""
    taken = np.pad(captured[:length], (1, max(0, length - len(captured))))
    return np.asarray((energy - np.cumsum(taken)).clip(0))


def products_of(centred: Data) -> Array | None:
    """The samples' products with each other, unless the samples are too many for that."""
    is_affordable = centred.shape[0] <= min(prod(centred.shape[1:]), WIDEST_SCATTER)
    return Unfolding(centred, (0,)).gram()[0] if is_affordable else None


def pca(parts: Parts, products: Array | None, most_numbers: int) -> Rival:
    centred, held_out = parts.whole.centred, None
    count, size, axes = centred.shape[0], prod(centred.shape[1:]), sample_axes(centred.shape)
    most = max(1, min(most_numbers // (count + size), count, size))
    if products is not None:
        # Every error follows from the products, with no eigenface formed.
        held_out = held_out_pca(products, parts.split, most) if parts.split else None
        errors = _remaining(float(products.trace()), eigen.all_eigenpairs(products)[0], most)
        return Rival(count + size, errors, held_out, size)
    found = leading(Unfolding(centred, axes), Keep(most), SUBSPACE)
    if parts.halves:
        train, test = (part.centred for part in parts.halves)
        basis = leading(Unfolding(train, axes), Keep(most), SUBSPACE).vectors
        gram, energy = Unfolding(replace(test, mean=train.mean), axes).gram(basis)
        held_out = _remaining(energy, gram.diagonal(), most)
    return Rival(count + size, _remaining(found.energy, found.values, most), held_out, size)


def held_out_pca(products: Array, split: Split, most: int) -> Array:
    """The held-out samples' squared error after 0 to `most` of the others' components."""
    means = products[:, split.train].mean(axis=1)
    shifted = products - means - means[:, None] + means[split.train].mean()
    values, vectors = eigen.all_eigenpairs(shifted[np.ix_(split.train, split.train)])
    real = values > 1e-6 * values[0]
    along = shifted[np.ix_(split.test, split.train)] @ (vectors[:, real] / np.sqrt(values[real]))
    return _remaining(shifted.diagonal()[split.test].sum(), np.square(along).sum(axis=0), most)


def two_d_pca(parts: Parts) -> Rival:
    shape, held_out = parts.whole.centred.shape, None
    values, columns = np.linalg.eigvalsh(parts.scatter(2, parts.whole.mean))[::-1], shape[2]
    if parts.halves:
        seen, unseen = (part.scatter(2, parts.halves[0].mean) for part in parts.halves)
        basis = eigen.all_eigenpairs(seen)[1].copy()
        held_out = _remaining(unseen.trace(), np.vecdot(basis.T, basis.T @ unseen), columns)
    errors = _remaining(values.sum(), values, columns)
    return Rival(prod(shape) // columns + columns, errors, held_out, prod(shape[1:]))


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
        few = samples[:: -(-2 * len(samples) * prod(design.sample_shape) // SVD_ELEMENTS)]
        values = source.subset(few).reduce(energies, Blocking(sample_axes(source.shape)))[0]
        values *= len(samples) / len(few)
        return _remaining(values.sum(), values, len(values))

    each = prod(source.shape) // (rows * columns) * (rows + columns)
    if split is None:
        return Rival(each, errors(np.arange(source.shape[0])), None)
    held_out = errors(split.test)
    return Rival(each, errors(split.train) + held_out, held_out)
