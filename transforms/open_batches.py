"""Incomplete batches: which pieces belong together, and when a batch closes."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol

from ..schemas import limits
from ..schemas.elements import Batch, Heartbeat, Piece, Raw, Replies
from ..schemas.partition import Partition, Shard
from ..schemas.samples import Samples, link_count
from ..schemas.settings import StreamSettings
from .deliveries import Delivery, DeliveryCheck

_MOST_OPEN = 256
_MOST_BYTES = 128 * 2**20


class Bag(Protocol):
    """Pieces with the key of their batch. This is the part of Beam's bag state that is used here."""

    def read(self) -> Iterable[tuple[str, Piece]]: ...

    def add(self, value: tuple[str, Piece]) -> None: ...

    def clear(self) -> None: ...


@dataclass
class OpenBatch:
    """Sums up the pieces that wait in one batch. Beam's state stores it as JSON."""

    name: str
    opened_at: float
    parts_seen: str = "0"
    """A bit for each part, in hexadecimal."""
    rows: int = 0
    bytes: int = 0
    links: int = 0
    oldest: dict[str, int] = field(default_factory=dict)
    """The first offset held from each partition."""
    is_of_recordings: bool = True
    """Whether nobody named it, and its samples are related only by their sources and times."""


@dataclass
class OpenBatches:
    """Holds one stream's or shard's open batches. Pieces wait in `bag`, and `index` sums them up.

    A batch closes when all its parts have come, when it has no parts and `batch_size` samples, or at a size limit.
    Pieces that come later form a follow-up batch.
    """

    stream: str
    batch_size: int
    bag: Bag
    index: dict[str, OpenBatch] = field(default_factory=dict)

    def add(self, piece: Piece) -> Iterator[Batch]:
        """Add a piece, and yield the batches that close because of it."""
        key = json.dumps([piece.batch, piece.parts])
        for share in self._cut_to_size(piece, lambda: self.index[key].rows if key in self.index else 0):
            links = link_count(share.samples)
            entry = self.index.get(key)
            if entry and (
                entry.rows + len(share.samples) > limits.BATCH_ROWS or entry.links + links > limits.BATCH_LINKS
            ):
                yield from self.close([key], keep_parts=True)
            entry = self._note(key, share, links)
            self.bag.add((key, share))
            whole = int(entry.parts_seen, 16).bit_count() == piece.parts
            if whole or (not piece.parts and entry.rows >= self.batch_size):
                yield from self.close([key])

        yield from self._close_over_limits()

    def _close_over_limits(self) -> Iterator[Batch]:
        """Close the oldest batch if too many are open, and the largest if they take too much memory."""
        if len(self.index) > _MOST_OPEN:
            yield from self.close([next(iter(self.index))])
        if sum(entry.bytes for entry in self.index.values()) > _MOST_BYTES:
            yield from self.close([max(self.index, key=lambda name: self.index[name].bytes)], keep_parts=True)

    def close(self, keys: list[str], *, keep_parts: bool = False) -> Iterator[Batch]:
        """Yield the batches that have these keys.

        With `keep_parts`, the follow-up batch knows which parts have come, and need not wait for them.
        """
        if not keys:
            return
        waiting = list(self.bag.read())
        self.bag.clear()
        for key, piece in waiting:
            if key not in keys:
                self.bag.add((key, piece))
        for key in keys:
            entry = self.index.pop(key)
            if keep_parts and entry.parts_seen != "0":
                self.index[key] = replace(entry, rows=0, bytes=0, links=0, oldest={})
            if pieces := sorted((piece for its, piece in waiting if its == key), key=lambda piece: piece.part or 0):
                yield Batch(self.stream, entry.name, tuple(pieces))

    def _cut_to_size(self, piece: Piece, rows_held: Callable[[], int]) -> Iterator[Piece]:
        """Cut a run of small messages where a batch fills. A message is never cut, as it is committed whole."""
        while not piece.parts and len(piece.offsets) > (room := max(self.batch_size - rows_held(), 1)):
            offsets = piece.message_offsets()
            fits = offsets <= piece.offsets[room - 1]
            if fits.all():
                break
            yield piece.only(offsets[fits])
            piece = piece.only(offsets[~fits])
        yield piece

    def _note(self, key: str, piece: Piece, links: int) -> OpenBatch:
        """Add a piece to its batch's sums, and return those."""
        offsets = piece.message_offsets()
        if key not in self.index:
            name = piece.batch or f"{piece.partition.number}-{offsets[0] if len(offsets) else 0}"
            self.index[key] = OpenBatch(name, piece.timestamp)
        entry = self.index[key]
        entry.rows += len(piece.samples) + len(piece.rejects)
        entry.bytes += piece.nbytes + sum(len(letter.get("payload", "")) for letter in piece.rejects)
        entry.links += links
        entry.is_of_recordings &= piece.batch is None and not links and _are_placed(piece.samples)
        if piece.part is not None:
            entry.parts_seen = f"{int(entry.parts_seen, 16) | 1 << piece.part:x}"
        if len(offsets):
            first = int(offsets[0])
            entry.oldest[str(piece.partition)] = min(first, entry.oldest.get(str(piece.partition), first))
        return entry


def _are_placed(samples: Samples) -> bool:
    """Return whether every sample has a source and a time, and none has a parent."""
    has_places = not (samples["source"].null_count or samples["time"].null_count)
    return has_places and samples["parent"].null_count == len(samples)


class _ListBag(list[tuple[str, Piece]]):
    def read(self) -> Iterable[tuple[str, Piece]]:
        return self

    def add(self, value: tuple[str, Piece]) -> None:
        self.append(value)


class SlotWindows:
    """The open batches of one worker's shards, held in its memory: after any failure they are read again."""

    def __init__(self, settings_of: Callable[[str], StreamSettings]) -> None:
        self._settings_of = settings_of
        self._open: dict[Shard, OpenBatches] = {}
        self.deliveries = DeliveryCheck()
        self._heartbeats: dict[int, Heartbeat] = {}

    def take(self, delivery: Delivery) -> Iterator[Batch | Replies | Raw | Heartbeat]:
        """Yield what a delivery gives the stages: the batches that it closes, and any event but a piece."""
        if not self.deliveries.admit(delivery):
            return
        event = delivery.event
        if isinstance(event, Piece):
            shard = event.shard or Shard(event.stream)
            if shard not in self._open:
                self._open[shard] = OpenBatches(shard.stream, self._settings_of(shard.stream).batch_size, _ListBag())
            yield from self._open[shard].add(event)
        elif isinstance(event, Heartbeat):
            yield from self._on_heartbeat(event)
        else:
            yield event

    def _on_heartbeat(self, heartbeat: Heartbeat) -> Iterator[Batch | Heartbeat]:
        """Close what is due, then pass the heartbeat on with its positions lowered to the oldest record still held."""
        self._heartbeats[heartbeat.reader] = heartbeat
        slowest = self._as_slowest_reader(heartbeat)
        for shard, batches in self._open.items():
            yield from batches.close(self._due(shard, heartbeat, slowest.samples_until))
        self._open = {shard: batches for shard, batches in self._open.items() if batches.index}
        yield replace(slowest, positions=self._below_open_batches(heartbeat.positions))

    def _as_slowest_reader(self, heartbeat: Heartbeat) -> Heartbeat:
        """Return the heartbeat with the times that all readers have reached, as a record may wait in any partition."""
        if any(number not in self._heartbeats for number in range(heartbeat.readers)):
            return replace(heartbeat, samples_until=0, labels_until=0, raw_until=0, raw_stamp=-math.inf)
        latest = [self._heartbeats[number] for number in range(heartbeat.readers)]
        return replace(
            heartbeat,
            samples_until=min(beat.samples_until for beat in latest),
            labels_until=min(beat.labels_until for beat in latest),
            raw_until=min(beat.raw_until for beat in latest),
            raw_stamp=min(beat.raw_stamp for beat in latest),
        )

    def _due(self, shard: Shard, heartbeat: Heartbeat, samples_until: float) -> list[str]:
        """Return the keys of the shard's batches that close now."""
        settings = self._settings_of(shard.stream)
        # An event must not wait for a batch to fill. A recording's earlier rows give context all the same.
        is_prompt = settings.events and not (settings.neighbours or heartbeat.to_drain or heartbeat.behind)
        return [
            key
            for key, entry in self._open[shard].index.items()
            if heartbeat.drain
            or entry.opened_at <= samples_until - settings.batch_timeout
            or (is_prompt and entry.is_of_recordings)
        ]

    def _below_open_batches(self, positions: dict[Partition, int]) -> dict[Partition, int]:
        first_offsets = [entry.oldest for batches in self._open.values() for entry in batches.index.values()]
        return {
            partition: min([position, *(oldest.get(str(partition), position) for oldest in first_offsets)])
            for partition, position in positions.items()
        }
