"""File size against quality, beside JPEG, WebP, AVIF and SZ3. Needs MULTILINEAR_DATA.

Usage: python -m benchmarks.compression [PLOT.png]
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import load_sample_images

import multilinear as ml
from benchmarks import codec_peers
from benchmarks.data import indian_pines, research
from multilinear.plot import LINES

DECIBELS = (28, 32, 35, 40, 45, 48)
#: Qualities that span those decibels.
QUALITIES = {
    "JPEG": (3, 8, 20, 45, 70, 85, 93, 98, 100),
    "WEBP": (0, 8, 25, 50, 75, 88, 95, 100),
    "AVIF": (8, 22, 36, 50, 64, 78, 90, 98),
}


def photographs():
    """Shrunk, so that the JPEG grid that they were shipped in leaves no trace."""
    return np.stack(
        [Image.fromarray(image).resize((480, 320)) for image in load_sample_images().images]
    )


SETS = {
    "ORL": lambda: research("orl").reshape(40, 10, 112, 92),
    "Yale B": lambda: research("yaleb", exclude="*Ambient*").reshape(10, 64, 192, 168),
    "Photographs": photographs,
    "Indian Pines": indian_pines,
}


def ours(x, decibels):
    with tempfile.TemporaryDirectory() as folder:
        ml.compress(x, path := Path(folder, "archive"), decibels)
        yield path.stat().st_size
        yield ml.decompress(path)


def peer(name, x, setting):
    files = codec_peers.encode(name, x, setting, full_colour=setting > 75, in_decibels=True)
    yield sum(map(len, files))
    restored = codec_peers.decode(name, files, x.shape)
    yield np.rint(restored).clip(0, 255) if restored.dtype != x.dtype == np.uint8 else restored


def measure(codec, x, setting):
    """PSNR, bytes, and the seconds to encode and to decode."""
    steps, start = codec(x, setting), time.perf_counter()
    size, encoded = next(steps), time.perf_counter()
    restored, decoded = next(steps), time.perf_counter()
    full_range = 255 if x.dtype == np.uint8 else np.ptp(x)
    psnr = 10 * np.log10(
        full_range**2 / np.mean((x.astype(np.float32) - restored) ** 2, dtype=float)
    )
    return psnr, size, encoded - start, decoded - encoded


def at(curve, decibels, column):
    """A column of a codec's measurements, interpolated in logs; None outside them."""
    if not curve[0, 0] - 0.2 <= decibels <= curve[-1, 0]:
        return None
    return np.exp(np.interp(decibels, curve[:, 0], np.log(curve[:, column])))


def main():
    figure = Figure(figsize=(10, 7.5), layout="constrained")
    print(
        "| Data | Codec | "
        + " | ".join(f"{d} dB" for d in DECIBELS)
        + " | Encode / decode at 35 dB |"
    )
    print("| --- " * (len(DECIBELS) + 3) + "|")
    # The loops are compiled, or loaded, before any clock starts.
    for load in (SETS["ORL"], indian_pines):
        list(ours(load(), 35))
    for place, (title, load) in enumerate(SETS.items(), 1):
        x, axes = load(), figure.add_subplot(2, 2, place)
        codecs = {"multilinear": (ours, DECIBELS), "SZ3": (partial(peer, "SZ3"), range(20, 53, 4))}
        if x.dtype == np.uint8:
            codecs |= {name: (partial(peer, name), QUALITIES[name]) for name in QUALITIES}
        for (name, (codec, settings)), style in zip(codecs.items(), LINES, strict=False):
            curve = np.array(sorted(measure(codec, x, setting) for setting in settings))
            sizes = [f"{size / 1e3:,.0f}" if (size := at(curve, d, 1)) else "-" for d in DECIBELS]
            times = f"{at(curve, 35, 2):.2f} / {at(curve, 35, 3):.2f} s"
            print(f"| {title} | {name} | {' | '.join(sizes)} | {times} |", flush=True)
            axes.semilogy(curve[:, 0], curve[:, 1] / 1e3, label=name, **style)
        axes.set(title=title, xlabel="PSNR (dB)", ylabel="Size (kB)", xlim=(28, 48))
        axes.grid(alpha=0.3, which="both")
        axes.legend()
    if sys.argv[1:]:
        figure.savefig(sys.argv[1], dpi=90)


if __name__ == "__main__":
    main()
