"""Unfoldings and mode products of a tensor of any order. Modes count from 0.

An array on a device gives a result on that device.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from numbers import Integral
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from multilinear.engine import kernels
from multilinear.engine.arrays import (
    DOUBLE,
    Array,
    backend_of,
    dtype_of,
    namespace,
    reshape,
    to_host,
)
from multilinear.engine.blocks import Blocking
from multilinear.engine.data import Data
from multilinear.engine.sources.opening import (
    is_masked_array,
    is_on_device,
    keeping_mask,
    refuse_masks,
)
from multilinear.engine.sources.scientific import in_physical_units
from multilinear.engine.sources.source import Source
from multilinear.errors import MultilinearError

#: Threads repay their start on arrays of at least this many bytes.
THREADS_PAY_FROM = 2_000_000


def unfold(x: ArrayLike, mode: int) -> Array:
    """The matrix whose columns are the mode-`mode` fibres of `x`, in C order.

    Its shape is (x.shape[mode], product of the other lengths). A masked array keeps its mask.

    Examples
    --------
    >>> ml.unfold(np.arange(12).reshape(2, 3, 2), mode=1)
    array([[ 0,  1,  6,  7],
           [ 2,  3,  8,  9],
           [ 4,  5, 10, 11]])
    """
    tensor = _plain_or_masked(x)
    moved: Array = namespace(tensor).moveaxis(tensor, _checked_mode(mode, tensor.ndim), 0)
    shape = (moved.shape[0], prod(moved.shape[1:]))
    if (
        is_on_device(moved)
        or moved.nbytes < THREADS_PAY_FROM
        or moved.flags.c_contiguous
        or is_masked_array(moved)
        or moved.ndim < 3
        or mode % moved.ndim == moved.ndim - 1
    ):
        return reshape(moved, *shape)
    # A copy has no temporaries, and large blocks give each thread fresh pages of its own.
    copy = replace(Source(moved).unchanged(), blocking=Blocking(shrink=16))
    return copy.to_array().reshape(shape)


def fold(matrix: ArrayLike, mode: int, shape: Sequence[int]) -> Array:
    """The tensor of `shape` whose mode-`mode` unfolding is `matrix`, with any mask.

    Examples
    --------
    >>> x = np.arange(12).reshape(2, 3, 2)
    >>> np.array_equal(ml.fold(ml.unfold(x, 1), 1, x.shape), x)
    True
    """
    flat = _plain_or_masked(matrix)
    mode = _checked_mode(mode, len(shape))
    others = [length for axis, length in enumerate(shape) if axis != mode]
    expected = (shape[mode], prod(others))
    if flat.shape != expected:
        raise MultilinearError(
            f"A matrix of shape {flat.shape} does not fold to {tuple(shape)} along mode {mode}: "
            f"that unfolding has shape {expected}."
        )
    tensor: Array = namespace(flat).moveaxis(reshape(flat, shape[mode], *others), 0, mode)
    return tensor


def mode_product(x: ArrayLike, matrix: ArrayLike, mode: int) -> Array:
    """Multiply every mode-`mode` fibre of `x` by `matrix`, of shape (new length, x.shape[mode]).

    Integers are multiplied as floats, so 8-bit data cannot wrap around.

    Examples
    --------
    Add up the four rows of each of ten images:

    >>> ml.mode_product(np.ones((10, 4, 3)), np.ones((1, 4)), mode=1).shape
    (10, 1, 3)
    """
    tensor = _plain(x)
    operator = _plain(matrix if is_on_device(tensor) else to_host(matrix))
    mode = _checked_mode(mode, tensor.ndim)
    if operator.ndim != 2 or operator.shape[1] != tensor.shape[mode]:
        raise MultilinearError(
            f"A matrix of shape {operator.shape} cannot multiply mode {mode} of a tensor of shape "
            f"{tensor.shape}: it needs {tensor.shape[mode]} columns."
        )
    dtype = np.result_type(dtype_of(tensor), dtype_of(operator))
    if dtype.kind != "c":
        dtype = kernels.working_dtype(dtype) if dtype.kind == "f" else DOUBLE
    if is_on_device(tensor):
        backend = backend_of(tensor)
        operator = operator if is_on_device(operator) else backend.put(operator)
        with backend.selected():
            return kernels.project(tensor, {mode: kernels.cast(operator, dtype).T}, dtype, None)[0]
    if tensor.nbytes < THREADS_PAY_FROM or dtype.kind == "c" or not operator.size:
        return kernels.project(tensor, {mode: operator.T.astype(dtype)}, dtype, None)[0]
    return Data(Source(tensor), dtype).project({mode: operator.T})


def _checked_mode(mode: int, order: int) -> int:
    if not isinstance(mode, Integral) or not -order <= mode < order:
        raise MultilinearError(
            f"Mode {mode!r} does not exist: a tensor of order {order} has modes 0 to {order - 1}."
        )
    return int(mode) % order


def _plain(x: ArrayLike) -> Array:
    if is_on_device(x):
        return cast(Array, x)
    if type(x) is not np.ndarray:
        refuse_masks(x)
        x = in_physical_units(x)
    return np.asarray(x)


def _plain_or_masked(x: ArrayLike) -> Array:
    array: Array = x if type(x) is np.ndarray else keeping_mask(x)
    return array if is_masked_array(array) else _plain(array)
