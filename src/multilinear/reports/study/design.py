"""What a collection's modes are, and which ranks to try on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from multilinear.engine.arrays import Array, Shape
from multilinear.engine.ranks import check_ranks, is_count
from multilinear.errors import MultilinearError

Ranks = tuple[int | None, ...]
Rows = list[dict[str, Any]]

#: The default ladder, as shares of the images' shorter side.
RUNGS = (0.055, 0.11, 0.22, 0.33, 0.435, 0.65)
#: Its ranks get whole fits until their sum, times the collection's elements, passes this.
MOST_WORK, FEWEST_FITTED = 10**10, 2


@dataclass(frozen=True)
class Design:
    sample_shape: Shape
    colour: bool
    grouped: bool
    #: The ranks of every mode, for each rank of the rows and columns.
    ladder: dict[int, Ranks]
    #: The ranks that get whole fits, by both rules. The others get the first sweep, all together.
    fitted: list[int]

    @property
    def is_shared(self) -> bool:
        return len(self.fitted) < len(self.ladder)

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The ranks of the rows and of the columns."""
        rows, columns = self.sample_shape[:2]
        return [(min(rung, rows), min(rung, columns)) for rung in self.ladder]

    @property
    def low(self) -> Ranks:
        """The second lowest ranks."""
        return list(self.ladder.values())[:2][-1]

    @property
    def mode_names(self) -> list[str]:
        return ["rows", "columns", *["colour"] * self.colour, *["views"] * self.grouped]

    def images(self, samples: Array) -> Array:
        """Every image of `samples`, by sample and then by view."""
        if not self.grouped:
            return samples
        return np.moveaxis(samples, -1, 1).reshape(-1, *self.sample_shape[:-1])


def design_for(
    collection: Shape,
    grouped: bool | None,
    rungs: Sequence[int] | None,
    colours: int | None,
    views: int | str | None,
    fit_all: bool = False,
) -> Design:
    """`grouped` is None for an array, whose shape must say. `views` may be "rank"."""
    shape, fit_all = collection[1:], fit_all or any((rungs, colours, views))
    if grouped is None:
        grouped = len(shape) == 4 or (len(shape) == 3 and shape[2] != 3)
    colour = len(shape) - grouped == 3
    if len(shape) - grouped not in (2, 3) or (colour and shape[2] != 3):
        raise MultilinearError(
            f"A study needs samples of (rows, columns[, 3][, views]), but these have shape {shape}."
        )
    for option, given, present in (("colours", colours, colour), ("views", views, grouped)):
        if given is not None and not present:
            raise MultilinearError(
                f"`{option}` does not apply: samples of {shape} have no such mode."
            )
    rungs = rungs or [max(1, round(share * min(shape[:2]))) for share in RUNGS]
    ladder = {}
    for rung in sorted(set(rungs)):
        if not is_count(rung) or rung > max(shape[:2]):
            raise MultilinearError(
                f"Rank {rung} is not possible: choose from 1 to {max(shape[:2])}."
            )
        view_rank = min(rung, shape[-1]) if isinstance(views, str) else views
        ranks = (
            min(rung, shape[0]),
            min(rung, shape[1]),
            *[colours] * colour,
            *[view_rank] * grouped,
        )
        check_ranks(ranks, shape)
        ladder[rung] = ranks
    cheap = sum(total * prod(collection) <= MOST_WORK for total in accumulate(ladder))
    fitted = list(ladder)[: None if fit_all else max(FEWEST_FITTED, cheap)]
    return Design(shape, colour, grouped, ladder, fitted)


def ranks_text(ranks: Ranks) -> str:
    """As `fit --ranks` takes them."""
    return " ".join("all" if rank is None else str(rank) for rank in ranks)
