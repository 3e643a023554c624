"""The CSA paper's largest fits, as whole commands, on generated files laid out as FEI's are.

200 people x 14 views of 640x480 in colour: 2.6 GB once decoded. Runs on Linux.

Usage: python -m benchmarks.paper_size FOLDER   (the files are generated there once)
"""

import sys
import tempfile
from pathlib import Path

from PIL import Image

import multilinear as ml
from benchmarks.worker import run_command


def generate(folder):
    folder.mkdir(parents=True)
    for batch in range(10):
        faces = ml.make_faces(20, poses=7, lights=2, size=(640, 480), colour=True, seed=batch)
        for index, image in enumerate(faces.images, 280 * batch):
            Image.fromarray(image).save(folder / f"{index // 14 + 1}-{index % 14 + 1:02}.jpg")


def main():
    folder = Path(sys.argv[1])
    if not folder.exists():
        generate(folder)
    print("| Ranks | Rule | Sweeps | Seconds | Peak MB |\n| --- | --- | --- | --- | --- |")
    source = [folder, "--pattern", "{person}-{view}.jpg", "--group-by", "person"]
    for rank in ("20", "100", "200"):
        for rule, extra in {
            "default": [],
            "published": ["--init", "identity", "--stop", "similarity"],
        }.items():
            with tempfile.TemporaryDirectory() as scratch:
                fit = ["fit", *source, "-o", Path(scratch, "m"), "--ranks", rank, rank, "2", "all"]
                seconds, peak, report = run_command(*fit, *extra)
            print(
                f"| {rank} {rank} 2 all | {rule} | {report['iterations']} | {seconds:.0f} | "
                f"{peak / 1e6:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
