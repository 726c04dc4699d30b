"""One stream's kept readings and samples, inside a transaction."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
import sqlalchemy as sql
from sqlalchemy import Connection

from ...learning.data.storage import pack, unpack
from ...schemas.arrays import Indices, Mask
from ...schemas.identity import text_key
from ...schemas.settings import StreamSettings
from ...stages.periods.chunks import Chunk, KeptReadings
from ..database.rows import is_in, upsert
from ..database.tables import chunks, labels, recordings

_Chunk = TypeVar("_Chunk", bound=Chunk)
_BUCKETS = 16
"""Recent rows of many sources share a chunk, since a row in the ledger for each would slow a large fleet down."""
_CHUNK_BYTES = 2**20
_CHUNKS_REMEMBERED = 32
_TRIM_SHARE = 1 / 16
"""A process adds up the chunks' sizes again once it has written this share of their limit."""
_COLUMNS = chunks.c.keys()[1:]


class SqlChunks:
    """Implements `ChunkStore`.

    `untrimmed` counts, by stream and by whether they are recent, the bytes written since the limit was checked.
    """

    def __init__(
        self, connection: Connection, stream: str, settings: StreamSettings, untrimmed: dict[tuple[str, bool], float]
    ) -> None:
        self._connection, self._stream, self._settings, self._untrimmed = connection, stream, settings, untrimmed
        self._ours = chunks.c.stream == stream
        self._read: dict[int, Any] = {}
        """The chunks that were read last, since the next look is often at the same ones."""

    def add_recent(self, chunk: Chunk) -> None:
        buckets = chunk.sources % _BUCKETS
        for bucket in np.unique(buckets).tolist():
            self._add(chunk, np.flatnonzero(buckets == bucket), bucket, None)
        self._trim(is_recent=True)

    def add_labelled(self, source: str, chunk: Chunk) -> None:
        self._add(chunk, np.arange(len(chunk.times)), text_key(source), source)
        self._trim(is_recent=False)

    def recent(self, kind: type[_Chunk], source: str, start: float, end: float) -> Iterator[_Chunk]:
        return self._between(kind, text_key(source), text_key(source) % _BUCKETS, start, end)

    def labelled(self, kind: type[_Chunk], source: str, start: float, end: float) -> Iterator[_Chunk]:
        return self._between(kind, text_key(source), text_key(source), start, end)

    def all_labelled(self, kind: type[_Chunk]) -> Iterator[tuple[str, _Chunk]]:
        query = sql.select(chunks.c.number, chunks.c.source).where(self._ours, chunks.c.kind == kind.kind)
        query = query.where(~chunks.c.is_recent).order_by(chunks.c.bucket, chunks.c.first_time, chunks.c.number)
        for number, source in self._connection.execute(query).all():
            if chunk := self._load(number):
                yield source, chunk

    def all_recent(self, kind: type[_Chunk], newest: int | None = None) -> Iterator[_Chunk]:
        query = sql.select(chunks.c.number).where(self._ours, chunks.c.kind == kind.kind, chunks.c.is_recent)
        numbers = self._connection.scalars(query.order_by(chunks.c.number.desc()).limit(newest)).all()
        return filter(None, map(self._load, reversed(numbers)))

    def every(self, kind: type[_Chunk]) -> Iterator[_Chunk]:
        query = sql.select(chunks.c.number).where(self._ours, chunks.c.kind == kind.kind)
        return filter(None, map(self._load, self._connection.scalars(query).all()))

    def rewrite(
        self, kind: type[_Chunk], kept_rows: Callable[[_Chunk], Mask], sources: Collection[int] | None = None
    ) -> None:
        query = sql.select(chunks.c.number, chunks.c.bucket).where(self._ours, chunks.c.kind == kind.kind)
        buckets = {*(sources or ()), *(key % _BUCKETS for key in sources or ())}
        self._read = {}
        for number, bucket in self._connection.execute(query).all():
            if (sources is not None and bucket not in buckets) or not (chunk := self._load(number)):
                continue
            this, kept = chunks.c.number == number, kept_rows(chunk)
            if not kept.any():
                self._connection.execute(chunks.delete().where(this))
            elif not kept.all():
                values = dict(zip(_COLUMNS[-4:], _contents(chunk.take(np.flatnonzero(kept))), strict=True))
                self._connection.execute(chunks.update().where(this).values(values))

    def periods_without_readings(self, unusable: Collection[str]) -> int:
        query = sql.select(chunks.c.source, chunks.c.first_time, chunks.c.last_time)
        kept_times: dict[str, list[tuple[float, float]]] = {}
        for source, first, last in self._connection.execute(
            query.where(self._ours, chunks.c.kind == KeptReadings.kind, ~chunks.c.is_recent)
        ):
            kept_times.setdefault(source, []).append((first, last))
        ranges = {source: np.array(times).T for source, times in kept_times.items() if source not in unusable}
        owners = sql.select(labels.c.source, labels.c.covers_from, labels.c.covers_to, labels.c.periods)
        owners = owners.where(labels.c.stream == self._stream, labels.c.covers_to.is_not(None), labels.c.periods > 0)
        return sum(
            periods
            for source, start, end, periods in self._connection.execute(owners)
            if source not in ranges or not ((ranges[source][0] < end) & (ranges[source][1] >= start)).any()
        )

    def recordings(self, tags: Collection[str]) -> dict[str, str]:
        if not tags:
            return {}
        query = sql.select(recordings.c.tag, recordings.c.recording).where(recordings.c.stream == self._stream)
        known = dict(self._connection.execute(query.where(is_in(self._connection, recordings.c.tag, tags))).all())
        return {tag: known.get(tag, tag) for tag in tags}

    def tags_of(self, recording: str) -> list[str]:
        query = sql.select(recordings.c.tag).filter_by(stream=self._stream, recording=recording)
        return list(self._connection.scalars(query))

    def note_recordings(self, by_tag: Mapping[str, str]) -> None:
        upsert(self._connection, recordings, recordings.c.keys(), [(self._stream, *each) for each in by_tag.items()])

    def _add(self, chunk: Chunk, rows: Indices, bucket: int, source: str | None) -> None:
        """Store some rows of a chunk, a megabyte or so to a row of the table. Without a `source` they are recent."""
        count = math.ceil(chunk.nbytes * len(rows) / len(chunk.times) / _CHUNK_BYTES)
        values = [
            (self._stream, chunk.kind, source is None, bucket, source, *_contents(chunk.take(part)))
            for part in np.array_split(rows, min(max(count, 1), len(rows)))
        ]
        upsert(self._connection, chunks, _COLUMNS, values)
        key = self._stream, source is None
        self._untrimmed[key] = self._untrimmed.get(key, math.inf) + sum(len(each[-1]) for each in values)

    def _trim(self, *, is_recent: bool) -> None:
        """Delete chunks over the limit: the oldest recent ones, or the largest labelled, so most periods keep some."""
        limit = 2**20 * (self._settings.keep_recent_mb if is_recent else self._settings.keep_labelled_mb)
        if self._untrimmed[self._stream, is_recent] < _TRIM_SHARE * limit:
            return
        order = [chunks.c.number.desc()] if is_recent else [chunks.c.bytes, chunks.c.number.desc()]
        total = sql.func.sum(chunks.c.bytes).over(order_by=order).label("total")
        totals = sql.select(chunks.c.number, total).where(self._ours, chunks.c.is_recent == is_recent).subquery()
        too_many = sql.select(totals.c.number).where(totals.c.total > limit)
        self._connection.execute(chunks.delete().where(chunks.c.number.in_(too_many)))
        # SQLite gives a deleted row's number to a later one.
        self._untrimmed[self._stream, is_recent], self._read = 0, {}

    def _between(self, kind: type[_Chunk], source: int, bucket: int, start: float, end: float) -> Iterator[_Chunk]:
        query = sql.select(chunks.c.number).where(self._ours, chunks.c.kind == kind.kind, chunks.c.bucket == bucket)
        numbers = self._connection.scalars(query.where(chunks.c.last_time >= start, chunks.c.first_time <= end)).all()
        for number in sorted(numbers):
            chunk = self._read.get(number) or self._load(number)
            if chunk is None:
                continue
            self._read[number] = chunk
            if len(self._read) > _CHUNKS_REMEMBERED:
                del self._read[next(iter(self._read))]
            if len(rows := np.flatnonzero((chunk.sources == source) & (chunk.times >= start) & (chunk.times <= end))):
                yield chunk.take(rows)

    def _load(self, number: int) -> Any:
        """Return None for a chunk that another worker has just dropped."""
        data = self._connection.scalar(sql.select(chunks.c.data).where(chunks.c.number == number))
        return data and unpack(data)


def _contents(chunk: Chunk) -> tuple[float, float, int, bytes]:
    """Return a chunk's values for the last four columns of its table."""
    data = pack(chunk, npz=False)
    return float(chunk.times.min()), float(chunk.times.max()), len(data), data
