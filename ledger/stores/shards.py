"""Score's transactions: a shard's predictions and shortlist are committed together with its offsets."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import TypeVar

import numpy as np
import sqlalchemy as sql
from sqlalchemy import Connection

from ...labeling.stats import StreamStats
from ...labeling.targets import Target, decode
from ...learning.data import segments
from ...learning.data.segments import KeySegment
from ...learning.data.storage import unpack
from ...learning.models.model import NO_MODEL
from ...schemas.arrays import Keys, Mask
from ...schemas.errors import LedgerRestored
from ...schemas.partition import NO_STREAM, Partition, Shard
from ...schemas.tasks import TaskKey
from ...stages.edits.rules import Rules
from ...stages.ports import ChunkStore, ColumnStore, LabelStore, ShardOutput, StoredShard, StreamView
from ...stages.score.offset_ranges import OffsetRange
from ..database.rows import is_in
from ..database.tables import labels, shards, streams, versions
from ..ledger import Ledger
from . import outbox
from .candidates import put_shortlist
from .chunks import SqlChunks
from .columns import SqlColumns
from .journal import read_rules
from .labels import SqlLabels
from .memory import MemoryBudget
from .outbox import OutboxEntry
from .shard_rows import ShardRow
from .sharding import read_ranges
from .versions import LoadedModels

_Result = TypeVar("_Result")
_THIS_SHARD = (
    (shards.c.stream == sql.bindparam("which"))
    & (shards.c.number == sql.bindparam("shard"))
    & (shards.c.generation == sql.bindparam("of"))
)
_LOCK = sql.select(shards.c.sequence).where(_THIS_SHARD).with_for_update()
_SERVING = (versions.c.stream == streams.c.name) & (versions.c.version == streams.c.version)
_CHANGED_STREAM = (
    sql.select(
        streams.c.sequence, streams.c.stats, sql.case((streams.c.version != sql.bindparam("held"), versions.c.weights))
    )
    .outerjoin_from(streams, versions, _SERVING)
    .where(streams.c.name == sql.bindparam("stream"), streams.c.sequence != sql.bindparam("sequence"))
)
"""One statement, since Score holds no lock on the stream and Train may prune the version between two."""


class _View:
    """Implements `StreamView`. It is kept between transactions, and `refresh` reads only what has changed."""

    def __init__(self, ledger: Ledger, name: str, loaded: LoadedModels) -> None:
        self.name, self.settings = name, ledger.settings_of(name)
        self.stats, self.model, self.rules = StreamStats(), NO_MODEL, Rules([])
        self._database, self._loaded = ledger.database, loaded
        self._untrimmed_bytes = ledger.untrimmed_bytes
        self._sequence = self._revision = -1
        self._keys: list[KeySegment] = []

    def refresh(self, connection: Connection) -> "_View":
        """Take the connection of a new transaction, and catch up with the stream's stats, model and rules."""
        self._connection, before = connection, self.stats.controls.edition
        self.columns: ColumnStore = SqlColumns(self._database, connection, self.name)
        self.chunks: ChunkStore = SqlChunks(connection, self.name, self.settings, self._untrimmed_bytes)
        self.labels: LabelStore = SqlLabels(connection, self.name)
        edition, model = self._loaded.get(self.name, (0, NO_MODEL))
        asked = {"stream": self.name, "sequence": self._sequence, "held": model.version}
        if row := connection.execute(_CHANGED_STREAM, asked).first():
            stats = StreamStats.model_validate_json(row.stats)
            if row[2] is None and model.version and stats.controls.edition != edition:
                del self._loaded[self.name]
                return self.refresh(connection)
            self.model = unpack(row[2]) if row[2] else model if stats.controls.serving else NO_MODEL
            self._loaded[self.name] = stats.controls.edition, self.model
            self._sequence, self.stats = row.sequence, stats
        if self.stats.controls.edition != before or not self.rules.settled or self.name == NO_STREAM:
            # Keys are only ever added here, and an edit may have deleted some.
            self.rules, self._revision, self._keys = read_rules(connection, self.name), -1, []
        return self

    def has_samples(self, keys: Keys) -> Mask:
        if (revision := self.stats.changes.revision) != self._revision:
            query = sql.select(labels.c.key).where(labels.c.stream == self.name, labels.c.revision > self._revision)
            new = np.array(self._connection.scalars(query).all(), np.int64)
            new = new[~segments.look_up(self._keys, new)[0]]
            self._keys, self._revision = segments.remember(self._keys, new, np.zeros(len(new), bool), 2**62), revision
        return segments.look_up(self._keys, keys)[0]

    def standing_labels(self, keys: Keys) -> dict[int, Target | None]:
        if not len(keys):
            return {}
        query = sql.select(labels.c.key, labels.c.label).where(labels.c.stream == self.name, labels.c.history != "[]")
        rows = self._connection.execute(query.where(is_in(self._connection, labels.c.key, keys.tolist())))
        return {key: decode(label) for key, label in rows}


class SqlShards:
    """One worker's shards. `commits` counts those that did any work."""

    def __init__(
        self, ledger: Ledger, loaded: LoadedModels, clock: Callable[[], float], memory: MemoryBudget | None = None
    ) -> None:
        self.commits = 0
        self._ledger = ledger
        self._clock = clock
        self._loaded = loaded
        self._memory = memory or MemoryBudget()
        self._views: dict[str, _View] = {}
        self._cache: dict[Shard, ShardRow] = {}
        self._unsent: list[OutboxEntry] = []

    def run(self, shard: Shard, act: Callable[[StreamView, StoredShard], ShardOutput]) -> None:
        self._memory.make_room(shard.stream)
        with self._ledger.database.writing() as connection:
            if (stored := self._lock(connection, shard)) is None:
                return
            output = act(self._view(shard.stream).refresh(connection), stored)
            if output.shortlist.tells_anything:
                put_shortlist(connection, shard.stream, output.shortlist)
            stored.save(with_recent=False)
            entries = outbox.put(self._ledger, connection, shard.stream, output.outputs, self._clock())
        self._cache[shard] = stored
        self.commits += 1
        self._unsent += entries
        self._memory.note(
            (shard.stream, shard.number), (stored.held, self._view(shard.stream).model), partial(self._release, shard)
        )

    def read(self, shard: Shard, act: Callable[[StreamView, StoredShard], _Result]) -> _Result:
        with self._ledger.database.reading() as connection:
            row = connection.execute(sql.select(shards).where(_THIS_SHARD), _key(shard)).one()
            stored = self._cache.get(shard)
            stored = stored if stored and stored.sequence == row.sequence else ShardRow(connection, row)
            stored.connection = connection
            return act(self._view(shard.stream).refresh(connection), stored)

    def save(self, positions: Mapping[Shard, Mapping[Partition, int]]) -> int:
        due = [
            shard
            for shard, offsets in positions.items()
            if (stored := self._cache.get(shard)) is None or stored.unsaved or stored.progress.lags(offsets)
        ]
        if not due:
            return 0
        recent_bytes = 0
        with self._ledger.database.writing() as connection:
            locked = {shard: stored for shard in sorted(due) if (stored := self._lock(connection, shard))}
            for shard, stored in locked.items():
                stored.progress.advance(positions[shard])
                recent_bytes += stored.save(with_recent=True)
        self._cache |= locked
        return recent_bytes

    def owed(self, wanted: Collection[Shard]) -> dict[Shard, tuple[list[OffsetRange], Collection[TaskKey]]]:
        by_key = {(shard.stream, shard.number, shard.generation): shard for shard in wanted}
        query = sql.select(shards.c.stream, shards.c.number, shards.c.generation, shards.c.spans)
        with self._ledger.database.reading() as connection:
            return {
                shard: (read_ranges(row.spans), self._view(shard.stream).refresh(connection).model.tasks)
                for row in connection.execute(query.where(shards.c.spans != "[]")).all()
                if (shard := by_key.get(tuple(row[:3])))
            }

    def silent(self, now: float) -> list[Shard]:
        return [shard for shard, row in self._cache.items() if row.next_silence <= now]

    def held(self) -> list[Shard]:
        return list(self._cache)

    def forget_older(self, current: Collection[Shard]) -> None:
        newest = {shard.stream: shard.generation for shard in current}
        self._cache = {
            cached: row for cached, row in self._cache.items() if newest.get(cached.stream, 0) <= cached.generation
        }

    def take_entries(self) -> list[OutboxEntry]:
        """Return what has been committed for sending since the last call."""
        entries, self._unsent = self._unsent, []
        return entries

    def _view(self, stream: str) -> _View:
        return self._views.get(stream) or self._views.setdefault(stream, _View(self._ledger, stream, self._loaded))

    def _release(self, shard: Shard) -> None:
        if shard in self._cache:
            self.save({shard: {}})
        if stored := self._cache.get(shard):
            stored.release()
        self._views.pop(shard.stream, None)
        self._loaded.pop(shard.stream, None)

    def _lock(self, connection: Connection, shard: Shard) -> ShardRow | None:
        """Lock a shard's row and return its state, from the cache if that is current. None if the shard is gone."""
        # Out of the cache until the commit, so that a failure leaves nothing half changed behind.
        stored = self._cache.pop(shard, None)
        if (sequence := connection.scalar(_LOCK, _key(shard))) is None:
            return None
        if stored and sequence < stored.sequence:
            raise LedgerRestored
        if stored is None or sequence != stored.sequence:
            stored = ShardRow(connection, connection.execute(sql.select(shards).where(_THIS_SHARD), _key(shard)).one())
        stored.connection = connection
        return stored


def _key(shard: Shard) -> dict[str, object]:
    return {"which": shard.stream, "shard": shard.number, "of": shard.generation}
