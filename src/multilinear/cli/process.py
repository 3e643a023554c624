"""What a command sets up around its work: temporary files, a cluster, and a prompt stop."""

import argparse
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from multilinear.errors import MultilinearError, import_extra
from multilinear.storage.atomic import discard_transients

INTERRUPTED = 130
#: How long the work has to stop by itself after Ctrl-C.
GRACE_SECONDS = 0.6


@contextmanager
def surroundings(arguments: argparse.Namespace) -> Iterator[None]:
    """Apply `--temp-dir` and `--scheduler`."""
    with ExitStack() as stack:
        if folder := getattr(arguments, "temp_dir", None):
            if not (folder.is_dir() and os.access(folder, os.W_OK)):
                raise MultilinearError(f"--temp-dir {folder} is not a writable folder.")
            stack.callback(setattr, tempfile, "tempdir", tempfile.tempdir)
            tempfile.tempdir = str(folder.resolve())
        if address := getattr(arguments, "scheduler", None):
            stack.enter_context(_connected(address))
        yield


@contextmanager
def _connected(address: str) -> Iterator[None]:
    distributed = import_extra("distributed", "dask", "--scheduler")
    try:
        client = distributed.Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise MultilinearError(f"No Dask scheduler answers at {address}: {error}.") from error
    try:
        with client:
            yield
    except (distributed.KilledWorker, distributed.CancelledError) as error:
        raise MultilinearError(f"The cluster at {address} could not finish: {error}") from error


def stop_promptly() -> None:
    """Make Ctrl-C, SIGTERM and SIGHUP end the process within a second, and leave no partial output.

    Python acts on a signal only between instructions, and one LAPACK call can take minutes. So a
    thread hears of the signal too, and cleans up in the work's place if that does not stop.
    """
    stopping = {signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)}
    for number in stopping:
        if signal.getsignal(number) == signal.SIG_DFL:  # One that `nohup` ignores stays so.
            signal.signal(number, signal.default_int_handler)
    listening, notifying = socket.socketpair()
    notifying.setblocking(False)
    signal.set_wakeup_fd(notifying.detach())

    def watch() -> None:
        while listening.recv(1)[0] not in stopping:
            pass
        time.sleep(GRACE_SECONDS)
        discard_transients()
        show_cursor = "\x1b[?25h\n" if sys.stderr.isatty() else ""
        print(f"{show_cursor}error: Interrupted.", file=sys.stderr, flush=True)
        os._exit(INTERRUPTED)

    threading.Thread(target=watch, daemon=True).start()
