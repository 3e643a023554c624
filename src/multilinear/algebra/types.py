"""Type aliases shared by every layer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]
Tile = tuple[slice, ...]
#: Axis -> (length, rank) matrix. An absent axis is left alone.
Factors = Mapping[int, Array]

SINGLE: DType = np.dtype(np.float32)
DOUBLE: DType = np.dtype(np.float64)
