"""A threshold that is given, in place of the calibrated one."""

from numbers import Real

import numpy as np

from multilinear.errors import MultilinearError


def check_threshold(threshold: object) -> float | None:
    if threshold is not None and not (
        isinstance(threshold, Real) and np.isfinite(float(threshold))
    ):
        raise MultilinearError(f"`threshold` must be a number, not {threshold!r}.")
    return None if threshold is None else float(threshold)


def set_by_hand(threshold: float | None) -> dict[str, object]:
    """What a given threshold replaces in a gallery's summary."""
    note = "The threshold was set by hand."
    return {} if threshold is None else {"threshold": threshold, "calibrated": False, "note": note}
