"""The one table of methods. Fitting by name, saving, loading and the reference all follow it.

It holds names and not objects, so that a method's code is imported only when it is used.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, Literal

Options = Mapping[str, Any]


@dataclass(frozen=True)
class Method:
    #: The dataclass that a file holds, and the class that `load` makes of it.
    model: str
    estimator: str
    #: The names of the parameters that shape the model, separated by spaces.
    options: str
    #: A function of a source, of the labels if they are needed, and of the options.
    fit: str = ""
    #: The command that offers it.
    command: Literal["fit", "decompose"] | None = None
    needs_labels: Callable[[Options], bool] = lambda _: False
    #: Whether it keeps everything unless given a size or an error.
    is_exact_by_default: bool = False
    #: Whether its files hold faces, which only their owner may read.
    is_biometric: bool = False


def _always(_: Options) -> bool:
    return True


_SWEEPS = "ranks max_error init stop tol max_iter"


def _decomposition(fit: str, options: str) -> Method:
    result = "decompose.result.Tucker"
    return Method(result, result, options, fit, "decompose", is_exact_by_default=True)


def _reducer(model: str, estimator: str, options: str, fit: str = "", **facts: Any) -> Method:
    fit = fit and f"subspaces.{model.partition('.')[0]}.{fit}"
    facts = {"command": "fit" if fit else None} | facts
    return Method(f"subspaces.{model}", f"estimators.subspaces.{estimator}", options, fit, **facts)


def _recogniser(model: str, estimator: str, options: str, *, is_biometric: bool) -> Method:
    paths = f"recognition.{model}", f"estimators.recognition.{estimator}"
    return Method(*paths, options, needs_labels=_always, is_biometric=is_biometric)


# fmt: off
METHODS = {
    "csa": _reducer("csa.CSAModel", "CSA", f"{_SWEEPS} center", "fit_csa"),
    "mpca": _reducer("mpca.MPCAModel", "MPCA", f"{_SWEEPS} n_components order", "fit_mpca",
                     needs_labels=lambda options: options.get("order") == "fisher"),
    "pca": _reducer("pca.PCAModel", "PCA", "n_components max_error whiten", "fit_pca",
                    is_exact_by_default=True),
    "lda": _reducer("lda.LDAModel", "LDA", "n_components shrinkage priors", "fit_lda",
                    needs_labels=_always),
    "mlda": _reducer("mlda.MLDAModel", "MLDA", "ranks shrinkage tol max_iter", "fit_mlda",
                     needs_labels=_always),
    "select": _reducer("selection.SelectionModel", "SelectComponents", "n_components method",
                       needs_labels=_always),
    "gabor": _reducer("gabor.GaborModel", "GaborTensor", "scales orientations step"),
    "svd": _decomposition("decompose.svd.svd_of_picture", "ranks max_error"),
    "hosvd": _decomposition("decompose.hosvd.hosvd", "ranks max_error"),
    "tucker": _decomposition("decompose.tucker.tucker", "ranks max_error tol max_iter"),
    "gallery": _recogniser("gallery.Gallery", "Recognizer",
                           "method false_accept_rate find threshold", is_biometric=True),
    "tensorfaces": _recogniser("classifiers.TensorFacesModel", "TensorFaces", "ranks tolerance",
                               is_biometric=True),
    "subspace": _recogniser("classifiers.SubspaceModel", "SubspaceClassifier",
                            "n_components features image_ranks", is_biometric=False),
}
# fmt: on


def offered_by(command: str) -> list[str]:
    return [name for name, method in METHODS.items() if method.command == command]


@cache
def resolve(path: str) -> Any:
    """The object at a dotted path within the package."""
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"multilinear.{module}"), name)


def deferred(name: str) -> Callable[..., Any]:
    """A function that is imported only when it is called, so that other jobs start sooner."""
    return lambda *arguments: resolve(name)(*arguments)
