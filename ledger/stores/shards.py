"""Score's store: commits a shard's predictions and shortlist together with its offsets."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sql
from sqlalchemy import Connection

from ...learning.data.storage import pack
from ...schemas.arrays import Indices
from ...schemas.codecs.samples import row_letters
from ...schemas.errors import LabelsieveError, LedgerRestored
from ...schemas.events import Batch, Heartbeat, Outputs, Piece
from ...schemas.partition import NO_STREAM, Partition, Shard
from ...schemas.samples import Fault, concat
from ...schemas.stats import StreamStats
from ...schemas.tasks import TaskKey
from ...stages.progress import Progress
from ...stages.score.scorer import Scorer, ShardState, Shortlist
from ..database.tables import shards, shortlists, streams
from ..ledger import Ledger
from . import outbox
from .labels import KnownKeys
from .outbox import OutboxEntry
from .parts import Parts
from .sharding import Span, read_spans
from .versions import Versions

_ROWS_A_COMMIT = 20_000
_BYTES_A_COMMIT = 16 * 2**20
"""While a backlog is worked off, batches share a commit, whose cost is much the same at any size."""
_BYTES_WAITING = 64 * 2**20
_WAIT_SECONDS = 1
_SAVE_SECONDS = 5
"""Recent rows are saved, and the offsets that a restart reads from are raised, this often."""
_NEAR_SPANS = 64
_MOST_SPANS = 256

_THIS_SHARD = (
    (shards.c.stream == sql.bindparam("which"))
    & (shards.c.number == sql.bindparam("shard"))
    & (shards.c.generation == sql.bindparam("of"))
)
_LOCK = sql.select(shards.c.sequence).where(_THIS_SHARD).with_for_update()
_UPDATE = shards.update().where(_THIS_SHARD)
_STREAM = sql.select(streams.c.pinned, streams.c.version, streams.c.stats).where(
    streams.c.name == sql.bindparam("stream")
)


class StoredShard:
    """Only a cache: it is good while `sequence` matches the ledger's, and is dropped when a commit fails."""

    def __init__(self, connection: Connection, shard: Shard) -> None:
        self._key = {"which": shard.stream, "shard": shard.number, "of": shard.generation}
        row = connection.execute(sql.select(shards).where(_THIS_SHARD), self._key).one()
        self.sequence: int = row.sequence
        self.progress = Progress(row.committed, row.done)
        self.spans = read_spans(row.spans)
        self.known = KnownKeys(shard.stream)
        self.saved_at = 0.0
        self.unsaved = False
        self._stored = json.loads(row.state)
        self._seen, self._recent = (Parts(shard.stream, self._stored[kind]) for kind in ("seen", "recent"))
        self._state: ShardState | None = None

    def state(self, connection: Connection) -> ShardState:
        if self._state is None:
            stored = self._stored
            widths = {
                TaskKey(task): {int(width): n for width, n in own.items()} for task, own in stored["widths"].items()
            }
            parts = self._seen.load(connection), self._recent.load(connection)
            self._state = ShardState(*parts, widths, stored["intake"], stored["offered"], stored.get("hot", False))
        return self._state

    def save(self, connection: Connection, *, with_recent: bool) -> None:
        """Most recent rows of a fast stream are forgotten before they would be saved."""
        if state := self._state:
            self._stored |= {"widths": state.widths, "intake": state.intake, "offered": state.offered, "hot": state.hot}
            self._stored["seen"] = self._seen.save(connection, state.seen)
            if with_recent:
                self._stored["recent"] = self._recent.save(connection, state.recent)
        self.sequence, self.unsaved = self.sequence + 1, not with_recent
        row: dict[str, Any] = {"state": json.dumps(self._stored), "spans": json.dumps(self.spans)}
        connection.execute(_UPDATE, self._key | row | self.progress.columns() | {"sequence": self.sequence})


@dataclass
class ShardTransaction:
    """Scores pieces, and notes what is owed to them."""

    stored: StoredShard
    scorer: Scorer
    outputs: Outputs = field(default_factory=Outputs)

    def take(self, batches: Sequence[Batch]) -> None:
        """Records that are already committed are left out, so any batch may come again."""
        unhandled = [(batch.name, [own for piece in batch.pieces for own in self._claim(piece)]) for batch in batches]
        for _, pieces in unhandled:
            if pieces:
                self.scorer.count_widths(concat([piece.samples for piece in pieces]))
        for name, pieces in unhandled:
            self.outputs.letters += [letter for piece in pieces for letter in piece.rejects]
            self.score(name, pieces)

    def score(self, batch: str, pieces: Sequence[Piece], *, again: bool = False, letters: bool = True) -> None:
        if not (pieces := [piece for piece in pieces if len(piece.samples)]):
            return
        started = time.perf_counter()
        samples = concat([piece.samples for piece in pieces])
        sizes = [len(piece.samples) for piece in pieces]
        piece_of = np.repeat(np.arange(len(pieces)), sizes)
        offsets, rows = (np.concatenate([getattr(piece, name) for piece in pieces]) for name in ("offsets", "rows"))
        numbers = np.array([piece.partition.number for piece in pieces])[piece_of]
        origin = {"partition": pa.array(numbers), "offset": pa.array(offsets), "row": pa.array(rows)}

        result = self.scorer.score(batch, samples, origin, again=again)
        predictions = result.predictions
        self.outputs.predictions.append(
            predictions.filter(predictions["confidence"].is_valid()) if again else predictions
        )
        by_piece: defaultdict[int, list[Fault]] = defaultdict(list)
        starts = np.cumsum([0, *sizes]).tolist()
        for fault in sorted(result.faults, key=lambda fault: fault.row) if letters else ():
            by_piece[piece_of[fault.row]].append(replace(fault, row=fault.row - starts[piece_of[fault.row]]))
        self.outputs.letters += [each for place, own in by_piece.items() for each in row_letters(pieces[place], own)]
        if again:
            return

        def owe(span: Span, owed: Indices) -> None:
            for place in np.unique(piece_of[owed]).tolist():
                own = offsets[owed[piece_of[owed] == place]]
                where = {"partition": str(pieces[place].partition), "first": int(own.min()), "end": int(own.max()) + 1}
                self._add_span(span._replace(rows=len(own), **where))  # type: ignore[arg-type]

        for task, owed in result.unpredicted.items():
            owe(Span("unpredicted", task, self.scorer.widths[task], "", 0, 0, 0), owed)
        for (task, width), owed in result.outvoted.items():
            owe(Span("outvoted", task, width, "", 0, 0, 0), owed)
        self.scorer.shortlist.seconds.append(time.perf_counter() - started)

    def finish(self) -> list[Shortlist]:
        widths, modelled = self.scorer.widths, self.scorer.model.tasks
        self.stored.spans = [
            span._replace(kind="accepted") if span.kind == "outvoted" and widths[span.task] == span.width else span
            for span in self.stored.spans
            if not span.task or (span.task in widths and not (span.kind == "outvoted" and span.task in modelled))
        ]
        self.scorer.shortlist.dead_letters = dict(Counter(letter["reason"] for letter in self.outputs.letters))
        return self.scorer.take_shortlists()

    def _claim(self, piece: Piece) -> list[Piece]:
        offsets = piece.message_offsets()
        new = self.stored.progress.claim(piece.partition, offsets)
        if len(new) == len(offsets):
            return [piece]
        self.scorer.restore_recent(piece.only(np.setdiff1d(offsets, new)).samples)
        return [piece.only(new)] if len(new) else []

    def _add_span(self, span: Span) -> None:
        spans = self.stored.spans
        place = next((n for n in reversed(range(len(spans))) if spans[n][:4] == span[:4]), None)
        if place is not None and (span.first - spans[place].end <= _NEAR_SPANS or len(spans) >= _MOST_SPANS):
            last = spans[place]
            first, end = min(last.first, span.first), max(last.end, span.end)
            spans[place] = last._replace(first=first, end=end, rows=last.rows + span.rows)
        else:
            spans.append(span)


class ScoreStore:
    """One worker's shards. `commits` counts those that did any work."""

    def __init__(self, ledger: Ledger, versions: Versions, clock: Callable[[], float]) -> None:
        self.commits = 0
        self._ledger = ledger
        self._versions = versions
        self._clock = clock
        self._cache: dict[Shard, StoredShard] = {}
        self._waiting: dict[Shard, list[Batch]] = {}
        self._waiting_since: dict[Shard, float] = {}
        self._sizes: defaultdict[Shard, Counter[str]] = defaultdict(Counter)
        self._positions: dict[Shard, dict[Partition, int]] = {}
        self._saved_at = 0.0
        self._unsent: list[OutboxEntry] = []

    def add(self, shard: Shard, batch: Batch) -> list[Shard]:
        """Hold a batch for the next commit. Returns the shards that are now due one."""
        self._waiting.setdefault(shard, []).append(batch)
        self._waiting_since.setdefault(shard, self._clock())
        size = self._sizes[shard]
        for piece in batch.pieces:
            size.update(rows=len(piece.samples) + len(piece.rejects), bytes=piece.samples.nbytes)
        if sum(each["bytes"] for each in self._sizes.values()) > _BYTES_WAITING:
            return list(self._waiting)
        return [shard] if size["rows"] >= _ROWS_A_COMMIT or size["bytes"] >= _BYTES_A_COMMIT else []

    def note(self, heartbeat: Heartbeat) -> list[Shard]:
        """Returns the shards that are due a commit."""
        for shard in heartbeat.shards:
            # The reserved stream takes the records that were refused on either topic.
            positions = heartbeat.positions if shard.stream == NO_STREAM else heartbeat.sample_positions
            self._positions[shard] = self._positions.get(shard, {}) | positions
        current = {shard.stream: shard.generation for shard in heartbeat.shards}
        self._cache = {
            shard: stored for shard, stored in self._cache.items() if current.get(shard.stream, 0) <= shard.generation
        }
        waited = _WAIT_SECONDS if heartbeat.behind else -np.inf
        return [shard for shard, since in self._waiting_since.items() if heartbeat.now - since >= waited]

    def commit(self, shard: Shard) -> None:
        """Score the batches that are waiting."""
        self.run(shard, lambda step: step.take(self._waiting.get(shard, [])), whole=True)
        for by_shard in (self._waiting, self._waiting_since, self._sizes):
            by_shard.pop(shard, None)

    def run(self, shard: Shard, act: Callable[[ShardTransaction], None], *, whole: bool = False) -> None:
        """One transaction. Nothing is done for a shard of an earlier generation, whose records are read again."""
        now = self._clock()
        with self._ledger.database.writing() as connection:
            if (stored := self._lock(connection, shard)) is None:
                return
            step = ShardTransaction(stored, self._scorer(connection, shard, stored))
            act(step)
            for shortlist in step.finish():
                data = pack(shortlist, npz=False)
                row = {"stream": shard.stream, "samples": shortlist.samples, "bytes": len(data), "data": data}
                connection.execute(shortlists.insert(), row)
            # The positions hold only once the batches that came before them are committed.
            positions = self._positions.get(shard, {}) if whole or shard not in self._waiting else {}
            with_recent = now - stored.saved_at >= _SAVE_SECONDS
            (stored.progress.advance if with_recent else stored.progress.pass_over)(positions)
            stored.saved_at = now if with_recent else stored.saved_at
            stored.save(connection, with_recent=with_recent)
            entries = outbox.put(self._ledger, connection, shard.stream, step.outputs, now)
        self._cache[shard] = stored
        self.commits += 1
        self._unsent += entries

    def take_entries(self) -> list[OutboxEntry]:
        """What has been committed for sending since the last call."""
        entries, self._unsent = self._unsent, []
        return entries

    def save(self, heartbeat: Heartbeat) -> None:
        """Now and then, save the recent rows and raise the offsets of all the shards, in one transaction."""
        if heartbeat.finish or heartbeat.last or heartbeat.now - self._saved_at >= _SAVE_SECONDS:
            self._save(heartbeat.shards)
            self._saved_at = heartbeat.now

    def _save(self, wanted: Iterable[Shard]) -> None:
        positions = {shard: {} if shard in self._waiting else self._positions.get(shard, {}) for shard in wanted}
        due = [
            shard
            for shard, own in positions.items()
            if (stored := self._cache.get(shard)) is None or stored.unsaved or stored.progress.lags(own)
        ]
        if not due:
            return
        saved = {}
        with self._ledger.database.writing() as connection:
            for shard in sorted(due):
                if stored := self._lock(connection, shard):
                    stored.progress.advance(positions[shard])
                    stored.save(connection, with_recent=True)
                    saved[shard] = stored
        self._cache |= saved

    def save_stream(self, stream: str) -> None:
        """Let Train see the newest rows of this worker's shards."""
        self._save([shard for shard in self._cache if shard.stream == stream])

    def scorer(self, shard: Shard) -> Scorer:
        """For scoring rows without taking them in."""
        with self._ledger.database.reading() as connection:
            stored = self._cache.get(shard) or StoredShard(connection, shard)
            return self._scorer(connection, shard, stored)

    def _lock(self, connection: Connection, shard: Shard) -> StoredShard | None:
        # Out of the cache until the commit, so that a failure leaves nothing half changed behind.
        stored = self._cache.pop(shard, None)
        sequence = connection.scalar(_LOCK, {"which": shard.stream, "shard": shard.number, "of": shard.generation})
        if sequence is None:
            return None
        if stored and sequence < stored.sequence:
            raise LedgerRestored
        return stored if stored and sequence == stored.sequence else StoredShard(connection, shard)

    def _scorer(self, connection: Connection, shard: Shard, stored: StoredShard) -> Scorer:
        row = connection.execute(_STREAM, {"stream": shard.stream}).one()
        try:
            model = self._versions.get(connection, shard.stream, row.pinned or row.version)
        except LabelsieveError:
            # Score holds no lock on the stream, so Train may have replaced this version just now.
            row = connection.execute(_STREAM, {"stream": shard.stream}).one()
            model = self._versions.get(connection, shard.stream, row.pinned or row.version)
        stats = StreamStats.model_validate_json(row.stats)
        return Scorer(
            shard.stream,
            self._ledger.settings_of(shard.stream),
            stored.state(connection),
            model,
            stats,
            partial(stored.known.among, connection, stats.revision),
            shard.of,
        )
