"""`fit` on a 2 GB NetCDF variable and on a ten-minute video, under a budget of 300 MB.

It needs 7 GB of disk, most of it temporary.

Usage: python -m benchmarks.large_inputs FOLDER   (the files are generated there once)
"""

import sys
from pathlib import Path

import av
import netCDF4
import numpy as np

import multilinear as ml
from benchmarks.data import fei_like
from benchmarks.worker import run_command

STEPS, FRAMES, RATE = 3300, 15_000, 25


def write_netcdf(path):
    """Scaled 16-bit codes, one chunk for each time step, as climate data usually is."""
    fields = fei_like(100).astype("i2")
    with netCDF4.Dataset(path, "w") as file:
        axes = list(map(file.createDimension, ("time", "y", "x"), (None, *fields.shape[1:])))
        variable = file.createVariable("t", "i2", axes, fill_value=-32768)
        for step in range(STEPS):
            variable[step] = fields[step % 100] + step // 100
        variable.setncatts({"scale_factor": np.float32(0.1), "add_offset": np.float32(273.15)})


def write_video(path):
    faces = ml.make_faces(people=10, size=(320, 240), colour=True).images
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", RATE, {"preset": "veryfast"})
        stream.codec_context.width, stream.codec_context.height = 320, 240
        for index in range(FRAMES):
            frame = np.roll(faces[index // 50 % len(faces)], index % 50 - 25, axis=1)
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        file.mux(stream.encode())


def main():
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    print("| File | Its MB | Samples | Passes | Seconds | Peak MB |\n" + "| --- " * 6 + "|")
    for name, write in {"field.nc": write_netcdf, "film.mp4": write_video}.items():
        if not (path := folder / name).exists():
            write(path)
        fit = ["fit", path, "-o", folder / "model", "--force", "--memory", "300MB"]
        seconds, peak, report = run_command(*fit)
        shape = "x".join(map(str, [report["n_samples"], *report["sample_shape"]]))
        print(
            f"| {name} | {path.stat().st_size / 1e6:,.0f} | {shape} | {report['passes']} | "
            f"{seconds:.0f} | {peak / 1e6:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
