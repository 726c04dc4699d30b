"""What can be wrong with a sensor. Extract finds these problems, and they are events like any other."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import pyarrow as pa

from .codecs.outputs import EVENTS
from .identity import text_key
from .samples import DEFAULT_TASK

ProblemKind = Literal["silent", "no_values", "rate"]


class Problem(NamedTuple):
    """One that has no `channel` is about all of them. `start` and `end` are on the source's own clock."""

    kind: ProblemKind
    channel: str | None
    start: float
    end: float | None = None


def problem_events(stream: str, problems: Sequence[tuple[str, Problem]]) -> pa.RecordBatch:
    """Return a row of EVENTS for each source's problem."""
    shared = {"stream": stream, "task": DEFAULT_TASK, "samples": 0, "confidence": 1.0, "unknown": False}
    rows = [
        shared
        | {"event_id": f"e{text_key(repr((stream, source, kind, channel, start))) % 2**64:016x}", "source": source}
        | {"start": start, "end": end, "problem": kind, "channel": channel}
        for source, (kind, channel, start, end) in problems
    ]
    return pa.RecordBatch.from_pylist(rows, EVENTS)
