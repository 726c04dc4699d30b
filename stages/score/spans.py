"""Ranges of the samples topic to which a shard still owes something."""

from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from ...schemas.tasks import TaskKey

_NEAR_SPANS = 64
_MOST_SPANS = 256


class Span(NamedTuple):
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

    def is_due(self, modelled: Collection[str]) -> bool:
        if self.kind == "unpredicted":
            return self.task in modelled
        return bool(modelled) if self.kind == "backfill" else self.kind != "other_width"

    def after(self, offset: int) -> "Span | None":
        """What is left from an offset on. The rows are taken to be evenly spread."""
        if offset >= self.end:
            return None
        first = max(self.first, offset)
        return self._replace(first=first, rows=self.rows * (self.end - first) // (self.end - self.first))


def add_span(spans: list[Span], span: Span) -> None:
    place = next((n for n in reversed(range(len(spans))) if spans[n][:4] == span[:4]), None)
    if place is not None and (span.first - spans[place].end <= _NEAR_SPANS or len(spans) >= _MOST_SPANS):
        last = spans[place]
        first, end = min(last.first, span.first), max(last.end, span.end)
        spans[place] = last._replace(first=first, end=end, rows=last.rows + span.rows)
    else:
        spans.append(span)


def with_widths(spans: list[Span], widths: Mapping[TaskKey, int], modelled: Collection[TaskKey]) -> list[Span]:
    """Rows are accepted once their width is the commonest, and given up once a model has fixed another."""
    return [
        span._replace(kind="accepted") if span.kind == "other_width" and widths[span.task] == span.width else span
        for span in spans
        if not span.task or (span.task in widths and not (span.kind == "other_width" and span.task in modelled))
    ]


def with_all(spans: list[Span], kind: Literal["backfill", "labelled"], ends: Mapping[str, int]) -> list[Span]:
    """With every record below `ends`."""
    whole = [Span(kind, TaskKey(), 0, partition, 0, end, 0) for partition, end in ends.items() if end]
    return [*(span for span in spans if span.kind != kind), *whole]
