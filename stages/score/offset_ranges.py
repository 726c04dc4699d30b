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
        if self.kind == "unpredicted":
            return self.task in modelled
        return bool(modelled) if self.kind == "backfill" else self.kind != "other_width"

    def after(self, offset: int) -> "OffsetRange | None":
        """What is left from an offset on. The rows are taken to be evenly spread."""
        if offset >= self.end:
            return None
        first = max(self.first, offset)
        return self._replace(first=first, rows=self.rows * (self.end - first) // (self.end - self.first))


def add_range(ranges: list[OffsetRange], offset_range: OffsetRange) -> None:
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
    """Rows are accepted once their width is the commonest, and given up once a model has fixed another."""
    return [
        offset_range._replace(kind="accepted")
        if offset_range.kind == "other_width" and widths[offset_range.task] == offset_range.width
        else offset_range
        for offset_range in ranges
        if not offset_range.task
        or (offset_range.task in widths and not (offset_range.kind == "other_width" and offset_range.task in modelled))
    ]


def with_all(
    ranges: list[OffsetRange], kind: Literal["backfill", "labelled"], ends: Mapping[str, int]
) -> list[OffsetRange]:
    """With every record below `ends`."""
    whole = [OffsetRange(kind, TaskKey(), 0, partition, 0, end, 0) for partition, end in ends.items() if end]
    return [*(offset_range for offset_range in ranges if offset_range.kind != kind), *whole]
