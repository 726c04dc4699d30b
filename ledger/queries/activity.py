"""What `status` reads beside the streams' stats. It loads no maths, so that it starts quickly."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sql
from sqlalchemy import Connection

from ...labeling.spending import Spending
from ...labeling.stats import StreamStats
from ...schemas.extraction import window_seconds
from ...schemas.problems import Problem
from ..database.tables import (
    IS_PENDING,
    SAME_KEY,
    chunks,
    dead_letters,
    features,
    labels,
    partitions,
    requests,
    sources,
)
from ..ledger import Ledger, StreamRow
from ..stores.spending import read_spending

_SAME_RATE = 1.4
"""Rates that differ by less than this factor count as one."""
_ROUNDING = 1e-5


class Activity(NamedTuple):
    """Holds what `status` shows beside the stats. The dicts are by stream.

    `unpredicted` counts the samples that wait for a model, and `without_features` the labels that no fit can use.
    """

    spending: Spending
    unpredicted: Counter[str]
    without_features: dict[str, int]
    oldest_pending_at: dict[str, float | None]
    last_dead_letter_at: float | None
    stopped_cleanly: bool
    other_rates: dict[str, list[tuple[str, float]]]
    problems: dict[str, list[tuple[str, Problem]]]


def read_activity(ledger: Ledger, rows: Sequence[StreamRow], now: float) -> Activity:
    """Read what the streams' stats lack, such as the spending as of `now` and the sensors' open problems."""
    unpredicted = Counter[str]()
    for stream, offset_range in ledger.owed_ranges():
        unpredicted[stream] += offset_range.rows * (offset_range.kind == "unpredicted")
    oldest = sql.select(requests.c.requested_at).where(IS_PENDING).order_by(requests.c.due_at).limit(1)
    with ledger.database.reading() as connection:
        return Activity(
            read_spending(connection, now),
            unpredicted,
            {row.name: _count_lacking(connection, row.name, row.stats) for row in rows},
            {
                row.name: connection.scalar(oldest.where(requests.c.stream == row.name))
                for row in rows
                if row.stats.requests.pending
            },
            connection.scalar(sql.select(dead_letters.c.created_at).order_by(dead_letters.c.number.desc()).limit(1)),
            not connection.scalar(sql.select(partitions.c.reading).order_by(partitions.c.read_at.desc()).limit(1)),
            {row.name: _other_rates(connection, row) for row in rows},
            {row.name: _open_problems(connection, row.name) if row.settings.sensor else [] for row in rows},
        )


def _open_problems(connection: Connection, stream: str) -> list[tuple[str, Problem]]:
    """Return a stream's open problems, each after its source, in the order of their names."""
    query = sql.select(sources.c.name, sources.c.problems).where(sources.c.stream == stream, sources.c.has_problem)
    rows = connection.execute(query.order_by(sources.c.name))
    return [
        (name, problem)
        for name, stored in rows
        for problem in map(Problem._make, json.loads(stored))
        if problem.end is None
    ]


def _other_rates(connection: Connection, row: StreamRow) -> list[tuple[str, float]]:
    """Return the sources that are not read at the stream's first rate, with the seconds between their readings."""
    if not (step := row.stats.sensor.first_step):
        return []
    is_other = ~sources.c.step.between(step / _SAME_RATE, step * _SAME_RATE)
    query = sql.select(sources.c.name, sources.c.step).where(sources.c.stream == row.name, is_other)
    return list(connection.execute(query.order_by(sources.c.name)).all())


def lacks_newest(stats: StreamStats) -> Any:
    """Return the condition that a label has no features of its task's newest extractor, and was not cut anew."""
    newest = {key.task: key.extractor for key in stats.intake.widths}
    wanted = sql.case(newest, value=labels.c.task, else_="") if newest else ""
    lacks = ~sql.exists().where(SAME_KEY, features.c.extractor == wanted)
    for task, extractor in newest.items():
        if stats.sensor.recipe and (seconds := window_seconds(extractor)):
            lacks &= ~((labels.c.task == task) & _was_cut_anew(seconds))
    return lacks


def _was_cut_anew(seconds: float) -> Any:
    """Return the condition that an old window's time has a labelled one of this length, or kept readings."""
    other = labels.alias("other")
    has_successor = sql.exists().where(
        other.c.stream == labels.c.stream,
        other.c.source == labels.c.source,
        other.c.time > labels.c.time - seconds + _ROUNDING,
        other.c.time < labels.c.end_time - _ROUNDING,
        sql.func.abs(other.c.end_time - other.c.time - seconds) < _ROUNDING,
        other.c.label.is_not(None),
    )
    has_readings = sql.exists().where(
        chunks.c.stream == labels.c.stream,
        chunks.c.kind == "readings",
        ~chunks.c.is_recent,
        chunks.c.source == labels.c.source,
        chunks.c.first_time < labels.c.end_time,
        chunks.c.last_time >= labels.c.time,
    )
    has_other_length = sql.func.abs(labels.c.end_time - labels.c.time - seconds) > _ROUNDING
    has_old_features = labels.c.end_time.is_not(None) & sql.exists().where(SAME_KEY)
    return has_old_features & ((has_other_length & has_successor) | has_readings)


def _count_lacking(connection: Connection, stream: str, stats: StreamStats) -> int:
    if not stats.changes.awaits_features and len(stats.intake.tasks) == len(stats.intake.widths):
        return 0
    standing = (labels.c.stream == stream) & labels.c.label.is_not(None)
    return connection.scalar(sql.select(sql.func.count()).where(standing, lacks_newest(stats))) or 0
