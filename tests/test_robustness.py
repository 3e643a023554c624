"""Short runs of the fuzzer and of the kill test. Both set process-wide state, so they run apart."""

import subprocess
import sys
from pathlib import Path


def lines_of(script, *words):
    command = [sys.executable, Path(__file__).with_name(script), *words]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, ""), run.stdout
    return run.stdout.splitlines()


def test_damaged_files_open_or_are_refused():
    lines = lines_of("fuzzing.py", "model", "gallery", "archive", "--cases", "120")
    assert [line.split()[:2] for line in lines] == [
        [f"{reader}:", "120"] for reader in ("model", "gallery", "archive")
    ]
    assert not any(", 0 opened" in line or ", 0 refused" in line for line in lines)


def test_a_killed_command_leaves_the_old_file_or_the_new():
    lines = lines_of("kills.py", "--rounds", "3")
    assert [", 0 broken" in line for line in lines] == [True] * 3
