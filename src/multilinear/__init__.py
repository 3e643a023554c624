"""Reduce, compress and recognise image collections with tensor subspaces."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from multilinear.algebra.tensor import fold as fold
    from multilinear.algebra.tensor import mode_product as mode_product
    from multilinear.algebra.tensor import unfold as unfold
    from multilinear.datasets.faces import make_faces as make_faces
    from multilinear.errors import FileFormatError as FileFormatError
    from multilinear.errors import MultilinearError as MultilinearError
    from multilinear.errors import UnreadableImageError as UnreadableImageError
    from multilinear.estimators.csa import CSA as CSA
    from multilinear.estimators.loading import load as load
    from multilinear.images.collection import ImageCollection as ImageCollection
    from multilinear.images.collection import load_images as load_images

__version__ = "0.1.0"

# Names load on first use, so that the command does not wait for scikit-learn.
_HOMES = {
    "CSA": "estimators.csa",
    "FileFormatError": "errors",
    "ImageCollection": "images.collection",
    "MultilinearError": "errors",
    "UnreadableImageError": "errors",
    "fold": "algebra.tensor",
    "load": "estimators.loading",
    "load_images": "images.collection",
    "make_faces": "datasets.faces",
    "mode_product": "algebra.tensor",
    "unfold": "algebra.tensor",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'multilinear' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"multilinear.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]
