"""The transactions in which Decide, Train and the commands change a stream."""

import json
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import sqlalchemy as sql
from sqlalchemy import Connection

from ...labeling.spending import Claim, Demand
from ...labeling.stats import StreamStats
from ...schemas.elements import Outputs
from ...schemas.errors import LedgerRestored
from ...schemas.partition import Partition
from ...schemas.settings import Settings, StreamSettings
from ...stages.edits.rules import Rules
from ...stages.progress import Progress
from ...stages.work import StreamWork
from ..database.tables import shortlists, streams
from ..ledger import Ledger, stored_settings
from . import outbox
from .candidates import SqlCandidates, StoredPool
from .chunks import SqlChunks
from .columns import SqlColumns
from .journal import SqlJournal
from .labels import SqlLabels
from .memory import MemoryBudget
from .outbox import OutboxEntry, SqlOutbox
from .parts import Parts
from .requests import SqlRequests
from .shard_rows import SqlStreamShards
from .sources import SqlSources
from .spending import Overspent, SqlSpending, read_claims
from .versions import LoadedModels, SqlVersions

_Result = TypeVar("_Result")
_THIS_STREAM = streams.c.name == sql.bindparam("stream")
_LOCK = sql.select(streams.c.sequence, streams.c.committed, streams.c.done).where(_THIS_STREAM).with_for_update()
_UPDATE = streams.update().where(_THIS_STREAM)
_WAITING = sql.select(
    shortlists.c.stream, sql.func.sum(shortlists.c.samples), sql.func.sum(shortlists.c.bytes)
).group_by(shortlists.c.stream)


class _StreamRow:
    """Caches a stream's row. It is good while `sequence` matches the ledger's, and dropped if a transaction fails."""

    def __init__(self, connection: Connection, name: str, job: Settings | None) -> None:
        """Read a stream's row. Without `job`, the settings are those that the job last ran with."""
        row = connection.execute(sql.select(streams).where(_THIS_STREAM), {"stream": name}).one()
        self.name = name
        self.sequence: int = row.sequence
        self.job = job or Settings.model_validate_json(row.settings)
        self.settings = self.job.for_stream(name)
        current = stored_settings(job, name) if job else row.settings
        self.new_settings = {} if current == row.settings else {"settings": current}
        self.stats = StreamStats.model_validate_json(row.stats)
        self.demand = Demand(row.demand, row.wants_from, row.wants_until)
        self.training = Parts(name, [row.training] if row.training else [])
        self.pool = StoredPool(Parts(name, json.loads(row.layout)))
        self.rules: Rules | None = None


class _Transaction:
    """Builds the `StreamWork` of one transaction, and stores what was done to it."""

    def __init__(
        self,
        ledger: Ledger,
        connection: Connection,
        row: _StreamRow,
        progress: Progress,
        loaded: LoadedModels,
        now: float,
    ) -> None:
        name, stats = row.name, row.stats.model_copy()
        self.row = row
        self._ledger, self._connection, self._loaded = ledger, connection, loaded
        self._before = progress.columns(), list(row.training.names)
        self._versions = SqlVersions(connection, name, stats, row.training, loaded)
        self._spending = SqlSpending(connection, name, now, row.demand)
        self._shards = SqlStreamShards(connection, name)
        rules = row.rules if row.rules and row.rules.settled else None
        self._journal = SqlJournal(connection, name, rules, has_topics=not ledger.in_memory)
        self.work = StreamWork(
            name=name,
            now=now,
            job=row.job,
            settings=row.settings,
            stats=stats,
            progress=progress,
            labels=SqlLabels(connection, name, ledger.held_out_cache),
            requests=SqlRequests(connection, name),
            candidates=SqlCandidates(connection, name, row.pool),
            versions=self._versions,
            spending=self._spending,
            shards=self._shards,
            journal=self._journal,
            outbox=SqlOutbox(connection),
            columns=SqlColumns(ledger.database, connection, name),
            sources=SqlSources(connection, name),
            chunks=SqlChunks(connection, name, row.settings, ledger.untrimmed_bytes),
        )

    def save(self) -> list[OutboxEntry] | None:
        """Store the stream, its messages and its payments. Return the outbox entries, or None if nothing changed."""
        row, work, controls, demand = self.row, self.work, self.work.stats.controls, self._spending.demand
        row.rules = self._journal.loaded
        self._shards.save()
        same = (work.stats, demand, work.outbox.outputs) == (row.stats, row.demand, Outputs())
        same = same and self._before == (work.progress.columns(), row.training.names) and not row.new_settings
        if not row.pool.save(self._connection) and same:
            return None
        values: dict[str, Any] = {
            "stream": row.name,
            "sequence": row.sequence + 1,
            "updated_at": work.now,
            "stats": work.stats.model_dump_json(),
            "layout": json.dumps(row.pool.parts.names),
            "training": next(iter(row.training.names), None),
        }
        values |= {"version": controls.serving, "paused": controls.paused, "removed": controls.removed}
        values |= {"demand": demand.labels, "wants_from": demand.wants_from, "wants_until": demand.wants_until}
        self._connection.execute(_UPDATE, values | work.progress.columns() | row.new_settings)
        row.sequence, row.stats, row.demand, row.new_settings = row.sequence + 1, work.stats, demand, {}
        entries = outbox.put(self._ledger, self._connection, row.name, work.outbox.outputs, work.now)
        self._spending.save(self._ledger.database, row.job)
        return entries

    def keep_model(self) -> None:
        """Cache a new version that serves, so that it need not be read back. Call it after the commit."""
        if (added := self._versions.added) and added.version == self.row.stats.controls.serving:
            self._loaded[self.row.name] = self.row.stats.controls.edition, added


class SqlStreams:
    """Locks a stream's row, reloads its state if anyone else has changed it, acts, and commits.

    A command leaves `as_job` off, and so acts with the job's settings and not its own. `commits` counts the changes.
    """

    def __init__(
        self,
        ledger: Ledger,
        clock: Callable[[], float] | None = None,
        *,
        as_job: bool = False,
        memory: MemoryBudget | None = None,
    ) -> None:
        self.ledger = ledger
        self.loaded: LoadedModels = {}
        self.clock = clock or time.time
        self.commits = 0
        self._memory = memory or MemoryBudget()
        self._cached: dict[str, _StreamRow] = {}
        self._job = ledger.settings if as_job else None
        self._unsent: list[OutboxEntry] = []

    def run(self, name: str, act: Callable[[StreamWork], _Result]) -> _Result:
        self._memory.make_room(name)
        return self.run_together({name: act})[name]

    def run_together(self, acts: Mapping[str, Callable[[StreamWork], _Result]]) -> dict[str, _Result]:
        """Call each stream's act in one transaction, which starts again if others have used up a shared cap."""
        while True:
            try:
                with self.ledger.database.writing() as connection:
                    opened = {name: self._lock(connection, name) for name in sorted(acts)}
                    results = {name: acts[name](transaction.work) for name, transaction in opened.items()}
                    saved = [entries for transaction in opened.values() if (entries := transaction.save()) is not None]
            except Overspent:
                continue
            for name, transaction in opened.items():
                self._cached[name] = transaction.row
                transaction.keep_model()
                cached = transaction.row.training.held, transaction.row.pool.parts.held, self.loaded.get(name)
                self._memory.note((name, None), cached, partial(self._release, name))
            self.commits += bool(saved)
            self._unsent += [entry for entries in saved for entry in entries]
            return results

    def read(self, name: str, act: Callable[[StreamWork], _Result], *, snapshot: bool = True) -> _Result:
        """Call `act` with no lock, and store nothing.

        A long snapshot holds up an erasure. So a long act goes without one, and must not use the pool or the seen ids.
        """
        database = self.ledger.database
        with database.snapshot() if snapshot else database.reading() as connection:
            row = _StreamRow(connection, name, self._job)
            return act(
                _Transaction(self.ledger, connection, row, Progress("{}", "{}"), dict(self.loaded), self.clock()).work
            )

    def last_seen(self, name: str) -> tuple[int, StreamStats, StreamSettings] | None:
        return (row.sequence, row.stats, row.settings) if (row := self._cached.get(name)) else None

    def sequences(self) -> dict[str, int]:
        with self.ledger.database.reading() as connection:
            return dict(connection.execute(sql.select(streams.c.name, streams.c.sequence)).all())

    def waiting(self) -> dict[str, tuple[int, int]]:
        with self.ledger.database.reading() as connection:
            return {stream: (samples, size) for stream, samples, size in connection.execute(_WAITING)}

    def claims(self, now: float) -> dict[str, Claim]:
        with self.ledger.database.reading() as connection:
            return read_claims(connection, now)

    def advance(self, positions: Mapping[str, Mapping[Partition, int]]) -> None:
        if not positions:
            return
        query = sql.select(streams.c.name, streams.c.sequence, streams.c.committed, streams.c.done)
        query = query.where(streams.c.name.in_(positions)).order_by(streams.c.name).with_for_update()
        with self.ledger.database.writing() as connection:
            for row in connection.execute(query).all():
                self._check_not_restored(row.name, row.sequence)
                progress = Progress(row.committed, row.done)
                progress.advance(positions[row.name])
                connection.execute(_UPDATE, {"stream": row.name} | progress.columns())

    def take_entries(self) -> list[OutboxEntry]:
        """Return what has been committed for sending since the last call."""
        entries, self._unsent = self._unsent, []
        return entries

    def _release(self, name: str) -> None:
        self.loaded.pop(name, None)
        if row := self._cached.get(name):
            row.training.release()
            row.pool = StoredPool(Parts(name, row.pool.parts.names))

    def _check_not_restored(self, name: str, sequence: int) -> None:
        """Raise if the ledger is behind what this worker has committed, so it has been restored from a backup."""
        if name in self._cached and sequence < self._cached[name].sequence:
            raise LedgerRestored

    def _lock(self, connection: Connection, name: str) -> _Transaction:
        if (locked := connection.execute(_LOCK, {"stream": name}).first()) is None:
            raise LedgerRestored
        self._check_not_restored(name, locked.sequence)
        # Out of the cache until the commit, so that a failure leaves nothing half changed behind.
        row = self._cached.pop(name, None)
        if row is None or row.sequence != locked.sequence:
            row = _StreamRow(connection, name, self._job)
        return _Transaction(
            self.ledger, connection, row, Progress(locked.committed, locked.done), self.loaded, self.clock()
        )
