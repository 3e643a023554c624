"""CSA and whole commands on real photographs, beside the peers and an earlier version.

Each contender runs in its own process. Needs MULTILINEAR_DATA, and 18 GB for pyttb.
"""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import csa, portraits, splits, worker
from benchmarks.case import OURS

EARLIER, PEERS = "earlier", ("pyttb", "TensorLy")
#: A first run pays for touching gigabytes of fresh memory.
PEER_RUNS = 2
FITS = [
    ("portraits", {"ranks": (20, 20)}),
    ("portraits", {"ranks": (100, 100)}),
    ("portraits", {}),
    ("portraits", {"max_error": 0.02}),
    ("crops", {}),
    ("crops", {"max_error": 0.02}),
    ("yale", {}),
    ("yale-b", {}),
]
#: The number of JPEGs that each is given.
COMMANDS = {"fit": "1400", "study": "280", "evaluate": "1400"}


def crops(count=280):
    """Random parts of scikit-learn's two colour photographs, enlarged to 640 by 480."""
    from sklearn.datasets import load_sample_images

    pictures, rng = [*map(Image.fromarray, load_sample_images().images)], np.random.default_rng(0)

    def crop(picture):
        width = rng.uniform(250, 560)
        left, top = rng.uniform(0, picture.width - width), rng.uniform(0, 427 - 0.75 * width)
        box = (left, top, left + width, top + 0.75 * width)
        return picture.resize((640, 480), Image.LANCZOS, box)

    return np.stack([crop(pictures[index % 2]) for index in range(count)])


DATA = {
    "portraits": portraits.portraits,
    "crops": crops,
    "yale": lambda: portraits.yale()[0],
    "yale-b": lambda: splits.yale_b()[0],
}


def timed(job, least_runs=1):
    """The best of `least_runs`, of 3 if they are short or of 1 if very long, and the result."""
    seconds, result = worker.best_time(job, 1)
    if more := 2 if seconds < 3 else (least_runs - 1) * (seconds < 40):
        del result
        again, result = worker.best_time(job, more)
        seconds = min(seconds, again)
    return seconds, result


def projection(x, factors):
    """The operations that give the cores, without which no error is known."""
    (rows, rank), (_, across) = (factor.shape for factor in factors[:2])
    return 2 * x.size * rank * (1 + across / rows)


def one_fit(path, contender, options):
    x, ranks = np.load(path), options.get("ranks")
    if contender == "pyttb" and not ranks:
        peer = csa.by_error_case("", options.get("max_error", 0.05)).contenders["pyttb hosvd"]
        return {"seconds": timed(peer(x), PEER_RUNS)[0]}
    if contender in PEERS:
        fit = csa.pyttb(ranks) if contender == "pyttb" else csa.tensorly(ranks, "f4", n_iter_max=2)
        seconds, result = timed(partial(fit, x), PEER_RUNS)
        return {"seconds": seconds, "error": csa.measure(x, result)[0]}
    from multilinear import CSA

    seconds, fitted = timed(partial(CSA(**options).fit, x))
    factors = [np.eye(3) if factor is None else factor for factor in fitted.factors_]
    return {
        "seconds": seconds,
        "passes": fitted.n_passes_,
        "ranks": fitted.ranks_,
        "error": fitted.relative_error_,
        "compression": fitted.compression_ratio_,
        "operations": csa.floor(x, (factors,))[0] if ranks else projection(x, factors),
    }


def in_a_process(words, earlier=None):
    paths = [str(earlier)] * bool(earlier) + [os.environ.get("PYTHONPATH", ".")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    command = [sys.executable, *map(str, words)]
    subprocess.run(command, env=environment, check=True)


def all_fits(folder, contender, names):
    rate = worker.machine_rates()[0]
    # TensorLy has no search for ranks.
    rows = [row for row in FITS if contender != "TensorLy" or "ranks" in row[1]]
    rows = [row for row in rows if row[0] in names]
    for name, options in rows:
        found = one_fit(folder / f"{name}.npy", contender, options)
        if operations := found.pop("operations", None):
            found["of the limit"] = round(operations / rate / found["seconds"], 2)
        print(name, options, contender, found, flush=True)


def fits(folder, earlier, without, names):
    for name, make in DATA.items():
        if not (path := folder / f"{name}.npy").exists():
            np.save(path, make())
    for contender in (OURS, *[EARLIER] * bool(earlier), *PEERS):
        if contender not in without:
            words = ["-m", __spec__.name, folder, "--one", contender, "--data", *names]
            in_a_process(words, earlier if contender == EARLIER else None)


def commands(folder, earlier):
    import cv2

    if not (folder / "1400").exists():
        rng, people = np.random.default_rng(0), portraits.yale()[1]
        for index, image in enumerate(portraits.portraits()):
            picture = Image.fromarray(portraits.tinted(image, rng))
            for count in ["1400"] + ["280"] * (index < 280):
                person = folder / count / people[index % len(people)]
                person.mkdir(parents=True, exist_ok=True)
                picture.save(person / f"{index}.jpg", quality=90)
    files = [*map(str, (folder / "1400").rglob("*.jpg"))]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        decoding = timed(lambda: [*pool.map(lambda file: cv2.imread(file).shape, files)])[0]
    print(f"OpenCV decodes the 1,400 in {decoding:.2f} s")
    for command, count in COMMANDS.items():
        words = [command, folder / count, "-o", folder / command, "--force"]
        seconds, peak, report = worker.run_command(*words)
        print(
            command, f"{seconds:.1f} s, {peak / 1e6:.0f} MB", report.get("passes", ""), flush=True
        )
        if earlier:
            start = time.perf_counter()
            in_a_process(["-m", "multilinear", *words, "--json"], earlier)
            print(command, EARLIER, f"{time.perf_counter() - start:.1f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps 1 GB of data between runs")
    parser.add_argument("--earlier", type=Path, help="the src folder of another version")
    parser.add_argument("--commands", action="store_true", help="time commands instead of fits")
    parser.add_argument("--without", nargs="*", default=[], help="leave out these contenders")
    parser.add_argument("--data", nargs="*", default=[*DATA], choices=[*DATA])
    parser.add_argument("--one", help=argparse.SUPPRESS)
    given = parser.parse_args()
    given.folder.mkdir(exist_ok=True)
    if given.one:
        all_fits(given.folder, given.one, given.data)
    elif given.commands:
        commands(given.folder, given.earlier)
    else:
        fits(given.folder, given.earlier, given.without, given.data)


if __name__ == "__main__":
    main()
