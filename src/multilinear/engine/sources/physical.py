"""Stored numbers in physical units, with NaN for holes, as the CF conventions define them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from multilinear.engine.arrays import DOUBLE, SINGLE, Array, DType, Shape
from multilinear.errors import MultilinearError

#: The attributes that change what stored numbers mean, and those that only bound them.
PACKING = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")
VALID_RANGE = ("valid_range", "valid_min", "valid_max")


@dataclass(frozen=True)
class Packing:
    """value = scale * code + offset, unless the code is a fill value or is out of range."""

    stored: DType
    #: Differs from `stored` where a format has only signed integers, and declares them unsigned.
    codes: DType
    dtype: DType
    fills: tuple[Any, ...]
    scale: float
    offset: float
    #: The least and the greatest valid code.
    valid: tuple[float, float]

    @classmethod
    def declared(cls, attributes: Mapping[str, Any], stored: DType) -> "Packing | None":
        """None if the attributes leave the numbers as they are."""
        if stored.kind not in "iuf" or not any(k in attributes for k in PACKING + VALID_RANGE):
            return None
        codes = stored = stored.newbyteorder("=")
        if stored.kind == "i" and "true" in str(attributes.get("_Unsigned")).lower():
            codes = np.dtype(f"u{stored.itemsize}")
        scales, offsets = _numbers(attributes, "scale_factor"), _numbers(attributes, "add_offset")
        if max(scales.size, offsets.size) > 1:
            raise MultilinearError("The array declares several scale factors or offsets.")
        scale, offset = float(scales.prod()), float(offsets.sum())
        fills = [v for key in PACKING[:2] for v in _as_codes(attributes, key, stored, codes)]
        valid = _valid_codes(attributes, stored, codes, scale, offset)
        is_scaled = (scale, offset) != (1, 0)
        if not (fills or is_scaled or np.isfinite(valid).any()):
            return None if codes == stored else cls(stored, codes, codes, (), 1, 0, valid)
        # Beside a large offset, float32 would merge neighbouring codes.
        is_single = np.can_cast(codes, SINGLE) and abs(offset) <= 2**16 * abs(scale)
        is_single &= not is_scaled or all(n.itemsize <= 4 for n in (scales, offsets) if n.size)
        dtype = SINGLE if is_single else DOUBLE
        return cls(stored, codes, dtype, tuple(fills), scale, offset, valid)

    def unpacked(self, part: Array) -> Array:
        codes = np.asarray(part, self.stored).view(self.codes)
        values = codes.astype(self.dtype)
        # Holes first, since scaling a fill value could overflow.
        for fill in self.fills:
            values[codes == fill] = np.nan
        if np.isfinite(self.valid).any():
            values[(codes < self.valid[0]) | (codes > self.valid[1])] = np.nan
        if (self.scale, self.offset) != (1, 0):
            values *= self.scale
            values += self.offset
        return values


def _numbers(attributes: Mapping[str, Any], key: str) -> Array:
    values = np.ravel([] if attributes.get(key) is None else attributes[key])
    try:
        return values if values.dtype.kind in "iuf" else values.astype(float)
    except ValueError:
        if key in ("scale_factor", "add_offset"):
            raise MultilinearError(f"The array's {key} is no number: {values[0]!r}.") from None
        return np.empty(0)  # Text such as "none" equals no code.


def _as_codes(attributes: Mapping[str, Any], key: str, stored: DType, codes: DType) -> list[Any]:
    values = _numbers(attributes, key)
    if codes.kind == "f":
        # A float64 attribute of 1e35 marks the float32 that is nearest to it.
        with np.errstate(over="ignore"):
            return list(values.astype(codes))
    wrap = 2 ** (8 * codes.itemsize) if codes != stored else 0
    return [v + wrap if v < 0 else v for v in values.tolist() if np.isfinite(float(v))]


def _valid_codes(
    attributes: Mapping[str, Any], stored: DType, codes: DType, scale: float, offset: float
) -> tuple[float, float]:
    ends = [-np.inf, np.inf]
    for key, places in zip(VALID_RANGE, ((0, 1), (0,), (1,)), strict=True):
        values = _as_codes(attributes, key, stored, codes)
        # Packed integers with a floating-point range have it in physical units.
        is_physical = codes.kind != "f" and _numbers(attributes, key).dtype.kind == "f"
        for place, value in zip(places, values, strict=False):
            if is_physical and scale:
                place = place if scale > 0 else 1 - place
                value = round((value - offset) / scale)
            ends[place] = value
    if codes.kind != "f":
        limits = np.iinfo(codes)
        ends[0] = ends[0] if ends[0] > limits.min else -np.inf
        ends[1] = ends[1] if ends[1] < limits.max else np.inf
    return (ends[0], ends[1]) if ends[0] <= ends[1] else (-np.inf, np.inf)


@dataclass(frozen=True, eq=False)
class LazyArray:
    """An array that is decoded a slice at a time. NaN in it marks a hole."""

    read: Callable[[Any], Any] = field(repr=False)
    shape: Shape
    stored_dtype: DType = field(repr=False)
    packing: Packing | None = field(default=None, repr=False)
    #: The boxes that the file stores in one piece, if any.
    chunks: Shape | None = None
    #: The other library's array, and the file that it reads.
    stored: Any = field(default=None, repr=False)
    filename: str | None = None

    @property
    def dtype(self) -> DType:
        return self.stored_dtype if self.packing is None else self.packing.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Array:
        part = self.read(key)
        return np.asarray(part, self.dtype) if self.packing is None else self.packing.unpacked(part)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[...], dtype)
