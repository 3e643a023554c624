"""Turn a model file back into the object that saved it."""

import os
from typing import Any

from multilinear.errors import FileFormatError
from multilinear.estimators.csa import CSA
from multilinear.storage.model_file import load_model

_ESTIMATORS = {estimator.method: estimator for estimator in (CSA,)}


def load(path: str | os.PathLike[str]) -> Any:
    """Read a file that `save`, or the `fit` command, wrote. No code in it can run."""
    saved = load_model(path)
    try:
        return _ESTIMATORS[saved.method].from_saved(saved)
    except TypeError as error:
        raise FileFormatError(f"{path} is not a valid model: {error}.") from error
