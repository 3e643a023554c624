"""The codec on unaligned photographs beside AVIF, and with a pointwise bound beside SZ3.

Usage: python -m benchmarks.codec_targets. It needs MULTILINEAR_DATA.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import chdir

import numpy as np
from PIL import Image
from pysz import sz, szConfig, szErrorBoundMode
from sklearn.datasets import load_sample_images

import multilinear as ml
from benchmarks.compression import FORMATS, pillow
from benchmarks.data import indian_pines
from benchmarks.portraits import yale


def photographs(count):
    """Crops of scikit-learn's two photographs, enlarged to 640 by 480."""
    rng, whole = np.random.default_rng(0), list(map(Image.fromarray, load_sample_images().images))
    corners = rng.uniform(0, [320, 187], (count, 2))
    boxes = [(left, top, left + 320, top + 240) for left, top in corners]
    return np.stack(
        [whole[i % 2].resize((640, 480), Image.LANCZOS, box) for i, box in enumerate(boxes)]
    )


def timed(job):
    start = time.perf_counter()
    return job(), time.perf_counter() - start


def command_seconds(*words):
    line = [sys.executable, "-m", "multilinear", *map(str, words), "--force"]
    return timed(lambda: subprocess.run(line, check=True, capture_output=True))[1]


def ours(x, name, value):
    """Bytes, and the cells for the seconds of the library and of the command."""
    report, encoding = timed(lambda: ml.compress(x, "a.mlz", **{name: value}))
    decoding = timed(lambda: ml.decompress("a.mlz"))[1]
    np.save("x.npy", x)
    option = "--" + name.replace("_", "-")
    both = (
        command_seconds("compress", "x.npy", "-o", "a.mlz", option, value),
        command_seconds("decompress", "a.mlz", "-o", "y.npy"),
    )
    return f"{report.bytes:,} | {encoding:.2f} / {decoding:.2f} | {both[0]:.2f} / {both[1]:.2f}"


def main():
    print("| Data | Peer | Its bytes | Its seconds | Our bytes | Library | Command |")
    print("| --- " * 7 + "|")
    FORMATS["AVIF"][0]["subsampling"] = "4:4:4"
    for title, x in {
        "70 photographs": photographs(70),
        "70 portraits": yale((640, 480))[0][:140:2],
    }.items():
        steps = pillow("AVIF", x, 50)
        (size, encoding), (restored, decoding) = timed(steps.__next__), timed(steps.__next__)
        rmse = float(np.sqrt(np.mean(np.square(x - restored.astype(np.float32)), dtype=float)))
        cells = f"{size:,} | {encoding:.2f} / {decoding:.2f} | {ours(x, 'rmse', rmse)}"
        print(f"| {title} | AVIF | {cells} |")
    x, config = np.ascontiguousarray(indian_pines(), np.float32), szConfig()
    for bound in (20, 100, 400):
        config.errorBoundMode, config.absErrorBound = szErrorBoundMode.ABS, bound
        (content, _), encoding = timed(lambda: sz.compress(x, config))
        decoding = timed(lambda content=content: sz.decompress(content, np.float32, x.shape))[1]
        cells = (
            f"{len(content):,} | {encoding:.2f} / {decoding:.2f} | {ours(x, 'abs_error', bound)}"
        )
        print(f"| Indian Pines within {bound} | SZ3 | {cells} |")
    ml.compress(photographs(280), "a.mlz")
    one, every = (timed(lambda only=only: ml.decompress("a.mlz", only))[1] for only in (150, None))
    print(f"One image of 280 takes {one:.2f} s, and all take {every:.2f} s.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        main()
