"""One squared error, in each of the units that people quote."""

from dataclasses import dataclass
from math import inf, log10, prod, sqrt

from multilinear.engine.moments import Moments
from multilinear.engine.survey import Survey
from multilinear.errors import FileFormatError


@dataclass(frozen=True)
class Quality:
    """How far a reconstruction lies from its data."""

    squared_error: float
    #: The data's sum of squares, before any centring.
    energy: float
    n_samples: int
    n_elements: int
    #: The peak that PSNR refers to; see `Survey.peak`.
    full_range: float

    def __post_init__(self) -> None:
        if not (
            0 < self.n_samples <= self.n_elements < 2**63
            and 0 <= self.squared_error < 1e200
            and self.energy >= 0
            and (self.full_range == 0 or self.full_range > 1e-100)
        ):
            raise FileFormatError("its measures of error are out of range")

    @classmethod
    def of(cls, surveyed: Survey, squared_error: float) -> "Quality":
        shape, span = surveyed.data.shape, surveyed.peak
        return cls(squared_error, surveyed.data.uncentred_energy, shape[0], prod(shape), span)

    @classmethod
    def of_moments(cls, moments: Moments, squared_error: float) -> "Quality":
        count, span = moments.n_samples, moments.extent.peak
        elements = count * prod(moments.sample_shape)
        return cls(squared_error, moments.uncentred_energy, count, elements, span)

    @property
    def relative_error(self) -> float:
        return sqrt(self.squared_error / self.energy) if self.energy else 0.0

    @property
    def rmse(self) -> float:
        return sqrt(self.squared_error / self.n_elements)

    @property
    def rms_sample_error(self) -> float:
        return sqrt(self.squared_error / self.n_samples)

    @property
    def psnr(self) -> float:
        """In decibels; infinite when nothing is lost, or when the data is constant."""
        return 20 * log10(self.full_range / self.rmse) if self.rmse and self.full_range else inf

    def summary(self) -> dict[str, float]:
        names = ("relative_error", "rmse", "rms_sample_error", "psnr")
        return {name: getattr(self, name) for name in names} | {"peak": self.full_range}
