"""Reads the input topics from the ledger's committed offsets, and keeps time with heartbeats."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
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

Until = Literal["caught_up", "idle"] | None


@dataclass(frozen=True)
class Poll:
    """Some records, or a heartbeat. By topic, the records came `since` a time."""

    reader: str
    records: list[Record]
    heartbeat: Heartbeat | None = None
    since: Mapping[Topic, float] = field(default_factory=dict)


class Source:
    """The reader named `number/count/anything`. It owns the partitions whose number, modulo `count`, is its own."""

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
        self._reported: dict[Partition, int] = {}
        self._interval = _HEARTBEAT_SECONDS
        self._just_beat = False
        self._beat_at = self._reported_at = self._discovered_at = 0.0
        self._awake_at = -math.inf
        """When the last heartbeat was begun, on the monotonic clock."""

    def poll(self, timeout: float, until: Until = None) -> Poll:
        """With `until`, each heartbeat after the last record says to finish. Raises RetentionGap, or Outage."""
        if self._reader is None:
            self._reader = self._open()
        now = self._clock()
        if self._just_beat:
            # The interval starts once a heartbeat has been handled, or slow heartbeats would leave no time for reading.
            self._beat_at, self._just_beat = now, False
        if now - self._discovered_at >= _DISCOVERY_SECONDS:
            self._discover(self._reader)
        # The heartbeat is made before the poll and passed on alone, so an outage in between cannot lose records.
        reached = until and all(self._reached(ends) for _, ends in self._goals.values())
        if reached:
            # The end of a topic that was deleted and made anew is not the end of the input.
            self._discover(self._reader)
        if reached or now - self._beat_at >= self._interval:
            return Poll(self._name, [], self._heartbeat(self._reader, until))
        try:
            records = self._gaps.poll(self._reader, min(timeout, max(self._beat_at + self._interval - now, 0)))
        except (RetentionGap, LogTruncated):
            self._positions |= self._reader.positions()
            if set(self._own_partitions()) >= set(self._positions):
                self._gaps.check(self._positions)
                raise
            # The topic was deleted and made anew, which starts new partitions.
            self._discover(self._reader)
            return Poll(self._name, [])
        for partition, own in by_partition(records).items():
            self._positions[partition], self._stamps[partition] = own[-1].offset + 1, own[-1].timestamp
        # Once all that was known of is read, a heartbeat at once lets Decide pick with no delay.
        goals = [self._goals[Topic.LABELS]] if self._samples_held else self._goals.values()
        if (records or self._samples_held) and all(self._reached(ends) for _, ends in goals):
            self._interval = 0 if self._samples_held else _SHORTEST_SECONDS * self._count**2
        since = {topic: until or self._read_before.get(topic, 0) for topic, until in self._read_until.items()}
        return Poll(self._name, records, since=since)

    def last_heartbeat(self) -> Heartbeat:
        """Ends a run without closing batches. It asks nothing of the broker."""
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
            each for each in self._topics.partitions(*self._read_until) if each.number % self._count == self._number
        ]

    def _discover(self, reader: Reader) -> None:
        own = self._own_partitions()
        if new := [each for each in own if each not in self._positions]:
            self._ledger.meet(self._topics.starts(new))
            committed = self._ledger.committed_offsets(new)
            self._gaps.check(committed)
            self._read_before = {t: self._ledger.read_until([p for p in own if p.topic == t]) for t in self._read_until}
            self._positions = {each: (self._positions | committed)[each] for each in own}
            self._goals = {}
            self._beat_at = 0
            self._seek(reader)
        self._discovered_at = self._clock()

    def _seek(self, reader: Reader) -> None:
        """Answers that came while the job was down are all read before any sample."""
        reader.seek(
            {each: at for each, at in self._positions.items() if each.topic == Topic.LABELS or not self._samples_held}
        )

    def _reached(self, ends: dict[Partition, int]) -> bool:
        return all(self._positions[each] >= end for each, end in ends.items())

    def _heartbeat(self, reader: Reader, until: Until) -> Heartbeat:
        now, awake_at = self._clock(), time.monotonic()
        # The reader may be past the last record that it returned: transaction markers take up offsets.
        self._positions |= reader.positions()
        ends = self._topics.ends(list(self._positions))
        for topic in self._read_until:
            latest = now, {each: end for each, end in ends.items() if each.topic == topic}
            for moment, goal in (self._goals.setdefault(topic, latest), latest):
                if self._reached(goal):
                    self._read_until[topic], self._goals[topic] = moment, latest
        if self._samples_held and self._read_until[Topic.LABELS]:
            self._samples_held = False
            self._seek(reader)
        lag = {each: max(end - self._positions[each], 0) for each, end in ends.items()}
        idle = bool(until) and not any(lag.values()) and set(self._own_partitions()) <= set(self._positions)
        if (idle and self._reported != self._positions) or now - self._reported_at >= _REPORT_SECONDS:
            self._ledger.note_lag(lag, now)
            reader.show_progress()
            self._reported_at, self._reported = now, dict(self._positions)
        ending = {"to_drain": until == "idle", "finish": idle, "drain": idle and until == "idle"}
        lagging = (each for each, behind in lag.items() if behind and each.topic == Topic.READINGS)
        stamp = min((self._stamps.get(each, -math.inf) for each in lagging), default=math.inf)
        heartbeat = replace(self.last_heartbeat(), now=now, last=False, raw_stamp=stamp, **ending)  # type: ignore[arg-type]
        raw_lags = (now - moment for topic, moment in self._read_until.items() if topic in RAW_TOPICS)
        heartbeat = replace(heartbeat, break_seconds=max([awake_at - self._awake_at, *raw_lags]))
        self._awake_at = awake_at
        # In a backlog each worker gets no more heartbeats from many readers than it would from one.
        readers = self._count if heartbeat.behind and any(lag.values()) else 1
        self._beat_at, self._just_beat, self._interval = now, True, min(_HEARTBEAT_SECONDS * readers, _REPORT_SECONDS)
        return heartbeat
