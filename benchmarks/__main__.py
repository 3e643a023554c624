"""Run multilinear beside its peers, each in its own process, and print a Markdown table."""

import argparse
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

from benchmarks import csa, decompositions, recognition, subspaces, worker
from benchmarks.data import DATA

CASES = [*csa.CASES, *decompositions.CASES, *subspaces.CASES, *recognition.CASES]


def alone(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def report(case, rows, rate):
    ours = rows["multilinear"]
    for name, row in rows.items():
        print(
            f"| {case.name} | {name} | {row['seconds']:.4g} | {row['memory'] / 1e6:.0f} | "
            f"{row['error']:.7g} | {row['size']} | {row['seconds'] / ours['seconds']:.1f} |"
        )
    peers = [row["seconds"] for name, row in rows.items() if name != "multilinear"]
    if not peers:
        return
    lead = min(peers) / ours["seconds"]
    notes = [f"**{lead:.1f}x** the fastest peer (target {case.target:g}x)"]
    if case.reference in rows and rows[case.reference]["error"]:
        notes.append(f"error {ours['error'] / rows[case.reference]['error']:.6f}x the reference")
    if "operations" in ours:
        notes.append(f"{ours['operations'] / ours['seconds'] / rate:.0%} of the matmul rate")
    print(f"| {case.name} | {'; '.join(notes)} | | | | | |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run the cases whose names hold any of these")
    parser.add_argument("--without", action="append", default=[], help="leave out such contenders")
    arguments = parser.parse_args()
    rate, kernel = alone(worker.matmul_rate), threadpool_info()[0].get("architecture")
    print(f"{os.cpu_count()} cores, BLAS kernel {kernel}, {rate / 1e9:.0f} float32 GFLOP/s\n")
    print("| Case | Contender | Seconds | MB beyond input | Error | Numbers kept | Time / ours |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for case in CASES:
            if arguments.only and not any(word in case.name for word in arguments.only):
                continue
            path = Path(folder, f"{case.data}.npy")
            if not path.exists():
                if (array := DATA[case.data]()) is None:
                    print(f"| {case.name} | skipped: MULTILINEAR_DATA is not set | | | | | |")
                    continue
                np.save(path, array)
                del array
            rows = {}
            for name in case.contenders:
                if any(word in name for word in arguments.without):
                    continue
                try:
                    rows[name] = alone(worker.run, case, name, path)
                except (BrokenProcessPool, MemoryError):
                    print(f"| {case.name} | {name} | out of memory | | | | |")
            report(case, rows, rate)


if __name__ == "__main__":
    main()
