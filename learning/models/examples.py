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
    """(rows, columns) `features`, and each row's class as a number below `class_count`. Every class has a row.

    In a multi-label task `targets` are (rows, classes) marks, and `labels` name each row's rarest class. Otherwise
    the two are the same. While labels are few, a `graph` holds unlabelled rows too, with these at their `places`.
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
        return self.targets.ndim == 2

    def relevance(self) -> Floats:
        """Return how much better than chance each column parts the classes: its F statistic less 1, or 0."""
        members = (self.labels == np.unique(self.labels)[:, None]) * self.weights
        sizes = members.sum(axis=1)
        centred = self.features - (self.weights @ self.features) / sizes.sum()
        centred /= np.abs(centred).max(axis=0) + np.float32(1e-30)
        total = self.weights @ np.square(centred)
        between = (np.square(members @ centred) / sizes[:, None]).sum(axis=0)
        within = (total - between).clip(0) / max(sizes.sum() - len(sizes), 1) + _NOISE_FLOOR * total / sizes.sum()
        found = (between / max(len(sizes) - 1, 1) / (within + 1e-30) - 1).clip(0)
        return np.asarray(found if found.any() else np.ones_like(found), np.float32)


def evenly_by_class(labels: Indices, count: int) -> Indices:
    """Return the places of up to `count` rows: the last of each class, then the last but one of each, and so on."""
    order = np.argsort(labels, kind="stable")
    from_end = np.searchsorted(labels[order], labels[order], side="right") - np.arange(len(labels))
    return np.sort(order[np.argsort(from_end, kind="stable")[:count]])
