"""One squared error, in each of the units that people quote."""

from dataclasses import dataclass
from math import inf, log10, sqrt


@dataclass(frozen=True)
class Quality:
    """How far a reconstruction lies from its data."""

    squared_error: float
    #: The data's sum of squares, before any centring.
    energy: float
    n_samples: int
    n_elements: int
    #: 255 or 65535 for 8- and 16-bit data; otherwise the maximum minus the minimum.
    full_range: float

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
        return {
            "relative_error": self.relative_error,
            "rmse": self.rmse,
            "rms_sample_error": self.rms_sample_error,
            "psnr": self.psnr,
        }
