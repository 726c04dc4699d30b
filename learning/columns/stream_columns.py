"""The columns of each task of a stream, and which of them a sample is read by.

Until a task has a model, its first samples may have been strays. So it may hold several sets of columns, each with a
width of its own, and the commonest width wins as it does among bare vectors.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from ...schemas import limits
from ...schemas.samples import SCHEMA, Fault, Samples, feature_column, with_column
from ...schemas.tasks import TaskKey
from ..data.storage import stored
from ..data.validation import WidthCounts, commonest_widths
from .tables import Table, has_names, tables_of
from .task_columns import TaskColumns

MISSING_COLUMN = "missing_column"
_MOST_STRAYS = 4
"""In samples. The columns of so few are not imposed on later samples that come with more columns."""
_SETS_KEPT = 8
"""The most sets of columns that a task holds until its width is final."""


class Widths(NamedTuple):
    """What is known of the tasks' widths: the `final` ones, and how many samples came at each."""

    final: Mapping[TaskKey, int]
    counts: WidthCounts = {}  # noqa: RUF012

    def of(self, task: TaskKey) -> int | None:
        """Return the task's final width, or else its commonest, or None if it has had no sample."""
        return self.final.get(task) or commonest_widths({task: self.counts.get(task, {})}).get(task)

    def is_established(self, task: TaskKey) -> bool:
        """Return whether the task's width is final, or has come too often to be a stray's."""
        return task in self.final or max(self.counts.get(task, {}).values(), default=0) > _MOST_STRAYS


@stored("stream-columns")
@dataclass(frozen=True, eq=False)
class StreamColumns:
    """The sets of columns that each task has met. Score keeps it, and reads every batch by it."""

    by_task: dict[TaskKey, tuple[TaskColumns, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, columns: Mapping[TaskKey, TaskColumns]) -> Self:
        return cls({task: (task_columns,) for task, task_columns in columns.items()})

    def at(self, widths: Mapping[TaskKey, int]) -> dict[TaskKey, TaskColumns]:
        """Return the columns of each task that has any at its width."""
        return {
            task: columns
            for task, column_sets in self.by_task.items()
            for columns in column_sets
            if columns.width == widths.get(task)
        }

    def without(self, tasks: Collection[TaskKey]) -> Self:
        return type(self)({task: column_sets for task, column_sets in self.by_task.items() if task not in tasks})

    def meeting(self, samples: Samples, widths: Widths) -> Self:
        """Return it with the columns and categories that these samples bring, or this very object if there are none."""
        known = self
        if has_names(samples):
            for table in tables_of(samples):
                if table.names is not None:
                    known = known._meeting(table, widths)
        if len(known.by_task) > 2 * limits.TASKS:
            return known.without(known.by_task.keys() - {*widths.final, *widths.counts})
        return known

    def encoded(self, samples: Samples, widths: Widths) -> tuple[Samples, dict[int, Fault]]:
        """Return the samples as bare vectors, and by row why one will not have its task's width.

        A row with a fault may have no vector.
        """
        if not len(samples) or not (self.by_task or has_names(samples)):
            return samples, {}
        # Each row has a place in the joined parts. Place 0 is a null, for the rows without a vector.
        parts, places = [pa.nulls(1, SCHEMA.field("features").type)], np.zeros(len(samples), np.int64)
        next_place = 1
        faults: dict[int, Fault] = {}
        for table in tables_of(samples):
            chosen, leading = self._chosen(table, widths), self._leading(table.task, widths)
            if leading and chosen is not leading and _bare_width(table) != leading.width:
                faults |= _mismatch_faults(table, leading)
                if not chosen and table.names is not None:
                    continue
            vectors, unusable = chosen.encoded(table) if chosen else (table.numbers, _rows_with_gaps(table))
            parts.append(feature_column(vectors))
            places[table.rows] = next_place + np.arange(len(vectors))
            next_place += len(vectors)
            for row_in_table, detail in unusable.items():
                row = int(table.rows[row_in_table])
                places[row], faults[row] = 0, Fault(row, "bad_features", detail)
        is_one_table = len(parts) == 2 and places.all()
        return _as_bare_vectors(samples, parts[1] if is_one_table else pa.concat_arrays(parts).take(places)), faults

    def _leading(self, task: TaskKey, widths: Widths) -> TaskColumns | None:
        """Return the task's set of columns that has its final or commonest width, if there is one."""
        width = widths.of(task)
        return next((columns for columns in self.by_task.get(task, ()) if columns.width == width), None)

    def _chosen(self, table: Table, widths: Widths) -> TaskColumns | None:
        """Return the columns by which to read a table, or None if no known set suits it or it needs none."""
        if table.names is None:
            return self._chosen_by_position(table, widths)
        leading = self._leading(table.task, widths)
        if leading and not leading.lacking(table):
            has_no_further_columns = len(leading.names) == len(table.columns)
            if has_no_further_columns or widths.is_established(table.task):
                return leading
        return next((columns for columns in self.by_task.get(table.task, ()) if columns.key == table.key), None)

    def _chosen_by_position(self, table: Table, widths: Widths) -> TaskColumns | None:
        """Return the columns that bare vectors give in order, or None if the vectors are to stay as they are."""
        # Vectors of the encoded width come from a dead letter, or from a model's export.
        if table.numbers.shape[1] == widths.of(table.task):
            return None
        leading_first = [self._leading(table.task, widths), *self.by_task.get(table.task, ())]
        return next((columns for columns in leading_first if columns and not columns.lacking(table)), None)

    def _meeting(self, table: Table, widths: Widths) -> Self:
        """Return it with what one named table brings: names for bare vectors, new categories, or a new set."""
        task, column_sets = table.task, self.by_task.get(table.task, ())
        names_bare_vectors = not self._leading(task, widths) and table.numbers.shape[1] == widths.of(task)
        if names_bare_vectors and (widths.is_established(task) or not table.categories):
            column_sets = (TaskColumns.adopting(table), *column_sets)
        elif chosen := self._chosen(table, widths):
            grown = chosen.meeting(table)
            if grown is chosen:
                return self
            column_sets = tuple(grown if columns is chosen else columns for columns in column_sets)
        elif task in widths.final:
            return self
        else:
            column_sets = _with_new_set(column_sets, table, widths.counts.get(task, {}))
        return type(self)(self.by_task | {task: column_sets})


def _with_new_set(
    column_sets: tuple[TaskColumns, ...], table: Table, samples_by_width: Mapping[int, int]
) -> tuple[TaskColumns, ...]:
    """Return the commonest sets of columns, and the table's at a width that no other has."""
    taken_widths = {*samples_by_width, *(columns.width for columns in column_sets)}
    commonest = sorted(column_sets, key=lambda columns: -samples_by_width.get(columns.width, 0))[: _SETS_KEPT - 1]
    return (*commonest, TaskColumns.of(table, taken_widths))


def _bare_width(table: Table) -> int:
    """Return the width of a table of bare vectors, or 0 for one with names."""
    return table.numbers.shape[1] if table.names is None else 0


def _as_bare_vectors(samples: Samples, vectors: pa.Array) -> Samples:
    """Return the samples with these `vectors` as their features, and no names or categories."""
    samples = with_column(samples, "features", vectors)
    for name in ("feature_names", "categories"):
        samples = with_column(samples, name, pa.nulls(len(samples), SCHEMA.field(name).type))
    return samples


def _rows_with_gaps(table: Table) -> dict[int, str]:
    """Return why each row with a gap cannot be used. Without named columns, nothing can fill it."""
    rows = np.flatnonzero(np.isnan(table.numbers).any(axis=1)).tolist() if table.names else []
    return dict.fromkeys(rows, "a feature is missing, and the task has no named columns")


def _mismatch_faults(table: Table, columns: TaskColumns) -> dict[int, Fault]:
    """Return a fault for each row of a table that does not have its task's `columns`."""
    task, reason = table.task.description, MISSING_COLUMN
    if table.names is None and columns.is_positional:
        reason = "wrong_width"
        detail = f"the task {task} has {len(columns.numbers)} features, but this sample has {table.numbers.shape[1]}"
    elif table.names is None:
        detail = f"the task {task} has categories, so its features need their names: {_listed(columns.names)}"
    elif lacking := columns.lacking(table):
        detail = f"the task {task} needs the column{'s' * (len(lacking) > 1)} {_listed(lacking)}"
    else:
        reason, detail = "wrong_width", f"the task {task} has so far had only the columns {_listed(columns.names)}"
    return {row: Fault(row, reason, detail) for row in table.rows.tolist()}


def _listed(names: list[str]) -> str:
    return ", ".join(f"{name!r:.60}" for name in names[:8]) + (f" and {len(names) - 8:,} more" if names[8:] else "")
