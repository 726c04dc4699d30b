"""The sources of a stream's readings: their open windows, and what has become of their readings."""

import json
from collections.abc import Collection, Iterable
from typing import Any

import sqlalchemy as sql
from pydantic import TypeAdapter
from pydantic_core import from_json, to_json
from sqlalchemy import Connection

from ...schemas.identity import text_key
from ...schemas.partition import Partition
from ...schemas.problems import Problem
from ...schemas.reading_counts import ReadingCounts
from ...stages.ports import StoredSource
from ..database.rows import is_in, upsert
from ..database.tables import sources

_COUNTS = TypeAdapter(ReadingCounts)
_PROBLEMS = TypeAdapter(list[Problem])
_PROGRESS = sql.select(sources.c.name, sources.c.read, sources.c.counts, sources.c.problems)


class SqlSources:
    """Implements `stages.ports.SourceStore` for one transaction."""

    def __init__(self, connection: Connection, stream: str) -> None:
        self._connection = connection
        self._stream = stream
        self._ours = sources.c.stream == stream

    def of_slot(self, slot: int, slots: int) -> list[StoredSource]:
        # SQL's remainder has the sign of the key.
        is_in_slot = (sources.c.key % slots + slots) % slots == slot
        query = _PROGRESS.add_columns(sources.c.state).where(self._ours, is_in_slot)
        return [_source(*row) for row in self._connection.execute(query)]

    def progress(self, keys: Collection[int] | None = None) -> dict[str, StoredSource]:
        return {row.name: _source(*row) for row in self._connection.execute(_PROGRESS.where(*self._among(keys)))}

    def put(self, changed: Iterable[StoredSource]) -> None:
        upsert(self._connection, sources, sources.c.keys(), [(self._stream, *_columns(source)) for source in changed])

    def delete(self, keys: Collection[int] | None = None) -> None:
        if keys is None or keys:
            self._connection.execute(sources.delete().where(*self._among(keys)))

    def _among(self, keys: Collection[int] | None) -> list[Any]:
        return [self._ours] if keys is None else [self._ours, is_in(self._connection, sources.c.key, keys)]


def rewind_sources(connection: Connection, partition: Partition, offset: int) -> None:
    """Let every source take in the partition's records from this offset on, since they are new ones."""
    for stream, key, stored in connection.execute(sql.select(sources.c.stream, sources.c.key, sources.c.read)).all():
        read = json.loads(stored)
        if read.get(str(partition), 0) > offset:
            update = sources.update().where(sources.c.stream == stream, sources.c.key == key)
            connection.execute(update.values(read=json.dumps(read | {str(partition): offset})))


def _source(name: str, read: str, counts: str, problems: str, state: bytes = b"") -> StoredSource:
    return StoredSource(name, from_json(read), _COUNTS.validate_json(counts), _PROBLEMS.validate_json(problems), state)


def _columns(source: StoredSource) -> tuple[Any, ...]:
    name, read, counts, problems, state = source
    as_json = (each.decode() for each in (to_json(read), _COUNTS.dump_json(counts), to_json(problems)))
    return text_key(name), name, *as_json, counts.step, any(problem.end is None for problem in problems), state
