"""A hook through which long passes report how far they are."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

#: Called with the stage's name, the steps done and the steps in all, from any thread.
Listener = Callable[[str, int, int], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_stage: ContextVar[str] = ContextVar("stage", default="Working")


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
