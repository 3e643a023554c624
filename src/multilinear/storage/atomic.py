"""Write beside the destination, then rename: a reader sees the old output or the new one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from multilinear.errors import MultilinearError

_staged: set[Path] = set()


def discard_staged() -> None:
    """Remove every unfinished output, for a process that is about to end without unwinding."""
    for path in list(_staged):
        _discard(path)


def _discard(staged: Path) -> None:
    if staged.is_dir():
        shutil.rmtree(staged, ignore_errors=True)
    else:
        staged.unlink(missing_ok=True)
    _staged.discard(staged)


def _staging_path(destination: Path) -> Path:
    """A free name in the nearest folder that exists, so that a failure leaves no new folder."""
    folder = next(parent for parent in destination.parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise MultilinearError(f"Cannot write {destination}: {folder} is not a writable folder.")
    _staged.add(staged := folder / f".{destination.name[:40]}.{os.urandom(4).hex()}.partial")
    return staged


def _move(staged: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    staged.replace(destination)


@contextmanager
def new_file(path: str | os.PathLike[str], *, private: bool = False) -> Iterator[Path]:
    """A path to write to, which becomes `path` if the block ends without an error."""
    destination = Path(path).expanduser().resolve()
    if destination.exists() and not destination.is_file():
        raise MultilinearError(f"{path} is not a regular file. Choose another output.")
    staged = _staging_path(destination)
    try:
        staged.touch(0o600 if private else 0o666, exist_ok=False)
        if destination.exists() and not private:
            shutil.copymode(destination, staged)
        yield staged
        with staged.open("rb+") as file:
            os.fsync(file.fileno())
        _move(staged, destination)
    finally:
        _discard(staged)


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
    staged = _staging_path(destination / "new" if merge else destination)
    try:
        staged.mkdir()
        yield staged
        if merge:
            for file in [file for file in staged.rglob("*") if file.is_file()]:
                _move(file, destination / file.relative_to(staged))
        else:
            _move(staged, destination)
    finally:
        _discard(staged)
