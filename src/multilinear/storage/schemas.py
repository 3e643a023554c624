"""The model class for each method name in a model file."""

from typing import Any

from multilinear.models.csa import CSAModel
from multilinear.models.gabor import GaborModel
from multilinear.models.lda import LDAModel
from multilinear.models.mlda import MLDAModel
from multilinear.models.mpca import MPCAModel
from multilinear.models.pca import PCAModel
from multilinear.models.selection import SelectionModel
from multilinear.models.tucker import TuckerModel
from multilinear.recognition.classifiers import Classifier
from multilinear.recognition.gallery import Gallery
from multilinear.recognition.methods import METHODS
from multilinear.recognition.subspace import SubspaceMatcher
from multilinear.recognition.tensorfaces import TensorFacesMatcher

MODELS: dict[str, Any] = {
    "csa": CSAModel,
    "mpca": MPCAModel,
    "pca": PCAModel,
    "lda": LDAModel,
    "mlda": MLDAModel,
    "select": SelectionModel,
    "tucker": TuckerModel,
    "gabor": GaborModel,
    "tensorfaces": Classifier[TensorFacesMatcher],
    "subspace": Classifier[SubspaceMatcher],
}
#: A gallery's class depends on its own method, too.
GALLERIES = {name: Gallery[method.matcher] for name, method in METHODS.items()}  # type: ignore[name-defined]
#: Files that hold faces, which only their owner may read.
BIOMETRIC = {"gallery", "tensorfaces"}
