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
"""Samples. The columns of so few are not imposed on those that come with more."""
_SETS_KEPT = 8


class Widths(NamedTuple):
    """What is known of the tasks' widths: the `final` ones, and how many samples came at each."""

    final: Mapping[TaskKey, int]
    counts: WidthCounts = {}  # noqa: RUF012

    def of(self, task: TaskKey) -> int | None:
        return self.final.get(task) or commonest_widths({task: self.counts.get(task, {})}).get(task)

    def is_established(self, task: TaskKey) -> bool:
        return task in self.final or max(self.counts.get(task, {}).values(), default=0) > _MOST_STRAYS


@stored("stream-columns")
@dataclass(frozen=True, eq=False)
class StreamColumns:
    by_task: dict[TaskKey, tuple[TaskColumns, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, columns: Mapping[TaskKey, TaskColumns]) -> Self:
        return cls({task: (each,) for task, each in columns.items()})

    def at(self, widths: Mapping[TaskKey, int]) -> dict[TaskKey, TaskColumns]:
        """The columns of each task that has any at its width."""
        return {task: each for task, own in self.by_task.items() for each in own if each.width == widths.get(task)}

    def without(self, tasks: Collection[TaskKey]) -> Self:
        return type(self)({task: own for task, own in self.by_task.items() if task not in tasks})

    def meeting(self, samples: Samples, widths: Widths) -> Self:
        """With the columns and categories that these samples bring. It is this very object if they bring none."""
        known = self
        for table in tables_of(samples) if has_names(samples) else ():
            known = known._meeting(table, widths) if table.names is not None else known
        if len(known.by_task) > 2 * limits.TASKS:
            return known.without(known.by_task.keys() - {*widths.final, *widths.counts})
        return known

    def encoded(self, samples: Samples, widths: Widths) -> tuple[Samples, dict[int, Fault]]:
        """The samples as bare vectors, and by row why one will not have its task's width. It may then have none."""
        if not len(samples) or not (self.by_task or has_names(samples)):
            return samples, {}
        parts, places = [pa.nulls(1, SCHEMA.field("features").type)], np.zeros(len(samples), np.int64)
        faults: dict[int, Fault] = {}
        done = 1
        for table in tables_of(samples):
            chosen, leading = self._chosen(table, widths), self._leading(table.task, widths)
            if leading and chosen is not leading and table.numbers.shape[1] * (table.names is None) != leading.width:
                faults |= _faults(table, leading)
                if not chosen and table.names is not None:
                    continue
            vectors, unusable = chosen.encoded(table) if chosen else (table.numbers, _gaps(table))
            parts.append(feature_column(vectors))
            places[table.rows], done = done + np.arange(len(vectors)), done + len(vectors)
            for row, detail in unusable.items():
                number = int(table.rows[row])
                places[number], faults[number] = 0, Fault(number, "bad_features", detail)
        is_one_table = len(parts) == 2 and places.all()
        samples = with_column(samples, "features", parts[1] if is_one_table else pa.concat_arrays(parts).take(places))
        for name in ("feature_names", "categories"):
            samples = with_column(samples, name, pa.nulls(len(samples), SCHEMA.field(name).type))
        return samples, faults

    def _leading(self, task: TaskKey, widths: Widths) -> TaskColumns | None:
        width = widths.of(task)
        return next((each for each in self.by_task.get(task, ()) if each.width == width), None)

    def _chosen(self, table: Table, widths: Widths) -> TaskColumns | None:
        """None for vectors that are to stay as they are."""
        leading, own = self._leading(table.task, widths), self.by_task.get(table.task, ())
        if table.names is None:
            # Vectors of the encoded width come from a dead letter, or from a model's export.
            is_encoded = table.numbers.shape[1] == widths.of(table.task)
            fitting = (each for each in [leading, *own] if each and not each.lacking(table))
            return None if is_encoded else next(fitting, None)
        is_imposed = widths.is_established(table.task) or (leading and len(leading.names) == len(table.columns))
        if leading and is_imposed and not leading.lacking(table):
            return leading
        return next((each for each in own if each.key == table.key), None)

    def _meeting(self, table: Table, widths: Widths) -> Self:
        task, own = table.task, self.by_task.get(table.task, ())
        leading, taken = self._leading(task, widths), {*widths.counts.get(task, ()), *(each.width for each in own)}
        fits = not leading and table.numbers.shape[1] == widths.of(task)
        if fits and (widths.is_established(task) or not table.categories):
            own = (TaskColumns.adopting(table), *own)
        elif chosen := self._chosen(table, widths):
            if (grown := chosen.meeting(table)) is chosen:
                return self
            own = tuple(grown if each is chosen else each for each in own)
        elif task in widths.final:
            return self
        else:
            counts = widths.counts.get(task, {})
            kept = sorted(own, key=lambda each: -counts.get(each.width, 0))[: _SETS_KEPT - 1]
            own = (*kept, TaskColumns.of(table, taken))
        return type(self)(self.by_task | {task: own})


def _gaps(table: Table) -> dict[int, str]:
    """Of a task that has no names."""
    rows = np.flatnonzero(np.isnan(table.numbers).any(axis=1)).tolist() if table.names else []
    return dict.fromkeys(rows, "a feature is missing, and the task has no named columns")


def _faults(table: Table, columns: TaskColumns) -> dict[int, Fault]:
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
