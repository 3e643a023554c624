"""Write beside the destination, then rename: a reader sees the old output or the new one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from multilinear.errors import MultilinearError

_leftovers: set[Path] = set()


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
    for path in list(_leftovers):
        _discard(path)


def _discard(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()
    _leftovers.discard(path)


@contextmanager
def _staging(destination: Path) -> Iterator[Path]:
    """A hidden folder in the nearest one that exists, so that a failure leaves no new folder."""
    folder = next(parent for parent in destination.parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise MultilinearError(f"Cannot write {destination}: {folder} is not a writable folder.")
    with transient(folder / f".{destination.name[:40]}.{os.urandom(4).hex()}.partial") as staged:
        staged.mkdir()
        yield staged


def _move(staged: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    staged.replace(destination)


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
        _move(staged, destination)


@contextmanager
def new_folder(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A folder to fill, whose files move to `path` if the block ends without an error.

    In a folder that exists, files of the same names are replaced and all others are kept.
    """
    destination = Path(path).expanduser().resolve()
    if destination.exists() and not destination.is_dir():
        raise MultilinearError(f"{path} is a file, but the output is a folder. Choose another.")
    merge = destination.exists()
    # Inside a folder that exists, so as to be on its disk and need no right to its parent.
    with _staging(destination / "new" if merge else destination) as staged:
        yield staged
        if merge:
            for file in [file for file in staged.rglob("*") if file.is_file()]:
                _move(file, destination / file.relative_to(staged))
        else:
            _move(staged, destination)
