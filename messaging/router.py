"""Decodes a poll's records, and addresses each to the worker of its shard."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from ..learning.data.sharding import split_by_shard
from ..ledger.ledger import FEWEST_REAL, Ledger
from ..schemas.codecs.answers import decode_answer, unknown_request
from ..schemas.codecs.raw import decode_raw
from ..schemas.codecs.samples import decode_samples, refused
from ..schemas.elements import (
    Heartbeat,
    Piece,
    Raw,
    RawFrame,
    RawReadings,
    Record,
    Replies,
    Reply,
    by_partition,
    dead_letter,
)
from ..schemas.errors import BadRecord
from ..schemas.identity import stream_tag, text_key
from ..schemas.partition import NO_STREAM, Partition, Shard
from ..schemas.records import Topic
from ..schemas.samples import link_count
from .retry import with_retries
from .source import Poll

Routed = tuple[int, Piece | Replies | Raw | Heartbeat]
"""The number of a worker's slot, and an event for it. An event is here anything that the stages handle."""

_REFUSED_NAMES_KEPT = 10_000


class Router:
    """Addresses one reader's records to the job's `slots` workers, and registers new streams in the ledger.

    Keys are not trusted: a sample goes by its envelope and its fields, and an answer by its request id.

    Once a stream has been divided anew, the router is `stale`: it passes nothing on, and reading must start again.
    """

    def __init__(self, ledger: Ledger, slots: int, clock: Callable[[], float]) -> None:
        self.stale = False
        self._ledger = ledger
        self._slots = slots
        self._clock = clock
        self._layout: dict[str, list[tuple[Shard, int]]] = {}
        self._listed: set[str] = set()
        self._linked: set[str] = set()
        self._by_tag: dict[str, str] = {}
        self._refused: Counter[str] = Counter()
        self._since: Mapping[Topic, float] = {}
        self._refresh()

    def route(self, poll: Poll) -> Iterator[Routed]:
        """Yield a poll's events with their slots. A new stream is in the ledger before anything of it is yielded."""
        self._since = poll.since
        by_topic: defaultdict[Topic, list[Record]] = defaultdict(list)
        for partition, records in by_partition(poll.records).items():
            by_topic[partition.topic] += records
        yield from self._answers(by_topic[Topic.LABELS])
        yield from self._samples(by_topic[Topic.SAMPLES])
        yield from self._raw(by_topic[Topic.READINGS] + by_topic[Topic.FRAMES])
        if poll.heartbeat:
            yield from self._to_all_slots(poll.heartbeat)

    def _to_all_slots(self, heartbeat: Heartbeat) -> Iterator[Routed]:
        """Yield a heartbeat for each slot, which names the shards that fall to it."""
        self._refresh()
        if self.stale:
            return
        by_slot = defaultdict(list)
        for shards in self._layout.values():
            for shard, slot in shards:
                by_slot[slot % self._slots].append(shard)
        for slot in range(self._slots):
            yield slot, replace(heartbeat, shards=tuple(by_slot[slot]))

    def _refresh(self) -> None:
        """Read all streams' shards from the ledger, and become `stale` if any that were known have changed."""
        layout, listed = with_retries(lambda: (self._ledger.layout(), self._ledger.stream_names()))
        self.stale |= any(layout.get(stream) != shards for stream, shards in self._layout.items())
        self._layout, self._listed = layout, set(listed) & layout.keys()
        self._by_tag = {stream_tag(name): name for name in layout}

    def _meet(self, stream: str) -> None:
        """Read one new stream's shards. Reading all the streams again for each new one would be quadratic."""
        if stream not in self._layout:
            self._layout = self._layout | {stream: with_retries(partial(self._ledger.shards_of, stream))}
            self._by_tag[stream_tag(stream)] = stream

    def _answers(self, records: list[Record]) -> Iterator[Routed]:
        """Yield each stream's answers for the worker of its first shard, which decides for it."""
        by_tag: defaultdict[str, list[Reply]] = defaultdict(list)
        bad = []
        for record in records:
            try:
                tag, reply = decode_answer(record)
                by_tag[tag].append(reply._replace(arrived=self._arrival(record)))
            except BadRecord as error:
                bad.append(refused(record, error))
        if by_tag.keys() - self._by_tag.keys():
            self._refresh()
        for tag, replies in by_tag.items():
            if stream := self._by_tag.get(tag):
                yield self._layout[stream][0][1] % self._slots, Replies(stream, tuple(replies))
            else:
                bad += [refused(reply.record, unknown_request()) for reply in replies if reply.record]
        yield from self._together(bad)

    def _samples(self, records: list[Record]) -> Iterator[Routed]:
        """Yield each shard's pieces. The messages of a stream for which there is no room become dead letters."""
        bad = []
        for piece in decode_samples(records):
            if piece.stream == NO_STREAM:
                bad.append(piece)
            elif self._admit(piece):
                yield from self._to_shards(piece)
            else:
                offsets = set(piece.message_offsets().tolist())
                messages = [
                    record for record in records if record.offset in offsets and record.partition == piece.partition
                ]
                bad += [
                    refused(record, BadRecord("too_many_streams", self._too_many_streams), piece.stream)
                    for record in messages
                ]
        yield from self._together(bad)

    def _raw(self, records: list[Record]) -> Iterator[Routed]:
        """Yield readings and frames: a source's all go to one worker, and what was refused to the first."""
        raw, by_slot = decode_raw(records), defaultdict[int, Raw](Raw)
        parts: list[RawReadings | RawFrame] = [*raw.readings, *raw.frames]
        # One message can be in several parts, and gets one letter.
        refusals: dict[tuple[Partition, int], tuple[tuple[str, str], str]] = {}
        for part in parts:
            if error := self._refusal(part):
                offsets = [part.offset] if isinstance(part, RawFrame) else np.unique(part.offsets).tolist()
                refusals |= {(part.partition, offset): (error, part.stream) for offset in offsets}
            elif isinstance(part, RawFrame):
                by_slot[text_key(part.source) % self._slots].frames.append(part)
            else:
                by_slot[text_key(part.source) % self._slots].readings.append(part)
        for (partition, offset), (error, stream) in refusals.items():
            raw.letters.append((partition, dead_letter(*error, partition, offset, None, stream=stream)))
        if raw.letters:
            by_slot[0].letters = raw.letters
        if text_fields := {stream: names for stream, names in raw.text_fields.items() if stream in self._layout}:
            by_slot[0].text_fields = text_fields
        if not self.stale:
            yield from by_slot.items()

    def _refusal(self, part: RawReadings | RawFrame) -> tuple[str, str] | None:
        """Return the reason and detail if the part's stream cannot take it. A new stream is registered."""
        job, table = self._ledger.settings, "video" if isinstance(part, RawFrame) else "sensor"
        settings = self._ledger.settings_of(part.stream) if part.stream in job.streams else job
        if not getattr(settings, table):
            return "bad_envelope", f"the stream has no `{table}` settings, which say how to make its samples"
        if part.stream not in self._layout:
            count = settings.shards or self._slots
            if not with_retries(lambda: self._ledger.register(part.stream, count)):
                return "too_many_streams", self._too_many_streams
            self._meet(part.stream)
        return None

    @property
    def _too_many_streams(self) -> str:
        return (
            f"the job has its limit of {self._ledger.settings.max_streams} streams;"
            " raise max_streams, or free one with `labelsieve streams remove`"
        )

    def _to_shards(self, piece: Piece) -> Iterator[Routed]:
        """Yield each shard's share of a piece."""
        # Producers' clocks are not trusted to close a batch.
        piece, shards = (
            replace(piece, timestamp=self._clock(), arrived=self._arrival(piece)),
            self._layout[piece.stream],
        )
        for (shard, slot), share in zip(shards, split_by_shard(piece, len(shards)), strict=True):
            # Every shard counts a batch's parts, whether or not it has rows in them.
            if not self.stale and (len(share.samples) or share.rejects or (piece.parts or 1) > 1):
                yield slot % self._slots, replace(share, shard=shard)

    def _admit(self, piece: Piece) -> bool:
        """Return whether the job takes the piece's stream. A stream's first link makes it a single shard."""
        stream = piece.stream
        has_first_link = stream not in self._linked and link_count(piece.samples) > 0
        if stream not in self._listed and not self._register(stream, len(piece.samples), is_linked=has_first_link):
            return False
        if has_first_link:
            # An explicit link can join any two samples, so they must all meet on one shard.
            with_retries(lambda: self._ledger.reshard(stream, 1, linked=True))
            self._linked.add(stream)
            self._refresh()
        return True

    def _register(self, stream: str, samples: int, *, is_linked: bool) -> bool:
        """Return whether there is room for a new stream. The samples that were refused before count towards it."""
        if len(self._refused) >= _REFUSED_NAMES_KEPT:
            self._refused.clear()
        offered, job = self._refused[stream] + samples, self._ledger.settings
        is_hopeless = len(self._listed) > job.max_streams and offered < FEWEST_REAL and stream not in job.streams
        count = 1 if is_linked else self._ledger.settings_of(stream).shards or self._slots
        if is_hopeless or not with_retries(lambda: self._ledger.register(stream, count, offered)):
            self._refused[stream] = offered
            return False
        self._meet(stream)
        self._listed.add(stream)
        return True

    def _arrival(self, read: Record | Piece) -> float:
        """Return when a record came: its producer's time, kept between when the topic last lacked it and now."""
        return min(max(read.timestamp, self._since.get(read.partition.topic, 0)), self._clock())

    def _together(self, pieces: list[Piece]) -> Iterator[Routed]:
        """Yield refused messages as one piece a partition, so that a flood of them costs few commits."""
        groups = defaultdict(list)
        for piece in pieces:
            groups[piece.partition].append(piece)
        for group in groups.values():
            yield from self._to_shards(
                replace(group[0], rejects=tuple(letter for piece in group for letter in piece.rejects))
            )
