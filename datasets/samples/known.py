"""What a stream or a model tells of how to read a file for it."""

from collections.abc import Mapping

from ...learning.columns.task_columns import TaskColumns
from ...schemas.tasks import TaskKey
from ..columns import Known


def known_of(columns: Mapping[TaskKey, TaskColumns], widths: Mapping[TaskKey, int], extractor: str | None) -> Known:
    """Return what the tasks' `columns`, and their `widths` as far as they are settled, say about a file.

    `extractor` is the one that the file is for, or None if it names none.
    """
    bare_widths = _bare_widths(columns, widths)
    tasks = [task_columns for task, task_columns in columns.items() if extractor in (None, task.extractor)]
    return Known(
        numbers=list(dict.fromkeys(name for task in tasks for name in task.numbers)),
        categories=list(dict.fromkeys(column.name for task in tasks for column in task.categories)),
        bare_widths={width for task, width in bare_widths.items() if task.extractor == (extractor or "")},
        id_widths=set(bare_widths.values()),
    )


def _bare_widths(columns: Mapping[TaskKey, TaskColumns], widths: Mapping[TaskKey, int]) -> dict[TaskKey, int]:
    """Return the widths of the tasks that began with vectors without names."""
    return {task: width for task, width in widths.items() if task not in columns or columns[task].adopted}
