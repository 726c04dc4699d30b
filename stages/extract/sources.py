"""What Extract holds of one source of readings, and the form in which the ledger stores it."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from pydantic_core import from_json, to_json

from ...features.sensor.grid import First
from ...features.sensor.recording import ANY_READING, FIELDS, Recording, WindowNumbers
from ...schemas.reading_counts import ReadingCounts
from ..ports import StoredSource


@dataclass(eq=False, slots=True)
class Source:
    """A source's recordings and counts, which take in exactly its records below the offsets `read`."""

    name: str
    edition: int
    """The last edit that was made before its first record."""
    read: dict[str, int] = field(default_factory=dict)
    counts: ReadingCounts = field(default_factory=ReadingCounts)
    recordings: dict[First, Recording] = field(default_factory=dict)
    """By the `first` that their messages give, which may have more values than their own. The last heard is last."""
    heard_at: float = 0
    ahead: list[tuple[float, float]] = field(default_factory=list)
    """The timestamp and earliest reading of each record that lagging partitions may not have caught up with."""

    def limit_at(self, stamp: float) -> float:
        """Return the time up to which its readings are all here, once every partition is read to this timestamp."""
        if not self.ahead:
            return math.inf
        self.ahead = [each for each in self.ahead if each[0] > stamp]
        return min((earliest for _, earliest in self.ahead), default=math.inf)

    def to_stored(self) -> StoredSource:
        """Return a line of JSON, followed by the rows of all recordings as little-endian doubles."""
        described, matrices = [], []
        for key, each in self.recordings.items():
            parts = [(names, sum(map(len, own))) for names, own in each.parts.items()]
            waits = each.wait_from, each.is_at_limit
            described.append([key, each.first, each.made.ranges, each.made_under, each.head, waits, parts])
            matrices += [
                rows.astype("<f8", copy=False).data for own in each.parts.values() for rows in own if len(rows)
            ]
        ahead = self.ahead and [(max(stamp for stamp, _ in self.ahead), min(time for _, time in self.ahead))]
        state = b"".join([to_json([self.edition, self.heard_at, ahead, described]), b"\n", *matrices])
        return StoredSource(self.name, self.read, self.counts, state)

    @classmethod
    def from_stored(cls, stored: StoredSource) -> Self:
        line, _, body = stored.state.partition(b"\n")
        edition, heard_at, ahead, described = from_json(line)
        source = cls(stored.name, edition, stored.read, stored.counts, {}, heard_at, list(map(tuple, ahead)))
        numbers = np.frombuffer(body, "<f8")
        for key, first, made, made_under, head, waits, parts in described:
            recording = Recording(stored.name, first and tuple(first), stored.counts, made_under=made_under)
            recording.made, recording.head = WindowNumbers(list(map(tuple, made))), head
            recording.wait_from, recording.is_at_limit = waits
            recording.plan = ANY_READING
            for names, count in parts:
                rows, numbers = np.split(numbers, [count * (FIELDS + len(names))])
                recording.parts[tuple(names)] = [rows.reshape(count, FIELDS + len(names))]
                recording.rows += count
            source.recordings[key and tuple(key)] = recording
        return source


def has_read_more(one: dict[str, int], other: dict[str, int]) -> bool:
    """Return whether the first offsets are further in any partition."""
    return any(offset > other.get(partition, 0) for partition, offset in one.items())
