"""Sets of classes as (rows, classes) marks: PRESENT, ABSENT or UNKNOWN."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schemas.arrays import Floats, Indices

Marks = NDArray[np.int8]
Targets = NDArray[Any]
"""A class number for each row, or in a multi-label task Marks."""
PRESENT, ABSENT, UNKNOWN = 1, 0, -1

_UNKNOWN_WORTH = 3
"""All unknown marks of a class together count as this many absences: a class that came late is probably rare."""


def regrouped(marks: Marks, numbers: Indices, classes: int) -> Marks:
    """`numbers` has each column's new class, or -1. A class is there if any column is, and absent if all are."""
    kept = np.flatnonzero(numbers >= 0)
    by_class = np.zeros((classes, len(marks)), np.int8)
    by_class[np.setdiff1d(np.arange(classes), numbers)] = UNKNOWN
    for column in kept.tolist():
        own, other = marks[:, column], by_class[numbers[column]]
        by_class[numbers[column]] = np.where((own == PRESENT) | (other == PRESENT), PRESENT, np.minimum(own, other))
    return np.ascontiguousarray(by_class.T)


def rarest_classes(marks: Marks) -> Indices:
    """What a set is grouped by, wherever rows are drawn evenly from the classes. The empty set comes last."""
    present = np.column_stack([marks == PRESENT, np.ones(len(marks), bool)])
    order = np.argsort(present.sum(axis=0), kind="stable")
    return np.asarray(order[present[:, order].argmax(axis=1)])


def mark_weights(marks: Marks, weights: Floats) -> Floats:
    """(rows, classes), from the rows' weights. A class that no row rules out has only the unknown to differ from."""
    unknown = marks == UNKNOWN
    worth = np.where((marks == ABSENT).any(axis=0), _UNKNOWN_WORTH, len(marks))
    each = (worth / unknown.sum(axis=0).clip(1)).clip(max=1)
    return np.asarray(np.where(unknown, each, 1) * weights[:, None], np.float32)
