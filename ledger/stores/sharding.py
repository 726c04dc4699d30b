"""How streams are divided into shards."""

import json
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sql
from sqlalchemy import Connection

from ...schemas.partition import NO_STREAM, Partition, Shard
from ...schemas.records import Topic
from ...schemas.tasks import TaskKey
from ...stages.score.offset_ranges import OffsetRange, add_range
from ..database.tables import extracted, partitions, shards, streams

EMPTY_STATE = json.dumps(
    {"seen": {}, "earlier": {}, "recent": [], "widths": {}, "intake": 0, "offered": 0, "linked": False}
)


def read_ranges(stored: str) -> list[OffsetRange]:
    return [OffsetRange(kind, TaskKey(task), *rest) for kind, task, *rest in json.loads(stored)]


def layout(connection: Connection, only: str | None = None) -> dict[str, list[tuple[Shard, int]]]:
    """Return each stream's shards in order, with their slots."""
    by_stream = defaultdict(list)
    query = sql.select(shards.c.stream, shards.c.number, shards.c.generation, shards.c.slot)
    query = query if only is None else query.where(shards.c.stream == only)
    for row in connection.execute(query.order_by(shards.c.number)):
        by_stream[row.stream].append(row)
    return {
        stream: [(Shard(stream, row.number, len(rows), row.generation), row.slot) for row in rows]
        for stream, rows in by_stream.items()
    }


def layout_digest(connection: Connection) -> tuple[int, ...]:
    """Return a value that changes whenever the layout does, since shards change only by a new generation."""
    return tuple(connection.execute(sql.select(sql.func.count(), sql.func.sum(shards.c.generation % 2**40))).one())


def committed_offsets(connection: Connection) -> dict[str, int]:
    """Return the offset in each input partition below which everything is committed."""
    by_topic = {
        topic: list(map(json.loads, connection.scalars(sql.select(table.c.committed).distinct())))
        for topic, table in ((Topic.SAMPLES, shards), (Topic.LABELS, streams))
    }
    # The reserved stream's shard takes the answers that are refused.
    reserved = connection.scalars(sql.select(shards.c.committed).where(shards.c.stream == NO_STREAM))
    by_topic[Topic.LABELS] += map(json.loads, reserved)
    by_topic[Topic.READINGS] = by_topic[Topic.FRAMES] = [reached(connection, "done")]
    return {
        name: max(start, min((offsets.get(name, 0) for offsets in by_topic[Partition.parse(name).topic]), default=0))
        for name, start in connection.execute(sql.select(partitions.c.name, partitions.c.start))
    }


def reached(connection: Connection, column: str) -> dict[str, int]:
    """Return, for each partition of readings or frames, the offset that all the workers of some run have reached."""
    of_run = sql.select(extracted.c.partition, sql.func.min(extracted.c[column]).label("offset"))
    runs = of_run.group_by(extracted.c.partition, extracted.c.slots).having(sql.func.count() == extracted.c.slots)
    return dict(connection.execute(runs.order_by("offset")).all())


def add_shards(connection: Connection, stream: str, count: int, slot: int, committed: str) -> None:
    shared = {"stream": stream, "generation": time.time_ns(), "sequence": 0, "committed": committed, "done": "{}"}
    rows = [shared | {"number": n, "slot": slot + n, "state": EMPTY_STATE, "spans": "[]"} for n in range(count)]
    connection.execute(shards.insert(), rows)


def lock_shards(connection: Connection, stream: str) -> Sequence[Any]:
    """Lock a stream's shards, and return their rows in order."""
    query = sql.select(shards).where(shards.c.stream == stream).order_by(shards.c.number)
    while True:
        rows = connection.execute(query.with_for_update()).all()
        # If it waited for another that divided the stream anew, PostgreSQL gives neither the old rows nor the new.
        if rows or connection.execute(query.limit(1)).first() is None:
            return rows


def reshard(connection: Connection, stream: str, count: int, *, linked: bool = False) -> None:
    """Divide a stream anew. One that has ever been `linked` stays whole.

    Each new shard starts with all the old ones' ids and recent rows, and from the lowest of their offsets, so what
    is read a second time is known as a repeat.
    """
    old = lock_shards(connection, stream)
    states = [json.loads(row.state) for row in old]
    linked = linked or any(state["linked"] for state in states)
    count, of_stream = 1 if linked else count, shards.c.stream == stream
    if count == len(old):
        if linked and not states[0]["linked"]:
            marked = json.dumps(states[0] | {"linked": True})
            connection.execute(shards.update().where(of_stream).values(state=marked, sequence=shards.c.sequence + 1))
        return

    # It loads the learning code, which most commands do not need.
    from .divided_state import divided_states

    connection.execute(shards.delete().where(of_stream))
    add_shards(connection, stream, count, old[0].slot, json.dumps(_lowest_offsets(old)))
    ranges = _divided_ranges(old, count)
    for number, state in enumerate(divided_states(connection, stream, states, count)):
        values = {"state": json.dumps(state | {"linked": linked}), "spans": json.dumps(ranges[number])}
        connection.execute(shards.update().where(of_stream, shards.c.number == number), values)


def _lowest_offsets(old: Sequence[Any]) -> dict[str, int]:
    """Return, by partition, the offset below which all these shards have done everything."""
    ends = [_done_until(json.loads(row.committed), json.loads(row.done)) for row in old]
    return {name: min(offsets.get(name, 0) for offsets in ends) for name in ends[0]}


def _divided_ranges(old: Sequence[Any], count: int) -> list[list[OffsetRange]]:
    """Return the offset ranges that each new shard owes: all the old ones' joined, with an even share of their rows."""
    joined: list[OffsetRange] = []
    for owed in sorted(owed for row in old for owed in read_ranges(row.spans)):
        add_range(joined, owed)
    return [[owed._replace(rows=(owed.rows + number) // count) for owed in joined] for number in range(count)]


def _done_until(committed: dict[str, int], done: dict[str, list[list[int]]]) -> dict[str, int]:
    return committed | {name: ranges[0][1] for name, ranges in done.items() if ranges[0][0] <= committed.get(name, 0)}


def owed_ranges(connection: Connection) -> list[tuple[str, OffsetRange]]:
    """Return all that shards have yet to read again, each range after its stream."""
    query = sql.select(shards.c.stream, shards.c.spans).where(shards.c.spans != "[]")
    return [
        (stream, offset_range) for stream, ranges in connection.execute(query) for offset_range in read_ranges(ranges)
    ]
