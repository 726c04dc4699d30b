"""How a column of categories stands in a row's vector.

A category's number is its place in the column's `values`, which only grow. The first few have a slot each, which is
ON for that category, so that a mean over neighbours gives their shares. The column's last slot holds the number of
any later one, and a model's `Preparation` makes a flag of that. So a column of any size needs only a few slots.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.arrays import Floats, Indices
from ...schemas.feature_names import NO, YES
from ...schemas.identity import text_keys
from ..data.storage import stored

OFF, ON = -1, 1
"""A slot's values. OFF is not 0, since rows of mostly zeros would be scaled as word counts."""
NO_CATEGORY = -1
_MOST_VALUES = 10_000
"""A column with more holds ids. Those that come after so many count as missing."""


@stored("category-column")
@dataclass(frozen=True)
class CategoryColumn:
    """A column that takes `slots` places of a vector.

    One from before format 4 has no number slot. Once `values` fill three quarters of its slots, any further
    categories share the rest by their hashes.
    """

    name: str
    slots: int
    values: tuple[str, ...] = ()
    has_number_slot: bool = False

    @property
    def own_slots(self) -> int:
        """How many categories can have a slot to themselves."""
        return self.slots - (1 if self.has_number_slot else self.slots // 4)

    def meeting(self, cells: pa.Array) -> Self:
        """Return the column with the cells' new categories, the commonest first."""
        room = (_MOST_VALUES if self.has_number_slot else self.own_slots) - len(self.values)
        cells = self._spelt(cells).drop_null()
        new = cells.filter(pc.invert(pc.is_in(cells, self._known)))
        if not room or not len(new):
            return self
        counts = pc.value_counts(new)
        commonest = np.argsort(-np.asarray(counts.field("counts")), kind="stable")[:room]
        return replace(self, values=(*self.values, *counts.field("values").take(commonest).to_pylist()))

    def write(self, cells: pa.Array, slots: Floats) -> None:
        """Set the cells' categories in (cells, slots) that are all OFF. A missing or unknown one leaves them so."""
        numbers = self._numbers_of(self._spelt(cells))
        is_late = (numbers >= self.own_slots) & self.has_number_slot
        rows = np.flatnonzero((numbers != NO_CATEGORY) & ~is_late)
        slots[rows, numbers[rows]] = ON
        slots[is_late, -1] = numbers[is_late]

    def read(self, slots: Floats) -> pa.Array:
        """Return the categories that were written to (cells, slots). One that shares its slot is missing."""
        is_on = slots[:, : self.own_slots] == ON
        late = slots[:, -1].astype(np.int64) if self.has_number_slot else NO_CATEGORY
        numbers = np.where(is_on.any(axis=1), is_on.argmax(axis=1), late)
        return self._known.take(pa.array(numbers, mask=(numbers < 0) | (numbers >= len(self.values))))

    @cached_property
    def _known(self) -> pa.Array:
        return pa.array(self.values, pa.string())

    @cached_property
    def _takes_booleans(self) -> bool:
        return YES in self.values or NO in self.values

    def _spelt(self, cells: pa.Array) -> pa.Array:
        """Return the cells with 0 and 1, which is how booleans travel, as no and yes if the column holds those."""
        if not self._takes_booleans:
            return cells
        return pc.coalesce(pa.array([NO, YES]).take(pc.index_in(cells, pa.array(["0", "1"]))), cells)

    def _numbers_of(self, cells: pa.Array) -> Indices:
        """Return each cell's category number, or NO_CATEGORY if it is missing or unknown."""
        numbers = np.array(pc.index_in(cells, self._known).fill_null(NO_CATEGORY), np.int64)
        if not self.has_number_slot and len(self.values) >= self.own_slots:
            is_hashed = (numbers == NO_CATEGORY) & np.asarray(cells.is_valid())
            numbers[is_hashed] = self.own_slots + text_keys(cells.filter(is_hashed)) % (self.slots - self.own_slots)
        return numbers
