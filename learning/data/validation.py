"""The width of each task, and the samples that do not have it.

A task's width is the commonest among its samples until it is final. Score refuses the samples of any other.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from ...schemas import limits
from ...schemas.arrays import Indices, Keys
from ...schemas.identity import content_keys
from ...schemas.samples import Fault, Samples, rows_by_task, widths
from ...schemas.tasks import TaskKey
from .rows import Rows

WidthCounts = dict[TaskKey, dict[int, int]]
"""By task key, how many samples came at each width. The width that was counted last stands last."""

_WIDTHS_KEPT = 8
"""Only the commonest width can win, and junk must not grow the counts."""


class Misfits(NamedTuple):
    """The `faults` of the samples that do not have their task's width.

    `undecided` has the rows whose width may yet prove the commonest, by task key and width.
    """

    faults: list[Fault]
    undecided: dict[tuple[TaskKey, int], Indices]


def count_widths(samples: Samples) -> WidthCounts:
    """Return how many of each task's samples have each width."""
    width = widths(samples)
    counts = {}
    for task, members in rows_by_task(samples).items():
        values, first, frequencies = np.unique(width[members], return_index=True, return_counts=True)
        # Of equally common widths in one batch, the first stands last, and so wins.
        order = np.lexsort((-first, frequencies))[-_WIDTHS_KEPT:]
        counts[task] = dict(zip(values[order].tolist(), frequencies[order].tolist(), strict=True))
    return counts


def add_widths(total: WidthCounts, more: WidthCounts, settled: Collection[str]) -> None:
    """Add `more` counts to the `total`, in place. The `settled` tasks are forgotten last.

    Past the limit, the tasks with the fewest samples are forgotten, so that junk names shut nothing out.
    """
    for task, counts in more.items():
        task_total = total.setdefault(task, {})
        for width, count in counts.items():
            task_total[width] = task_total.pop(width, 0) + count
        for width in sorted(task_total, key=task_total.__getitem__)[:-_WIDTHS_KEPT]:
            del task_total[width]
    if len(total) > limits.TASKS:
        ranked = sorted(total, key=lambda task: (task not in settled, -sum(total[task].values()), task not in more))
        for task in ranked[limits.TASKS :]:
            del total[task]


def commonest_widths(counts: WidthCounts) -> dict[TaskKey, int]:
    """Return each task's commonest width. Of equally common ones, that is the one that was counted last."""
    return {task: max(reversed(by_width), key=by_width.__getitem__) for task, by_width in counts.items() if by_width}


def misfits(samples: Samples, wanted: Mapping[TaskKey, int], final: Collection[str]) -> Misfits:
    """Find the samples that lack their task's `wanted` width, which can still change unless the task is `final`."""
    result = Misfits([], {})
    width = widths(samples)
    for task, members in rows_by_task(samples).items():
        if task not in wanted:
            detail = f"the task {task.description} would pass the limit of {limits.TASKS} tasks a stream"
            result.faults.extend(Fault(row, "too_many_tasks", detail) for row in members.tolist())
            continue
        odd = members[width[members] != wanted[task]]
        for odd_width in np.unique(width[odd]).tolist():
            rows = odd[width[odd] == odd_width]
            detail = f"the task {task.description} has {wanted[task]} features, but this sample has {odd_width}"
            result.faults.extend(Fault(row, "wrong_width", detail) for row in rows.tolist())
            if task not in final:
                result.undecided[task, odd_width] = rows
    return result


def wrong_widths(samples: Samples, wanted: Mapping[TaskKey, int]) -> list[Fault]:
    """Return a fault for each sample of the wrong width, among the tasks that `wanted` names."""
    return [fault for fault in misfits(samples, wanted, wanted).faults if fault.reason == "wrong_width"]


def contents_of(rows: Rows) -> Keys:
    """Return a hash of each row's task and features, by which copies are found."""
    contents = np.empty(len(rows), np.int64)
    for task, members in rows.members.items():
        contents[members] = content_keys(task, rows.features[task])
    return contents
