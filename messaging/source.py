"""Reads the input topics from the ledger's committed offsets, and keeps time with heartbeats."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Literal

from ..ledger.ledger import Ledger
from ..schemas.elements import Heartbeat, Record, by_partition
from ..schemas.errors import LogTruncated, RetentionGap
from ..schemas.partition import Partition
from ..schemas.records import RAW_TOPICS, Topic
from .gap_check import GapCheck
from .topics.interface import Reader, Topics

_HEARTBEAT_SECONDS = 0.5
_SHORTEST_SECONDS = 0.03
"""Between heartbeats while records trickle in. Each reader sends one to every worker, so it grows with both."""
_REPORT_SECONDS = 5
_DISCOVERY_SECONDS = 5
_READING_BYTES_A_HEARTBEAT = 2**24
"""Readings are held until a heartbeat cuts them, and a second of a backlog can hold hundreds of megabytes."""

Until = Literal["caught_up", "idle"] | None


@dataclass(frozen=True)
class Poll:
    """Some records, or a heartbeat. By topic, the records came `since` a time."""

    reader: str
    records: list[Record]
    heartbeat: Heartbeat | None = None
    since: Mapping[Topic, float] = field(default_factory=dict)


class Source:
    """Polls one reader's share of the input topics. It is Beam's kind of source, not a sample's `source`.

    The reader named `number/count/anything` owns the partitions whose number, modulo `count`, is its own.
    """

    def __init__(self, topics: Topics, ledger: Ledger, name: str, clock: Callable[[], float]) -> None:
        self._topics = topics
        self._ledger = ledger
        self._gaps = GapCheck(topics, ledger)
        self._name = name
        self._number, self._count = map(int, name.split("/")[:2])
        self._clock = clock
        self._reader: Reader | None = None
        self._positions: dict[Partition, int] = {}
        # Where each topic ended at some moment. Once that is reached, the topic is read up to that moment.
        self._goals: dict[Topic, tuple[float, dict[Partition, int]]] = {}
        self._read_until = dict.fromkeys([Topic.LABELS, Topic.SAMPLES, *ledger.settings.raw_topics], 0.0)
        self._stamps: dict[Partition, float] = {}
        self._read_before: dict[Topic, float] = {}
        self._samples_held = True
        """Whether only the labels topic is read as yet."""
        self._reported: dict[Partition, int] = {}
        self._interval = _HEARTBEAT_SECONDS
        self._just_beat = False
        self._reading_bytes = 0
        """Those that have been read since the last heartbeat."""
        self._beat_at = self._reported_at = self._discovered_at = 0.0
        self._awake_at = -math.inf
        """When the last heartbeat was begun, on the monotonic clock."""

    def poll(self, timeout: float, until: Until = None) -> Poll:
        """Return the next records, or a heartbeat if one is due. Raises RetentionGap, LogTruncated or Outage.

        With `until`, each heartbeat after the last record says to finish.
        """
        if self._reader is None:
            self._reader = self._open()
        now = self._clock()
        if self._just_beat:
            # The interval starts once a heartbeat has been handled, or slow heartbeats would leave no time for reading.
            self._beat_at, self._just_beat = now, False
        if now - self._discovered_at >= _DISCOVERY_SECONDS:
            self._discover(self._reader)
        # The heartbeat is made before the poll and passed on alone, so an outage in between cannot lose records.
        is_at_end = until and all(self._reached(ends) for _, ends in self._goals.values())
        if is_at_end:
            # The end of a topic that was deleted and made anew is not the end of the input.
            self._discover(self._reader)
        if is_at_end or now - self._beat_at >= self._interval or self._reading_bytes >= _READING_BYTES_A_HEARTBEAT:
            return Poll(self._name, [], self._heartbeat(self._reader, until))
        return self._poll_records(self._reader, min(timeout, max(self._beat_at + self._interval - now, 0)))

    def _poll_records(self, reader: Reader, timeout: float) -> Poll:
        """Wait up to `timeout` seconds for records, and note how far each partition has been read."""
        try:
            records = self._gaps.poll(reader, timeout)
        except (RetentionGap, LogTruncated):
            self._positions |= reader.positions()
            if set(self._own_partitions()) >= set(self._positions):
                self._gaps.check(self._positions)
                raise
            # The topic was deleted and made anew, which starts new partitions.
            self._discover(reader)
            return Poll(self._name, [])
        for partition, read in by_partition(records).items():
            self._positions[partition], self._stamps[partition] = read[-1].offset + 1, read[-1].timestamp
            if partition.topic == Topic.READINGS:
                self._reading_bytes += sum(map(len, map(attrgetter("value"), read)))
        if records or self._samples_held:
            self._hasten_heartbeat()
        since = {topic: moment or self._read_before.get(topic, 0) for topic, moment in self._read_until.items()}
        return Poll(self._name, records, since=since)

    def _hasten_heartbeat(self) -> None:
        """Bring the next heartbeat forward if all that was known of is read, so that Decide picks with no delay."""
        goals = [self._goals[Topic.LABELS]] if self._samples_held else self._goals.values()
        if all(self._reached(ends) for _, ends in goals):
            self._interval = 0 if self._samples_held else _SHORTEST_SECONDS * self._count**2

    def last_heartbeat(self) -> Heartbeat:
        """Return the heartbeat that ends a run without closing batches. It asks nothing of the broker."""
        until = self._read_until
        return Heartbeat(
            self._clock(),
            dict(self._positions),
            until[Topic.SAMPLES],
            until[Topic.LABELS],
            self._number,
            self._count,
            last=True,
            raw_until=until.get(Topic.READINGS, 0),
            raw_stamp=-math.inf,
        )

    @property
    def partitions(self) -> list[Partition]:
        return list(self._positions)

    def close(self) -> None:
        if self._reader:
            self._reader.close()

    def _open(self) -> Reader:
        reader = self._topics.reader()
        try:
            self._discover(reader)
        except BaseException:
            reader.close()
            raise
        return reader

    def _own_partitions(self) -> list[Partition]:
        return [
            partition
            for partition in self._topics.partitions(*self._read_until)
            if partition.number % self._count == self._number
        ]

    def _discover(self, reader: Reader) -> None:
        """Begin to read any partitions that are new, from the ledger's committed offsets."""
        mine = self._own_partitions()
        if new := [partition for partition in mine if partition not in self._positions]:
            self._ledger.meet(self._topics.starts(new))
            committed = self._ledger.committed_offsets(new)
            self._gaps.check(committed)
            self._read_before = {
                t: self._ledger.read_until([p for p in mine if p.topic == t]) for t in self._read_until
            }
            self._positions = {partition: (self._positions | committed)[partition] for partition in mine}
            self._goals = {}
            self._beat_at = 0
            self._seek(reader)
        self._discovered_at = self._clock()

    def _seek(self, reader: Reader) -> None:
        """Point the reader at its positions. Answers that came while the job was down are read before any sample."""
        reader.seek(
            {
                partition: at
                for partition, at in self._positions.items()
                if partition.topic == Topic.LABELS or not self._samples_held
            }
        )

    def _reached(self, ends: dict[Partition, int]) -> bool:
        return all(self._positions[partition] >= end for partition, end in ends.items())

    def _heartbeat(self, reader: Reader, until: Until) -> Heartbeat:
        """Ask where the topics end, and return a heartbeat that says how far they have been read."""
        now, awake_at = self._clock(), time.monotonic()
        # The reader may be past the last record that it returned: transaction markers take up offsets.
        self._positions |= reader.positions()
        ends = self._topics.ends(list(self._positions))
        self._advance_goals(ends, now)
        if self._samples_held and self._read_until[Topic.LABELS]:
            self._samples_held = False
            self._seek(reader)

        lag = {partition: max(end - self._positions[partition], 0) for partition, end in ends.items()}
        is_idle = bool(until) and not any(lag.values()) and set(self._own_partitions()) <= set(self._positions)
        self._report_lag(reader, lag, now, is_idle=is_idle)
        heartbeat = replace(
            self.last_heartbeat(),
            now=now,
            last=False,
            to_drain=until == "idle",
            finish=is_idle,
            drain=is_idle and until == "idle",
            raw_stamp=self._raw_stamp(lag),
            break_seconds=self._break_seconds(now, awake_at),
        )
        self._awake_at, self._reading_bytes = awake_at, 0
        # In a backlog each worker gets no more heartbeats from many readers than it would from one.
        readers = self._count if heartbeat.behind and any(lag.values()) else 1
        self._beat_at, self._just_beat, self._interval = now, True, min(_HEARTBEAT_SECONDS * readers, _REPORT_SECONDS)
        return heartbeat

    def _advance_goals(self, ends: dict[Partition, int], now: float) -> None:
        """Note the moment up to which each topic is read. One that has reached its goal gets today's `ends` as next."""
        for topic in self._read_until:
            latest = now, {partition: end for partition, end in ends.items() if partition.topic == topic}
            for moment, goal in (self._goals.setdefault(topic, latest), latest):
                if self._reached(goal):
                    self._read_until[topic], self._goals[topic] = moment, latest

    def _report_lag(self, reader: Reader, lag: dict[Partition, int], now: float, *, is_idle: bool) -> None:
        """Tell the ledger and the broker how far the job is: now and then, and when a run has reached its end."""
        if (is_idle and self._reported != self._positions) or now - self._reported_at >= _REPORT_SECONDS:
            self._ledger.note_lag(lag, now)
            reader.show_progress()
            self._reported_at, self._reported = now, dict(self._positions)

    def _raw_stamp(self, lag: dict[Partition, int]) -> float:
        """Return the record timestamp that all the lagging partitions of readings have reached."""
        lagging = (partition for partition, behind in lag.items() if behind and partition.topic == Topic.READINGS)
        return min((self._stamps.get(partition, -math.inf) for partition in lagging), default=math.inf)

    def _break_seconds(self, now: float, awake_at: float) -> float:
        """Return the time since the last heartbeat, or how far readings and frames are behind if that is more."""
        raw_lags = (now - moment for topic, moment in self._read_until.items() if topic in RAW_TOPICS)
        return max([awake_at - self._awake_at, *raw_lags])
