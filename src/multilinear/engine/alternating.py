"""The one alternating loop."""

from dataclasses import dataclass
from numbers import Real
from typing import Literal

from multilinear.engine.ranks import is_count
from multilinear.errors import MultilinearError

DEFAULT_TOLERANCE = {"objective": 5e-5, "similarity": 1e-3}


@dataclass(frozen=True)
class StopRule:
    """When to stop.

    "objective": once the error is forecast to be within 1 + `tol` times its limit.
    "similarity": as published, after sweep 2, once every mode's similarity exceeds 1 - `tol`.
    """

    rule: Literal["objective", "similarity"] = "objective"
    tol: float = DEFAULT_TOLERANCE["objective"]
    max_iter: int = 100


def stop_rule(stop: Literal["objective", "similarity"], tol: float | None, limit: int) -> StopRule:
    """Check the options that end a fit."""
    if stop not in DEFAULT_TOLERANCE:
        raise MultilinearError(f"stop must be 'objective' or 'similarity', not {stop!r}.")
    if tol is not None and not (isinstance(tol, Real) and 0 <= tol < 1):
        raise MultilinearError(f"tol must be at least 0 and under 1, not {tol!r}.")
    if not is_count(limit):
        raise MultilinearError(f"max_iter must be a whole number of 1 or more, not {limit!r}.")
    return StopRule(stop, DEFAULT_TOLERANCE[stop] if tol is None else tol, limit)
