"""A hook through which long passes report how far they are, and the bar that shows it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

#: Called with the stage's name, the steps done and the steps in all, from any thread.
Listener = Callable[[str, int, int], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_stage: ContextVar[str] = ContextVar("stage", default="Working")
_is_shown = False

#: Work that ends within so many seconds draws no bar.
DELAY = 0.5


def show_progress(show: bool = True) -> None:
    """From now on, draw a progress bar during long calls; with False, stop doing so.

    The bar goes to standard error, so it shows in a terminal and in a notebook. It names the step
    that is running, appears after half a second, and is erased when the call ends.

    Examples
    --------
    >>> ml.show_progress()
    >>> model = ml.CSA(ranks=10).fit(ml.make_faces(people=4).images)
    >>> ml.show_progress(False)
    """
    global _is_shown
    _is_shown = show


def bar_if_wanted() -> AbstractContextManager[None]:
    """Around a whole call."""
    return progress_bar() if _is_shown and _listener.get() is None else nullcontext()


@contextmanager
def progress_bar() -> Iterator[None]:
    """Show the current pass on standard error."""
    start, lock = time.monotonic(), threading.Lock()
    bar: Any = None

    def update(name: str, done: int, total: int) -> None:
        nonlocal bar
        if time.monotonic() - start < DELAY:
            return
        with lock:
            if bar is None:
                # Not its widget for notebooks, which needs further packages.
                from tqdm import tqdm

                layout = "{desc} {percentage:3.0f}% |{bar:30}| {elapsed}"
                bar = tqdm(desc=name, total=total, leave=False, miniters=0, bar_format=layout)
            bar.desc, bar.total = name, total
            bar.update(done - bar.n)

    try:
        with listening(update):
            yield
    finally:
        if bar is not None:
            bar.close()


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Send the progress of everything inside to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def quiet() -> AbstractContextManager[None]:
    """Hide the passes made inside, for a loop that reports its own rounds."""
    return listening(None)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Name the passes made inside."""
    token = _stage.set(name)
    try:
        yield
    finally:
        _stage.reset(token)


def ticker(total: int) -> Callable[[], None]:
    """A function to call once for each of `total` steps."""
    listener, name, done = _listener.get(), _stage.get(), iter(range(1, total + 1))
    if listener is None:
        return lambda: None
    return lambda: listener(name, next(done), total)
