"""Rebuild the package's prior from the ORL faces. It takes about four minutes."""

import sys

import numpy as np
from safetensors.numpy import save

import multilinear as ml
from multilinear.faces.prior import PATH
from prior.finder import framed_heads, learn_finder
from prior.studio import PIXELS, clutter
from prior.variation import learn_variation

CREDIT = "Learnt from the ORL faces: Olivetti Research Laboratory; Samaria and Harter, 1994."


def main(folder):
    images, rng = ml.load_images(folder), np.random.default_rng(0)
    heads = framed_heads(images.to_array(), np.unique(images.labels, return_inverse=True)[1], rng)
    heads += [head.mirrored() for head in heads]
    backgrounds = [clutter(rng, PIXELS) for _ in range(200)]
    finder = learn_finder(heads, backgrounds, rng)
    arrays = vars(finder) | learn_variation(heads, finder, backgrounds, rng)
    packed = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    PATH.write_bytes(save(packed, {"credit": CREDIT}))


if __name__ == "__main__":
    main(*sys.argv[1:])
