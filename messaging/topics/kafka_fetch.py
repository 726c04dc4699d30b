"""Unpacks what a Kafka fetch returned, in bounded memory.

kafka-python and librdkafka both decompress a record batch whole, and a megabyte of zstd can hold gigabytes.
The layout is that of https://kafka.apache.org/documentation/#recordbatch.
"""

import io
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
from kafka import TopicPartition, errors
from kafka.codec import snappy_decode
from kafka.record.util import decode_varint

from ...schemas import limits
from ...schemas.elements import Record, Unreadable
from ...schemas.errors import too_large_message
from ...schemas.partition import Partition
from .interface import POLL_BYTES, RECORD_OVERHEAD_BYTES

_STREAMED_CODECS = {1: "gzip", 3: "lz4", 4: "zstd"}
_SNAPPY = 2
_BLOCK_BYTES = 2**18
_PREFIX_BYTES = 32
"""Enough for a record's length, attributes, timestamp and offset."""
_RECORD_BYTES = limits.MESSAGE_BYTES + 2**20
"""With room for a key and headers."""
_HEADER_OVERHEAD_BYTES = 100
_SCHEMA_HEADER = b"__value_schema_id"
"""Since Confluent Platform 8, it may hold the bytes that name a schema, which otherwise start the value."""


class Fetched:
    """One partition's share of a fetch. It takes the place of kafka-python's `Fetcher.PartitionRecords`.

    Tombstones, transaction markers and aborted records move the position and are not returned. Records have their key
    and headers only `with_metadata`.
    """

    def __init__(
        self,
        partition: Partition,
        address: TopicPartition,
        position: Any,
        batches: Iterator[Any],
        aborted: list[Any],
        on_drain: Callable[["Fetched"], None],
        *,
        with_metadata: bool,
    ) -> None:
        self._with_metadata = with_metadata
        self.topic_partition = address
        self.next_fetch_offset: int = position.offset
        self.leader_epoch: int = position.leader_epoch
        self.bytes_read = 0
        self._partition = partition
        self._on_drain = on_drain
        self._records: Iterator[Record] | None = self._unpack(batches, aborted)

    def __bool__(self) -> bool:
        return self._records is not None

    def take(self, _: int) -> list[list[Record]]:
        """Return one poll's records as a single item, since kafka-python bounds a poll by items and not by bytes."""
        records, size = [], 0
        try:
            for record in self._records or ():
                records.append(record)
                size += len(record.value) + RECORD_OVERHEAD_BYTES
                if self._with_metadata:
                    size += _metadata_bytes(record)
                if size > POLL_BYTES:
                    self.next_fetch_offset = record.offset + 1
                    return [records]
        except BaseException:
            # The consumer's position has not moved, so these records are fetched again.
            self._records = None
            raise
        self.drain()
        return [records] if records else []

    def drain(self) -> None:
        self._records = None
        self._on_drain(self)

    def _unpack(self, batches: Iterator[Any], aborted: list[Any]) -> Iterator[Record]:
        """Yield the committed records of the batches, and move the position past each batch."""
        upcoming = sorted(aborted, key=lambda transaction: -transaction.first_offset)
        aborting = set()
        for batch in batches:
            if not batch.validate_crc():
                raise errors.CorruptRecordError(f"{self.topic_partition} fails its checksum at {batch.base_offset}")
            self.bytes_read += 1
            if batch.magic < 2:
                yield from self._from_old_batch(batch)
                continue
            self.leader_epoch = batch.leader_epoch
            while upcoming and upcoming[-1].first_offset <= batch.last_offset:
                aborting.add(upcoming.pop().producer_id)
            if batch.is_control_batch:
                # Compaction leaves control batches with no marker in them.
                if any(marker.abort for marker in batch):
                    aborting.discard(batch.producer_id)
            elif not (batch.is_transactional and batch.producer_id in aborting):
                yield from self._from_batch(batch)
            self.next_fetch_offset = max(self.next_fetch_offset, batch.next_offset)

    def _from_old_batch(self, batch: Any) -> Iterator[Record]:
        """Yield the records of a batch that was written before Kafka 0.11."""
        for record in batch:
            if record.offset >= self.next_fetch_offset:
                self.next_fetch_offset = record.offset + 1
                if record.value is not None:
                    key = record.key if self._with_metadata else None
                    yield Record(self._partition, record.offset, (record.timestamp or 0) / 1_000, record.value, key)

    def _from_batch(self, batch: Any) -> Iterator[Record]:
        """Yield a batch's records, decompressing a block at a time.

        This loop runs for every record, so it is not split into calls. `data` is the block, `at` the place in it, and
        `end` where the record ends.
        """
        partition, wanted, base = self._partition, self.next_fetch_offset, batch.base_offset
        first_time, broker_time = batch.first_timestamp, batch.timestamp_type and batch.max_timestamp
        read = _open(batch) if batch.records_count else io.BytesIO().read
        data, end = b"", 0
        for _ in range(batch.records_count):
            if len(data) - end < _PREFIX_BYTES:
                data, end = data[end:] + read(_BLOCK_BYTES), 0
            size, at = decode_varint(data, end)
            end = at + size
            time_delta, at = decode_varint(data, at + 1)
            offset_delta, at = decode_varint(data, at)
            value: bytes | None
            key = headers = None
            if size > _RECORD_BYTES:
                # Read past it without holding it.
                for left in range(end - len(data), 0, -_BLOCK_BYTES):
                    read(min(left, _BLOCK_BYTES))
                data, end, value = b"", 0, Unreadable(b"", too_large_message())
            else:
                if end > len(data):
                    data += read(end - len(data))
                key_size, at = decode_varint(data, at)
                if self._with_metadata and key_size >= 0:
                    key = data[at : at + key_size]
                value_size, at = decode_varint(data, at + key_size if key_size > 0 else at)
                value = data[at : at + value_size] if value_size >= 0 else None
                # The count of headers follows the value, and is mostly 0.
                if value is not None and data[at + value_size]:
                    packed = data[at + value_size : end]
                    if self._with_metadata or _SCHEMA_HEADER in packed:
                        headers = _headers(packed)
                        value = headers.get(_SCHEMA_HEADER, b"") + value
                if size > _BLOCK_BYTES:
                    data, end = data[end:], 0
            if value is not None and base + offset_delta >= wanted:
                timestamp = (broker_time or first_time + time_delta) / 1_000
                yield Record(
                    partition, base + offset_delta, timestamp, value, key, headers if self._with_metadata else None
                )


def _headers(packed: bytes) -> dict[bytes, bytes]:
    """Return a record's headers by name. Of a repeated name the last one stands, and one that is null is left out."""
    headers = {}
    count, at = decode_varint(packed, 0)
    for _ in range(count):
        name_size, name_at = decode_varint(packed, at)
        size, at = decode_varint(packed, name_at + name_size)
        if size >= 0:
            headers[packed[name_at : name_at + name_size]] = packed[at : at + size]
            at += size
    return headers


def _metadata_bytes(record: Record) -> int:
    headers = (record.headers or {}).items()
    return len(record.key or b"") + sum(len(name) + len(value) + _HEADER_OVERHEAD_BYTES for name, value in headers)


def _open(batch: Any) -> Callable[[int], bytes]:
    """Return the function that reads a batch's records, decompressed."""
    body = memoryview(batch._buffer)[batch.HEADER_STRUCT.size :]
    codec = batch.compression_type
    if codec in _STREAMED_CODECS:
        read: Callable[[int], bytes] = pa.CompressedInputStream(pa.BufferReader(body), _STREAMED_CODECS[codec]).read
        return read
    if codec not in (0, _SNAPPY):
        raise errors.UnsupportedCodecError(f"compression type {codec}")
    # Snappy cannot shrink anything more than 22 times.
    return io.BytesIO(snappy_decode(bytes(body)) if codec else body).read
