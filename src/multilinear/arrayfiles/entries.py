"""The named arrays in a file, listed without reading them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, Literal

from multilinear.algebra.types import DType, Shape
from multilinear.errors import MultilinearError

Kind = Literal["numbers", "text", "other"]


@dataclass(frozen=True)
class Entry:
    name: str
    #: As its author sees it.
    shape: Shape
    kind: Kind
    #: Gives a NumPy array, or one that is read a chunk at a time.
    load: Callable[[], Any]
    #: Whether `load` gives the axes in reverse, as MATLAB's HDF5 files hold them.
    is_reversed: bool = False
    #: Whether `load` reads nothing, so that each worker can call it for its own part.
    is_lazy: bool = False

    @property
    def is_vector(self) -> bool:
        return prod(self.shape) == max(self.shape, default=1)

    def __str__(self) -> str:
        return f"{self.name} ({'x'.join(map(str, self.shape))})"


def kind_of(dtype: DType) -> Kind:
    return "numbers" if dtype.kind in "biuf" else "text" if dtype.kind in "SUT" else "other"


@contextmanager
def reading(path: Path, remedy: str = "") -> Iterator[None]:
    """Turn whatever a format's library raises on a damaged file into a message that names it."""
    try:
        yield
    except (MultilinearError, MemoryError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        cause = str(error).rstrip(".") or type(error).__name__
        raise MultilinearError(
            f"Cannot read {path}: it is damaged, or not a {path.suffix} file of numbers "
            f"({cause}).{remedy}"
        ) from error
