"""Durable topics in one SQLite file, which several processes can share. Each topic has one partition."""

import sqlite3
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import accumulate
from pathlib import Path

from ...ledger.database.sqlite import compact, connect, is_writable, outages
from ...schemas.elements import Message, Record
from ...schemas.errors import LabelsieveError, RetentionGap
from ...schemas.partition import Partition
from ...schemas.records import STANDARD_TOPICS, Topic
from ...schemas.settings import Settings
from .interface import POLL_BYTES, RECORD_OVERHEAD_BYTES, Reader, Topics

_FORMAT = 1
_TABLES = (
    """CREATE TABLE IF NOT EXISTS topics (
        name TEXT PRIMARY KEY, log TEXT NOT NULL,
        start INTEGER NOT NULL DEFAULT 0, next INTEGER NOT NULL DEFAULT 0, bytes INTEGER NOT NULL DEFAULT 0)""",
    # `bytes` is the topic's running total, and `value` comes last so that a scan need not read it.
    """CREATE TABLE IF NOT EXISTS records (
        topic TEXT NOT NULL, position INTEGER NOT NULL, timestamp REAL NOT NULL, bytes INTEGER NOT NULL,
        value BLOB NOT NULL, PRIMARY KEY (topic, position))""",
)
_CREATE = "INSERT OR IGNORE INTO topics (name, log) VALUES (?, ?)"
_NAP_SECONDS = 0.01


class LocalTopics(Topics):
    """The topics in `topics.db` under the job's home. Without `create`, a missing file is an error."""

    def __init__(self, settings: Settings, *, create: bool = True) -> None:
        self._path = settings.home / "topics.db"
        if not create and not self._path.exists():
            raise LabelsieveError(f"there are no topics in {settings.home}; check --home or --bootstrap-servers")
        self._prefix = settings.topic_prefix
        self._kept_bytes = int(settings.local_retention_mb * 2**20)
        self._lock = threading.Lock()
        with outages(self._path):
            self._database = connect(self._path)
            stored_format = self._database.execute("PRAGMA user_version").fetchone()[0]
        if stored_format > _FORMAT:
            raise LabelsieveError(f"{self._path} was written by a newer labelsieve; upgrade to read it")
        if is_writable(self._path) and (
            stored_format < _FORMAT or len(self.partitions(*STANDARD_TOPICS)) < len(STANDARD_TOPICS)
        ):
            with self._writing() as database:
                for table in _TABLES:
                    database.execute(table)
                names = [(self._prefix + topic, uuid.uuid4().hex) for topic in STANDARD_TOPICS]
                database.executemany(_CREATE, names)
                database.execute(f"PRAGMA user_version = {_FORMAT}")

    def partitions(self, *topics: Topic) -> list[Partition]:
        logs = self._column("log")
        return [
            Partition(topic, 0, str(logs[self._prefix + topic])) for topic in topics if self._prefix + topic in logs
        ]

    def create(self, topic: Topic) -> None:
        with self._writing() as database:
            database.execute(_CREATE, [self._prefix + topic, uuid.uuid4().hex])

    def starts(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        starts = self._column("start")
        return {partition: int(starts[self._prefix + partition.topic]) for partition in partitions}

    def ends(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        ends = self._column("next")
        return {partition: int(ends[self._prefix + partition.topic]) for partition in partitions}

    def send(self, messages: Sequence[Message]) -> dict[Partition, int]:
        by_topic = defaultdict(list)
        for message in messages:
            by_topic[message.topic].append(message.value)
        ends = {}
        with self._writing() as database:
            now = time.time()
            for topic, values in by_topic.items():
                name = self._prefix + topic
                query = "SELECT log, next, bytes FROM topics WHERE name = ?"
                log, first, before = database.execute(query, [name]).fetchone()
                totals = list(accumulate(map(len, values), initial=before))[1:]
                rows = [(name, first + n, now, totals[n], value) for n, value in enumerate(values)]
                database.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?)", rows)
                end = ends[Partition(topic, 0, log)] = first + len(rows)
                database.execute("UPDATE topics SET next = ?, bytes = ? WHERE name = ?", [end, totals[-1], name])
        return ends

    def reader(self) -> Reader:
        return _LocalReader(self)

    def trim(
        self,
        topic: Topic,
        keep_from_offset: int | None = None,
        keep_from_time: float | None = None,
        extra_bytes: int = 0,
    ) -> None:
        name = self._prefix + topic
        with self._reading() as database:
            start, total = database.execute("SELECT start, bytes FROM topics WHERE name = ?", [name]).fetchone()
            first_kept = database.execute(
                "SELECT position FROM records WHERE topic = ? AND (bytes > ? OR position >= ? OR timestamp >= ?)"
                " ORDER BY position LIMIT 1",
                [name, total - max(self._kept_bytes + extra_bytes, 1), keep_from_offset, keep_from_time],
            ).fetchone()
        if first_kept and first_kept[0] > start:
            with self._writing() as database:
                database.execute("DELETE FROM records WHERE topic = ? AND position < ?", [name, first_kept[0]])
                database.execute("UPDATE topics SET start = max(start, ?) WHERE name = ?", [first_kept[0], name])

    def close(self) -> None:
        self._database.close()

    def rewrite(self, topic: Topic, change: Callable[[Record], bytes]) -> None:
        for record in self.read(topic):
            if (value := change(record)) != record.value:
                with self._writing() as database:
                    statement = "UPDATE records SET value = ? WHERE topic = ? AND position = ?"
                    database.execute(statement, [value, self._prefix + topic, record.offset])

    def compact(self) -> None:
        with self._reading() as database:
            compact(database, self._path)

    def fetch(self, partition: Partition, position: int) -> list[Record]:
        """Return up to a poll's worth of records from an offset on. Raises RetentionGap if that is gone."""
        records: list[Record] = []
        size = 0
        with self._reading() as database:
            cursor = database.execute(
                "SELECT position, timestamp, value FROM records WHERE topic = ? AND position >= ? ORDER BY position",
                [self._prefix + partition.topic, position],
            )
            for row in cursor:
                records.append(Record(partition, *row))
                size += len(row[2]) + RECORD_OVERHEAD_BYTES
                if size > POLL_BYTES:
                    break
            cursor.close()
        if records and records[0].offset > position:
            raise RetentionGap(f"{partition.topic} no longer holds offsets {position} to {records[0].offset - 1}")
        return records

    def _column(self, column: str) -> dict[str, int | str]:
        with self._reading() as database:
            return dict(database.execute(f"SELECT name, {column} FROM topics").fetchall())

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        with self._lock, outages(self._path):
            yield self._database

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._reading() as database, database:
            database.execute("BEGIN IMMEDIATE")
            yield database


def every_value(path: Path, topic: Topic) -> Iterator[bytes]:
    """Yield all that a file holds of a topic, under any prefix."""
    query = "SELECT value FROM records WHERE topic LIKE '%' || ?"
    with outages(path), closing(connect(path)) as database, closing(database.execute(query, [topic.value])) as rows:
        yield from (value for (value,) in rows)


class _LocalReader(Reader):
    def __init__(self, topics: LocalTopics) -> None:
        self._topics = topics
        self._positions: dict[Partition, int] = {}

    def seek(self, positions: Mapping[Partition, int]) -> None:
        self._positions = dict(positions)

    def poll(self, timeout: float) -> list[Record]:
        deadline = time.monotonic() + timeout
        while True:
            records = [
                record
                for partition, position in self._positions.items()
                for record in self._topics.fetch(partition, position)
            ]
            if records or time.monotonic() >= deadline:
                self._positions |= {record.partition: record.offset + 1 for record in records}
                return records
            time.sleep(_NAP_SECONDS)

    def positions(self) -> dict[Partition, int]:
        return dict(self._positions)

    def show_progress(self) -> None:
        """Local topics have no lag tools but our own, which read the ledger."""

    def close(self) -> None:
        """The connection belongs to the topics."""
