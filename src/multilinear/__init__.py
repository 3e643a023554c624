"""Reduce, compress and recognise image collections with tensor subspaces."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from multilinear.codec.packing import compress as compress
    from multilinear.codec.unpacking import decompress as decompress
    from multilinear.datasets.faces import make_faces as make_faces
    from multilinear.decompose.hosvd import hosvd as hosvd
    from multilinear.decompose.primitives import fold as fold
    from multilinear.decompose.primitives import mode_product as mode_product
    from multilinear.decompose.primitives import unfold as unfold
    from multilinear.decompose.result import Tucker as Tucker
    from multilinear.decompose.svd import truncated_svd as truncated_svd
    from multilinear.decompose.tucker import tucker as tucker
    from multilinear.errors import CalibrationWarning as CalibrationWarning
    from multilinear.errors import FileFormatError as FileFormatError
    from multilinear.errors import MultilinearError as MultilinearError
    from multilinear.errors import UnreadableImageError as UnreadableImageError
    from multilinear.estimators.classifiers import SubspaceClassifier as SubspaceClassifier
    from multilinear.estimators.classifiers import TensorFaces as TensorFaces
    from multilinear.estimators.csa import CSA as CSA
    from multilinear.estimators.csa import MPCA as MPCA
    from multilinear.estimators.discriminant import LDA as LDA
    from multilinear.estimators.discriminant import MLDA as MLDA
    from multilinear.estimators.gabor import GaborTensor as GaborTensor
    from multilinear.estimators.pca import PCA as PCA
    from multilinear.estimators.recognizer import Recognizer as Recognizer
    from multilinear.estimators.recognizer import evaluate as evaluate
    from multilinear.estimators.selection import SelectComponents as SelectComponents
    from multilinear.io.arrays.array_file import ArrayFile as ArrayFile
    from multilinear.io.arrays.array_file import load_array as load_array
    from multilinear.io.images.collection import ImageCollection as ImageCollection
    from multilinear.io.images.collection import load_images as load_images
    from multilinear.io.model_file import load as load

__version__ = "0.3.0"

# Names load on first use, so that the command does not wait for scikit-learn.
_HOMES = {
    "ArrayFile": "io.arrays.array_file",
    "CSA": "estimators.csa",
    "CalibrationWarning": "errors",
    "FileFormatError": "errors",
    "GaborTensor": "estimators.gabor",
    "ImageCollection": "io.images.collection",
    "LDA": "estimators.discriminant",
    "MLDA": "estimators.discriminant",
    "MPCA": "estimators.csa",
    "MultilinearError": "errors",
    "PCA": "estimators.pca",
    "Recognizer": "estimators.recognizer",
    "SelectComponents": "estimators.selection",
    "SubspaceClassifier": "estimators.classifiers",
    "TensorFaces": "estimators.classifiers",
    "Tucker": "decompose.result",
    "UnreadableImageError": "errors",
    "compress": "codec.packing",
    "decompress": "codec.unpacking",
    "evaluate": "estimators.recognizer",
    "fold": "decompose.primitives",
    "hosvd": "decompose.hosvd",
    "load": "io.model_file",
    "load_array": "io.arrays.array_file",
    "load_images": "io.images.collection",
    "make_faces": "datasets.faces",
    "mode_product": "decompose.primitives",
    "truncated_svd": "decompose.svd",
    "tucker": "decompose.tucker",
    "unfold": "decompose.primitives",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "plot":
        return import_module("multilinear.plot")
    if name not in _HOMES:
        raise AttributeError(f"module 'multilinear' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"multilinear.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]
