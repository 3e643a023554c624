"""The codec on unaligned photographs beside AVIF, and with a pointwise bound beside SZ3.

Usage: python -m benchmarks.codec_targets [WORD], for the rows whose titles have that word.
It needs MULTILINEAR_DATA.
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import multilinear as ml
from benchmarks import codec_peers as peers
from benchmarks.data import indian_pines
from benchmarks.photographs import crops, timed
from benchmarks.portraits import portraits, tinted


def colour_portraits():
    rng = np.random.default_rng(0)
    return np.stack([tinted(image, rng) for image in portraits(70)])


def pines():
    return indian_pines().astype(np.float32)


ROWS = {
    "70 photographs": (partial(crops, 70), "AVIF", 50),
    "70 grey portraits": (partial(portraits, 70), "AVIF", 50),
    "70 tinted portraits": (colour_portraits, "AVIF", 50),
    **{f"Indian Pines within {bound}": (pines, "SZ3", bound) for bound in (20, 100, 400)},
}


def seconds_of(*commands):
    """Each is run once, since loading it is a part of what is measured."""
    found = []
    for words in commands:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", *map(str, words)], check=True, capture_output=True)
        found.append(time.perf_counter() - start)
    return found


def row(title, codec, size, *seconds):
    print(
        f"| {title} | {codec} | {size:,} | "
        + "{:.2f} / {:.2f} | {:.2f} / {:.2f} |".format(*seconds),
        flush=True,
    )


def compare(title, x, peer, setting, folder):
    source, packed, out = folder / "x.npy", folder / "packed", folder / "y.npy"
    np.save(source, x)
    encoding, files = timed(lambda: peers.encode(peer, x, setting))
    decoding, restored = timed(lambda: peers.decode(peer, files, x.shape))
    commands = seconds_of(
        (peers.__name__, "encode", peer, setting, source, packed),
        (peers.__name__, "decode", peer, setting, packed, out),
    )
    row(title, peer, sum(map(len, files)), encoding, decoding, *commands)
    name, value = "abs_error", setting
    if peer != "SZ3":
        errors = np.square(x - restored.astype(np.float32))
        name, value = "rmse", float(np.sqrt(errors.mean(dtype=float)))
    encoding, report = timed(lambda: ml.compress(x, packed, **{name: value}))
    decoding = timed(lambda: ml.decompress(packed))[0]
    option = "--" + name.replace("_", "-")
    commands = seconds_of(
        ("multilinear", "compress", source, "-o", packed, option, value, "--force"),
        ("multilinear", "decompress", packed, "-o", out, "--force"),
    )
    row(title, "multilinear", report.bytes, encoding, decoding, *commands)


def slices(title, x, target, path, cuts):
    ml.compress(x, path, **target)
    times = {only: timed(partial(ml.decompress, path, only))[0] for only in (":", *cuts)}
    print(f"{title}: " + ", ".join(f"`{only}` {s * 1e3:.0f} ms" for only, s in times.items()))


def main(word=""):
    print("| Data | Codec | Bytes | Library | Command |\n" + "| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # The loops are compiled, or loaded, before any clock starts.
        for x, target in ((crops(3), {}), (pines(), {"abs_error": 400})):
            ml.compress(x, folder / "packed", **target)
        for title, (load, peer, setting) in ROWS.items():
            if word in title:
                compare(title, load(), peer, setting, folder)
        if word in "slices":
            cuts = "50", ":,50", ":,:,50"
            slices("280 photographs", crops(280), {}, folder / "packed", cuts)
            slices("Indian Pines within 100", pines(), {"abs_error": 100}, folder / "packed", cuts)


if __name__ == "__main__":
    main(*sys.argv[1:])
