"""What a benchmark consists of."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

OURS = "multilinear"


def unjudged(x, result):
    return 0.0, 0


@dataclass(frozen=True)
class Case:
    """One job on one data set.

    A contender is called once with the array, untimed, to do its imports and any fitting. It
    returns the function that is timed, whose result `measure` judges afterwards.
    """

    name: str
    data: str
    #: Ours comes first.
    contenders: dict[str, Callable[[Any], Callable[[], Any]]]
    #: (array, result) -> (error, numbers in the result)
    measure: Callable[[Any, Any], tuple[float, int]] = unjudged
    target: float = 2
    #: The contender whose error ours is compared with; by default the fastest.
    reference: str | None = None
    #: (array, our result) -> the float32 operations, and the bytes read and written, that any
    #: program needs for this job. The slower of the two on this machine is its limit.
    floor: Callable[[Any, Any], tuple[float, float]] | None = None
    #: array -> the measured seconds of the one step that no program can leave out, done bare.
    bare: Callable[[Any], float] | None = None


def on_array(contenders):
    """For contenders that only import, and return a function of the array."""
    return {name: lambda x, make=make: partial(make(), x) for name, make in contenders.items()}
