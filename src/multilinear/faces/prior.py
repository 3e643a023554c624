"""What is known of faces before anybody is enrolled. `python -m prior` learns it from ORL."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from safetensors.numpy import load_file

from multilinear.engine.arrays import SINGLE, Array
from multilinear.faces.finder import Finder

PATH = Path(__file__).with_name("prior.safetensors")


@dataclass(frozen=True)
class Variation:
    """How the description of one person's face varies with light, pose, focus and expression."""

    mean: Array
    #: (rank, features): the principal directions, and the share of each that is to be removed.
    directions: Array
    removed: Array

    def discounted(self, features: Array) -> Array:
        centred = features - self.mean
        centred -= (centred @ self.directions.T * self.removed) @ self.directions
        return centred


@cache
def finder() -> Finder:
    arrays = load_file(PATH)
    return Finder(arrays["descent"], arrays["templates"])


@cache
def variation() -> Variation:
    arrays = load_file(PATH)
    directions = arrays["directions"].astype(SINGLE) * arrays["steps"][:, None]
    return Variation(arrays["mean"], directions, arrays["removed"])
