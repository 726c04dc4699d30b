"""A task's columns, and its rows as vectors of one width: the numbers, and then slots for each column of categories."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas import limits
from ...schemas.arrays import Floats, Indices, Mask
from ...schemas.feature_names import NO, YES, found_in, is_free_text, named_features
from ...schemas.samples import to_mask
from ..data.storage import stored
from .categories import OFF, CategoryColumn
from .tables import Table

_USUAL_SLOTS_IN_ALL, _MOST_SLOTS_IN_ALL = 256, 1_024
"""The slots that a table's columns of categories share among them."""
_FEWEST_SLOTS, _USUAL_SLOTS, _MOST_SLOTS = 3, 64, 512
"""The slots of one column. The fewest are enough for yes and no."""
_MOST_EMPTY_COLUMNS = 32
"""So many columns that were empty at first may turn out to hold categories."""


@stored("task-columns")
@dataclass(frozen=True, eq=False)
class TaskColumns:
    """The names and kinds of a task's columns, by which its tables become vectors of `width`.

    Each of the `numbers` has a fill that stands where it is missing: nearly its median, but no value that it has.

    A column that was empty at first is among both the numbers and the `categories`. `key` is that of the table which
    these were taken from. They are `adopted` if the task had its width before its names, so that it has only numbers.
    """

    numbers: tuple[str, ...]
    fills: Floats
    categories: tuple[CategoryColumn, ...]
    width: int
    key: int
    adopted: bool = False

    @classmethod
    def of(cls, table: Table, taken_widths: Collection[int] = ()) -> Self:
        """Return the columns of a task's first table.

        A set of columns is known by its width, so that is raised past any `taken_widths`.
        """
        numbers, texts = _kinds(table)
        categories = tuple(
            CategoryColumn(name, _slots_for(table.as_text(name), len(texts)), has_number_slot=True) for name in texts
        )
        width = max(len(numbers) + sum(column.slots for column in categories), 1)
        while width in taken_widths:
            width += 1
        return cls(tuple(numbers), _fills(_numbers(table, numbers)), categories, width, table.key).meeting(table)

    @classmethod
    def adopting(cls, table: Table) -> Self:
        """Return the table's names for a task that has so far had bare vectors of the same width."""
        return cls(table.names or (), _fills(table.numbers), (), table.numbers.shape[1], table.key, adopted=True)

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.numbers, *(column.name for column in self.categories)]))

    @cached_property
    def is_positional(self) -> bool:
        """Whether a bare vector can give all its columns."""
        return len(self.names) == len(self.numbers)

    @cached_property
    def spans(self) -> list[slice]:
        """Where the slots of each of the `categories` lie in a vector."""
        starts = accumulate((column.slots for column in self.categories), initial=len(self.numbers))
        return [slice(start, stop) for start, stop in pairwise(starts)]

    @cached_property
    def number_slots(self) -> list[int]:
        """The places of a vector that hold a category's number, and no flag."""
        return [
            span.stop - 1 for column, span in zip(self.categories, self.spans, strict=True) if column.has_number_slot
        ]

    @property
    def places_in_use(self) -> Indices:
        """The places of a vector that `encoded` may set. The others wait for categories that have not come yet."""
        places = [*range(len(self.numbers)), *self.number_slots]
        for column, span in zip(self.categories, self.spans, strict=True):
            is_full = len(column.values) >= column.own_slots
            places += range(span.start, span.stop if is_full else span.start + len(column.values))
        return np.unique(np.array(places, np.int64))

    def lacking(self, table: Table) -> list[str]:
        """Return the names of the columns that the table does not give."""
        if table.names is None:
            return [] if self.is_positional and table.numbers.shape[1] == len(self.numbers) else self.names
        return [name for name, spelling in self._spellings(table).items() if spelling is None]

    def meeting(self, table: Table) -> Self:
        """Return the columns with the table's new categories, or this very object if there are none."""
        met = tuple(column.meeting(cells) for column, cells in zip(self.categories, self._texts(table), strict=True))
        return self if met == self.categories else replace(self, categories=met)

    def encoded(self, table: Table) -> tuple[Floats, dict[int, str]]:
        """Return the vectors of a table that lacks no column, and by row why one cannot be used."""
        spellings = self._spellings(table) if table.names is not None else None
        numbers = (
            table.numbers if spellings is None else _numbers(table, [spellings[name] or "" for name in self.numbers])
        )
        gaps, start = np.isnan(numbers), len(self.numbers)
        vectors = np.full((len(numbers), self.width), OFF, np.float32)
        vectors[:, :start] = numbers
        np.copyto(vectors[:, :start], self.fills, where=gaps)
        empty = np.asarray(gaps.all(axis=1))
        for column, span, cells in zip(self.categories, self.spans, self._texts(table), strict=True):
            column.write(cells, vectors[:, span])
            empty &= np.asarray(cells.is_null())
        faults = dict.fromkeys(np.flatnonzero(empty).tolist(), "every feature is missing")
        return vectors, faults | (self._words_among_numbers(table, spellings, gaps) if spellings else {})

    def decoded(self, vectors: Floats) -> dict[str, pa.Array]:
        """Return the samples' columns for these vectors."""
        numbers = np.where(self.gaps_in(vectors), np.nan, vectors[:, : len(self.numbers)])
        texts = {
            column.name: column.read(vectors[:, span]) for column, span in zip(self.categories, self.spans, strict=True)
        }
        columns = named_features(self.numbers, numbers, texts)
        # JSON has no NaN.
        values = pa.array(np.asarray(columns["features"].values), from_pandas=True)
        return columns | {"features": pa.ListArray.from_arrays(columns["features"].offsets, values)}

    def gaps_in(self, vectors: Floats) -> Mask:
        """Return (rows, numbers): where the vectors hold a fill in place of a value."""
        return np.asarray(vectors[:, : len(self.numbers)] == self.fills)

    def _spellings(self, table: Table) -> dict[str, str | None]:
        """Return how the table spells each column's name, or None where it lacks the column."""
        return dict(zip(self.names, found_in(self.names, table.columns), strict=True))

    def _texts(self, table: Table) -> list[pa.Array]:
        """Return each category column's cells. A number in a column that takes both is no category."""
        if table.names is None or not self.categories:
            return [pa.nulls(len(table.rows), pa.string())] * len(self.categories)
        spellings, texts = self._spellings(table), []
        for column in self.categories:
            spelling = spellings[column.name] or ""
            cells = table.as_text(spelling)
            if column.name in self.numbers:
                cells = pc.if_else(np.isnan(table.as_numbers(spelling)), cells, None)
            texts.append(cells)
        return texts

    def _words_among_numbers(self, table: Table, spellings: dict[str, str | None], gaps: Mask) -> dict[int, str]:
        """Return, by row, the fault of a word in a column that takes only numbers."""
        if not table.categories:
            return {}
        faults, takes_words = {}, {column.name for column in self.categories}
        for place, name in enumerate(self.numbers):
            spelling = spellings[name]
            if spelling in table.categories and spelling not in table.places and name not in takes_words:
                cells = table.categories[spelling]
                for row in np.flatnonzero(gaps[:, place] & to_mask(cells.is_valid())).tolist():
                    faults[row] = f"{cells[row].as_py()!r:.60} in the column {name!r:.80} is not a number"
        return faults


def _kinds(table: Table) -> tuple[list[str], list[str]]:
    """Return the columns of numbers and those of categories. Text that holds fractions was meant as numbers."""
    numbers = list(table.places)
    empty = [numbers[place] for place in np.flatnonzero(np.isnan(table.numbers).all(axis=0))]
    texts = []
    for name, cells in table.categories.items():
        values, count = table.as_numbers(name), len(cells) - cells.null_count
        if name in table.places:
            if name not in empty:
                texts.append(name)
        elif 2 * np.isfinite(values).sum() > count and (values % 1 > 0).any():
            numbers.append(name)
        elif not is_free_text(name, cells):
            texts.append(name)
            if not count:
                numbers.append(name)
    texts += empty[:_MOST_EMPTY_COLUMNS]
    return numbers, texts[: max(limits.FEATURE_WIDTH - len(numbers), 0) // _USUAL_SLOTS]


def _slots_for(cells: pa.Array, columns: int) -> int:
    """Return the slots for one of so many columns, given its first cells. They set no limit to its categories."""
    values = set(cells.drop_null().unique().to_pylist())
    if values and values <= {YES, NO}:
        return _FEWEST_SLOTS
    wanted = max(2 * len(values), min(_USUAL_SLOTS_IN_ALL // columns, _USUAL_SLOTS))
    return max(min(wanted, _MOST_SLOTS_IN_ALL // columns, _MOST_SLOTS), _FEWEST_SLOTS)


def _numbers(table: Table, names: list[str]) -> Floats:
    """Return the (rows, names) numbers of some of a table's columns."""
    if all(name in table.places for name in names):
        return table.numbers if tuple(names) == table.names else table.numbers[:, [table.places[n] for n in names]]
    return np.stack([table.as_numbers(name) for name in names], axis=1, dtype=np.float32)


def _fills(numbers: Floats) -> Floats:
    """Return the next float above each column's median. Measured values have fewer digits, so none equals it."""
    ordered, counts = np.sort(numbers, axis=0), (~np.isnan(numbers)).sum(axis=0)
    medians = np.nan_to_num(ordered[counts // 2, np.arange(numbers.shape[1])])
    return np.where(medians == 0, np.float32(1e-30), np.nextafter(medians, np.float32(np.inf)))
