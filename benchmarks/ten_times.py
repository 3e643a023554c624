"""PCA and LDA on Yale B and on ten times as many images, and their memory under a small budget.

The larger collection is Yale B over and over, moved by up to 6 pixels. Needs MULTILINEAR_DATA.

Usage: python -m benchmarks.ten_times FOLDER
"""

import sys
from pathlib import Path

import numpy as np

import multilinear as ml
from benchmarks import splits
from benchmarks.worker import best_time, run_command

BUDGET = "100MB"
METHODS = {"pca": (ml.PCA(50), ["--components", 50]), "lda": (ml.LDA(), [])}


def main():
    folder, (images, people, *_) = Path(sys.argv[1]), splits.yale_b()
    rng, count = np.random.default_rng(0), len(images)
    x = np.stack([np.roll(image, rng.integers(-6, 7, 2), (0, 1)) for image in [*images] * 10])
    y = np.resize(np.unique(people, return_inverse=True)[1], len(x))
    folder.mkdir(exist_ok=True)
    for name, array in {"few": x[:20, :8, :8], "x": x, "few-y": y[:20] + np.arange(20) % 2}.items():
        np.save(folder / f"{name}.npy", array)
    np.save(folder / "x-y.npy", y)
    print("| Method | Seconds | With ten times | From a file | Passes | MB more than for 20 |")
    for name, (estimator, options) in METHODS.items():
        once, tenfold = (
            best_time(lambda n=n, fit=estimator.fit: fit(x[:n], y[:n]), runs)[0]
            for n, runs in ((count, 3), (len(x), 1))
        )

        def command(data, *options, name=name):
            labels = ["--labels", folder / f"{data}-y.npy"] * (name == "lda")
            words = ["--method", name, "--memory", BUDGET, "--force", *labels, *options]
            return run_command("fit", folder / f"{data}.npy", "-o", folder / "model", *words)

        seconds, peak, report = command("x", *options)
        grown = (peak - command("few")[1]) / 1e6
        figures = f"{once:.2f} | {tenfold:.1f} | {seconds:.1f} | {report['passes']} | {grown:.0f}"
        print(f"| {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
