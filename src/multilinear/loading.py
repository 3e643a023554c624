"""Turn a model file back into the object that saved it."""

import os
from typing import Any

from multilinear.decompositions import Tucker
from multilinear.errors import FileFormatError
from multilinear.storage.model_file import load_model


def load(path: str | os.PathLike[str]) -> Any:
    """Read a file that `save`, or the `fit` command, wrote. No code in it can run."""
    saved = load_model(path)
    if saved.method == "tucker":
        return Tucker(**vars(saved.model))
    # Imported here because scikit-learn takes a second to load.
    from multilinear.estimators.by_method import ESTIMATORS

    try:
        return ESTIMATORS[saved.method].from_saved(saved)
    except TypeError as error:
        raise FileFormatError(f"{path} is not a valid model: {error}.") from error
