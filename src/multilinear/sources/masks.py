"""Masked arrays, whose masks NumPy drops without a word when it converts them."""

import sys
from collections import deque
from itertools import chain
from typing import Any

import numpy as np

from multilinear.errors import MultilinearError

_LISTS = (list, tuple, deque)
#: NumPy's limit. It refuses deeper lists itself.
_MOST_AXES = 64


def is_masked_array(data: object) -> bool:
    # NumPy loads its `ma` module only on demand.
    return "numpy.ma" in sys.modules and isinstance(data, np.ma.MaskedArray)


def keeping_mask(data: Any) -> Any:
    """`data`; but lists that hold masked arrays, however deep, become one masked array."""
    if isinstance(data, _LISTS) and "numpy.ma" in sys.modules and _holds_masks(data):
        return np.ma.stack([keeping_mask(part) for part in data])
    return data


def refuse_masks(data: Any, name: str = "The array") -> None:
    data = keeping_mask(data)
    # A Dask array tells what its chunks are, but not what they hold.
    is_lazily_masked = is_masked_array(getattr(data, "_meta", None))
    if is_lazily_masked or (is_masked_array(data) and np.ma.is_masked(data)):
        raise MultilinearError(
            f"{name} has masked entries. Fill or remove them: only tucker takes data with holes, "
            "as a NumPy masked array or through its mask argument."
        )


def _holds_masks(data: Any) -> bool:
    """A level at a time and by type, which is far quicker than asking each number."""
    for _ in range(_MOST_AXES):
        kinds = set(map(type, data))
        if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
            return True
        if not any(issubclass(kind, _LISTS) for kind in kinds):
            break
        data = list(chain.from_iterable(part for part in data if isinstance(part, _LISTS)))
    return False
