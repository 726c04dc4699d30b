"""One shard's row, and a stream's shards as its own transaction sees them."""

import json
import math
from itertools import islice
from typing import Any

import numpy as np
import sqlalchemy as sql
from sqlalchemy import Connection

from ...learning.data.rows import Rows
from ...learning.events.tracker import Tracker
from ...schemas.arrays import Keys, Mask
from ...schemas.tasks import TaskKey
from ...stages.progress import Progress
from ...stages.score.seen import SeenIds
from ...stages.score.state import ShardState
from ..database.tables import shards
from .parts import Parts
from .sharding import lock_shards, read_ranges

_UPDATE = shards.update().where(shards.c.stream == sql.bindparam("which"), shards.c.number == sql.bindparam("shard"))


class ShardRow:
    """Holds a shard's row, and loads its state from its parts when first asked.

    It is only a cache: it is good while `sequence` matches the ledger's, and is dropped when a commit fails. While it
    is `unsaved`, the ledger lacks its newest recent rows.
    """

    def __init__(self, connection: Connection, row: Any) -> None:
        self.connection = connection
        self.sequence: int = row.sequence
        self.progress = Progress(row.committed, row.done)
        self.owed_ranges = read_ranges(row.spans)
        self._first_ranges = list(self.owed_ranges)
        self.unsaved = False
        self.stored = json.loads(row.state)
        self._key = {"which": row.stream, "shard": row.number}
        self._seen = Parts(
            row.stream, [name for kind in ("seen", "earlier") for names in self.stored[kind].values() for name in names]
        )
        self._recent = Parts(row.stream, self.stored["recent"])
        self._tracker = Parts(row.stream, self.stored.get("tracker", []))
        self._followed = Parts(row.stream, self.stored.get("followed_backlog", []))
        self._state: ShardState | None = None

    @property
    def state(self) -> ShardState:
        if self._state is None:
            stored, parts = self.stored, iter(self._seen.load(self.connection))
            latest, earlier = (
                {TaskKey(task): list(islice(parts, len(names))) for task, names in stored[kind].items()}
                for kind in ("seen", "earlier")
            )
            widths = {
                TaskKey(task): {int(width): n for width, n in by_width.items()}
                for task, by_width in stored["widths"].items()
            }
            counts = stored["intake"], stored["offered"], stored.get("hot", False)
            self._state = ShardState(SeenIds(latest, earlier), self.recent_rows(), widths, *counts)
            self._state.tracker, self._state.next_silence = self.tracker(), self.next_silence
            self._state.followed_backlog = self._followed.load(self.connection)
        return self._state

    @property
    def next_silence(self) -> float:
        return float(self.stored.get("next_silence", math.inf))

    @property
    def is_touched(self) -> bool:
        return self._state is not None or self.owed_ranges != self._first_ranges

    @property
    def held(self) -> ShardState | None:
        return self._state

    def release(self) -> None:
        """Let go of the state in memory. Call it only once all is saved."""
        self._state = None
        for each in (self._seen, self._recent, self._tracker, self._followed):
            each.release()

    def recent_rows(self) -> list[Rows]:
        return self._state.recent if self._state else self._recent.load(self.connection)

    def tracker(self) -> Tracker:
        trackers: list[Tracker] = self._tracker.load(self.connection)
        return trackers[0] if trackers else Tracker()

    def save(self, *, with_recent: bool) -> int:
        """Write the row and its new parts. Return the bytes of recent rows that this wrote."""
        recent_bytes = 0
        if state := self._state:
            self.stored |= {"widths": state.widths, "intake": state.intake, "offered": state.offered, "hot": state.hot}
            self._save_seen(state.seen)
            tracked = [state.tracker] if len(state.tracker.series) else []
            self._tracker.save(self.connection, tracked)
            self.stored |= {"tracker": self._tracker.names, "next_silence": state.next_silence}
            self._followed.save(self.connection, state.followed_backlog)
            self.stored["followed_backlog"] = self._followed.names
            if with_recent:
                recent_bytes = self._recent.save(self.connection, state.recent)
                self.stored["recent"] = self._recent.names
        self.sequence, self.unsaved = self.sequence + 1, not with_recent
        row: dict[str, Any] = {
            "state": json.dumps(self.stored),
            "spans": json.dumps(self.owed_ranges),
            "sequence": self.sequence,
        }
        self.connection.execute(_UPDATE, self._key | row | self.progress.columns())
        return recent_bytes

    def _save_seen(self, seen: SeenIds) -> None:
        """Save all segments of ids as one list of parts, and note which of those each task has."""
        by_kind = {"seen": seen.latest, "earlier": seen.earlier}
        parts = [part for by_task in by_kind.values() for segments in by_task.values() for part in segments]
        self._seen.save(self.connection, parts)
        names = iter(self._seen.names)
        for kind, by_task in by_kind.items():
            self.stored[kind] = {task: list(islice(names, len(segments))) for task, segments in by_task.items()}


class SqlStreamShards:
    """Implements `stages.ports.ShardStore` for one transaction."""

    def __init__(self, connection: Connection, stream: str) -> None:
        self._connection = connection
        self._stream = stream
        self._locked: list[ShardRow] = []

    def recent_rows(self) -> list[Rows]:
        """Return the recent rows as last saved, each segment once: shards divided from one start with the same."""
        segments = [rows for shard in self._rows() for rows in shard.recent_rows()]
        return list({(len(rows), rows.keys[:4].tobytes(), *rows.members): rows for rows in segments}.values())

    def have_seen(self, keys: Keys) -> Mask:
        was_seen = np.zeros(len(keys), bool)
        if not len(keys):
            return was_seen
        for shard in self._rows():
            for extractor in {task.extractor for task in shard.state.seen.latest}:
                was_seen |= shard.state.seen.has(keys, extractor)
        return was_seen

    def tracker(self) -> Tracker:
        return Tracker.joined([shard.tracker() for shard in self._rows()])

    def has_had_links(self) -> bool:
        return any(shard.stored["linked"] for shard in self._rows())

    def lock(self) -> list[ShardRow]:
        self._locked = self._locked or [
            ShardRow(self._connection, row) for row in lock_shards(self._connection, self._stream)
        ]
        return self._locked

    def save(self) -> None:
        """Save the locked shards that were touched. Their workers load them again, and lose unsaved recent rows."""
        for shard in self._locked:
            if shard.is_touched:
                shard.save(with_recent=True)

    def _rows(self) -> list[ShardRow]:
        query = sql.select(shards).where(shards.c.stream == self._stream).order_by(shards.c.number)
        return self._locked or [ShardRow(self._connection, row) for row in self._connection.execute(query).all()]
