"""The archive format as a codec of Zarr 3, which finds it by its entry point.

Zarr decodes and encodes a chunk again whenever part of it is written. So that errors cannot add
up, values are rounded to a fixed grid, which leaves a rounded one as it is, and then kept exactly.
"""

import asyncio
import io
import struct
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from zarr.abc.codec import ArrayBytesCodec

from multilinear.codec import holes, windows
from multilinear.codec.container import Archive
from multilinear.codec.gaps import gaps, rounded, whole_bound
from multilinear.codec.packing import Target, archive_bytes
from multilinear.codec.patch import LARGEST, MOST_BOUNDS
from multilinear.codec.unpacking import whole_array
from multilinear.engine.arrays import DOUBLE, Array, DType, Shape
from multilinear.errors import FileFormatError

_LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class MultilinearCodec(ArrayBytesCodec):
    """A chunk is the length of an archive, that archive of grid indices, and any exact values."""

    is_fixed_size = False
    abs_error: float = 0.0

    def __post_init__(self) -> None:
        Target(abs_error=self.abs_error)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(**data.get("configuration", {}))

    def to_dict(self) -> dict[str, Any]:
        return {"name": "multilinear", "configuration": {"abs_error": float(self.abs_error)}}

    def _step(self, dtype: DType) -> float:
        bound = whole_bound(min(self.abs_error, LARGEST), dtype)
        # A little is left for rounding to the dtype.
        return 1.99 * bound if dtype.kind == "f" else 2.0 * bound + 1

    def _on_grid(self, indices: Array, dtype: DType) -> Array:
        return rounded(indices * DOUBLE.type(self._step(dtype)), dtype).astype(dtype)

    def _encoded(self, values: Array, fill_value: Any) -> bytes:
        dtype = values.dtype

        def indices_of(block: Array) -> Array:
            indices = np.rint(block.astype(DOUBLE) / self._step(dtype))
            return np.where(np.abs(indices) < MOST_BOUNDS, indices, 0).astype(np.int64)

        with np.errstate(all="ignore"):
            snapped = self._on_grid(indices := indices_of(values), dtype)
            bound = whole_bound(self.abs_error, dtype)
            is_kept = ~(gaps(values, snapped) <= bound) | (indices_of(snapped) != indices)
        # What pads a chunk at the array's edge, or was never written, is not predicted.
        is_kept |= (values == fill_value) & (values != 0)
        indices[is_kept] = 0
        archive = archive_bytes(indices, Target(abs_error=0), is_kept)
        return _LENGTH.pack(len(archive)) + archive + holes.packed(values, is_kept)

    def _decoded(self, content: bytes, shape: Shape, dtype: DType) -> Array:
        end = _LENGTH.size + int.from_bytes(content[: _LENGTH.size], "little")
        archive = Archive("A Zarr chunk", io.BytesIO(content[_LENGTH.size : end]))
        if [part.shape for part in archive.index.parts] != [shape]:
            raise FileFormatError("A Zarr chunk does not have the shape that its array declares.")
        values = self._on_grid(whole_array(archive), dtype)
        holes.unpack_into(values, content[end:], shape, windows.whole(shape))
        return values

    async def _encode_single(self, chunk_data: Any, chunk_spec: Any) -> Any:
        values = np.atleast_1d(chunk_data.as_numpy_array())
        values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
        content = await asyncio.to_thread(self._encoded, values, chunk_spec.fill_value)
        return chunk_spec.prototype.buffer.from_bytes(content)

    async def _decode_single(self, chunk_data: Any, chunk_spec: Any) -> Any:
        shape, dtype = chunk_spec.shape, chunk_spec.dtype.to_native_dtype().newbyteorder("=")
        values = await asyncio.to_thread(self._decoded, chunk_data.to_bytes(), shape or (1,), dtype)
        return chunk_spec.prototype.nd_buffer.from_numpy_array(values.reshape(shape))

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: Any) -> int:
        raise NotImplementedError("The size of an archive depends on its values.")
