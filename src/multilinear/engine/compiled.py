"""Loops that Numba compiles. Importing this costs 0.4 s, so only work that repays it does."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile on first use, keep the code on disk, and run without the GIL.

    No index is checked, so the caller must make sure of every shape and length first.
    """
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:
        # No folder can be written, as in a read-only container, so each process compiles anew.
        return cast(Function, numba.njit(**options)(function))
