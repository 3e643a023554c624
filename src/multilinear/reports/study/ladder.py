"""CSA at every rank of a ladder from one pass: the first sweep of each fit, made together.

The rows' factors are the leading directions of one basis. Given those, the columns' factor at each
rank comes from a running sum of scatters. More sweeps would gain about a thousandth of the error.
"""

from collections.abc import Sequence

from multilinear.engine.arrays import Array
from multilinear.engine.spectrum import Keep, spectrum_of_gram
from multilinear.engine.threads import run_map
from multilinear.reports.study.scatters import Part, lost_outside

Pair = tuple[Array, Array]


def first_sweeps(
    part: Part, rows: Array, ranks: Sequence[tuple[int, int]]
) -> list[tuple[Pair, float]]:
    """The factors and the squared error at each rising pair of ranks. `rows` is that scatter."""
    basis = spectrum_of_gram(rows, Keep(ranks[-1][0])).vectors
    scatters = part.column_scatters(basis, [down for down, _ in ranks])

    def completed(rung: int) -> tuple[Pair, float]:
        down, across = (
            basis[:, : ranks[rung][0]],
            spectrum_of_gram(scatters[rung], Keep(ranks[rung][1])),
        )
        return (down, across.vectors), lost_outside(rows, down) + across.discarded

    return run_map(completed, range(len(ranks)))


def errors_on(part: Part, factors: Sequence[Pair]) -> list[float]:
    """The squared error of each of `first_sweeps`' pairs on other samples."""
    rows = part.scatter(1)
    scatters = part.column_scatters(factors[-1][0], [down.shape[1] for down, _ in factors])
    return [
        lost_outside(rows, down) + lost_outside(columns, across)
        for (down, across), columns in zip(factors, scatters, strict=True)
    ]
