"""What a benchmark consists of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Case:
    """One job on one data set.

    A contender is called once, untimed, to do its imports. It returns the function that is
    timed, which takes the array and returns a result. `measure` judges that result afterwards.
    """

    name: str
    data: str
    #: Ours comes first.
    contenders: dict[str, Callable[[], Callable[[Any], Any]]]
    #: (array, result) -> (error, numbers in the result)
    measure: Callable[[Any, Any], tuple[float, int]]
    target: float
    #: A contender that is run to convergence, for its error.
    reference: str | None = None
    #: (shape, result) -> the floating-point operations in our passes over the data.
    operations: Callable[[Any, Any], float] | None = None
