"""dataset"""

from typing import Any

from multilinear.engine.memory import parse_memory
from multilinear.engine.sources.opening import array_source, on_device
from multilinear.engine.sources.source import Source
from multilinear.io.images.collection import ImageCollection


def source_of(data: Any, memory: int | str | None = None, device: Any = None) -> Source:
    """A collection or an array of any kind, for one job. A collection brings its own budget."""
    if isinstance(data, ImageCollection):
        return on_device(data.source.within(memory), device)
    return on_device(array_source(data, parse_memory(memory)), device)
