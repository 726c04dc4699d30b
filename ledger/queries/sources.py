"""How each source of a stream is doing."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import sqlalchemy as sql
from sqlalchemy import Connection

from ...labeling.audits import first_with_all_classes, wilson
from ...labeling.classes import classes_of
from ...labeling.kinds import task_kind
from ...labeling.stats import StreamStats
from ...labeling.targets import decode
from ...learning.events.tracker import Tracker
from ...schemas.problems import Problem
from ...schemas.reading_counts import ReadingCounts
from ...schemas.settings import StreamSettings
from ..database.tables import SAME_SAMPLE, labels, requests
from ..ledger import Ledger
from ..stores.shard_rows import SqlStreamShards
from ..stores.sources import SqlSources
from .totals import guess_since


class Source(NamedTuple):
    """`unknown_share` is of its latest samples. Of those that were `answered`, the model had guessed some `right`."""

    name: str
    samples: int
    unknown_share: float
    answered: int
    right: int
    readings: ReadingCounts | None = None
    problems: Sequence[Problem] = ()
    """The open ones."""

    @property
    def trouble(self) -> float:
        """The largest of its shares of unknown samples, mistakes and lost input, as far as their numbers show it."""
        if self.problems:
            return 1
        counts = [(self.unknown_share * self.samples, self.samples), (self.answered - self.right, self.answered)]
        if readings := self.readings:
            counts.append((sum(readings.left_out.values()), readings.received))
            counts.append((max(readings.missing_channels.values(), default=0), readings.windows))
        return max((wilson(*each)[0] for each in counts if each[1]), default=0)


def read_sources(ledger: Ledger, stream: str, stats: StreamStats, settings: StreamSettings) -> list[Source]:
    """Return the sources, worst first."""
    with ledger.database.reading() as connection:
        tracker = SqlStreamShards(connection, stream).tracker()
        answered, right = _answers_by_source(connection, stream, stats, settings)
        stored = SqlSources(connection, stream).progress()
    sums = _sums_by_source(tracker)
    sources = []
    for name in {*answered, *stored, *sums}:
        samples, unknown, recent = sums.get(name, (0, 0, 0))
        source = Source(name, int(samples), unknown / (recent or 1), answered[name], right[name])
        if name in stored:
            counts = stored[name].counts
            problems = [problem for problem in stored[name].problems if problem.end is None]
            # Before there is a model, only Extract knows of a source's windows.
            source = source._replace(samples=int(samples or counts.windows), readings=counts, problems=problems)
        sources.append(source)
    return sorted(sources, key=lambda source: (-source.trouble, source.name))


def _answers_by_source(
    connection: Connection, stream: str, stats: StreamStats, settings: StreamSettings
) -> tuple[Counter[str], Counter[str]]:
    """Return, by source, how many requests that had a guess were answered, and how many of the guesses were right."""
    columns = labels.c.source, requests.c.task, requests.c.label, guess_since(first_with_all_classes(stats))
    query = sql.select(*columns, sql.func.count()).join_from(requests, labels, SAME_SAMPLE).group_by(*columns)
    query = query.where(requests.c.stream == stream, *(column.is_not(None) for column in columns))
    kind = cache(lambda task: task_kind(classes_of(task, stats, settings)))
    answered, right = Counter[str](), Counter[str]()
    for source, task, label, guess, count in connection.execute(query).all():
        ids = kind(task).current_ids(decode(label))
        if ids is not None:
            answered[source] += count
            right[source] += count * (ids == kind(task).current_ids(decode(guess)))
    return answered, right


def _sums_by_source(tracker: Tracker) -> dict[str, list[float]]:
    """Return each source's samples, recent unknown samples and recent samples, summed over its series."""
    sums: defaultdict[str, list[float]] = defaultdict(lambda: [0, 0, 0])
    by_series = tracker.series[["samples", "recent_unknown", "recent"]].tolist()
    for name, counts in zip(tracker.sources.to_pylist(), by_series, strict=True):
        sums[name] = [total + more for total, more in zip(sums[name], counts, strict=True)]
    return sums
