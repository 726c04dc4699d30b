"""The edits that go on applying to records: erasures, removals, and when each edit was made."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from ...datasets.readings.clocks import First
from ...features.sensor.grid import recording_name
from ...schemas.arrays import Doubles, Indices, Keys, Mask
from ...schemas.edits import Change, Edit, ErasedTime, Erasure, Holdout, Removal
from ...schemas.elements import Piece
from ...schemas.extraction import window_seconds, window_tag
from ...schemas.identity import text_key, text_keys
from ...schemas.partition import NO_STREAM, Partition
from ...schemas.records import DeadLetter, LabelRequest
from ...schemas.samples import Samples, keep, rows_by_task
from .redaction import Redaction

_ROUNDING = 1e-6
KINDS = ("classes", "retraction", "erasure", "removal", "holdout")
"""No other edit bears on the records that are still to be read."""


class Rules:
    """Tells in which edition a record was published, and whether what it holds has been erased or removed since.

    It is made from a stream's edits of those `KINDS`, in order. The reserved stream has every stream's erasures. The
    rules are `settled` once each edit has its `ends`: the topics' end offsets when it was made.
    """

    def __init__(self, edits: Sequence[Edit]) -> None:
        self.settled = all(edit.ends is not None for edit in edits)
        self.latest = max((edit.number for edit in edits), default=0)
        self._edits = edits
        self._removals = {edit.change.task: edit.number for edit in edits if isinstance(edit.change, Removal)}
        self._erasures = [(edit, edit.change) for edit in edits if isinstance(edit.change, Erasure)]
        self._sources = {source: edit.number for edit, erasure in self._erasures for source in erasure.sources}
        # A stream that starts afresh may use its ids for other samples.
        in_force = [edit.change for edit in edits if edit.number > self._removals.get(None, 0)]
        self._keys, self.erased_times = _erased_by(in_force)
        self.held_out = _held_out_by(in_force)
        """The keys of the holdout set, whose rows must be no one's neighbours or pseudo-labels."""
        self._ends = cache(self._ends_in)

    def editions(self, partition: Partition, offsets: Indices) -> Indices:
        """Return the number of the last of these edits that was made before each record was published, or 0."""
        numbers, ends = self._ends(str(partition))
        return np.asarray(numbers[np.searchsorted(ends, offsets, side="right")])

    def edition(self, partition: Partition, offset: int) -> int:
        """Return what `editions` gives for one record."""
        return int(self.editions(partition, np.array(offset))) if self._edits else 0

    def removed_at(self, task: str) -> int:
        """Return the number of the last edit that removed a task or its whole stream, or 0."""
        return max(self._removals.get(None, 0), self._removals.get(task, 0))

    def is_erased(self, keys: Keys) -> Mask:
        """Return which of these samples are erased. An erased id stays so, whenever it is published."""
        if not len(self._keys):
            return np.zeros(len(keys), bool)
        return np.asarray(self._keys[np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)] == keys)

    def erased_at(self, source: int) -> int:
        """Return the number of the last edit that erased the source with this key, or 0."""
        return self._sources.get(source, 0)

    def ended_at(self, source: str) -> int:
        """Return the number of the last edit that erased a source or removed its whole stream, or 0."""
        return max(self._removals.get(None, 0), self._sources.get(text_key(source), 0)) if self._edits else 0

    def redacted(self, letter: DeadLetter) -> DeadLetter:
        """Return a dead letter without anything that has been erased."""
        for edit, erasure in self._erasures:
            letter = Redaction(edit.stream, erasure).letter(letter)
        return letter

    def is_gone(self, request: LabelRequest) -> bool:
        """Return whether a request's sample was erased or removed after it was asked about."""
        source, key = request["source"], text_key(request["sample_id"])
        later = max(self.removed_at(request["task"]), 0 if source is None else self.erased_at(text_key(source)))
        return request.get("class_version", 0) < later or bool(self.is_erased(np.array([key])))

    def admitted(self, piece: Piece) -> Piece:
        """Return a piece without what was erased or removed. Every row that enters a shard comes through here."""
        if not (self._erasures or self._removals):
            return piece
        samples, editions = piece.samples, self.editions(piece.partition, piece.offsets)
        is_gone = self._erased_samples(samples)
        if len(samples) and piece.stream != NO_STREAM and editions.min() < self._edits[-1].number:
            is_gone = is_gone | self._ended_since(samples, editions)
        if piece.rejects:
            piece = self._with_redacted_rejects(piece)
        return piece.keeping(~is_gone) if is_gone.any() else piece

    def _ended_since(self, samples: Samples, editions: Indices) -> Mask:
        """Return the samples whose source was erased, or whose task was removed, after they were published."""
        sources = samples["source"].dictionary_encode(null_encoding="encode")
        erased_at = np.array([self.erased_at(key) for key in text_keys(sources.dictionary).tolist()])
        has_ended: Mask = editions < erased_at[np.asarray(sources.indices)]
        for task, rows in rows_by_task(samples).items():
            has_ended[rows] |= editions[rows] < self.removed_at(task.task)
        return has_ended

    def _with_redacted_rejects(self, piece: Piece) -> Piece:
        first_offset = min(letter["offset"] for letter in piece.rejects)
        for edit, erasure in self._erasures:
            if _came_before(edit, piece.partition, first_offset):
                piece = replace(piece, rejects=tuple(map(Redaction(edit.stream, erasure).letter, piece.rejects)))
        return piece

    def without_erased(self, samples: Samples) -> Samples:
        """Return the samples whose ids and times have not been erased."""
        return keep(samples, ~self._erased_samples(samples))

    def _erased_samples(self, samples: Samples) -> Mask:
        gone = self.is_erased(text_keys(samples["id"])) if len(self._keys) else np.zeros(len(samples), bool)
        if not self.erased_times:
            return gone
        starts = np.asarray(samples["time"], np.float64)
        ends = starts.copy()
        for task, rows in rows_by_task(samples).items():
            ends[rows] += window_seconds(task.extractor)
        sources = text_keys(samples["source"])
        return gone | in_erased_time(self.erased_times, sources, starts, ends, lambda row: samples["id"][row].as_py())

    def _ends_in(self, partition: str) -> tuple[Indices, Indices]:
        """Return the edits' numbers after a 0, and the offset of a partition from which each edit had been made."""
        ends = [2**62 if edit.ends is None else edit.ends.get(partition, 0) for edit in self._edits]
        return np.array([0, *(edit.number for edit in self._edits)]), np.maximum.accumulate(np.array(ends, np.int64))


def _erased_by(changes: Sequence[Change]) -> tuple[Keys, list[ErasedTime]]:
    """Return the keys, in order, and the times that these changes erase."""
    erasures = [change for change in changes if isinstance(change, Erasure)]
    keys = np.array([key for erasure in erasures for key in erasure.keys], np.int64)
    return np.unique(keys), [time for erasure in erasures for time in erasure.times]


def _held_out_by(changes: Sequence[Change]) -> Keys:
    held_out: set[int] = set()
    for change in changes:
        if isinstance(change, Holdout):
            held_out = held_out.union(text_key(row.id) for row in change.labels).difference(change.released)
    return np.fromiter(held_out, np.int64, len(held_out))


def in_erased_time(
    erased: Sequence[ErasedTime], sources: Keys, starts: Doubles, ends: Doubles, id_of: Callable[[int], str]
) -> Mask:
    """Return which windows overlap an erased one. Samples without a length, such as frames, overlap nothing."""
    overlaps, present = np.zeros(len(sources), bool), set(np.unique(sources).tolist())
    for source, start, end, tags in erased:
        if source in present and end > start:
            is_over = (sources == source) & (ends > starts) & (starts < end - _ROUNDING) & (ends > start + _ROUNDING)
            for row in np.flatnonzero(is_over).tolist():
                overlaps[row] |= not tags or window_tag(id_of(row)) in tags
    return overlaps


def readings_in_erased_time(erased: Sequence[ErasedTime], source: str, first: First, times: Doubles) -> Mask:
    """Return which of one recording's readings were in an erased window."""
    is_inside, key = np.zeros(len(times), bool), text_key(source)
    for window in erased:
        if window.source == key and (not window.tags or recording_name(first) in window.tags):
            is_inside |= (times >= window.start - _ROUNDING) & (times < window.end - _ROUNDING)
    return is_inside


def _came_before(edit: Edit, partition: Partition, offset: int) -> bool:
    """Return whether the record at an offset was published before an edit. Without `ends` yet, all count so."""
    return edit.ends is None or offset < edit.ends.get(str(partition), 0)
