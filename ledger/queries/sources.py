"""How each source of a stream is doing."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import sqlalchemy as sql

from ...labeling.audits import first_with_all_classes, wilson
from ...labeling.classes import classes_of
from ...labeling.kinds import task_kind
from ...labeling.stats import StreamStats
from ...labeling.targets import decode
from ...schemas.problems import Problem
from ...schemas.reading_counts import ReadingCounts
from ...schemas.settings import StreamSettings
from ..database.tables import labels, requests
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
    same = (labels.c.stream == requests.c.stream) & (labels.c.key == requests.c.key)
    kinds = labels.c.source, requests.c.task, requests.c.label, guess_since(first_with_all_classes(stats))
    query = sql.select(*kinds, sql.func.count()).join_from(requests, labels, same).group_by(*kinds)
    query = query.where(requests.c.stream == stream, *(each.is_not(None) for each in kinds))
    with ledger.database.reading() as connection:
        tracker, outcomes = SqlStreamShards(connection, stream).tracker(), connection.execute(query).all()
        stored = SqlSources(connection, stream).progress()
    readings = {name: each.counts for name, each in stored.items()}
    problems = {name: [each for each in own.problems if each.end is None] for name, own in stored.items()}
    kind, answered, right = (
        cache(lambda task: task_kind(classes_of(task, stats, settings))),
        Counter[str](),
        Counter[str](),
    )
    for source, task, label, guess, count in outcomes:
        if (ids := kind(task).current_ids(decode(label))) is not None:
            answered[source] += count
            right[source] += count * (ids == kind(task).current_ids(decode(guess)))
    sums: defaultdict[str, list[float]] = defaultdict(
        lambda: [0, 0, 0], {name: [0, 0, 0] for name in (*answered, *readings)}
    )
    for name, own in zip(
        tracker.sources.to_pylist(), tracker.series[["samples", "recent_unknown", "recent"]].tolist(), strict=True
    ):
        sums[name] = [held + more for held, more in zip(sums[name], own, strict=True)]
    # Before there is a model, only Extract knows of a source's windows.
    for name, counts in readings.items():
        sums[name][0] = sums[name][0] or counts.windows
    sources = [
        Source(
            name,
            int(samples),
            unknown / (recent or 1),
            answered[name],
            right[name],
            readings.get(name),
            problems.get(name, ()),
        )
        for name, (samples, unknown, recent) in sums.items()
    ]
    return sorted(sources, key=lambda each: (-each.trouble, each.name))
