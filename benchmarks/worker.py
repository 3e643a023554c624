"""Run one contender, alone in a fresh process."""

import re
import sys
import time
from pathlib import Path

import numpy as np

#: Repeat until this many seconds have gone, or `MAX_REPEATS` runs.
PATIENCE = 4.0
MAX_REPEATS = 25


def peak_bytes():
    if sys.platform == "linux":
        return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def run(case, contender, array_path):
    """The median time, the peak memory beyond the input, and the result's error and size."""
    x = np.load(array_path)
    job = case.contenders[contender]()
    before, times = peak_bytes(), []
    while sum(times) < PATIENCE and len(times) < MAX_REPEATS:
        result = None
        start = time.perf_counter()
        result = job(x)
        times.append(time.perf_counter() - start)
    memory = peak_bytes() - before
    error, size = case.measure(x, result)
    row = {"seconds": float(np.median(times)), "memory": memory, "error": error, "size": size}
    if case.operations and contender == "multilinear":
        row["operations"] = case.operations(x.shape, result)
    return row


def matmul_rate():
    """This machine's best float32 operations per second, on all cores."""
    a, b = np.ones((2, 3000, 3000), np.float32)
    times = []
    for _ in range(8):
        start = time.perf_counter()
        a @ b
        times.append(time.perf_counter() - start)
    return 2 * 3000**3 / min(times)
