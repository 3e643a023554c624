"""CSA and PCA on an 8 GB file of portraits, under a budget of 500 MB.

The same bytes are read as large images and as small ones. It needs MULTILINEAR_DATA and 10 GB of
disk. Runs on Linux.

Usage: python -m benchmarks.out_of_core FOLDER [WORD ...]   (the file is generated there once)
"""

import os
import sys
from pathlib import Path

import numpy as np

from benchmarks.portraits import portraits
from benchmarks.worker import run_command

SHAPE, BUDGET = (26_000, 480, 640), "500MB"
JOBS = {"csa": [], "pca 50": ["--method", "pca", "--components", 50]}


def declare(path, shape):
    """Rewrite the file's header, so that its first bytes are an array of `shape`."""
    with open(path, "r+b") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        assert file.tell() == 128


def measure(path, name, shape):
    fit = ["fit", path, "-o", path.with_name("model"), "--force", "--memory", BUDGET, *JOBS[name]]
    declare(path, shape)
    seconds, peak, report = run_command(*fit)
    figures = (
        f"{report['passes']} | {peak / 1e6:.0f} | {seconds:.1f} | {report['relative_error']:.6f}"
    )
    print(f"| {name} | {'x'.join(map(str, shape))} | {figures} |", flush=True)


def main():
    path = Path(sys.argv[1], "large.npy")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        portraits(SHAPE[0], out=np.lib.format.open_memmap(path, "w+", np.uint8, SHAPE))
        # Written through a map it is cached in small pages, unlike a file that was saved or read.
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    print("| Fit | Shape | Passes | Peak MB | Seconds | Error |\n" + "| --- " * 6 + "|")
    for name in JOBS:
        for rows in (480, 120):
            shape = (SHAPE[0] * SHAPE[1] // rows, rows, SHAPE[2])
            if all(word in f"{name} {shape}" for word in sys.argv[2:]):
                measure(path, name, shape)


if __name__ == "__main__":
    main()
