"""Gabor magnitudes as a scikit-learn transformer."""

from multilinear.algebra.types import Array
from multilinear.estimators.base import Samples, Transformer
from multilinear.models.gabor import GaborModel
from multilinear.solvers.survey import survey
from multilinear.sources.source import Source


class GaborTensor(Transformer[GaborModel]):
    """Turn each image into a tensor of (rows, columns, scales x orientations) Gabor magnitudes.

    Nothing is learnt. Colour is made grey, and a flat sample is read as an image of one row.
    Reduce the result with `CSA`, `MPCA` or `MLDA`.

    Parameters
    ----------
    scales : int, default 5
        Wavelengths rise from 4 pixels by factors of √2.
    orientations : int, default 8
    step : int, default 1
        Keep one place in `step` along each side. Only those are computed.
    memory : int or str, optional
    """

    method_name = "gabor"

    def __init__(
        self,
        scales: int = 5,
        orientations: int = 8,
        *,
        step: int = 1,
        memory: int | str | None = None,
    ) -> None:
        self.scales = scales
        self.orientations = orientations
        self.step = step
        self.memory = memory

    def transform(self, X: Samples) -> Array:
        """(n_samples, rows, columns, scales * orientations); orientations vary fastest."""
        return self.model_.transform(self._new_samples(X)).reshape(-1, *self.model_.tensor_shape)

    def _solve(self, source: Source, labels: Array | None) -> GaborModel:
        survey(source)
        return GaborModel(source.shape[1:], self.scales, self.orientations, self.step)
