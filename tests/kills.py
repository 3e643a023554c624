"""Kill commands that replace a file. The old file or the new one must be there, whole.

python tests/kills.py --rounds 100
"""

import argparse
import io
import os
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir, redirect_stdout
from pathlib import Path
from random import Random

from PIL import Image
from threadpoolctl import threadpool_limits

import multilinear as ml
from multilinear.cli.main import main as multilinear
from multilinear.codec.container import is_archive
from multilinear.io.model_file import read_container

TARGET = Path("out/file")
#: What writes the old file, and what replaces it.
COMMANDS = {
    "fit": (f"fit a -o {TARGET}", f"fit b --method pca --components 20 -o {TARGET} --force"),
    "compress": (f"compress a -o {TARGET}", f"compress b -o {TARGET} --force"),
    "enroll": (f"enroll a -o {TARGET}", f"enroll b --into {TARGET}"),
}


def run(line):
    with redirect_stdout(io.StringIO()):
        return multilinear(line.split())


def start(line):
    """A fork has its imports done, so that no kill is spent on them."""
    if child := os.fork():
        return child
    try:
        os._exit(run(line))
    finally:
        os._exit(1)


def is_running(child):
    return os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None


def is_writing():
    return any(name.endswith(".partial") for name in os.listdir(TARGET.parent))


def wait_for(child, condition):
    while is_running(child) and not condition():
        time.sleep(1e-5)
    return time.perf_counter()


def contents():
    """safetensors writes its metadata in any order, so equal models need not be equal bytes."""
    try:
        if is_archive(TARGET):
            return TARGET.read_bytes()
        document, arrays = read_container(TARGET)
    except (OSError, ml.FileFormatError):
        return None
    return document, {name: array.tobytes() for name, array in arrays.items()}


def restore():
    shutil.rmtree(TARGET.parent)
    TARGET.parent.mkdir()
    shutil.copy("old", TARGET)


def kill_repeatedly(command, rounds, random):
    create, replace = COMMANDS[command]
    TARGET.unlink(missing_ok=True)
    assert run(create) == 0
    shutil.copy(TARGET, "old")
    old = contents()
    assert run(replace) == 0
    new = contents()
    assert None not in (old, new)
    assert old != new

    restore()
    began, child = time.perf_counter(), start(replace)
    write_began = wait_for(child, is_writing)
    write_time = wait_for(child, lambda: not is_writing()) - write_began
    os.waitpid(child, 0)
    whole_time = time.perf_counter() - began

    counts = Counter({"old": 0, "new": 0, "broken": 0, "while writing": 0, "too late": 0})
    while counts["old"] + counts["new"] + counts["broken"] < rounds:
        restore()
        child = start(replace)
        if random.random() < 0.2:
            time.sleep(random.uniform(0, whole_time))
        else:
            wait_for(child, is_writing)
            time.sleep(random.uniform(0, 1.5 * write_time))
        os.kill(child, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        found = contents()
        if status == 0 and found == new:
            counts["too late"] += 1
            continue
        counts["old" if found == old else "new" if found == new else "broken"] += 1
        counts["while writing"] += is_writing()

    # Neither a dead lock nor a half-written file stands in the next run's way.
    assert run(replace) == 0
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=100, help="kills of each command")
    rounds, broken = parser.parse_args().rounds, 0
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch), threadpool_limits(1):
        faces = ml.make_faces(people=6, poses=2, lights=4, size=(46, 56))
        for index, (image, person) in enumerate(zip(faces.images, faces.person, strict=True)):
            folder = Path("ab"[person % 2], f"p{person}")
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / f"{index}.png")
        for command in COMMANDS:
            counts = kill_repeatedly(command, rounds, Random(0))
            print(f"{command}: {rounds} kills,", ", ".join(f"{n} {k}" for k, n in counts.items()))
            broken += counts["broken"]
    return int(broken > 0)


if __name__ == "__main__":
    sys.exit(main())
