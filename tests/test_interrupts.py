"""Ctrl-C and SIGTERM end the command, and leave nothing behind."""

import signal
import subprocess
import sys

import numpy as np
import pytest

import multilinear as ml

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")

#: The command, with a block's work replaced by one that would never end.
SCRIPT = """
import signal, time
from multilinear.cli.main import main
from multilinear.engine import arrays
from multilinear.subspaces import reducer

def stall(*_):
    if {deaf}:  # As within a long LAPACK call, where no Python handler can run.
        signal.signal({number}, lambda *_: None)
    print("working", flush=True)
    while True:
        time.sleep(1)

reducer.require_finite = arrays.to_host = stall
raise SystemExit(main())
"""


@pytest.mark.parametrize("deaf", [False, True])
@pytest.mark.parametrize(
    ("number", "words"),
    [
        (signal.SIGINT, "transform m faces -o old.npy"),
        (signal.SIGTERM, "reconstruct m faces -o a/b"),
    ],
)
def test_a_signal_leaves_the_folder_as_it_was(colour_folder, tmp_path, number, words, deaf):
    ml.CSA().fit(colour_folder[1]).save(tmp_path / "m")
    np.save(tmp_path / "old.npy", [1, 2])
    before = sorted(tmp_path.rglob("*"))
    with subprocess.Popen(
        [
            sys.executable,
            "-c",
            SCRIPT.format(deaf=deaf, number=int(number)),
            *words.split(),
            "--force",
        ],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == b"working\n"
        assert list(tmp_path.glob(".*.partial"))
        process.send_signal(number)
        assert process.communicate(timeout=60)[1] == b"error: Interrupted.\n"
    assert process.returncode == 130
    assert sorted(tmp_path.rglob("*")) == before
    assert np.load(tmp_path / "old.npy").tolist() == [1, 2]
