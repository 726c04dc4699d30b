"""The width of each task, and the samples that do not have it."""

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
    """`undecided` has the rows whose width may yet prove the commonest, by task key and width."""

    faults: list[Fault]
    undecided: dict[tuple[TaskKey, int], Indices]


def count_widths(samples: Samples) -> WidthCounts:
    width = widths(samples)
    counts = {}
    for task, members in rows_by_task(samples).items():
        values, first, often = np.unique(width[members], return_index=True, return_counts=True)
        # Of equally common widths in one batch, the first stands last, and so wins.
        order = np.lexsort((-first, often))[-_WIDTHS_KEPT:]
        counts[task] = dict(zip(values[order].tolist(), often[order].tolist(), strict=True))
    return counts


def add_widths(total: WidthCounts, more: WidthCounts, settled: Collection[str]) -> None:
    """Past the limit, the tasks with the fewest samples are forgotten, so that junk names shut nothing out."""
    for task, counts in more.items():
        own = total.setdefault(task, {})
        for width, count in counts.items():
            own[width] = own.pop(width, 0) + count
        for width in sorted(own, key=own.__getitem__)[:-_WIDTHS_KEPT]:
            del own[width]
    if len(total) > limits.TASKS:
        ranked = sorted(total, key=lambda task: (task not in settled, -sum(total[task].values()), task not in more))
        for task in ranked[limits.TASKS :]:
            del total[task]


def commonest_widths(counts: WidthCounts) -> dict[TaskKey, int]:
    """Of equally common widths, the one that was counted last."""
    return {task: max(reversed(own), key=own.__getitem__) for task, own in counts.items() if own}


def misfits(samples: Samples, wanted: Mapping[TaskKey, int], final: Collection[str]) -> Misfits:
    found = Misfits([], {})
    width = widths(samples)
    for task, members in rows_by_task(samples).items():
        if task not in wanted:
            detail = f"the task {task.description} would pass the limit of {limits.TASKS} tasks a stream"
            found.faults.extend(Fault(row, "too_many_tasks", detail) for row in members.tolist())
            continue
        odd = members[width[members] != wanted[task]]
        for each in np.unique(width[odd]).tolist():
            rows = odd[width[odd] == each]
            detail = f"the task {task.description} has {wanted[task]} features, but this sample has {each}"
            found.faults.extend(Fault(row, "wrong_width", detail) for row in rows.tolist())
            if task not in final:
                found.undecided[task, each] = rows
    return found


def wrong_widths(samples: Samples, wanted: Mapping[TaskKey, int]) -> list[Fault]:
    """Among the rows of the tasks that `wanted` names."""
    return [fault for fault in misfits(samples, wanted, wanted).faults if fault.reason == "wrong_width"]


def contents_of(rows: Rows) -> Keys:
    contents = np.empty(len(rows), np.int64)
    for task, members in rows.members.items():
        contents[members] = content_keys(task, rows.features[task])
    return contents
