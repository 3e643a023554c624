"""What `explore` finds of faults planted in real faces, and its cost against the number of images.

Usage: python -m benchmarks.explore FOLDER   (it keeps the generated files; needs MULTILINEAR_DATA)
"""

import io
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
from PIL import Image

import multilinear as ml
from benchmarks import splits
from benchmarks.files import folder_of
from benchmarks.worker import run_command

TRIALS, QUALITIES = 20, (30, 60, 90)


def recompressed(image, quality):
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def trial(x, y, seed, out):
    """The shares of three copies, a turned image and a misfiled one found, and the other alarms."""
    rng, count = np.random.default_rng(seed), len(x)
    *copied, turned, misfiled = rng.permutation(count)[: len(QUALITIES) + 2]
    x, y = np.vstack([x, [*map(recompressed, x[copied], QUALITIES)]]), np.append(y, y[copied])
    x[turned], y[misfiled] = x[turned, ::-1, ::-1], rng.choice(y[y != y[misfiled]])
    report = ml.explore(x, out, y=y)
    sets = [{*map(int, names)} for names in report["duplicates"]]
    copies = [any({row, count + n} <= rows for rows in sets) for n, row in enumerate(copied)]
    is_odd = str(turned) in report["outliers"]
    is_doubted = str(misfiled) in [row["name"] for row in report["wrong_labels"]]
    other_sets = sum(max(rows) < count for rows in sets)
    others = other_sets, len(report["outliers"]) - is_odd, len(report["wrong_labels"]) - is_doubted
    return 100 * np.mean(copies), 100 * is_odd, 100 * is_doubted, *others


def crops(faces, count):
    """Random parts of the faces at 32 by 32. The last hundred are JPEG copies of the first."""
    rng, pictures = np.random.default_rng(0), [*map(Image.fromarray, faces)]

    def crop(picture):
        left, top = rng.uniform(0, 1, 2) * (np.array(picture.size) - (side := rng.uniform(40, 90)))
        return np.asarray(picture.resize((32, 32), box=(left, top, left + side, top + side)))

    x = [crop(pictures[index // 10 % len(pictures)]) for index in range(count - 100)]
    return np.stack(x + [recompressed(image, 75) for image in x[:100]])


def main():
    (root := Path(sys.argv[1]).resolve()).mkdir(parents=True, exist_ok=True)
    print("| Data | Copies | Upside down | Misfiled | Other sets | Other outliers | Other labels |")
    for name, (x, y, _) in {"ORL": splits.orl(), "Yale B": splits.yale_b()}.items():
        means = np.mean([trial(x, y, seed, root / "out") for seed in range(TRIALS)], axis=0)
        print(f"| {name} |", *(f"{mean:.1f} |" for mean in means), flush=True)
    print("| Images of 32x32 | Seconds | Peak MB | Copies found, of 100 |")
    for count in (10_000, 30_000, 100_000):
        with chdir(root):
            folder = folder_of(crops(splits.orl()[0], count), ".png").resolve()
        seconds, peak, report = run_command("explore", folder, "-o", root / "out", "--force")
        late = f"p{(count - 100) // 10:05}"
        found = sum(min(names) < "p00010" and max(names) > late for names in report["duplicates"])
        print(f"| {count:,} | {seconds:.1f} | {peak / 1e6:.0f} | {found} |", flush=True)


if __name__ == "__main__":
    main()
