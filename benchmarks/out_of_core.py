"""CSA and PCA on an 8 GB file of portraits under a budget of 500 MB, beside the array in memory.

The same bytes are read as large images and as small ones. It needs 9 GB of disk and 18 GB of
memory, for the page cache and the copy in memory. Needs MULTILINEAR_DATA, and runs on Linux.

Usage: python -m benchmarks.out_of_core FOLDER [WORD ...]   (the file is generated there once)
"""

import os
import sys
from pathlib import Path

import numpy as np

import multilinear as ml
from benchmarks.portraits import portraits
from benchmarks.worker import best_time, run_command

SHAPE, BUDGET = (26_000, 480, 640), "500MB"
JOBS = {
    "csa": (ml.CSA, []),
    "pca 50": (lambda **options: ml.PCA(50, **options), ["--method", "pca", "--components", 50]),
}


def declare(path, shape):
    """Rewrite the file's header, so that its first bytes are an array of `shape`."""
    with open(path, "r+b") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        assert file.tell() == 128


def compare(path, name, shape):
    (estimator, options), model = JOBS[name], path.with_name("model")
    fit = ["fit", path, "-o", model, "--force", "--memory", BUDGET, *options]
    declare(path, shape)
    from_disk, peak, report = run_command(*fit)
    mapped = np.load(path, mmap_mode="r")
    tenth = best_time(lambda: estimator(memory=BUDGET).fit(mapped[: len(mapped) // 10]), 1)[0]
    held = np.load(path)
    in_memory, fitted = best_time(lambda: estimator().fit(held), 1)
    print(
        f"| {name} | {'x'.join(map(str, shape))} | {report['passes']} | {peak / 1e6:.0f} | "
        f"{from_disk:.1f} | {from_disk / in_memory:.2f} | {from_disk / tenth:.1f} | "
        f"{report['relative_error'] / fitted.relative_error_:.6f} |",
        flush=True,
    )


def main():
    path = Path(sys.argv[1], "large.npy")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        portraits(SHAPE[0], out=np.lib.format.open_memmap(path, "w+", np.uint8, SHAPE))
        # Written through a map it is cached in small pages, unlike a file that was saved or read.
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    print(
        "| Fit | Shape | Passes | Peak MB | Seconds | Over in memory | Over a tenth of the samples "
        "| Error over in memory |\n" + "| --- " * 8 + "|"
    )
    for name in JOBS:
        for rows in (480, 120):
            shape = (SHAPE[0] * SHAPE[1] // rows, rows, SHAPE[2])
            if all(word in f"{name} {shape}" for word in sys.argv[2:]):
                compare(path, name, shape)


if __name__ == "__main__":
    main()
