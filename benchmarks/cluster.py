"""CSA on a local Dask cluster: one worker against two, and against plain `dask.array`.

Usage: python -m benchmarks.cluster
"""

import os
import signal
import tempfile
import threading
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import multilinear as ml
from benchmarks.csa import measure
from benchmarks.data import fei_like
from benchmarks.worker import best_time

COUNT, COPIES, CHUNK = 1400, 4, 200


def plain_sweeps(x, rank, sweeps):
    """The same sweeps as one would write them in `dask.array`, in float32."""
    x = x.astype(np.float32)

    def leading(gram):
        return np.linalg.eigh(gram.compute().astype(float))[1][:, : -rank - 1 : -1].astype("f4")

    def gram_of(stack, axis):
        # Per chunk, as `tensordot` and `einsum` over two axes are several times slower.
        def gram(block):
            rows = np.moveaxis(block, axis, -1).reshape(-1, block.shape[axis])
            return (rows.T @ rows)[None]

        side = (stack.shape[axis],)
        return stack.map_blocks(
            gram, chunks=((1,) * stack.numblocks[0], side, side), dtype="f4"
        ).sum(0)

    columns = leading(gram_of(x[:48], 2))
    for _ in range(sweeps):
        rows = leading(gram_of(x @ columns, 1))
        columns = leading(gram_of(rows.T @ x, 2))
    return [rows, columns], sweeps


def read(path, block_id=None):
    start = block_id[0] * CHUNK % COUNT
    return np.array(np.load(path, mmap_mode="r")[start : start + CHUNK])


def run(workers, path):
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=workers, silence_logs=50, **options) as cluster,
        Client(cluster) as client,
    ):
        sample = np.load(path, mmap_mode="r")
        chunks = ((CHUNK,) * (COPIES * COUNT // CHUNK), *((n,) for n in sample.shape[1:]))
        x = da.map_blocks(read, str(path), chunks=chunks, meta=np.empty((0, 0, 0), "u1")).persist()
        for rank in (20, 100):
            seconds, csa = best_time(lambda rank=rank: ml.CSA((rank, rank)).fit(x), 4)
            plain, result = best_time(lambda rank=rank, csa=csa: plain_sweeps(x, rank, csa.n_iter_))
            ratio = measure(sample, (csa.factors_,))[0] / measure(sample, result)[0]
            times = f"{seconds:.2f} | {plain:.2f}"
            print(f"| {workers} | {rank} | {csa.n_iter_} | {times} | {ratio:.6f} |")
        if workers > 1:
            victim = next(iter(client.run(os.getpid).values()))
            threading.Timer(seconds / 3, os.kill, (victim, signal.SIGKILL)).start()
            survived = ml.CSA((rank, rank)).fit(x)
            gap = max(
                np.abs(a - b).max() for a, b in zip(survived.factors_, csa.factors_, strict=True)
            )
            was_killed = victim not in client.run(os.getpid).values()
            print(f"\nA worker was killed mid-fit: {was_killed}. The factors differ by {gap:g}.")


def main():
    print(f"{COPIES * COUNT} images of 640x480, held by one-thread workers in chunks of {CHUNK}\n")
    print(
        "| Workers | Rank | Sweeps | Seconds | Plain dask.array | Error over its |\n"
        + "| --- " * 6
        + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "x.npy"), fei_like(COUNT))
        for workers in (1, 2):
            run(workers, path)


if __name__ == "__main__":
    main()
