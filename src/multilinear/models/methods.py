"""The model class for each method name in a model file."""

from multilinear.models.csa import CSAModel
from multilinear.models.lda import LDAModel
from multilinear.models.mlda import MLDAModel
from multilinear.models.mpca import MPCAModel
from multilinear.models.pca import PCAModel
from multilinear.models.selection import SelectionModel
from multilinear.models.tucker import TuckerModel

MODELS: dict[str, type] = {
    "csa": CSAModel,
    "mpca": MPCAModel,
    "pca": PCAModel,
    "lda": LDAModel,
    "mlda": MLDAModel,
    "select": SelectionModel,
    "tucker": TuckerModel,
}
