"""Measure one contender or one command, alone in a fresh process."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np


def wants_another(times):
    """Up to 30 runs in 3 s, and at least 3 unless they take over 40 s.

    A first run pays for touching fresh memory, which would count against the hungrier peers.
    """
    return sum(times) < (40 if len(times) < 3 else 3) and len(times) < 30


def peak_bytes():
    if sys.platform == "linux":
        return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def run_command(*words):
    """A whole command's seconds, its peak resident bytes, mapped pages included, and its report."""
    script = (
        "import sys; from multilinear.cli.main import main; status = main(sys.argv[1:]); "
        "from benchmarks.worker import peak_bytes; print(peak_bytes(), file=sys.stderr); exit(status)"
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


def run(case, contender, array_path):
    """The best time, the peak memory beyond the input, and the result's error and size."""
    x = np.load(array_path)
    job = case.contenders[contender]()
    before, times = peak_bytes(), []
    while wants_another(times):
        result = None
        start = time.perf_counter()
        result = job(x)
        times.append(time.perf_counter() - start)
    memory = peak_bytes() - before
    error, size = case.measure(x, result)
    row = {"seconds": min(times), "memory": memory, "error": error, "size": size}
    if case.operations and contender == "multilinear":
        row["operations"] = case.operations(x.shape, result)
    return row


def matmul_rate():
    """This machine's best float32 operations per second, on all cores."""
    a, b = np.ones((2, 3000, 3000), np.float32)
    return 2 * 3000**3 / best_time(lambda: a @ b, 8)[0]
