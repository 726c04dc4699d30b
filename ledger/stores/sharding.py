"""How streams are divided into shards, and which of their records are to be read again."""

import json
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

import sqlalchemy as sql
from sqlalchemy import Connection

from ...schemas.partition import NO_STREAM, Partition, Shard
from ...schemas.records import Topic
from ...schemas.tasks import TaskKey
from ..database.tables import partitions, parts, shards, streams

EMPTY_STATE = json.dumps({"seen": [], "recent": [], "widths": {}, "intake": 0, "offered": 0, "linked": False})


class Span(NamedTuple):
    """The records from `first` up to `end`, of whose `rows` of a task and width something is still owed.

    `unpredicted` rows met no model, and `outvoted` ones were refused for a width that may yet be the commonest. Once
    it is, they are `accepted`. A `backfill` is for every row, and `labelled` for those whose label lacks features.
    """

    kind: Literal["unpredicted", "outvoted", "accepted", "backfill", "labelled"]
    task: TaskKey
    width: int
    partition: str
    first: int
    end: int
    rows: int

    def is_due(self, modelled: Collection[str]) -> bool:
        if self.kind == "unpredicted":
            return self.task in modelled
        return bool(modelled) if self.kind == "backfill" else self.kind != "outvoted"

    def after(self, offset: int) -> "Span | None":
        """What is left from an offset on. The rows are taken to be evenly spread."""
        if offset >= self.end:
            return None
        first = max(self.first, offset)
        return self._replace(first=first, rows=self.rows * (self.end - first) // (self.end - self.first))


def read_spans(stored: str) -> list[Span]:
    return [Span(kind, TaskKey(task), *rest) for kind, task, *rest in json.loads(stored)]


def layout(connection: Connection) -> dict[str, list[tuple[Shard, int]]]:
    """Each stream's shards in order, with their slots."""
    by_stream = defaultdict(list)
    query = sql.select(shards.c.stream, shards.c.number, shards.c.generation, shards.c.slot)
    for row in connection.execute(query.order_by(shards.c.number)):
        by_stream[row.stream].append(row)
    return {
        stream: [(Shard(stream, row.number, len(own), row.generation), row.slot) for row in own]
        for stream, own in by_stream.items()
    }


def committed_offsets(connection: Connection) -> dict[str, int]:
    """The offset in each input partition below which everything is committed."""
    by_topic = {
        topic: list(map(json.loads, connection.scalars(sql.select(table.c.committed))))
        for topic, table in ((Topic.SAMPLES, shards), (Topic.LABELS, streams))
    }
    # The reserved stream's shard takes the answers that are refused.
    reserved = connection.scalars(sql.select(shards.c.committed).where(shards.c.stream == NO_STREAM))
    by_topic[Topic.LABELS] += map(json.loads, reserved)
    return {
        name: max(start, min((each.get(name, 0) for each in by_topic[Partition.parse(name).topic]), default=0))
        for name, start in connection.execute(sql.select(partitions.c.name, partitions.c.start))
    }


def add_shards(connection: Connection, stream: str, count: int, slot: int, committed: str) -> None:
    shared = {"stream": stream, "generation": time.time_ns(), "sequence": 0, "committed": committed, "done": "{}"}
    rows = [shared | {"number": n, "slot": slot + n, "state": EMPTY_STATE, "spans": "[]"} for n in range(count)]
    connection.execute(shards.insert(), rows)


def lock_shards(connection: Connection, stream: str) -> Sequence[Any]:
    query = sql.select(shards).where(shards.c.stream == stream).order_by(shards.c.number)
    return connection.execute(query.with_for_update()).all()


def reshard(connection: Connection, stream: str, count: int, *, linked: bool = False) -> None:
    """Divide a stream anew. One that has ever been `linked` stays whole.

    Each new shard starts with all the old ones' ids and recent rows, and from the lowest of their offsets, so what
    is read a second time is known as a repeat.
    """
    old = lock_shards(connection, stream)
    states = [json.loads(row.state) for row in old]
    linked = linked or any(state["linked"] for state in states)
    count, ours = 1 if linked else count, shards.c.stream == stream
    if count == len(old):
        if linked and not states[0]["linked"]:
            state = json.dumps(states[0] | {"linked": True})
            connection.execute(shards.update().where(ours).values(state=state, sequence=shards.c.sequence + 1))
        return

    ends = [_done_until(json.loads(row.committed), json.loads(row.done)) for row in old]
    committed = {name: min(each.get(name, 0) for each in ends) for name in ends[0]}
    spans = {span[:-1]: span.rows for row in old for span in read_spans(row.spans)}
    connection.execute(shards.delete().where(ours))
    add_shards(connection, stream, count, old[0].slot, json.dumps(committed))
    # Oldest first, counted from the newest end, so that each old shard's newest parts last longest.
    names = {
        kind: [name for age in zip_longest(*(state[kind][::-1] for state in states)) for name in age if name][::-1]
        for kind in ("seen", "recent")
    }
    for number in range(count):
        own = {
            kind: [_copy(connection, stream, name) for name in each] if number else each for kind, each in names.items()
        }
        values = {
            "state": json.dumps(states[0] | own | {"linked": linked}),
            "spans": json.dumps([[*span, rows * len(old) // count] for span, rows in spans.items()]),
        }
        connection.execute(shards.update().where(ours, shards.c.number == number), values)


def read_again(connection: Connection, stream: str, kind: Literal["backfill", "labelled"]) -> None:
    """Have all that the shards have committed read again, as far as the topic still holds it."""
    for row in lock_shards(connection, stream):
        ends = json.loads(row.committed) | {name: done[-1][1] for name, done in json.loads(row.done).items()}
        spans = [each for each in read_spans(row.spans) if each.kind != kind]
        spans += [
            Span(kind, TaskKey(), 0, name, 0, end, 0)
            for name, end in ends.items()
            if end and name.startswith(Topic.SAMPLES)
        ]
        ours = (shards.c.stream == stream) & (shards.c.number == row.number)
        connection.execute(shards.update().where(ours).values(spans=json.dumps(spans), sequence=row.sequence + 1))


def _done_until(committed: dict[str, int], done: dict[str, list[list[int]]]) -> dict[str, int]:
    return committed | {name: spans[0][1] for name, spans in done.items() if spans[0][0] <= committed.get(name, 0)}


def _copy(connection: Connection, stream: str, name: str) -> str:
    copy = uuid.uuid4().hex
    original = sql.select(parts.c.stream, sql.literal(copy), parts.c.data)
    original = original.where(parts.c.stream == stream, parts.c.name == name)
    connection.execute(parts.insert().from_select(["stream", "name", "data"], original))
    return copy


def count_unpredicted(connection: Connection) -> Counter[str]:
    """By stream, the samples that are waiting for a model."""
    counts: Counter[str] = Counter()
    for stream, spans in connection.execute(sql.select(shards.c.stream, shards.c.spans)):
        counts[stream] += sum(span.rows for span in read_spans(spans) if span.kind == "unpredicted")
    return counts
