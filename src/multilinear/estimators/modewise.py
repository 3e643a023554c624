"""What the estimators with one factor per mode have in common."""

from typing import TypeVar

from multilinear.engine.arrays import Array, Shape
from multilinear.estimators.base import Samples, Transformer
from multilinear.io.exports import Destination, delivered
from multilinear.subspaces.reducer import ModewiseModel

Model = TypeVar("Model", bound=ModewiseModel)


class Modewise(Transformer[Model]):
    def project(self, X: Samples, *, out: Destination = None) -> Array:
        """The cores, as (n_samples, r_1, ..., r_n). Otherwise as `transform`."""
        return delivered(self.model_.cores(self._new_samples(X)), out)

    @property
    def factors_(self) -> list[Array | None]:
        """One (m_k, r_k) matrix per mode; None where the mode is left alone."""
        return list(self.model_.factors)

    @property
    def ranks_(self) -> Shape:
        """The shape of a core."""
        return self.model_.ranks

    @property
    def mean_(self) -> Array | None:
        """The mean sample, if centred."""
        return self.model_.mean
