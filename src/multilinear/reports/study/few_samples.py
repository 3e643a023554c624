"""The small-sample problem: the error on unseen samples, against the number learnt from."""

from math import prod
from typing import Any

import numpy as np

from multilinear.decompose.sweeps import run_sweeps
from multilinear.engine.alternating import StopRule
from multilinear.engine.arrays import Array, spread
from multilinear.engine.data import Data
from multilinear.engine.unfolding import Unfolding
from multilinear.reports.study.design import Ranks
from multilinear.reports.study.rivals import held_out_pca
from multilinear.reports.study.scatters import Split

#: At most so many samples are learnt from, and a quarter as many are tried.
MOST_SAMPLES = 1024
#: The curve also ends where the samples hold this many elements, but not before the second number.
MOST_ELEMENTS, FEWEST_SAMPLES = 60_000_000, 16


def errors_by_count(
    centred: Data, split: Split, ranks: Ranks, products: Array | None
) -> list[dict[str, Any]]:
    """CSA at `ranks`, and PCA with as many features. `products` is the samples' Gram matrix."""
    source, shape = centred.source, centred.shape
    most = min(MOST_SAMPLES, max(FEWEST_SAMPLES, MOST_ELEMENTS // prod(shape[1:])))
    train = np.random.default_rng(0).permutation(split.train)[:most]
    test = split.test[spread(len(split.test), max(FEWEST_SAMPLES, most // 4))]
    both = np.sort(np.concatenate([train, test]))
    if products is None:
        products = Unfolding(Data(source.subset(both), centred.dtype, centred.mean), (0,)).gram()[0]
    else:
        products = products[np.ix_(both, both)]
    by_axis = {axis: rank for axis, rank in enumerate(ranks, 1) if rank}
    features = prod(rank or length for rank, length in zip(ranks, shape[1:], strict=True))
    unseen, rows = Data(source.subset(test), centred.dtype), []
    for count in sorted({-(-len(train) // 3**step) for step in range(5)} - {1}):
        seen = np.sort(train[:count])
        fit = run_sweeps(Data(source.subset(seen), centred.dtype), by_axis, StopRule(tol=1e-3))
        places = Split(np.searchsorted(both, seen), np.searchsorted(both, test))
        components = min(features, count - 1)
        for method, used, error in (
            ("CSA", features, unseen.residual(fit.factors)),
            ("PCA", components, held_out_pca(products, places, components)[-1]),
        ):
            row = {"method": method, "training_samples": count, "features": used}
            rows.append(row | {"held_out_rms_sample_error": float(np.sqrt(error / len(test)))})
    return rows
