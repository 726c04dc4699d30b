"""Which events a user has asked for with the flags of `labelsieve events`."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..datasets.columns import Columns, listed
from ..labeling.names import plain
from ..schemas.errors import LabelsieveError
from ..stages.work import StreamWork
from ..vendors.log_times import read_log_times

_UNKNOWN, _PROBLEM = "unknown", "problem"


@dataclass(frozen=True)
class EventFilter:
    """The wanted classes, and a time from `since` to `until` in seconds. Without `labels`, any class will do."""

    labels: Sequence[str]
    since: float
    until: float

    @classmethod
    def of(cls, work: StreamWork, labels: Sequence[str], since: str | None, until: str | None) -> Self:
        """Make a filter from the flags' texts. A name that is no class of the stream is an error."""
        classes = [name for task in work.stats.classes for name in work.classes(task).names(work.classes(task).live)]
        known = [*classes, _UNKNOWN, _PROBLEM]
        if absent := [label for label in labels if _key(label) not in map(_key, known)]:
            raise LabelsieveError(f"--label: {work.name!r} has no class {absent[0]!r:.80}; choose from {listed(known)}")
        first = -math.inf if since is None else _seconds("--since", since, "start")
        last = math.inf if until is None else _seconds("--until", until, "end")
        if last < first:
            raise LabelsieveError("--until is before --since")
        return cls([name for name in known if _key(name) in map(_key, labels)], first, last)

    def apply(self, events: pa.Table) -> pa.Table:
        """Return the wanted events that reach into the time, each of them whole."""
        starts, ends = np.asarray(events["start"]), np.asarray(events["end"].fill_null(math.inf))
        is_wanted = ((ends > self.since) | (starts >= self.since)) & (starts < self.until)
        if self.labels:
            names = pc.coalesce(events["label"], pc.if_else(events["unknown"], _UNKNOWN, _PROBLEM))
            is_wanted &= np.asarray(pc.is_in(names, pa.array(self.labels)), bool)
        return events.filter(is_wanted)


def _key(name: str) -> str:
    """Return the form in which class names are compared."""
    return plain(name).casefold()


def _seconds(flag: str, text: str, edge: str) -> float:
    """Read a time as the start or end of a period in a log."""
    row: dict[str, Any] = {edge: text}
    # The reader's own advice is about flags that only commands with a file have.
    with suppress(LabelsieveError):
        read_log_times(Path(flag), [row], Columns())
    if not (isinstance(row[edge], float) and math.isfinite(row[edge])):
        raise LabelsieveError(f"{flag}: write a time such as 2026-03-31 or '2026-03-31 14:30' (got {text!r:.60})")
    return float(row[edge])
