"""What a stream or a model tells of how to read a file for it."""

from collections.abc import Mapping

from ...learning.columns.task_columns import TaskColumns
from ...schemas.tasks import TaskKey
from ..columns import Known


def known_of(columns: Mapping[TaskKey, TaskColumns], widths: Mapping[TaskKey, int], extractor: str | None) -> Known:
    """From the tasks' columns, and their `widths` as far as they are settled."""
    bare = {task: width for task, width in widths.items() if task not in columns or columns[task].adopted}
    own = [each for task, each in columns.items() if extractor in (None, task.extractor)]
    return Known(
        list(dict.fromkeys(name for each in own for name in each.numbers)),
        list(dict.fromkeys(column.name for each in own for column in each.categories)),
        {width for task, width in bare.items() if task.extractor == (extractor or "")},
        set(bare.values()),
    )
