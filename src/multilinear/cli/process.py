"""What a command sets up around its work: temporary files, a cluster, and a prompt stop."""

import argparse
import atexit
import ctypes
import gc
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import NoReturn

from multilinear.cli.terminal import printable, warn
from multilinear.errors import MultilinearError, import_extra
from multilinear.io.atomic import discard_transients, protecting

INTERRUPTED = 130
#: How long the work has to stop by itself after Ctrl-C.
GRACE_SECONDS = 0.6

_ending = threading.Lock()
#: The C library holds no reference to what it calls.
_handlers: list[object] = []


@contextmanager
def surroundings(arguments: argparse.Namespace) -> Iterator[None]:
    """Apply `--force`, `--temp-dir` and `--scheduler`."""
    with ExitStack() as stack:
        if getattr(arguments, "output", None) and not arguments.force:
            stack.enter_context(protecting(arguments.output))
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


def load_library() -> None:
    """Import what every command needs, and keep the garbage collector away from it.

    Searching those modules for garbage, as they load and again at the end, would take a tenth of
    a small job.
    """
    gc.disable()
    import_module("multilinear.io.dataset")
    import_module("multilinear.io.model_file")
    gc.freeze()
    gc.enable()
    atexit.register(gc.freeze)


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
        _end("Interrupted.", INTERRUPTED)

    threading.Thread(target=watch, daemon=True).start()


def report_bus_errors(arguments: argparse.Namespace) -> None:
    """End with a message, and leave no partial output, if a mapped file loses its pages.

    A handler from `signal` would never run, since the faulting instruction never finishes. This
    one is called by the thread that faults.
    """
    sources = getattr(arguments, "source", "its input")
    names = ", ".join(map(str, sources if isinstance(sources, list) else [sources]))
    message = f"A file shrank, or its disk failed, while the command was reading {names}."
    handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(lambda _: _end(message, 1))
    _handlers.append(handler)
    ctypes.CDLL(None).signal(signal.SIGBUS, handler)


def _end(message: str, status: int) -> NoReturn:
    """End the process from any thread, without unwinding."""
    with _ending:
        discard_transients()
        below_the_bar = "\n" if sys.stderr.isatty() else ""
        warn(f"{below_the_bar}error: {printable(message)}")
        os._exit(status)
