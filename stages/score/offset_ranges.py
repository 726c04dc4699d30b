"""Ranges of the samples topic to which a shard still owes something."""

from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from ...schemas.tasks import TaskKey

_NEAR_RANGES = 64
_MOST_RANGES = 256


class OffsetRange(NamedTuple):
    """The records from `first` up to `end`, of whose `rows` of a task and width something is still owed.

    `unpredicted` rows met no model, and `other_width` ones were refused for a width that may yet be the commonest. Once
    it is, they are `accepted`. A `backfill` is for every row, and `labelled` for those whose label lacks features.
    """

    kind: Literal["unpredicted", "other_width", "accepted", "backfill", "labelled"]
    task: TaskKey
    width: int
    partition: str
    first: int
    end: int
    rows: int

    @property
    def subject(self) -> tuple[str, TaskKey, int, str]:
        """What two ranges must share to be joined or served together."""
        return self.kind, self.task, self.width, self.partition

    def is_due(self, modelled: Collection[str]) -> bool:
        """Return whether its records are worth reading again now, given the tasks that have a model."""
        if self.kind == "unpredicted":
            return self.task in modelled
        return bool(modelled) if self.kind == "backfill" else self.kind != "other_width"

    def after(self, offset: int) -> "OffsetRange | None":
        """Return what is left from an offset on, if anything. The rows are taken to be evenly spread."""
        if offset >= self.end:
            return None
        first = max(self.first, offset)
        return self._replace(first=first, rows=self.rows * (self.end - first) // (self.end - self.first))


def add_range(ranges: list[OffsetRange], offset_range: OffsetRange) -> None:
    """Add a range to the list. It joins the last of its subject if that is near, or if the list is full."""
    place = next((n for n in reversed(range(len(ranges))) if ranges[n].subject == offset_range.subject), None)
    if place is not None and (offset_range.first - ranges[place].end <= _NEAR_RANGES or len(ranges) >= _MOST_RANGES):
        last = ranges[place]
        first, end = min(last.first, offset_range.first), max(last.end, offset_range.end)
        ranges[place] = last._replace(first=first, end=end, rows=last.rows + offset_range.rows)
    else:
        ranges.append(offset_range)


def with_widths(
    ranges: list[OffsetRange], widths: Mapping[TaskKey, int], modelled: Collection[TaskKey]
) -> list[OffsetRange]:
    """Return the ranges that are still owed, given each task's width and the tasks that have a model.

    Rows of another width are accepted once theirs is the commonest, and given up once a model has fixed the width.
    """
    left = []
    for owed in ranges:
        is_other_width = owed.kind == "other_width"
        if owed.task and (owed.task not in widths or (is_other_width and owed.task in modelled)):
            continue
        is_accepted = is_other_width and widths[owed.task] == owed.width
        left.append(owed._replace(kind="accepted") if is_accepted else owed)
    return left


def with_all(
    ranges: list[OffsetRange], kind: Literal["backfill", "labelled"], ends: Mapping[str, int]
) -> list[OffsetRange]:
    """Return the ranges with those of one kind replaced by every record below the partitions' `ends`."""
    whole = [OffsetRange(kind, TaskKey(), 0, partition, 0, end, 0) for partition, end in ends.items() if end]
    return [*(offset_range for offset_range in ranges if offset_range.kind != kind), *whole]
