"""A task's columns, and its rows as vectors of one width: the numbers, and then slots for each column of categories."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas import limits
from ...schemas.arrays import Floats, Indices, Mask
from ...schemas.feature_names import NO, YES, found_in, is_free_text, named_features
from ...schemas.identity import text_keys
from ...schemas.samples import to_mask
from ..data.storage import stored
from .tables import Table

OFF, ON = -1, 1
"""A slot's values. Rows of mostly zeros would be scaled as word counts."""
_SLOTS_IN_ALL = 256
_FEWEST_SLOTS, _USUAL_SLOTS, _MOST_SLOTS = 8, 64, 512


@stored("category-column")
@dataclass(frozen=True)
class CategoryColumn:
    """`values` take slots as they appear, and never move. The last quarter is shared by any that come after them."""

    name: str
    slots: int
    values: tuple[str, ...] = ()

    @property
    def _room(self) -> int:
        return self.slots - self.slots // 4

    def meeting(self, cells: pa.Array) -> Self:
        if len(self.values) >= self._room:
            return self
        counts = pc.value_counts(self._spelt(cells).drop_null())
        often = counts.field("values").take(np.argsort(-np.asarray(counts.field("counts")), kind="stable"))
        new = often.filter(pc.invert(pc.is_in(often, pa.array(self.values, pa.string()))))
        return replace(self, values=(*self.values, *new[: self._room - len(self.values)].to_pylist()))

    def slots_of(self, cells: pa.Array) -> Indices:
        """-1 for a cell that is missing, or that holds a category which has no slot yet."""
        cells = self._spelt(cells)
        slots = np.array(pc.index_in(cells, pa.array(self.values, pa.string())).fill_null(-1), np.int64)
        if len(self.values) >= self._room:
            late = (slots < 0) & np.asarray(cells.is_valid())
            slots[late] = self._room + text_keys(cells.filter(late)) % (self.slots - self._room)
        return slots

    def _spelt(self, cells: pa.Array) -> pa.Array:
        """Booleans travel as 0 and 1."""
        if YES not in self.values and NO not in self.values:
            return cells
        return pc.coalesce(pa.array([NO, YES]).take(pc.index_in(cells, pa.array(["0", "1"]))), cells)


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
        usual = int(np.clip(_SLOTS_IN_ALL // max(len(texts), 1), _FEWEST_SLOTS, _USUAL_SLOTS))
        categories = tuple(CategoryColumn(name, _slots_for(table.as_text(name), usual)) for name in texts)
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
        empty = gaps.all(axis=1)
        for column, cells in zip(self.categories, self._texts(table), strict=True):
            rows = np.flatnonzero((slots := column.slots_of(cells)) >= 0)
            vectors[rows, start + slots[rows]] = ON
            start, empty = start + column.slots, empty & np.asarray(cells.is_null())
        faults = dict.fromkeys(np.flatnonzero(empty).tolist(), "every feature is missing")
        return vectors, faults | (self._words_among_numbers(table, given, gaps) if given else {})

    def decoded(self, vectors: Floats) -> dict[str, pa.Array]:
        """The samples' columns for these vectors. A category that shares its slot is missing."""
        start, texts = len(self.numbers), {}
        numbers = np.where(self.gaps_in(vectors), np.nan, vectors[:, :start])
        for column in self.categories:
            on = vectors[:, start : start + len(column.values) + 1] == ON
            on[:, -1] = True
            texts[column.name] = pa.array([*column.values, None], pa.string()).take(on.argmax(axis=1))
            start += column.slots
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
    texts += empty[: _SLOTS_IN_ALL // _FEWEST_SLOTS]
    return numbers, texts[: max(limits.FEATURE_WIDTH - len(numbers), 0) // _USUAL_SLOTS]


def _slots_for(cells: pa.Array, usual: int) -> int:
    values = set(cells.drop_null().unique().to_pylist())
    return _FEWEST_SLOTS if values and values <= {YES, NO} else int(np.clip(2 * len(values), usual, _MOST_SLOTS))


def _numbers(table: Table, names: list[str]) -> Floats:
    if all(name in table.places for name in names):
        return table.numbers if tuple(names) == table.names else table.numbers[:, [table.places[n] for n in names]]
    return np.stack([table.as_numbers(name) for name in names], axis=1, dtype=np.float32)


def _fills(numbers: Floats) -> Floats:
    """The next float above each median: measured values have fewer digits than that."""
    ordered, counts = np.sort(numbers, axis=0), (~np.isnan(numbers)).sum(axis=0)
    medians = np.nan_to_num(ordered[counts // 2, np.arange(numbers.shape[1])])
    return np.where(medians == 0, np.float32(1e-30), np.nextafter(medians, np.float32(np.inf)))
