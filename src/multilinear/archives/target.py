"""The one quality that the user gives."""

from dataclasses import dataclass
from math import inf, prod, sqrt
from numbers import Real

import numpy as np

from multilinear.algebra.ranks import RankRequest, check_max_error, check_ranks
from multilinear.algebra.types import Array
from multilinear.archives.parts import Pending
from multilinear.errors import MultilinearError
from multilinear.solvers.survey import Survey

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

    def allowed_rmse(self, block: Array, peak: float, surveyed: Survey) -> float:
        """For the samples in `block`, whose `peak` may be lower than that of their whole part."""
        if self.rmse is not None:
            return self.rmse
        if self.max_error is not None:
            mean_square = surveyed.data.energy / prod(surveyed.data.shape)
            return self.max_error * sqrt(mean_square) * (peak / surveyed.peak if peak else 1)
        rmse = float(peak * 10 ** (-(self.psnr or DEFAULT_PSNR) / 20))
        # A mask is kept exactly: a small object in it is too few pixels to move the PSNR.
        return min(rmse, 0.9 / sqrt(block.size)) if peak == 1 and block.dtype.kind != "f" else rmse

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
