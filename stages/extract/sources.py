"""What Extract holds of one source of readings, and the form in which the ledger stores it."""

import math
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from ...datasets.readings.clocks import First
from ...features.sensor.health import Health
from ...features.sensor.held_readings import FIELDS, HeldReadings, Packed
from ...features.sensor.recording import ANY_READING, Recording, WindowNumbers
from ...schemas.arrays import Doubles
from ...schemas.reading_counts import ReadingCounts
from ..ports import StoredSource

_HEALTH = TypeAdapter(Health)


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
    health: Health = field(default_factory=Health)
    ahead: list[tuple[float, float]] = field(default_factory=list)
    """The timestamp and earliest reading of each record that lagging partitions may not have caught up with."""

    def limit_at(self, stamp: float) -> float:
        """Return the time up to which its readings are all here, once every partition is read to this timestamp."""
        if not self.ahead:
            return math.inf
        self.ahead = [each for each in self.ahead if each[0] > stamp]
        return min((earliest for _, earliest in self.ahead), default=math.inf)

    def to_stored(self) -> StoredSource:
        """Return a line of JSON, followed by the readings of all recordings. Numbers are little-endian doubles."""
        described, contents = [], list[bytes]()
        for key, recording in self.recordings.items():
            waits, held = (
                (recording.wait_from, recording.is_at_limit, recording.order.waits_left),
                _write_held(recording.held, contents),
            )
            described.append(
                [key, recording.first, recording.made.ranges, recording.made_under, recording.head, waits, held]
            )
        ahead = self.ahead and [(max(stamp for stamp, _ in self.ahead), min(time for _, time in self.ahead))]
        health = _HEALTH.dump_python(self.health, exclude={"problems", "news"})
        state = b"".join([to_json([self.edition, self.heard_at, health, ahead, described]), b"\n", *contents])
        return StoredSource(self.name, self.read, self.counts, self.health.problems, state)

    @classmethod
    def from_stored(cls, stored: StoredSource) -> Self:
        """Undo `to_stored`."""
        state = BytesIO(stored.state)
        edition, heard_at, health, ahead, described = from_json(state.readline())
        health = _HEALTH.validate_python(health | {"problems": stored.problems})
        source = cls(stored.name, edition, stored.read, stored.counts, {}, heard_at, health, list(map(tuple, ahead)))
        for key, first, made, made_under, head, waits, held in described:
            recording = Recording(stored.name, first and tuple(first), stored.counts, _read_held(held, state))
            recording.made, recording.made_under = WindowNumbers(list(map(tuple, made))), made_under
            recording.wait_from, recording.is_at_limit, recording.order.waits_left = waits
            recording.head, recording.plan = head, ANY_READING
            source.recordings[key and tuple(key)] = recording
        return source


def _write_held(held: HeldReadings, contents: list[bytes]) -> list[Any]:
    """Add the readings to `contents`, and return their description."""
    kept: int | list[int] | None = None
    if isinstance(held.kept, Packed):
        kept = _write_packed(held.kept, contents)
    elif held.kept is not None:
        kept = _write_matrices([held.kept], contents)
    packed = [_write_packed(each, contents) for each in held.packed]
    parts = [(names, _write_matrices(matrices, contents)) for names, matrices in held.parts.items()]
    return [held.channels, kept, packed, parts]


def _write_matrices(matrices: list[Doubles], contents: list[bytes]) -> int:
    contents += [rows.astype("<f8", copy=False).tobytes() for rows in matrices]
    return sum(map(len, matrices))


def _write_packed(packed: Packed, contents: list[bytes]) -> list[int]:
    contents.append(packed.content)
    return [packed.rows, packed.cells, packed.nbytes]


def _read_held(described: list[Any], contents: BytesIO) -> HeldReadings:
    """Undo `_write_held`."""
    channels, kept, packed, parts = described
    if isinstance(kept, int):
        kept = _read_matrix(kept, channels, contents)
    elif kept is not None:
        kept = _read_packed(kept, contents)
    packed = [_read_packed(each, contents) for each in packed]
    parts = {tuple(names): [_read_matrix(rows, names, contents)] if rows else [] for names, rows in parts}
    return HeldReadings(tuple(channels), kept, packed, parts)


def _read_matrix(rows: int, names: list[str], contents: BytesIO) -> Doubles:
    width = FIELDS + len(names)
    return np.frombuffer(contents.read(8 * rows * width), "<f8").reshape(rows, width)


def _read_packed(described: list[int], contents: BytesIO) -> Packed:
    rows, cells, length = described
    return Packed(rows, cells, contents.read(length))


def has_read_more(one: dict[str, int], other: dict[str, int]) -> bool:
    """Return whether the first offsets are further in any partition."""
    return any(offset > other.get(partition, 0) for partition, offset in one.items())
