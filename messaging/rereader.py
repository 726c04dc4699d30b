"""Reads ranges of the samples topic again: for rows that met no model, for a backfill, and for missing features."""

import json
import math
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import sqlalchemy as sql

from ..learning.data.sharding import split_by_shard
from ..ledger.database.tables import shards, streams
from ..ledger.ledger import Ledger
from ..ledger.stores.sharding import Span, read_spans
from ..ledger.stores.shards import ScoreStore, ShardTransaction
from ..ledger.stores.versions import Versions
from ..schemas.arrays import Mask
from ..schemas.codecs.samples import decode_samples
from ..schemas.errors import LabelsieveError, RetentionGap
from ..schemas.events import Heartbeat, Piece
from ..schemas.identity import text_keys
from ..schemas.partition import Partition, Shard
from ..schemas.records import Topic
from ..schemas.samples import keep, rows_by_task, widths
from .retry import STOPPING
from .topics.interface import Reader, Topics

_SECONDS_A_HEARTBEAT = 0.25
"""A live job gives up to a third of its time to old rows."""
_CHECK_SECONDS = 5
_BYTES_A_COMMIT = 32 * 2**20

_OWED = (
    sql.select(
        shards.c.stream, shards.c.number, shards.c.generation, shards.c.spans, streams.c.pinned, streams.c.version
    )
    .join_from(shards, streams, shards.c.stream == streams.c.name)
    .where(shards.c.spans != json.dumps([]))
)


class Rereader:
    """Reads each range once for all of a worker's shards."""

    def __init__(self, topics: Topics, ledger: Ledger, store: ScoreStore, versions: Versions) -> None:
        self._topics = topics
        self._ledger = ledger
        self._store = store
        self._versions = versions
        self._reader: Reader | None = None
        self._checked_at = self._deadline = 0.0
        self._check = False

    def begin(self, heartbeat: Heartbeat) -> None:
        self._deadline = math.inf if heartbeat.finish else time.monotonic() + _SECONDS_A_HEARTBEAT
        if heartbeat.finish or heartbeat.now - self._checked_at >= _CHECK_SECONDS:
            self._checked_at, self._check = heartbeat.now, True

    def read_some(self, heartbeat: Heartbeat) -> bool:
        """Serve one poll, or count what retention has dropped. Returns False if there is no work or no time."""
        if heartbeat.last or time.monotonic() >= self._deadline or STOPPING.is_set():
            return False
        owed, due = self._owed(heartbeat)
        if not (due or (owed and self._check)):
            self.close()
            return False
        starts = {str(each): at for each, at in self._topics.starts(self._topics.partitions(Topic.SAMPLES)).items()}
        self._check = False
        lost = [shard for shard, spans in owed.items() if any(_is_lost(span, starts) for span in spans)]
        for shard in lost:
            self._store.run(shard, partial(_drop_lost, starts=starts))
        if due and not lost:
            self._read(due)
        return True

    def close(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader = None

    def _owed(self, heartbeat: Heartbeat) -> tuple[dict[Shard, list[Span]], dict[Shard, list[Span]]]:
        """Each shard's spans, and those that can be served now."""
        ours = {(shard.stream, shard.number, shard.generation): shard for shard in heartbeat.shards}
        owed, due = {}, {}
        with self._ledger.database.reading() as connection:
            for row in connection.execute(_OWED).all():
                if shard := ours.get(tuple(row[:3])):
                    owed[shard] = read_spans(row.spans)
                    # Train may have replaced this version just now, and then the next heartbeat serves the spans.
                    with suppress(LabelsieveError):
                        tasks = self._versions.get(connection, row.stream, row.pinned or row.version).tasks
                        if ready := [span for span in owed[shard] if span.is_due(tasks)]:
                            due[shard] = ready
        return owed, due

    def _read(self, due: dict[Shard, list[Span]]) -> None:
        first = min((span for spans in due.values() for span in spans), key=lambda span: (span.partition, span.first))
        due = {
            shard: own for shard, spans in due.items() if (own := [s for s in spans if s.partition == first.partition])
        }
        spans = [span for own in due.values() for span in own]
        partition = Partition.parse(first.partition)

        reader = self._reader = self._reader or self._topics.reader()
        if reader.positions() != {partition: first.first}:
            reader.seek({partition: first.first})
        try:
            records = reader.poll(0.2)
        except RetentionGap:
            return
        until = reader.positions()[partition]
        offsets = np.array([record.offset for record in records], np.int64)
        wanted = np.any([(offsets >= span.first) & (offsets < span.end) for span in spans], axis=0)

        by_stream = defaultdict(list)
        for shard in due:
            by_stream[shard.stream].append(shard)
        pieces: defaultdict[Shard, list[Piece]] = defaultdict(list)
        size = 0
        for piece in decode_samples(record for record, needed in zip(records, wanted, strict=True) if needed):
            if wanting := by_stream.get(piece.stream):
                shares = split_by_shard(piece, wanting[0].of)
                for shard in wanting:
                    pieces[shard].append(shares[shard.number])
                if (size := size + piece.samples.nbytes) > _BYTES_A_COMMIT:
                    # A poll can unpack to far more than fits in memory. The spans stay until all of it is done.
                    for shard, held in pieces.items():
                        self._store.run(shard, partial(_serve, due=due[shard], pieces=held, until=0))
                    pieces, size = defaultdict(list), 0
        for shard, own_spans in due.items():
            if any(span.first < until for span in own_spans):
                self._store.run(shard, partial(_serve, due=own_spans, pieces=pieces[shard], until=until))


def _is_lost(span: Span, starts: dict[str, int]) -> bool:
    return span.first < starts.get(span.partition, span.end)


def _drop_lost(step: ShardTransaction, starts: dict[str, int]) -> None:
    kept = []
    for span in step.stored.spans:
        rest = span.after(starts.get(span.partition, span.end))
        step.scorer.shortlist.unpredicted += (span.rows - (rest.rows if rest else 0)) * (span.kind == "unpredicted")
        kept += [rest] if rest else []
    step.stored.spans = kept


def _serve(step: ShardTransaction, due: list[Span], pieces: list[Piece], until: int) -> None:
    """Another copy of the job may have served the spans meanwhile, and this one may have added to them."""
    kinds = {span[:4] for span in due}
    spans = [span for span in step.stored.spans if span[:4] in kinds]
    start = min(span.first for span in due)
    step.stored.spans = [
        rest
        for span in step.stored.spans
        if (rest := span.after(until) if span[:4] in kinds and span.first >= start else span)
    ]
    by_batch = defaultdict(list)
    for piece in pieces:
        if len(piece.offsets):
            by_batch[piece.batch].append(piece)
    for batch, own in by_batch.items():
        name = batch or f"{own[0].partition.number}-{own[0].offsets[0]}"
        # Rows that were refused for their width are new to the stream. Of the others, only those that were accepted
        # at a width since overruled have no dead letter yet.
        for kind, again in (("accepted", False), ("unpredicted", True), ("backfill", True), ("labelled", True)):
            if of_kind := [span for span in spans if span.kind == kind]:
                rows = [_rows_in(step, piece, of_kind) for piece in own]
                step.score(name, rows, again=again, letters=kind == "unpredicted")


def _rows_in(step: ShardTransaction, piece: Piece, spans: list[Span]) -> Piece:
    wanted: Mask = np.zeros(len(piece.offsets), bool)
    by_task, width = rows_by_task(piece.samples), widths(piece.samples)
    for span in spans:
        inside = (piece.offsets >= span.first) & (piece.offsets < span.end)
        if span.task:
            inside &= np.isin(np.arange(len(inside)), by_task.get(span.task, ())) & (width == span.width)
        wanted |= inside
    # After a stream was divided anew, a shard remembers rows that it has yet to read again, and will then drop.
    wanted &= step.stored.progress.has(piece.partition, piece.offsets) | step.scorer.remembers(piece.samples)
    if spans[0].kind == "labelled":
        wanted &= step.scorer.known(text_keys(piece.samples["id"]))
    return replace(piece, samples=keep(piece.samples, wanted), offsets=piece.offsets[wanted], rows=piece.rows[wanted])
