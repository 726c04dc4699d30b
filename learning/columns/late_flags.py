"""A model's flags for the categories that came too late for a slot of their own, and so stand as numbers."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...schemas.arrays import Floats, Indices
from ..data.storage import stored
from .categories import OFF, ON

_MOST_FLAGS = 1_024
"""This bounds a model's width, however many categories a table has."""
_ROUNDING = 0.01
"""A mean over neighbours of one category is this near to its number."""
_LEAST_ASSOCIATION = 1e-3


@stored("late-flags")
@dataclass(frozen=True, eq=False)
class LateFlags:
    """Each flag is ON where its slot, in `slots`, holds its category's number, in `numbers`."""

    slots: Indices
    numbers: Floats

    @classmethod
    def of(cls, number_slots: list[int], vectors: Floats, labelled: Floats, labels: Indices) -> Self | None:
        """Return a flag for each late category in these rows, or None if there is none.

        Of too many, those are kept that are common and whose column goes with the labels.
        """
        by_slot = []
        for slot in number_slots:
            column = np.concatenate([vectors[:, slot], labelled[:, slot]])
            numbers, counts = np.unique(column[column != OFF], return_counts=True)
            by_slot.append((np.full(len(numbers), slot), numbers, counts))
        sizes = [len(numbers) for _, numbers, _ in by_slot]
        if not any(sizes):
            return None
        slots, numbers, counts = map(np.concatenate, zip(*by_slot, strict=True))
        if len(slots) <= _MOST_FLAGS:
            return cls(slots, numbers)
        associations = np.repeat([_association(labelled[:, slot], labels) for slot in number_slots], sizes)
        kept = np.sort(np.argsort(-counts * associations, kind="stable")[:_MOST_FLAGS])
        return cls(slots[kept], numbers[kept])

    @property
    def is_full(self) -> bool:
        """Whether no further category could get a flag without another losing its own."""
        return len(self.slots) >= _MOST_FLAGS

    def apply(self, vectors: Floats) -> Floats:
        """Return (rows, flags). A row of NaN stays NaN."""
        flags = vectors.take(self.slots, axis=1)
        flags -= self.numbers
        flags = np.where(np.abs(flags, out=flags) < _ROUNDING, np.float32(ON), np.float32(OFF))
        flags[np.isnan(vectors[:, self.slots[0]])] = np.nan
        return flags


def _association(column: Floats, labels: Indices) -> float:
    """Return how far a column's categories tell the labels: χ² beyond what chance gives, for each row."""
    if not len(labels):
        return _LEAST_ASSOCIATION
    _, categories, category_sizes = np.unique(column, return_inverse=True, return_counts=True)
    _, classes, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    pairs, counts = np.unique(categories * len(class_sizes) + classes, return_counts=True)
    expected = category_sizes[pairs // len(class_sizes)] * class_sizes[pairs % len(class_sizes)] / len(labels)
    chi_squared = (counts**2 / expected).sum() - len(labels)
    by_chance = (len(category_sizes) - 1) * (len(class_sizes) - 1)
    return max(float(chi_squared - by_chance) / len(labels), _LEAST_ASSOCIATION)
