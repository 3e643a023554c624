"""Everything that was enrolled: the prepared samples, with their labels and names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from multilinear.engine.arrays import Array
from multilinear.errors import MultilinearError, require_consistent
from multilinear.io.labels import Classes, one_spelling
from multilinear.recognition.match import Enrolled, Level

Conditions = Mapping[str, Sequence[Level] | Array]

#: A search for copies first compares one value in so many.
GLIMPSE = 31


@dataclass(frozen=True, eq=False)
class Roster:
    """All that a refit needs."""

    #: Small grey images, or flat rows.
    samples: Array
    classes: Classes
    groups: Array
    names: tuple[str | None, ...]
    conditions: dict[str, tuple[Level, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        count, groups = len(self.names), self.groups
        require_consistent(self.samples.dtype.kind == "f" and len(self.samples) == count, "samples")
        require_consistent(groups.dtype.kind == "i" and groups.shape == (count,), "groups")
        require_consistent(all(len(v) == count for v in self.conditions.values()), "conditions")
        classes = range(len(self.classes.values))
        require_consistent(np.array_equal(np.unique(groups), classes), "classes")

    @classmethod
    def of(
        cls,
        samples: Array,
        labels: Array,
        names: Sequence[str | None] | None = None,
        conditions: Conditions | None = None,
    ) -> "Roster":
        classes, groups = np.unique(one_spelling(labels), return_inverse=True)
        given = (conditions or {}).items()
        columns = {name: tuple(one_spelling(np.asarray(v)).tolist()) for name, v in given}
        if any(len(column) != len(samples) for column in columns.values()):
            raise MultilinearError(f"Each condition needs {len(samples)} values, one per sample.")
        names = tuple(names or [None] * len(samples))
        return cls(samples, Classes.of(classes), groups, names, columns)

    @property
    def labels(self) -> Array:
        return np.asarray(self.classes.to_array()[self.groups])

    def enrolled(self, features: Array) -> Enrolled:
        conditions = {name: np.array(values) for name, values in self.conditions.items()}
        return Enrolled(features, self.groups, conditions, self.samples.shape[1:])

    def only(self, rows: Array) -> "Roster":
        conditions = {name: np.array(values)[rows] for name, values in self.conditions.items()}
        names = [self.names[row] for row in rows]
        return Roster.of(self.samples[rows], self.labels[rows], names, conditions)

    def joined(self, new: "Roster") -> "Roster":
        """Both rosters, without any new image that its person already has."""
        if isinstance(self.classes.values[0], str) != isinstance(new.classes.values[0], str):
            raise MultilinearError(
                f"The gallery's labels are like {self.classes.values[0]!r}, so "
                f"{new.classes.values[0]!r} cannot join them. Use text or numbers throughout."
            )
        if self.conditions and set(new.conditions) != set(self.conditions):
            raise MultilinearError(
                f"The gallery's images have the conditions {', '.join(self.conditions)}. Give the "
                "new ones the same, with `conditions`."
            )
        # Where each name has one spelling.
        old, labels = np.split(one_spelling(np.append(self.labels, new.labels)), [len(self.names)])
        classes, groups = np.unique(old, return_inverse=True)
        mine = replace(self, classes=Classes.of(classes), groups=groups)
        repeated = mine.holds(new.samples, np.searchsorted(classes, labels), tolerance=1e-4)
        fresh = np.flatnonzero(~(np.isin(labels, classes) & repeated))
        return Roster.of(
            np.vstack([self.samples, new.samples[fresh]]),
            np.append(old, labels[fresh]),
            self.names + tuple(new.names[row] for row in fresh),
            {
                name: values + tuple(new.conditions[name][row] for row in fresh)
                for name, values in self.conditions.items()
            },
        )

    def place(self, row: int) -> str:
        """The name of an image, for people."""
        return self.names[row] or f"image {row}"

    def shared(self) -> Array:
        """Whether each image is also enrolled under another label."""
        rows = self.samples.reshape(len(self.samples), -1)
        # Copies differ by rounding at most, so they sort close together along any direction.
        direction = np.random.default_rng(0).standard_normal(rows.shape[1]).astype(rows.dtype)
        along, shared = rows @ direction, np.zeros(len(rows), bool)
        order, lengths = np.argsort(along), np.sqrt(np.vecdot(rows, rows))
        for gap in (1, 2, 3):
            ones, others = order[:-gap], order[gap:]
            close = along[others] - along[ones] <= 1e-3 * lengths[ones]
            close &= np.abs(lengths[others] - lengths[ones]) <= 1e-3 * lengths[ones]
            for one, other in zip(ones[close], others[close], strict=True):
                if self.groups[one] != self.groups[other]:
                    shared[[one, other]] |= np.allclose(rows[one], rows[other], 1e-4, 0)
        return shared

    def holds(self, samples: Array, groups: Array, tolerance: float) -> Array:
        """Whether each sample is within `tolerance` standard deviations of one of its class."""

        rows = self.samples.reshape(len(self.samples), -1)
        glimpses = rows[:, ::GLIMPSE].copy()

        def is_copy(sample: Array, group: int) -> bool:
            flat, own = sample.ravel(), np.flatnonzero(self.groups == group)
            limit = tolerance**2 * flat.var() * flat.size
            # A few of the values rule out nearly every image.
            near = own[np.square(glimpses[own] - flat[::GLIMPSE]).sum(axis=1) <= limit]
            return bool((np.square(rows[near] - flat).sum(axis=1) <= limit).any())

        return np.array([is_copy(*pair) for pair in zip(samples, groups, strict=True)])
