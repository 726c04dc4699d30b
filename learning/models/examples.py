"""The labelled rows that a member is fitted on, and what members commonly ask of them."""

from typing import NamedTuple

import numpy as np

from ...schemas.arrays import Floats, Indices
from ..data.marks import Targets
from .spreading import NeighbourGraph

LEAST_WEIGHT = 0.05
"""A model that takes no weights leaves out the rows below this, which are those from before a drift."""
_NOISE_FLOOR = 0.05
"""The share of a column's variance that counts as noise, however cleanly it parts a few labels."""


class Examples(NamedTuple):
    """The labelled rows that a member's `fit` is given. Every class has at least one row.

    Attributes:
        features: (rows, columns) float32. They are scaled, unless the member `reads` something else.
        targets: What to learn. With one class a row, it equals `labels`. In a multi-label task it is (rows, classes)
            int8: 1 where a class is present, 0 where it is absent, and -1 where that is unknown.
        labels: (rows,) class numbers, from 0 to `class_count` - 1. In a multi-label task they only group the rows, by
            each one's rarest class, and may reach or pass `class_count`.
        weights: (rows,) float32, from 0 to 1. An ordinary answer weighs 1. Labels from before a drift, pseudo-labels
            and rows that repeat their neighbours weigh less.
        class_count: How many columns the member's probabilities must have.
        graph: While labels are few, the nearest neighbours among these rows and unlabelled ones. Otherwise None.
        places: (rows,) where these rows stand in the `graph`, if there is one.
    """

    features: Floats
    targets: Targets
    labels: Indices
    weights: Floats
    class_count: int
    graph: NeighbourGraph | None = None
    places: Indices | None = None

    @property
    def multi_label(self) -> bool:
        """Whether a row may have several classes, so that `targets` are (rows, classes)."""
        return self.targets.ndim == 2

    def relevance(self) -> Floats:
        """Return (columns,): how much better than chance each parts the classes, as its F statistic less 1, or 0.

        If none is better than chance, all get 1.
        """
        membership = (self.labels == np.unique(self.labels)[:, None]) * self.weights
        sizes = membership.sum(axis=1)
        centred = self.features - (self.weights @ self.features) / sizes.sum()
        centred /= np.abs(centred).max(axis=0) + np.float32(1e-30)
        total = self.weights @ np.square(centred)
        between = (np.square(membership @ centred) / sizes[:, None]).sum(axis=0)
        within = (total - between).clip(0) / max(sizes.sum() - len(sizes), 1) + _NOISE_FLOOR * total / sizes.sum()
        relevance = (between / max(len(sizes) - 1, 1) / (within + 1e-30) - 1).clip(0)
        return np.asarray(relevance if relevance.any() else np.ones_like(relevance), np.float32)


def evenly_by_class(labels: Indices, count: int) -> Indices:
    """Return the places of up to `count` rows: the last of each class, then the last but one of each, and so on."""
    order = np.argsort(labels, kind="stable")
    from_end = np.searchsorted(labels[order], labels[order], side="right") - np.arange(len(labels))
    return np.sort(order[np.argsort(from_end, kind="stable")[:count]])
