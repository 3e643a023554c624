"""CSA on a local Dask cluster: one worker against two, and against plain `dask.array`.

Usage: python -m benchmarks.cluster
"""

import os
import signal
import tempfile
import threading
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import multilinear as ml
from benchmarks.csa import measure
from benchmarks.data import fei_like
from benchmarks.worker import best_time

COUNT, COPIES, CHUNK = 1400, 4, 200


def by_tensordot(stack, axis):
    others = [other for other in range(3) if other != axis]
    return da.tensordot(stack, stack, (others, others))


def by_einsum(stack, axis):
    return da.einsum("nir,njr->ij" if axis == 1 else "nri,nrj->ij", stack, stack, optimize=True)


def by_hand(stack, axis):
    """No longer plain `dask.array`: a NumPy kernel for each chunk, as we use."""

    def gram(block):
        rows = np.moveaxis(block, axis, -1).reshape(-1, block.shape[axis])
        return (rows.T @ rows)[None]

    chunks = ((1,) * stack.numblocks[0], *[(stack.shape[axis],)] * 2)
    return stack.map_blocks(gram, chunks=chunks, dtype="f4").sum(0)


def their_sweeps(gram_of, x, rank, sweeps):
    """The same sweeps in `dask.array`, in float32, from the same start. No error is measured."""
    x = x.astype(np.float32)

    def leading(gram):
        return np.linalg.eigh(gram.compute().astype(float))[1][:, : -rank - 1 : -1].astype("f4")

    columns = None
    for _ in range(sweeps):
        rows = leading(gram_of(x if columns is None else x @ columns, 1))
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
        # At ranks 100 the products leave nothing to gain, so one size of cluster shows that.
        for rank in (20, 100)[:workers]:
            seconds, csa = best_time(partial(ml.CSA((rank, rank)).fit, x), 3 if rank == 20 else 1)
            theirs = [
                best_time(
                    partial(their_sweeps, gram_of, x, rank, csa.n_iter_), 2 if rank == 20 else 1
                )
                for gram_of in (by_tensordot, by_einsum, by_hand)
            ]
            ratio = measure(sample, (csa.factors_,))[0] / measure(sample, theirs[0][1])[0]
            times = " | ".join(f"{time:.2f}" for time in (seconds, *(t for t, _ in theirs)))
            print(f"| {workers} | {rank} | {times} | {ratio:.6f} |", flush=True)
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
        "| Workers | Rank | Seconds | tensordot | einsum | map_blocks | Error over theirs |\n"
        + "| --- " * 7
        + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "x.npy"), fei_like(COUNT))
        for workers in (1, 2):
            run(workers, path)


if __name__ == "__main__":
    main()
