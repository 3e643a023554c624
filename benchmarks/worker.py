"""Measure one contender or one command, alone in a fresh process."""

import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.case import OURS


def wants_another(times):
    """Up to 200 runs in half a second, and at least 3 unless they take over 50 s.

    A first run pays for touching fresh memory, which would count against the hungrier peers.
    """
    return sum(times) < (50 if len(times) < 3 else 0.5) and len(times) < 200


def peak_bytes():
    if sys.platform == "linux":
        return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def run_command(*words):
    """A whole command's seconds, its peak resident bytes, mapped pages included, and its report."""
    script = (
        "import sys; from multilinear.cli.main import main; status = main(sys.argv[1:]); "
        "from benchmarks.worker import peak_bytes; print(peak_bytes(), file=sys.stderr); "
        "exit(status)"
    )
    start = time.perf_counter()
    command = [sys.executable, "-c", script, *map(str, words), "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - start, int(done.stderr), json.loads(done.stdout)


def best_time(job, runs=3):
    """The least of a few runs' seconds, and the last result."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return min(times), result


def least_time(job):
    """The least seconds of as many runs as a contender gets."""
    times = []
    while wants_another(times):
        times.append(best_time(job, 1)[0])
    return min(times)


def run(name, contender, array_path):
    """The best time, the peak memory beyond the input, and the result's error and size."""
    from benchmarks.matrix import GROUPS

    case = next(case for cases in GROUPS.values() for case in cases if case.name == name)
    x = np.load(array_path)
    os.chdir(array_path.parent)
    job = case.contenders[contender](x)
    if sys.platform == "linux":
        Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak of the preparation.
    before, times = peak_bytes(), []
    while wants_another(times):
        result = None
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    memory = peak_bytes() - before
    error, size = case.measure(x, result)
    row = {"seconds": min(times), "memory": memory, "error": error, "size": size}
    if case.floor and contender == OURS:
        row["floor"] = case.floor(x, result)
    # A shorter job's time is mostly overhead, and so is a bare step's.
    if case.bare and contender == OURS and min(times) > 0.01:
        del result
        row["bare"] = case.bare(x)
    return row


def machine_rates():
    """The best float32 operations per second, and bytes read plus written, on all cores."""
    a, b = np.ones((2, 3000, 3000), np.float32)
    parts = np.ones((os.cpu_count(), 2, 400_000_000 // os.cpu_count()), np.uint8)
    with ThreadPoolExecutor(len(parts)) as pool:
        copying = best_time(lambda: list(pool.map(lambda pair: np.copyto(*pair), parts)), 8)[0]
    return 2 * 3000**3 / best_time(lambda: a @ b, 8)[0], parts.nbytes / copying
