"""Class labels: checked on the way in, and kept with their type."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from multilinear.algebra.types import Array
from multilinear.errors import MultilinearError
from multilinear.models.reducer import require_consistent

_Kind = Literal["bool", "int", "uint", "float", "str", "object"]
_KINDS: dict[str, _Kind] = {"b": "bool", "i": "int", "u": "uint", "f": "float", "U": "str"}


@dataclass(frozen=True)
class Classes:
    """The distinct labels, sorted."""

    values: tuple[bool | int | float | str, ...]
    kind: _Kind

    def __post_init__(self) -> None:
        try:
            distinct = np.unique(self.to_array()).tolist()
        except OverflowError:
            distinct = []
        require_consistent(len(distinct) > 0 and tuple(distinct) == self.values)

    @classmethod
    def of(cls, classes: Array) -> "Classes":
        values = tuple(v.item() if isinstance(v, np.generic) else v for v in classes.tolist())
        if not all(isinstance(value, bool | int | float | str) for value in values):
            raise MultilinearError(f"Labels must be text or numbers, not {values[0]!r}.")
        return cls(values, _KINDS.get(classes.dtype.kind, "object"))

    def to_array(self) -> Array:
        return np.array(self.values, dtype=self.kind)


def require_classes(classes: Array) -> None:
    if len(classes) < 2:
        raise MultilinearError(
            f"Telling classes apart needs two or more, but there is only 1 class, "
            f"{classes.tolist()[0]!r}. In a folder, labels come from the subfolders, or from a "
            "--pattern such as '{person}.{view}'."
        )


def class_indices(labels: Array) -> tuple[Array, Array, Array]:
    """The sorted classes, the index of each sample's class, and the class sizes."""
    classes, groups, counts = np.unique(labels, return_inverse=True, return_counts=True)
    require_classes(classes)
    return classes, groups, counts
