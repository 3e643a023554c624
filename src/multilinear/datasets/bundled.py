"""The real images that scikit-learn ships."""

import numpy as np
from sklearn.datasets import load_digits, load_sample_images

from multilinear.algebra.types import Array


def digits() -> Array:
    """1,797 handwritten digits of 8x8, with values from 0 to 16."""
    return np.asarray(load_digits().images, np.uint8)


def photographs() -> Array:
    """Two colour photographs of 640x427."""
    return np.stack(load_sample_images().images)
