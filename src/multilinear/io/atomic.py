"""Write beside the destination, then rename: a reader sees the old output or the new one."""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from multilinear.errors import MultilinearError

Move = tuple[Path, Path]
#: In a folder that exists, the staging folder and the lock are named as if for this file.
_INSIDE = "multilinear-output"

_leftovers: set[Path] = set()
#: Held while a folder is partly old and partly new. Only commands write folders.
_merging = threading.Lock()
_locks: ContextVar[tuple[Path, ...]] = ContextVar("locks", default=())
_protected: ContextVar[tuple[Path, ...]] = ContextVar("protected", default=())


@contextmanager
def _adding(path: Path, paths: ContextVar[tuple[Path, ...]]) -> Iterator[None]:
    token = paths.set((*paths.get(), path))
    try:
        yield
    finally:
        paths.reset(token)


@contextmanager
def transient(path: Path) -> Iterator[Path]:
    """`path` is removed when the block ends, or by `discard_transients` if it never does."""
    _leftovers.add(path)
    try:
        yield path
    finally:
        _discard(path)


def discard_transients() -> None:
    """For a process that is about to end without unwinding."""
    with _merging:
        for path in list(_leftovers):
            _discard(path)


def _discard(path: Path) -> None:
    _leftovers.add(path)  # In case this is interrupted too.
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()
    _leftovers.discard(path)


@contextmanager
def locked(destination: Path) -> Iterator[None]:
    """Make every other writer of `destination`, a resolved path, wait until the block ends."""
    from filelock import FileLock

    lock = destination.with_name(f".{destination.name[:60]}.lock")
    if lock in _locks.get():
        yield
        return
    # Removing it is safe while it is held: filelock starts again if the file that it won is gone.
    with FileLock(lock), transient(lock), _adding(lock, _locks):
        yield


def protecting(path: Path) -> AbstractContextManager[None]:
    """Inside, a write to `path` is refused if an output is there, however late that came."""
    return _adding(path.expanduser().resolve(), _protected)


def refuse_existing(path: str | os.PathLike[str]) -> None:
    """A folder counts as new while it holds only the temporary files of writers."""
    found = Path(path).expanduser()
    names = os.listdir(found) if found.is_dir() else [""] * found.exists()
    if not all(name.startswith((f".{_INSIDE}.", ".filelock-")) for name in names):
        raise MultilinearError(f"{path} already exists. Pass `force=True` to replace it.")


@contextmanager
def _staging(destination: Path) -> Iterator[Path]:
    """A hidden folder in the nearest one that exists, so that a failure leaves no new folder."""
    folder = next(parent for parent in destination.parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise MultilinearError(f"Cannot write {destination}: {folder} is not a writable folder.")
    with transient(folder / f".{destination.name[:40]}.{os.urandom(4).hex()}.partial") as staged:
        staged.mkdir()
        yield staged


@contextmanager
def new_file(path: str | os.PathLike[str], *, private: bool = False) -> Iterator[Path]:
    """A path to write to, which becomes `path` if the block ends without an error."""
    destination = Path(path).expanduser().resolve()
    if destination.exists() and not destination.is_file():
        raise MultilinearError(f"{path} is not a regular file. Choose another output.")
    # In a folder, which also takes in any temporary file that a library makes beside it.
    with _staging(destination) as folder:
        staged = folder / "new"
        staged.touch(0o600 if private else 0o666)
        if destination.exists() and not private:
            shutil.copymode(destination, staged)
        yield staged
        with staged.open("rb+") as file:
            os.fsync(file.fileno())
        destination.parent.mkdir(parents=True, exist_ok=True)
        with locked(destination):
            if destination in _protected.get():
                refuse_existing(path)
            staged.replace(destination)


@contextmanager
def new_folder(path: str | os.PathLike[str], *, report: str | None = None) -> Iterator[Path]:
    """A folder to fill, whose files all move to `path` if the block ends without an error.

    In a folder that exists, files of the same names are replaced and others are kept, except
    those that the last `report` of the same kind wrote and that nobody has changed.
    """
    destination = Path(path).expanduser().resolve()
    if destination.exists() and not destination.is_dir():
        raise MultilinearError(f"{path} is a file, but the output is a folder. Choose another.")
    # Inside a folder that exists, so as to be on its disk and need no right to its parent.
    with _staging(destination / _INSIDE if destination.exists() else destination) as staged:
        yield staged
        record = f".{report}.sha256"
        if report:
            (staged / record).write_bytes(b"".join(map(_checksum_line, sorted(staged.iterdir()))))
        destination.parent.mkdir(parents=True, exist_ok=True)
        if not destination.exists():
            # This fails if another writer has just been first.
            with suppress(OSError):
                staged.rename(destination)
                return
        with locked(destination / _INSIDE):
            if destination in _protected.get():
                refuse_existing(path)
            # Not in `staged`, which would take these with it if they could not be put back.
            old = destination / staged.with_suffix(".replaced").name
            stale = _unchanged(destination / record) if report else []
            moves = [(file, old / file.name) for file in stale if not (staged / file.name).exists()]
            _move_all([*moves, *_moves(staged, destination, old)], old)


def _checksum_line(file: Path) -> bytes:
    from hashlib import sha256

    return os.fsencode(f"{sha256(file.read_bytes()).hexdigest()}  {file.name}\n")


def _unchanged(record: Path) -> list[Path]:
    """The files beside `record` that are still as it lists them."""
    lines = record.read_bytes() if record.is_file() else b""
    named = (file for file in record.parent.iterdir() if os.fsencode(f"  {file.name}\n") in lines)
    return [file for file in named if file.is_file() and _checksum_line(file) in lines]


def _moves(staged: Path, destination: Path, old: Path) -> Iterator[Move]:
    """The renames that merge `staged` into `destination`, and set what they replace aside."""
    for new in sorted(staged.iterdir()):
        target = destination / new.name
        if new.is_dir() and target.is_dir():
            yield from _moves(new, target, old / new.name)
            continue
        if os.path.lexists(target):
            if new.is_dir() or target.is_dir():
                needed = "folder" if new.is_dir() else "file"
                raise MultilinearError(f"{target} is in the way of a {needed} of the output.")
            yield target, old / new.name
        yield new, target


def _move_all(moves: list[Move], old: Path) -> None:
    begun: list[Move] = []
    with _merging:
        try:
            for origin, target in moves:
                begun.append((origin, target))
                target.parent.mkdir(parents=True, exist_ok=True)
                origin.replace(target)
        except BaseException:
            while begun:
                # A second Ctrl-C must not leave the folder half restored.
                with suppress(KeyboardInterrupt):
                    origin, target = begun[-1]
                    if os.path.lexists(target) and not os.path.lexists(origin):
                        target.replace(origin)
                    begun.pop()
            _discard(old)
            raise
        _discard(old)
