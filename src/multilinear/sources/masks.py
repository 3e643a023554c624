"""Masked arrays, whose masks NumPy drops without a word when it converts them."""

import sys
from collections import deque
from typing import Any

import numpy as np

from multilinear.errors import MultilinearError

_LISTS = (list, tuple, deque)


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
    if not isinstance(data, _LISTS):
        return is_masked_array(data)
    # By type first, which is far quicker on a long row of numbers.
    suspects = (*_LISTS, np.ma.MaskedArray)
    kinds = set(map(type, data))
    return any(issubclass(kind, suspects) for kind in kinds) and any(map(_holds_masks, data))
