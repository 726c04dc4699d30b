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
"""Shared among a table's columns of categories."""
_FEWEST_SLOTS, _USUAL_SLOTS, _MOST_SLOTS = 3, 64, 512
"""Of one column. The fewest are enough for yes and no."""
_MOST_EMPTY_COLUMNS = 32
"""So many columns that were empty at first may turn out to hold categories."""


@stored("task-columns")
@dataclass(frozen=True, eq=False)
class TaskColumns:
    """Each of the `numbers` has a fill that stands where it is missing: nearly its median, but no value that it has.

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
        numbers, texts = _kinds(table)
        categories = tuple(
            CategoryColumn(name, _slots_for(table.as_text(name), len(texts)), has_number_slot=True) for name in texts
        )
        width = max(len(numbers) + sum(each.slots for each in categories), 1)
        while width in taken_widths:
            width += 1
        return cls(tuple(numbers), _fills(_numbers(table, numbers)), categories, width, table.key).meeting(table)

    @classmethod
    def adopting(cls, table: Table) -> Self:
        return cls(table.names or (), _fills(table.numbers), (), table.numbers.shape[1], table.key, adopted=True)

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.numbers, *(each.name for each in self.categories)]))

    @cached_property
    def is_positional(self) -> bool:
        """Whether a bare vector can give all its columns."""
        return len(self.names) == len(self.numbers)

    @cached_property
    def spans(self) -> list[slice]:
        """Where the slots of each of the `categories` lie in a vector."""
        starts = accumulate((each.slots for each in self.categories), initial=len(self.numbers))
        return [slice(start, stop) for start, stop in pairwise(starts)]

    @cached_property
    def number_slots(self) -> list[int]:
        """The places of a vector that hold a category's number, and no flag."""
        return [span.stop - 1 for each, span in zip(self.categories, self.spans, strict=True) if each.has_number_slot]

    @property
    def places_in_use(self) -> Indices:
        """The places of a vector that `encoded` may set. The others wait for categories that have not come yet."""
        places = [*range(len(self.numbers)), *self.number_slots]
        for column, span in zip(self.categories, self.spans, strict=True):
            is_full = len(column.values) >= column.own_slots
            places += range(span.start, span.stop if is_full else span.start + len(column.values))
        return np.unique(np.array(places, np.int64))

    def lacking(self, table: Table) -> list[str]:
        if table.names is None:
            return [] if self.is_positional and table.numbers.shape[1] == len(self.numbers) else self.names
        return [name for name, own in self._spellings(table).items() if own is None]

    def meeting(self, table: Table) -> Self:
        """With the table's new categories. It is this very object if there are none."""
        met = tuple(each.meeting(cells) for each, cells in zip(self.categories, self._texts(table), strict=True))
        return self if met == self.categories else replace(self, categories=met)

    def encoded(self, table: Table) -> tuple[Floats, dict[int, str]]:
        """The vectors of a table that lacks no column, and by row why one cannot be used."""
        given = self._spellings(table) if table.names is not None else None
        numbers = table.numbers if given is None else _numbers(table, [given[name] or "" for name in self.numbers])
        gaps, start = np.isnan(numbers), len(self.numbers)
        vectors = np.full((len(numbers), self.width), OFF, np.float32)
        vectors[:, :start] = numbers
        np.copyto(vectors[:, :start], self.fills, where=gaps)
        empty = np.asarray(gaps.all(axis=1))
        for column, span, cells in zip(self.categories, self.spans, self._texts(table), strict=True):
            column.write(cells, vectors[:, span])
            empty &= np.asarray(cells.is_null())
        faults = dict.fromkeys(np.flatnonzero(empty).tolist(), "every feature is missing")
        return vectors, faults | (self._words_among_numbers(table, given, gaps) if given else {})

    def decoded(self, vectors: Floats) -> dict[str, pa.Array]:
        """The samples' columns for these vectors."""
        numbers = np.where(self.gaps_in(vectors), np.nan, vectors[:, : len(self.numbers)])
        texts = {each.name: each.read(vectors[:, span]) for each, span in zip(self.categories, self.spans, strict=True)}
        columns = named_features(self.numbers, numbers, texts)
        # JSON has no NaN.
        values = pa.array(np.asarray(columns["features"].values), from_pandas=True)
        return columns | {"features": pa.ListArray.from_arrays(columns["features"].offsets, values)}

    def gaps_in(self, vectors: Floats) -> Mask:
        return np.asarray(vectors[:, : len(self.numbers)] == self.fills)

    def _spellings(self, table: Table) -> dict[str, str | None]:
        return dict(zip(self.names, found_in(self.names, table.columns), strict=True))

    def _texts(self, table: Table) -> list[pa.Array]:
        """Each category column's cells. A number in a column that takes both is no category."""
        if table.names is None or not self.categories:
            return [pa.nulls(len(table.rows), pa.string())] * len(self.categories)
        given, texts = self._spellings(table), []
        for column in self.categories:
            cells = table.as_text(name := given[column.name] or "")
            texts.append(
                pc.if_else(np.isnan(table.as_numbers(name)), cells, None) if column.name in self.numbers else cells
            )
        return texts

    def _words_among_numbers(self, table: Table, given: dict[str, str | None], gaps: Mask) -> dict[int, str]:
        faults, either = {}, {each.name for each in self.categories}
        for place, name in enumerate(self.numbers) if table.categories else ():
            if (own := given[name]) in table.categories and own not in table.places and name not in either:
                cells = table.categories[own]
                for row in np.flatnonzero(gaps[:, place] & to_mask(cells.is_valid())).tolist():
                    faults[row] = f"{cells[row].as_py()!r:.60} in the column {name!r:.80} is not a number"
        return faults


def _kinds(table: Table) -> tuple[list[str], list[str]]:
    """The columns of numbers and those of categories. Text that holds fractions was meant as numbers."""
    numbers = list(table.places)
    empty = [numbers[place] for place in np.flatnonzero(np.isnan(table.numbers).all(axis=0))]
    texts = []
    for name, cells in table.categories.items():
        values, count = table.as_numbers(name), len(cells) - cells.null_count
        if name in table.places:
            texts += [name] * (name not in empty)
        elif 2 * np.isfinite(values).sum() > count and (values % 1 > 0).any():
            numbers.append(name)
        elif not is_free_text(name, cells):
            texts.append(name)
            numbers += [name] * (not count)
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
    if all(name in table.places for name in names):
        return table.numbers if tuple(names) == table.names else table.numbers[:, [table.places[n] for n in names]]
    return np.stack([table.as_numbers(name) for name in names], axis=1, dtype=np.float32)


def _fills(numbers: Floats) -> Floats:
    """The next float above each median: measured values have fewer digits than that."""
    ordered, counts = np.sort(numbers, axis=0), (~np.isnan(numbers)).sum(axis=0)
    medians = np.nan_to_num(ordered[counts // 2, np.arange(numbers.shape[1])])
    return np.where(medians == 0, np.float32(1e-30), np.nextafter(medians, np.float32(np.inf)))
