"""The methods by name, as commands and model files know them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from multilinear.models.csa import CSAModel, fit_csa


@dataclass(frozen=True)
class Method:
    model: type
    #: Called with a source and the options.
    fit: Callable[..., Any]


METHODS = {"csa": Method(CSAModel, fit_csa)}
