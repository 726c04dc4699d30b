"""What flows through the pipeline: records in, pieces, batches, answers and heartbeats between, messages out."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from . import limits
from .arrays import Doubles, Indices, Mask, no_indices
from .errors import BadRecord
from .partition import Partition, Shard
from .records import DeadLetter, LabelRequest, Topic, VersionNote
from .samples import Samples, concat, keep

_BEHIND_SECONDS = 2


class Unreadable(bytes):
    """The value of a record that was found to be bad while it was read. Decoding it raises `error`."""

    error: BadRecord

    def __new__(cls, value: bytes, error: BadRecord) -> Self:
        unreadable = super().__new__(cls, value)
        unreadable.error = error
        return unreadable

    def __reduce__(self) -> tuple[type[Self], tuple[bytes, BadRecord]]:
        return type(self), (bytes(self), self.error)


ERASED = b"(erased)"
"""What is left of a local record that held nothing else."""


class ParsedReadings(NamedTuple):
    """What one message says of one source, once it is checked.

    One reading has a number in `times` and a list in `values`. A burst has arrays, as in `RawReadings`.
    """

    stream: str
    source: str
    channels: tuple[str, ...]
    first: tuple[float, ...] | None
    times: Any
    values: Any


class GatewayMessage(NamedTuple):
    """The readings in a gateway's own message, and by stream the names of the fields that were passed over."""

    readings: list[ParsedReadings]
    text_fields: dict[str, set[str]]


class Record(NamedTuple):
    """A message as it was read. `timestamp` is in seconds.

    `key` and `headers` are read only where the settings name them, and go once the record is translated. A gateway's
    readings are translated into `decoded`, and `value` then stays as the gateway wrote it.
    """

    partition: Partition
    offset: int
    timestamp: float
    value: bytes
    key: bytes | None = None
    headers: dict[bytes, bytes] | None = None
    decoded: GatewayMessage | None = None


def by_partition(records: Iterable[Record]) -> dict[Partition, list[Record]]:
    """Group records by partition, each in their order. It is quick for long runs of one partition, as polls have."""
    groups: dict[Partition, list[Record]] = {}
    for partition, run in groupby(records, attrgetter("partition")):
        groups.setdefault(partition, []).extend(run)
    return groups


class Message(NamedTuple):
    """A message to send."""

    topic: Topic
    key: bytes | None
    value: bytes


@dataclass(frozen=True)
class Piece:
    """Sound samples of one stream and batch, from one partition, with the dead letters for the rest.

    `offsets` and `rows` give each sample's message and its place in that message. `timestamp` is when the job read
    them, and `arrived` when they reached their topic.
    """

    stream: str
    samples: Samples
    batch: str | None = None
    part: int | None = None
    parts: int | None = None
    partition: Partition = field(default=Partition(Topic.SAMPLES, 0))
    timestamp: float = 0
    offsets: Indices = field(default_factory=no_indices)
    rows: Indices = field(default_factory=no_indices)
    rejects: tuple[DeadLetter, ...] = ()
    shard: Shard | None = None
    arrived: float = 0
    bytes_a_row: float | None = None
    """The mean size of a sample.

    It is set for small messages, which are measured together since Arrow is slow at it.
    """

    @cached_property
    def nbytes(self) -> int:
        """The size of the samples in memory."""
        return int(self.samples.nbytes if self.bytes_a_row is None else self.bytes_a_row * len(self.samples))

    def message_offsets(self) -> Indices:
        """Return the distinct offsets of the messages that gave its samples and dead letters, in order."""
        if not self.rejects and len(self.offsets) and self.offsets[0] == self.offsets[-1]:
            return self.offsets[:1]
        return np.union1d(self.offsets, np.array([letter["offset"] for letter in self.rejects], np.int64))

    def keeping(self, wanted: Mask) -> Self:
        """Return the piece with only the `wanted` samples, and with all its dead letters."""
        return replace(self, samples=keep(self.samples, wanted), offsets=self.offsets[wanted], rows=self.rows[wanted])

    def only(self, offsets: Indices) -> Self:
        """Return the share of this piece that came from the messages at `offsets`."""
        listed = set(offsets.tolist()) if self.rejects else set()
        rejects = tuple(letter for letter in self.rejects if letter["offset"] in listed)
        return replace(self.keeping(np.isin(self.offsets, offsets)), rejects=rejects)


@dataclass(frozen=True)
class Batch:
    """Pieces that are scored and picked from together."""

    stream: str
    name: str
    pieces: tuple[Piece, ...]

    @property
    def samples(self) -> Samples:
        return concat([piece.samples for piece in self.pieces])

    @property
    def shard(self) -> Shard:
        return self.pieces[0].shard or Shard(self.stream)

    @property
    def has_labels(self) -> bool:
        return any(piece.samples["label"].null_count < len(piece.samples) for piece in self.pieces)


class NamedPeriod(NamedTuple):
    """A period in seconds, whose `label` is still the text that was given."""

    start: float
    end: float
    label: str


class Reply(NamedTuple):
    """A decoded answer, for the sample with this `key`. A skip has no `label` and no `periods`.

    `at` is when it was given, in seconds since 1970. `tie_break` says that it answers the request for an extra vote.
    """

    key: int
    label: str | None
    annotator: str = ""
    at: float = 0
    record: Record | None = None
    withdrawn: bool = False
    future_at: float | None = None
    """The time that the answer claimed, if that had not yet come."""
    arrived: float = 0
    class_version: int | None = None
    tie_break: bool = False
    periods: tuple[NamedPeriod, ...] = ()


@dataclass(frozen=True)
class Replies:
    """One stream's replies, on their way to Decide."""

    stream: str
    replies: tuple[Reply, ...]


@dataclass(frozen=True)
class Heartbeat:
    """Tells the stages the time and how far the input has been read, and so wakes them.

    It comes from one of the source's `readers`. Every record below `positions` has been sent ahead of it.
    `samples_until` and `labels_until` are the times up to which each topic has been read, and `shards` those that the
    receiving worker owns.

    With `finish` the input is used up and all due work is done at once. `drain` also closes open batches and fits every
    label. `to_drain` says that the run will end so, and `last` ends it.
    """

    now: float
    positions: dict[Partition, int]
    samples_until: float
    labels_until: float
    reader: int = 0
    readers: int = 1
    shards: tuple[Shard, ...] = ()
    to_drain: bool = False
    finish: bool = False
    drain: bool = False
    last: bool = False
    raw_until: float = math.inf
    """The time up to which the readings have been read."""
    raw_stamp: float = math.inf
    """The record timestamp that all their partitions have reached, of those that are not read to their end."""
    break_seconds: float = 0
    """How long the reader has just been stalled or cut off, or how far it is behind with readings and frames."""

    @property
    def behind(self) -> bool:
        """Whether samples are waiting to be read."""
        return not (self.finish or self.last) and self.now - self.samples_until > _BEHIND_SECONDS

    @property
    def sample_positions(self) -> dict[Partition, int]:
        return {partition: offset for partition, offset in self.positions.items() if partition.topic == Topic.SAMPLES}

    @property
    def label_positions(self) -> dict[Partition, int]:
        return {partition: offset for partition, offset in self.positions.items() if partition.topic == Topic.LABELS}

    @property
    def streams(self) -> list[str]:
        """The streams that the receiving worker decides and trains for, which are those whose first shard it owns."""
        return [shard.stream for shard in self.shards if shard.number == 0]


class RawReadings(NamedTuple):
    """Readings of one source, from one partition.

    `values` is (readings, channels), and `offsets` and `times` have one entry a reading. `stamp` is the last record's
    timestamp. `first` names a recording whose times are no dates: it is the time and values of its first reading.
    """

    stream: str
    source: str
    channels: tuple[str, ...]
    first: tuple[float, ...] | None
    partition: Partition
    stamp: float
    offsets: Indices
    times: Doubles
    values: Doubles

    def keeping(self, rows: Mask | Indices) -> "RawReadings":
        """Return only these readings."""
        return self._replace(offsets=self.offsets[rows], times=self.times[rows], values=self.values[rows])


class RawFrame(NamedTuple):
    """A decoded record of the frames topic. Each of `boxes` has the fields of a FrameBox, in their order."""

    stream: str
    source: str
    partition: Partition
    offset: int
    time: float | None
    image: bytes | None
    uri: str | None
    boxes: list[tuple[Any, ...]]
    label: str | None


@dataclass
class Raw:
    """What one poll of the readings and frames topics has for Extract.

    `text_fields` has, by stream, some names of the fields that were passed over because they hold no number.
    """

    readings: list[RawReadings] = field(default_factory=list)
    frames: list[RawFrame] = field(default_factory=list)
    letters: list[tuple[Partition, DeadLetter]] = field(default_factory=list)
    text_fields: dict[str, set[str]] = field(default_factory=dict)


@dataclass
class Outputs:
    """What one commit has to send."""

    predictions: list[pa.RecordBatch] = field(default_factory=list)
    events: list[pa.RecordBatch] = field(default_factory=list)
    requests: list[LabelRequest] = field(default_factory=list)
    versions: list[VersionNote] = field(default_factory=list)
    letters: list[DeadLetter] = field(default_factory=list)


def dead_letter(
    reason: str,
    detail: str,
    partition: Partition,
    offset: int,
    payload: bytes | None,
    *,
    stream: str | None = None,
    sample_id: str | None = None,
    row: int | None = None,
) -> DeadLetter:
    """Return the dead letter for the record at `offset`, or for one `row` of it.

    `reason` is a short code and `detail` a sentence. `payload` is kept if it is short text, so that it can be published
    again as it is.
    """
    letter = DeadLetter(
        reason=reason,
        detail=detail.replace("\0", "\\0")[:1_000],
        topic=partition.topic.value,
        partition=partition.number,
        offset=offset,
        stream=stream,
        id=sample_id and sample_id[: limits.ID_BYTES],
        row=row,
    )
    if payload is not None and not isinstance(payload, Unreadable) and len(payload) <= limits.DEAD_PAYLOAD_BYTES:
        text = payload.decode(errors="replace")
        if text.encode() == payload:
            letter["payload"] = text
    return letter
