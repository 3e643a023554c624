"""What goes into an archive: an array, or a folder's images of each form."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from math import prod

import numpy as np

from multilinear.algebra.types import Array, DType, Shape
from multilinear.errors import MultilinearError
from multilinear.images.collection import ImageCollection
from multilinear.images.stack import FormStack
from multilinear.sources.source import Source


@dataclass(frozen=True)
class Pending:
    """A part that is still to be coded. `load` is called when its turn comes."""

    shape: Shape
    leading: int
    dtype: DType
    names: tuple[str, ...] | None
    load: Callable[[], Array]

    @property
    def size(self) -> int:
        return prod(self.shape)


@dataclass(frozen=True)
class Contents:
    parts: list[Pending]
    source_bytes: int
    unreadable: list[str]


@contextmanager
def contents_of(source: Source | ImageCollection, memory: int) -> Iterator[Contents]:
    if isinstance(source, Source):
        if source.dtype.itemsize > 8:
            raise MultilinearError(
                f"{source.dtype} is wider than the codec; convert it to float64."
            )
        part = Pending(source.shape, 1, np.dtype(source.dtype.name), None, source.on_host)
        yield Contents([part], part.size * part.dtype.itemsize, [])
        return
    with source.by_form(memory) as (stacks, unreadable):
        stored = sum(map(os.path.getsize, {file.path for stack in stacks for file in stack.files}))
        yield Contents([_image_part(stack) for stack in stacks], stored, unreadable)


def _image_part(stack: FormStack) -> Pending:
    """Where each label has as many images, they may be the same views or lights: a mode to try."""
    runs = [len(list(run)) for _, run in groupby(file.label for file in stack.files)]
    is_grid = len(runs) > 1 and len(set(runs)) == 1 and runs[0] > 1
    leading = (len(runs), runs[0]) if is_grid else (len(stack.files),)
    shape, names = (*leading, *stack.form.shape), tuple(file.name for file in stack.files)
    dtype = np.dtype(stack.form.depth)
    return Pending(shape, len(leading), dtype, names, lambda: stack.pixels().reshape(shape))
