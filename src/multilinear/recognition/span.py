"""Long features as coordinates in their own span, which many refits can share.

Most matchers see only the products between features. Those of n samples fit in n numbers each.
"""

import numpy as np

from multilinear.engine import kernels
from multilinear.engine.arrays import DOUBLE, Array
from multilinear.engine.data import Data
from multilinear.engine.sources.source import Source
from multilinear.engine.unfolding import Unfolding

#: The products of so many samples take 72 MB.
MOST_SAMPLES = 3000
#: Each squared length grows by this share, so that copies and blanks can be factored too.
RIDGE = 1e-10


def in_own_span(features: Array, kept: int = 0) -> Array:
    """Rows with the same products as `features`, if that halves them. `kept` last columns stay."""
    count, width = len(features), features.shape[1] - kept
    if count > MOST_SAMPLES or width < 2 * count:
        return features
    # Differences from the shortest row lose no digits to an offset that all the rows share.
    base = int(kernels.row_lengths(features[:, :width]).argmin())
    rows = features[:, :width] - features[base, :width]
    rows[base] = features[base, :width]
    gram = Unfolding(Data(Source(rows), DOUBLE), (0,)).gram()[0]
    gram[np.diag_indices(count)] += RIDGE * gram.diagonal() + np.finfo(DOUBLE).tiny
    coordinates = np.linalg.cholesky(gram)
    coordinates[np.arange(count) != base] += coordinates[base]
    return np.hstack([coordinates, features[:, width:]], dtype=features.dtype)
