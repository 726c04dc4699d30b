"""One transaction of a shard: scores pieces, and notes the records that it must read again."""

import math
import time
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...learning.data.rows import Rows
from ...learning.data.segments import look_up, remember
from ...learning.events.tracker import BACKLOG
from ...learning.models.event_evidence import with_evidence
from ...schemas.arrays import Indices
from ...schemas.codecs.samples import row_letters
from ...schemas.elements import Batch, Outputs, Piece
from ...schemas.identity import text_keys
from ...schemas.records import DeadLetter
from ...schemas.samples import Fault, Samples, concat, rows_by_task, widths
from ...schemas.tasks import TaskKey
from ..ports import ShardOutput, StoredShard, StreamView
from .offset_ranges import OffsetRange, add_range, with_widths
from .scorer import BatchScores, Scorer

_ROWS_TOGETHER = 8_192
_BYTES_TOGETHER = 8 * 2**20
"""Scoring rows with their neighbours takes some twenty times their size."""
_BACKLOG_IDS_KEPT = 1_000_000


class ShardWork:
    """Gathers one commit of a shard. Call any of its methods, and then `finish`."""

    def __init__(self, stream: StreamView, shard: StoredShard, shards: int, now: float) -> None:
        self.scorer = Scorer(stream, shard.state, shards)
        self.outputs = Outputs()
        self.settings = stream.settings
        self._stream = stream
        self._shard = shard
        self._now = now
        self._first_predictions: list[pa.Table] = []
        self._listening_since: float | None = None
        self._has_served_backlog = False

    def take(self, batches: Sequence[Batch]) -> None:
        """Score closed batches. Records that are already committed are left out, so any batch may come again."""
        groups = list(_together(self._claim(batches)))
        joined = [concat([piece.samples for piece in pieces]) for pieces in groups]
        for samples in joined:
            self.scorer.count_widths(samples)
        for pieces, samples in zip(groups, joined, strict=True):
            self.outputs.letters += [letter for piece in pieces for letter in piece.rejects]
            self.outputs.letters += self._score(pieces, samples)

    def serve(self, due: Sequence[OffsetRange], pieces: Sequence[Piece], until: int) -> None:
        """Score the records that were read again for the `due` ranges, which are then settled up to an offset.

        Another copy of the job may have served the ranges meanwhile, and this one may have added to them.
        """
        ranges = self._settle_ranges(due, until)
        for group in _together(_by_batch(pieces)):
            for kind in ("accepted", "unpredicted", "backfill", "labelled"):
                if of_kind := [owed for owed in ranges if owed.kind == kind]:
                    self._serve_kind(group, kind, of_kind)

    def _settle_ranges(self, due: Sequence[OffsetRange], until: int) -> list[OffsetRange]:
        """Return the shard's ranges that are like the `due` ones, and leave it only what lies past `until` of them."""
        subjects, start = {owed.subject for owed in due}, min(owed.first for owed in due)
        served, left = [], []
        for owed in self._shard.owed_ranges:
            if owed.subject in subjects:
                served.append(owed)
            rest = owed.after(until) if owed.subject in subjects and owed.first >= start else owed
            if rest:
                left.append(rest)
        self._shard.owed_ranges = left
        return served

    def _serve_kind(self, pieces: Sequence[Piece], kind: str, ranges: Sequence[OffsetRange]) -> None:
        """Score those of the pieces' rows that the `ranges`, all of one `kind`, are owed."""
        wanted = [self._rows_in(self._stream.rules.admitted(piece), ranges) for piece in pieces]
        samples = concat([piece.samples for piece in wanted])
        # Accepted rows are new to the stream. Only those whose width was overruled lack a dead letter.
        letters = self._score(wanted, samples) if kind == "accepted" else self._score_again(wanted, samples, kind)
        if kind == "unpredicted":
            self.outputs.letters += letters

    def drop_lost(self, starts: dict[str, int]) -> None:
        """Give up what the topic no longer holds."""
        kept = []
        for offset_range in self._shard.owed_ranges:
            rest = offset_range.after(starts.get(offset_range.partition, offset_range.end))
            if offset_range.kind == "unpredicted":
                self.scorer.shortlist.unpredicted += offset_range.rows - (rest.rows if rest else 0)
            if rest:
                kept.append(rest)
        self._shard.owed_ranges = kept

    def end_silent_events(self, listening_since: float) -> None:
        """Have `finish` end the events of sources that have been silent while the job has been listening."""
        self._listening_since = listening_since

    def finish(self) -> ShardOutput:
        """Work out the events, and return all that the commit stores and sends."""
        self._follow_sources()
        self._shard.owed_ranges = with_widths(self._shard.owed_ranges, self.scorer.widths, self.scorer.model.tasks)
        self.scorer.shortlist.dead_letters = dict(Counter(letter["reason"] for letter in self.outputs.letters))
        return ShardOutput(self.scorer.take_shortlist(), self.outputs)

    def _claim(self, batches: Sequence[Batch]) -> list[list[Piece]]:
        """Mark the batches' records as done. Return, by batch, the pieces of those that were not yet."""
        pieces = [(number, piece) for number, batch in enumerate(batches) for piece in batch.pieces]
        records = [(piece.partition, piece.message_offsets()) for _, piece in pieces]
        claimed, rules, by_batch = self._shard.progress.claim_each(records), self._stream.rules, defaultdict(list)
        for (number, piece), (_, offsets), new in zip(pieces, records, claimed, strict=True):
            if len(new) < len(offsets):
                self.scorer.restore_recent(rules.admitted(piece.only(np.setdiff1d(offsets, new))).samples)
                if not len(new):
                    continue
                piece = piece.only(new)
            by_batch[number].append(replace(rules.admitted(piece), batch=batches[number].name))
        return list(by_batch.values())

    def _score(self, pieces: Sequence[Piece], samples: Samples) -> list[DeadLetter]:
        """Score rows for the first time, note those to read again, and return the dead letters."""
        if not len(samples):
            return []
        started = time.perf_counter()
        result = self.scorer.score(_batches(pieces), samples, self._origin(pieces))
        self.outputs.predictions.append(result.predictions)
        self._note_first(result, read_again=self._ids_in_backlog(pieces, samples))
        for task, rows in result.unpredicted.items():
            self._owe("unpredicted", task, self.scorer.widths[task], pieces, rows)
        for (task, width), rows in result.other_widths.items():
            self._owe("other_width", task, width, pieces, rows)
        count = len({piece.batch for piece in pieces})
        self.scorer.shortlist.seconds += [(time.perf_counter() - started) / count] * count
        return _letters(pieces, result)

    def _score_again(self, pieces: Sequence[Piece], samples: Samples, kind: str) -> list[DeadLetter]:
        """Score rows that are read again for a `kind` of offset range, and return the dead letters."""
        if not len(samples):
            return []
        result = self.scorer.score_again(_batches(pieces), samples, self._origin(pieces))
        self.outputs.predictions.append(result.predictions.filter(result.predictions["confidence"].is_valid()))
        if kind == "unpredicted":
            self._note_first(result, is_backlog=True)
        return _letters(pieces, result)

    def _note_first(self, result: BatchScores, *, is_backlog: bool = False, read_again: pa.Array | None = None) -> None:
        """Count rows' first predictions, and keep them for the events. So a backfill makes none.

        The ids that will be `read_again` with a backlog make their events then.
        """
        predictions, shortlist = result.predictions, self.scorer.shortlist
        shortlist.predicted += len(predictions) - predictions["confidence"].null_count
        shortlist.unknown += predictions["unknown"].true_count
        if result.evidence is not None:
            table = with_evidence(predictions, result.evidence)
            if read_again is not None:
                table = table.filter(pc.invert(pc.is_in(table["id"], read_again)))
            self._first_predictions.append(self._as_backlog(table) if is_backlog else table)
        self._has_served_backlog |= is_backlog

    def _as_backlog(self, predictions: pa.Table) -> pa.Table:
        """Mark predictions as a backlog's, and leave out the samples that have made their events already."""
        predictions = predictions.filter(predictions["confidence"].is_valid())
        state, keys = self._shard.state, text_keys(predictions["id"].combine_chunks())
        is_new = ~look_up(state.followed_backlog, keys)[0]
        no_values = np.zeros(is_new.sum(), np.int8)
        state.followed_backlog = remember(state.followed_backlog, keys[is_new], no_values, _BACKLOG_IDS_KEPT)
        return predictions.filter(is_new).append_column("recording", pa.repeat(BACKLOG, len(no_values)))

    def _ids_in_backlog(self, pieces: Sequence[Piece], samples: Samples) -> pa.Array | None:
        """Return the ids of rows that lie among those which waited for a model, as in a batch that closed late."""
        ranges = [owed for owed in self._shard.owed_ranges if owed.kind == "unpredicted"]
        if not ranges:
            return None
        offsets, by_task = np.concatenate([piece.offsets for piece in pieces]), rows_by_task(samples)
        places = np.repeat(np.arange(len(pieces)), [len(piece.offsets) for piece in pieces])
        partitions = np.array([str(piece.partition) for piece in pieces])
        is_inside = np.zeros(len(offsets), bool)
        for offset_range in ranges:
            if offset_range.task and (rows := by_task.get(offset_range.task)) is not None:
                rows = rows[(offsets[rows] >= offset_range.first) & (offsets[rows] < offset_range.end)]
                is_inside[rows[partitions[places[rows]] == offset_range.partition]] = True
        return pa.array(samples["id"].filter(is_inside), pa.string()) if is_inside.any() else None

    def _follow_sources(self) -> None:
        """Turn the commit's first predictions into events, all at once, since each small batch would cost as much."""
        state, name, settings = self._shard.state, self._stream.name, self._stream.settings
        tracker, records = state.tracker.add(self._first_predictions, name, settings, self._now)
        if self._has_served_backlog and not any(
            offset_range.kind == "unpredicted" and offset_range.is_due(self.scorer.model.tasks)
            for offset_range in self._shard.owed_ranges
        ):
            tracker, ended = tracker.ended(name, settings, tracker.is_backlog)
            records += ended
        tracker, ended = tracker.within_limit(name, settings)
        records += ended
        if self._listening_since is not None:
            tracker, ended = tracker.without_silent(name, settings, self._now, self._listening_since)
            records += ended
        if tracker is not state.tracker:
            state.tracker, state.next_silence = tracker, tracker.next_silence(settings)
            self.outputs.events += records

    def _origin(self, pieces: Sequence[Piece]) -> dict[str, pa.Array]:
        """Return columns that say of each row which record it came from, when, and in which edition."""
        sizes, editions = [len(piece.samples) for piece in pieces], self._stream.rules.editions
        origin = {
            "partition": np.repeat([piece.partition.number for piece in pieces], sizes),
            "arrived": np.repeat([float(piece.arrived) for piece in pieces], sizes),
            "offset": np.concatenate([piece.offsets for piece in pieces]),
            "row": np.concatenate([piece.rows for piece in pieces]),
            "edition": np.concatenate([editions(piece.partition, piece.offsets) for piece in pieces]),
        }
        return {name: pa.array(column) for name, column in origin.items()}

    def _owe(
        self,
        kind: Literal["unpredicted", "other_width"],
        task: TaskKey,
        width: int,
        pieces: Sequence[Piece],
        rows: Indices,
    ) -> None:
        """Note that the records of these rows must be read again. `rows` count through all the pieces."""
        starts = np.cumsum([0, *(len(piece.samples) for piece in pieces)])
        rows_by_piece = np.split(rows, np.searchsorted(rows, starts[1:-1]))
        for piece, start, piece_rows in zip(pieces, starts, rows_by_piece, strict=False):
            offsets = piece.offsets[piece_rows - start]
            if len(offsets):
                first, end = int(offsets.min()), int(offsets.max()) + 1
                owed = OffsetRange(kind, task, width, str(piece.partition), first, end, len(offsets))
                add_range(self._shard.owed_ranges, owed)

    def _rows_in(self, piece: Piece, ranges: Sequence[OffsetRange]) -> Piece:
        """Return the rows that these ranges, all of one kind, are for, if the shard has handled them before."""
        keys, width = text_keys(piece.samples["id"]), widths(self.scorer.encoded(piece.samples)[0])
        wanted, handled = np.zeros(len(keys), bool), self._shard.progress.has(piece.partition, piece.offsets)
        for task, rows in rows_by_task(piece.samples).items():
            # After a stream was divided anew, a shard remembers rows that it has yet to read again, and will then drop.
            handled[rows] |= self.scorer.state.seen.has(keys[rows], task.extractor)
            for offset_range in ranges:
                inside = (piece.offsets[rows] >= offset_range.first) & (piece.offsets[rows] < offset_range.end)
                if offset_range.task:
                    inside &= (offset_range.task == task) & (width[rows] == offset_range.width)
                wanted[rows] |= inside
        if ranges[0].kind == "labelled":
            wanted &= self._stream.has_samples(keys) | self.scorer.covered(
                Rows.places_of(piece.samples), piece.samples["source"]
            )
        return piece.keeping(wanted & handled)


def _by_batch(pieces: Sequence[Piece]) -> Iterator[list[Piece]]:
    """Yield the pieces of each batch. One without a name is named for its first record."""
    by_name = defaultdict(list)
    for piece in pieces:
        if len(piece.offsets):
            by_name[piece.batch].append(piece)
    for name, batch in by_name.items():
        yield [replace(piece, batch=name or f"{batch[0].partition.number}-{batch[0].offsets[0]}") for piece in batch]


def _together(batches: Iterable[list[Piece]]) -> Iterator[list[Piece]]:
    """Yield the pieces to score as one. Small batches are joined, since each scoring costs as much as 500 rows.

    Labels are read as of their own batch, and the limit on links holds for one.
    """
    group: list[Piece] = []
    fullness = 0.0
    for pieces in batches:
        rows, size = sum(len(piece.samples) for piece in pieces), sum(piece.nbytes for piece in pieces)
        share = max(rows / _ROWS_TOGETHER, size / _BYTES_TOGETHER)
        if any(piece.samples[name].null_count < len(piece.samples) for piece in pieces for name in ("label", "links")):
            share = math.inf
        if group and fullness + share > 1:
            yield group
            group, fullness = [], 0
        group, fullness = group + pieces, fullness + share
    if group:
        yield group


def _batches(pieces: Sequence[Piece]) -> pa.Array:
    """Return the batch name of each row."""
    places = np.repeat(np.arange(len(pieces)), [len(piece.samples) for piece in pieces])
    return pa.array([piece.batch for piece in pieces], pa.string()).take(places)


def _letters(pieces: Sequence[Piece], result: BatchScores) -> list[DeadLetter]:
    """Return a dead letter for each of the result's faults."""
    starts = np.cumsum([0, *(len(piece.samples) for piece in pieces)]).tolist()
    by_piece: defaultdict[int, list[Fault]] = defaultdict(list)
    for fault in sorted(result.faults, key=lambda fault: fault.row):
        place = bisect_right(starts, fault.row) - 1
        by_piece[place].append(replace(fault, row=fault.row - starts[place]))
    return [letter for place, faults in by_piece.items() for letter in row_letters(pieces[place], faults)]
