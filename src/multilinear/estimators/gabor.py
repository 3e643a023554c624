"""Gabor magnitudes as a scikit-learn transformer."""

from typing import Any

from multilinear.engine.arrays import Array
from multilinear.engine.sources.source import Source
from multilinear.engine.survey import survey
from multilinear.estimators.base import Samples, Transformer
from multilinear.io.exports import Destination, delivered
from multilinear.subspaces.gabor import GaborModel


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
        The working-memory budget, such as "500MB". By default an image collection's, or 1 GB.
    device : str, optional
        A PyTorch device, such as "cuda", to stream the samples to.
    """

    method_name = "gabor"

    def __init__(
        self,
        scales: int = 5,
        orientations: int = 8,
        *,
        step: int = 1,
        memory: int | str | None = None,
        device: Any = None,
    ) -> None:
        self.scales = scales
        self.orientations = orientations
        self.step = step
        self.memory = memory
        self.device = device

    def transform(self, X: Samples, *, out: Destination = None) -> Array:
        """(n_samples, rows, columns, scales * orientations); orientations vary fastest."""
        return delivered(self.model_.features(self._new_samples(X), self.model_.tensor_shape), out)

    def _solve(self, source: Source, labels: Array | None) -> GaborModel:
        survey(source)
        return GaborModel(source.shape[1:], self.scales, self.orientations, self.step)
