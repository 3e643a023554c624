"""Search for the features that together separate the classes best.

The criterion is trace(W⁻¹ B) on the subset, with W the within-class covariance and B the
between-class scatter. Gauss-Jordan pivoting keeps the effect of adding or removing each
feature up to date at one rank-1 update a step.
"""

import numpy as np

from multilinear.algebra.types import Array


class _Subset:
    def __init__(self, covariance: Array, between: Array) -> None:
        scale = np.sqrt(covariance.diagonal())
        self._table = np.vstack([covariance / scale[:, None], between]) / scale
        self.members: list[int] = []
        self.score = 0.0

    def changes(self) -> Array:
        """What toggling each feature adds to the score: negative for members."""
        size = self._table.shape[1]
        return np.asarray(np.square(self._table[size:]).sum(axis=0) / self._table.diagonal())

    def toggle(self, feature: int) -> None:
        self.score += float(self.changes()[feature])
        table, leaving = self._table, feature in self.members
        column, pivot = table[:, feature].copy(), table[feature, feature]
        table -= np.outer(column, column[: table.shape[1]] / pivot)
        table[:, feature] = column / (-pivot if leaving else pivot)
        table[feature] = table[: table.shape[1], feature]
        table[feature, feature] = -1 / pivot
        if leaving:
            self.members.remove(feature)
        else:
            self.members.append(feature)

    def best_addition(self) -> int:
        changes = self.changes()
        changes[self.members] = -np.inf
        return int(changes.argmax())


def forward_search(covariance: Array, between: Array, count: int) -> list[int]:
    """Add the most useful feature, `count` times."""
    subset = _Subset(covariance, between)
    for _ in range(count):
        subset.toggle(subset.best_addition())
    return subset.members


def floating_search(covariance: Array, between: Array, count: int) -> list[int]:
    """After each addition, drop features while that beats every earlier subset of that size.

    The search runs two past `count`, so that the last choices can be undone too, and it never
    returns less than the forward search does.
    """
    best: dict[int, tuple[float, list[int]]] = {}

    def improves(size: int, score: float) -> bool:
        return size not in best or score > best[size][0] * (1 + 1e-9)

    for floats, end in ((True, min(count + 2, len(covariance))), (False, count)):
        subset = _Subset(covariance, between)
        while len(subset.members) < end:
            step: int | None = subset.best_addition()
            while step is not None:
                subset.toggle(step)
                size, changes = len(subset.members), subset.changes()
                if improves(size, subset.score):
                    best[size] = (subset.score, list(subset.members))
                weakest = max(subset.members, key=changes.__getitem__)
                pays = floats and size > 2 and improves(size - 1, subset.score + changes[weakest])
                step = weakest if pays else None
    return best[count][1]
