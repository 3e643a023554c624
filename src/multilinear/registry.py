"""The model class for each method name in a model file. Each is imported when it is needed."""

from importlib import import_module
from typing import Any

MODELS = {
    "csa": "subspaces.csa.CSAModel",
    "mpca": "subspaces.mpca.MPCAModel",
    "pca": "subspaces.pca.PCAModel",
    "lda": "subspaces.lda.LDAModel",
    "mlda": "subspaces.mlda.MLDAModel",
    "select": "subspaces.selection.SelectionModel",
    "tucker": "decompose.result.TuckerModel",
    "gabor": "subspaces.gabor.GaborModel",
    "tensorfaces": "recognition.tensorfaces.TensorFacesMatcher",
    "subspace": "recognition.subspace.SubspaceMatcher",
}
#: Methods whose model holds a matcher.
RECOGNISERS = {"gallery", "tensorfaces", "subspace"}
#: Files that hold faces, which only their owner may read.
BIOMETRIC = {"gallery", "tensorfaces"}


def model_class(method: str, gallery_method: str) -> Any:
    """None for a method that this release does not know."""
    if method == "gallery":
        known = _named("recognition.pipeline.METHODS").get(gallery_method)
        return known and _named("recognition.gallery.Gallery")[known.matcher]
    if method in RECOGNISERS:
        return _named("recognition.classifiers.Classifier")[_named(MODELS[method])]
    return _named(MODELS[method]) if method in MODELS else None


def _named(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"multilinear.{module}"), name)
