"""A safetensors file that holds one JSON document, its arrays and a checksum of both."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from multilinear.algebra.types import Array
from multilinear.errors import FileFormatError
from multilinear.sources.memory import require_memory
from multilinear.storage.atomic import new_file


def write_container(
    path: str | os.PathLike[str],
    document: str,
    arrays: Mapping[str, Array],
    *,
    private: bool = False,
) -> None:
    # safetensors writes an array's buffer as it lies, whatever its strides.
    packed = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    metadata = {"multilinear": document, "sha256": _checksum(document, packed)}
    with new_file(path, private=private) as staged:
        # safetensors renames a private file of its own over the staged one.
        mode = staged.stat().st_mode
        try:
            save_file(packed, staged, metadata)
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {str(error).rpartition(': ')[2]}") from error
        staged.chmod(mode)


def read_container(path: str | os.PathLike[str]) -> tuple[str, dict[str, Array]]:
    """The document and the arrays, once the checksum has been verified."""
    location = Path(path).expanduser()
    with location.open("rb") as start:
        ours = b'"multilinear"' in start.read(256)
    if ours:
        require_memory(location.stat().st_size, f"Loading {path}", "Load it on a larger machine.")
    try:
        with safe_open(location, framework="numpy") as file:
            metadata = file.metadata() or {}
            document = metadata["multilinear"]
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, TypeError, AttributeError, ValueError) as error:
        cause = "is truncated or damaged" if ours else "is not a multilinear model file"
        raise FileFormatError(f"{path} {cause}.") from error
    if metadata.get("sha256") != _checksum(document, arrays):
        raise FileFormatError(f"{path} is damaged: its checksum does not match its contents.")
    return document, arrays


def _checksum(document: str, arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(document.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"\n{name} {array.dtype.name} {list(array.shape)}\n".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
