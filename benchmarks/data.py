"""The arrays that the benchmarks run on."""

import os
from pathlib import Path

import numpy as np

import multilinear as ml

#: The eigenvalues of the FEI faces' row covariance, over the first, by position.
FEI_SPECTRUM = {1: 1, 2: 2.3e-2, 5: 8e-3, 10: 1.1e-3, 20: 2.5e-4, 50: 3.4e-5, 100: 6.1e-6}
FEI_SPECTRUM |= {200: 1e-6, 400: 8e-8, 640: 1e-8}


def fei_like(count, height=480, width=640, out=None):
    """8-bit random images whose rows and columns have the FEI faces' spectrum."""
    rng = np.random.default_rng(0)

    def colouring(length):
        positions, values = np.log([*FEI_SPECTRUM]), np.log([*FEI_SPECTRUM.values()])
        variances = np.exp(np.interp(np.log(np.arange(2, length + 1)), positions, values))
        waves = np.cos(np.pi * np.outer(np.arange(length) + 0.5, np.arange(1, length)) / length)
        return (waves * np.sqrt(2 * variances)).astype(np.float32), variances.sum()

    (rows, spread), (columns, _) = colouring(height), colouring(width)
    images = np.empty((count, height, width), np.uint8) if out is None else out
    for image in images:
        field = rows @ rng.standard_normal((height - 1, width - 1), np.float32) @ columns.T
        image[...] = np.rint(128 + 128 * field / np.sqrt(spread)).clip(0, 255)
    return images


def research(name, **options):
    folder = os.environ.get("MULTILINEAR_DATA")
    return ml.load_images(Path(folder, name), **options).to_array() if folder else None


def tiles():
    faces = ml.make_faces(people=33, size=(256, 256)).images
    return faces.reshape(-1, 32, 8, 32, 8).swapaxes(2, 3).reshape(-1, 8, 8)[:300_000]


def order_five():
    """Per person: rows, columns, colour, poses and lights."""
    faces = ml.make_faces(60, poses=7, lights=5, size=(40, 48), colour=True).images
    return np.ascontiguousarray(faces.reshape(60, 7, 5, 48, 40, 3).transpose(0, 3, 4, 5, 1, 2))


def indian_pines():
    from tensorly.datasets import load_indian_pines

    return np.ascontiguousarray(load_indian_pines().tensor)


def photograph():
    from sklearn.datasets import load_sample_image

    return load_sample_image("china.jpg").reshape(427, -1)


def classes(x, count=20, strength=4):
    """`x` as `count` equal classes, in order, each with its mean moved a little."""
    shifts = np.random.default_rng(0).integers(0, strength, (count, *x.shape[1:]), dtype=np.uint8)
    return np.minimum(x, 256 - strength) + shifts.repeat(len(x) // count, axis=0)


#: Each returns None where its files are absent.
DATA = {
    "orl": lambda: research("orl"),
    "yaleb": lambda: research("yaleb", exclude="*Ambient*"),
    "yale-vga": lambda: research("yale", size=(640, 480), exclude="*.normal"),
    "fei-280": lambda: fei_like(280),
    "fei-1400": lambda: fei_like(1400),
    "colour": lambda: ml.make_faces(people=40, size=(240, 320), colour=True).images,
    "colour-vga": lambda: ml.make_faces(28, poses=5, lights=2, size=(640, 480), colour=True).images,
    "tiles": tiles,
    "order-5": order_five,
    "huge": lambda: fei_like(1, 3000, 4000),
    "huge-matrix": lambda: fei_like(1, 3000, 4000)[0],
    "wide-float": lambda: fei_like(300, 240, 320) / 255,
    "digits": lambda: classes(fei_like(10_000, 16, 16), strength=16),
    "crowd": lambda: ml.make_faces(1000, poses=5, lights=1, size=(92, 112)).images,
    "pines": indian_pines,
    "photograph": photograph,
    "tall": lambda: classes(fei_like(100_000, 16, 16)),
    "tall-float": lambda: classes(fei_like(100_000, 16, 16)) / 255,
    "wide": lambda: fei_like(300, 240, 320),
    "wide-classes": lambda: ml.make_faces(30, poses=5, lights=2, size=(240, 320)).images,
    "square": lambda: fei_like(8000, 80, 100),
    "small": lambda: ml.make_faces(10, size=(24, 32)).images,
    "small-classes": lambda: ml.make_faces(9, poses=5, lights=2, size=(24, 32)).images,
    "tiny": lambda: ml.make_faces(people=20, poses=1, lights=1, size=(24, 32)).images,
}
