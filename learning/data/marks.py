"""Sets of classes as (rows, classes) marks: PRESENT, ABSENT or UNKNOWN.

These are the labels of a multi-label task. A mark is UNKNOWN where the class came after the answer.
"""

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
    """Return the marks after a class edit, given each column's new class in `numbers`, or -1 if it was dropped.

    A class is present if any of its columns is, and absent if all are.
    """
    kept = np.flatnonzero(numbers >= 0)
    by_class = np.zeros((classes, len(marks)), np.int8)
    by_class[np.setdiff1d(np.arange(classes), numbers)] = UNKNOWN
    for column in kept.tolist():
        column_marks, merged = marks[:, column], by_class[numbers[column]]
        by_class[numbers[column]] = np.where(
            (column_marks == PRESENT) | (merged == PRESENT), PRESENT, np.minimum(column_marks, merged)
        )
    return np.ascontiguousarray(by_class.T)


def rarest_classes(marks: Marks) -> Indices:
    """Return each row's rarest class, with the empty set as one more class after the last.

    Sets are grouped by this wherever rows are drawn evenly from the classes.
    """
    present = np.column_stack([marks == PRESENT, np.ones(len(marks), bool)])
    order = np.argsort(present.sum(axis=0), kind="stable")
    return np.asarray(order[present[:, order].argmax(axis=1)])


def mark_weights(marks: Marks, weights: Floats) -> Floats:
    """Return each mark's (rows, classes) weight in a fit, given the rows' weights.

    Unknown marks count as light absences. They count in full for a class that no row rules out, which has nothing else
    to differ from.
    """
    unknown = marks == UNKNOWN
    worth = np.where((marks == ABSENT).any(axis=0), _UNKNOWN_WORTH, len(marks))
    unknown_weight = (worth / unknown.sum(axis=0).clip(1)).clip(max=1)
    return np.asarray(np.where(unknown, unknown_weight, 1) * weights[:, None], np.float32)
