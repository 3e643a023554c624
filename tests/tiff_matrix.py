"""Write TIFFs in every combination of layouts, and count how many are read as they were written.

Usage: python tests/tiff_matrix.py   (the tests take a seeded share of the combinations)
"""

import tempfile
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import tifffile

import multilinear as ml

NUMBERS = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8"]
COMPRESSIONS = [None, "zlib", "lzw", "packbits", "zstd", "lzma", "zlib with a predictor"]
COMBINATIONS = list(product("<>", NUMBERS, COMPRESSIONS, [1, 2, 3, 4, 5], *[[False, True]] * 2))


def written(path, seed, order, number, compression, bands, planar, tiled):
    """The pixels, as (rows, columns[, bands]), and as the file lays them out."""
    rng, dtype = np.random.default_rng(seed), np.dtype(number)
    shape = (21, 35, bands)
    if dtype.kind in "iu":
        # Half of the 64-bit files have values that no float holds.
        most = min(np.iinfo(dtype).max, 2**52 if rng.integers(2) else 2**64)
        pixels = rng.integers(-most if dtype.kind == "i" else 0, most, shape, dtype, endpoint=True)
    else:
        pixels = (1000 * rng.normal(size=shape)).astype(dtype)
    pixels = pixels if bands > 1 else pixels[..., 0]
    stored = np.moveaxis(pixels, -1, 0) if planar and bands > 1 else pixels
    is_colour = bands in (3, 4)
    tifffile.imwrite(
        path,
        stored,
        byteorder=order,
        compression=compression and compression.split()[0],
        predictor=" " in (compression or "") and number not in ("c8", "u8", "i8"),
        photometric="rgb" if is_colour else "minisblack",
        extrasamples=["unspecified"] * (bands - (3 if is_colour else 1)) or None,
        planarconfig=("separate" if planar else "contig") if bands > 1 else None,
        tile=(16, 16) if tiled else None,
        rowsperstrip=None if tiled else 8,
    )
    return pixels, stored


def outcomes(folder, seeds):
    """Counts by reader and by outcome: right, refused with the true cause, or what went wrong."""
    counts, path = Counter(), Path(folder, "a.tif")
    for seed in seeds:
        pixels, stored = written(path, seed, *(case := COMBINATIONS[seed]))
        cause = "complex" if case[1] == "c8" else "64-bit" if case[1] in ("u8", "i8") else None
        readers = {
            "load_images": (lambda: ml.load_images(path).to_array()[0], pixels),
            "load_array": (lambda: np.array(ml.load_array(path).data), stored),
        }
        for name, (read, expected) in readers.items():
            try:
                # Python compares integers with floats exactly, and NumPy does not.
                outcome = "right" if read().tolist() == expected.tolist() else f"different {case}"
            except ml.MultilinearError as error:
                outcome = f"refused as {cause}" if cause and cause in str(error) else str(error)
            counts[name, outcome] += 1
    return counts


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for key, count in sorted(outcomes(scratch, range(len(COMBINATIONS))).items()):
            print(*key, count, sep=" | ")
