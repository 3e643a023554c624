"""The one quality that the user gives."""

from dataclasses import dataclass
from math import inf, sqrt
from numbers import Real

import numpy as np

from multilinear.algebra.ranks import RankRequest, check_max_error, check_ranks
from multilinear.archives.parts import Pending
from multilinear.errors import MultilinearError

DEFAULT_PSNR = 40.0


@dataclass(frozen=True)
class Target:
    psnr: float | None = None
    rmse: float | None = None
    max_error: float | None = None
    ratio: float | None = None
    ranks: RankRequest | None = None

    def __post_init__(self) -> None:
        given = {name: value for name, value in vars(self).items() if value is not None}
        if len(given) > 1:
            raise MultilinearError(f"Give one target, not {' and '.join(given)}.")
        check_max_error(self.max_error, None)
        for name, value in given.items():
            if name != "ranks" and not (isinstance(value, Real) and 0 < float(value) < inf):
                raise MultilinearError(f"{name} must be a number above 0, not {value!r}.")

    def allowed_rmse(self, full_range: float, mean_square: float) -> float:
        if self.rmse is not None:
            return self.rmse
        if self.max_error is not None:
            return self.max_error * sqrt(mean_square)
        return float(full_range * 10 ** (-(self.psnr or DEFAULT_PSNR) / 20))

    def ranks_by_axis(self, part: Pending) -> dict[int, int] | None:
        """Ranks are for an image's modes; for an array, for all its axes or all but the first."""
        if self.ranks is None:
            return None
        first = part.leading
        if part.names is None and np.shape(np.array(self.ranks, object)) != (len(part.shape) - 1,):
            first = 0
        return {
            first + mode: rank for mode, rank in check_ranks(self.ranks, part.shape[first:]).items()
        }
