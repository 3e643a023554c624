"""`fit` on folders of 10,000 and 100,000 small PNG files: time and memory against their number.

Usage: python -m benchmarks.many_files FOLDER   (the files are generated there once)
"""

import sys
from contextlib import chdir
from pathlib import Path

from benchmarks.data import fei_like
from benchmarks.files import folder_of
from benchmarks.worker import run_command


def main():
    root = Path(sys.argv[1])
    root.mkdir(parents=True, exist_ok=True)
    print("| Images of 16x16 | Seconds | Peak MB |\n| --- | --- | --- |")
    for count in (10, 10_000, 100_000):
        with chdir(root):
            folder = folder_of(fei_like(count, 16, 16), ".png").resolve()
        fit = ["fit", folder, "-o", root / "model", "--force", "--ranks", 4, 4]
        seconds, peak, _ = min((run_command(*fit) for _ in range(2)), key=lambda run: run[0])
        print(f"| {count:,} | {seconds:.2f} | {peak / 1e6:.0f} |")


if __name__ == "__main__":
    main()
