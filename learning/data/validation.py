"""Which samples of a batch a shard takes in: each id once, and at its task's width."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...schemas import limits
from ...schemas.arrays import Indices, Keys, Mask
from ...schemas.identity import content_keys, text_key
from ...schemas.samples import Fault, Samples, rows_by_task, widths
from ...schemas.tasks import TaskKey
from .rows import Rows
from .segments import KeySegment, look_up

WidthCounts = dict[TaskKey, dict[int, int]]
"""By task key, how many samples came at each width. The width that was counted last stands last."""

_WIDTHS_KEPT = 8
"""Only the commonest width can win, and junk must not grow the counts."""


class Misfits(NamedTuple):
    """`outvoted` has the rows whose width may yet prove the commonest, by task key and width."""

    faults: list[Fault]
    outvoted: dict[tuple[TaskKey, int], Indices]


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
                found.outvoted[task, each] = rows
    return found


def wrong_widths(samples: Samples, wanted: Mapping[TaskKey, int]) -> list[Fault]:
    """Among the rows of the tasks that `wanted` names."""
    return [fault for fault in misfits(samples, wanted, wanted).faults if fault.reason == "wrong_width"]


def contents_of(rows: Rows) -> Keys:
    contents = np.empty(len(rows), np.int64)
    for task, members in rows.members.items():
        contents[members] = content_keys(task, rows.features[task])
    return contents


def seen_keys(id_keys: Keys, by_task: Mapping[TaskKey, Indices]) -> Keys:
    """An id is remembered once for each extractor."""
    keys = id_keys.copy()
    for task, members in by_task.items():
        keys[members] ^= extractor_salt(task.extractor)
    return keys


def extractor_salt(extractor: str) -> int:
    return text_key(extractor) if extractor else 0


def met_before(keys: Keys, contents: Keys, seen: Sequence[KeySegment]) -> tuple[Mask, Mask, Mask]:
    """The rows whose id is remembered, those that repeat a row of this batch, and those with other features."""
    remembered, first_content = look_up(seen, keys)
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    first_content = np.where(remembered, first_content, contents[first[group]])
    return remembered, first[group] != np.arange(len(keys)), first_content != contents
