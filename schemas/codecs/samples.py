"""The samples topic: messages to pieces, and samples to messages."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import starmap
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import ValidationError
from pydantic_core import from_json, to_json

from .. import limits
from ..elements import Piece, Record, Unreadable, dead_letter
from ..errors import BadRecord, describe, too_large_message
from ..partition import NO_STREAM, Partition
from ..records import DeadLetter, Envelope
from ..sample_checks import check, sound_rows
from ..samples import SCHEMA, Fault, Samples, concat, link_count, widths
from . import arrow_ipc
from .columns import from_arrow, from_rows, packed

_ENVELOPE_FIELDS = tuple(Envelope.model_fields)
_BATCH_FIELDS = frozenset({*_ENVELOPE_FIELDS, "samples"} - {"stream"})
_LOOSE_BYTES = 4 * 2**20
"""JSON held as Python objects before it becomes columns. Each piece has a fixed cost."""
_BYTES_A_ROW = 64
"""Of the columns that a message leaves out."""
_COLUMNS = frozenset(SCHEMA.names)
_PAYLOAD_FEATURES = 1_000_000
"""Features that one piece's dead letters may copy. The letters of later rows only point to their message."""


@dataclass
class _Loose:
    """JSON rows that wait to be turned into columns together, which is far cheaper than one by one."""

    envelope: Envelope
    records: list[Record] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    rows: list[Any] = field(default_factory=list)

    def piece(self) -> Piece:
        """Return the rows as one checked piece."""
        return _piece(self.envelope, self.records, self.counts, *check(*from_rows(self.rows)), self.rows)


@dataclass
class _Tables:
    """Consecutive Arrow messages of one layout. Checking them together is far cheaper than one by one."""

    messages: list[tuple[Record, Envelope, pa.Table]] = field(default_factory=list)
    size: int = 0

    def add(self, record: Record, envelope: Envelope, table: pa.Table, size: int) -> Iterator[Piece]:
        """Take in a message of `size` bytes, and yield the pieces of any that should wait no longer."""
        size += _BYTES_A_ROW * len(table)
        if self.messages and (self.size + size > _LOOSE_BYTES or not _alike(self.messages[0][2], table)):
            yield from self.release()
        self.messages.append((record, envelope, table))
        self.size += size
        if 8 * size > _LOOSE_BYTES:
            yield from self.release()

    def release(self) -> Iterator[Piece]:
        """Yield a piece for each waiting message."""
        messages, self.messages, self.size = self.messages, [], 0
        joined = _joined_if_sound([table for _, _, table in messages]) if len(messages) > 1 else None
        if joined is None:
            yield from starmap(_table_piece, messages)
            return
        start, bytes_a_row = 0, joined.nbytes / max(len(joined), 1)
        for record, envelope, table in messages:
            yield _piece(envelope, [record], [len(table)], joined.slice(start, len(table)), [], bytes_a_row=bytes_a_row)
            start += len(table)


def _table_piece(record: Record, envelope: Envelope, table: pa.Table) -> Piece:
    try:
        return _piece(envelope, [record], [len(table)], *_checked_table(table))
    except BadRecord as error:
        return refused(record, error)


def _alike(one: pa.Table, other: pa.Table) -> bool:
    """Return whether two tables may be joined. They would share one dictionary of names, which must not grow."""
    if not one.schema.equals(other.schema):
        return False
    place = one.schema.get_field_index("feature_names")
    return bool(place < 0 or one.column(place)[:1].equals(other.column(place)[:1]))


def _joined_if_sound(tables: list[pa.Table]) -> Samples | None:
    """Return the tables as checked samples, or None if any has a fault.

    Each is then checked alone, to harm no other.
    """
    try:
        samples, faults = _checked_table(pa.concat_tables(tables))
    except BadRecord:
        return None
    return None if faults else samples


def _checked_table(table: pa.Table) -> tuple[Samples, list[Fault]]:
    samples, faults = from_arrow(table)
    _check_links(link_count(samples))
    return check(samples, faults)


def decode_samples(records: Iterable[Record]) -> Iterator[Piece]:
    """Yield the pieces of these records. Every row comes out in one, as a sample or as a dead letter.

    It holds one decoded message and a few megabytes of small ones. The pieces of a partition, stream and batch come in
    the order of their offsets; a message that is refused whole may overtake small ones.
    """
    loose: dict[tuple[Partition, str, str | None], _Loose] = {}
    tables, loose_bytes = _Tables(), 0

    def release() -> Iterator[Piece]:
        nonlocal loose_bytes
        loose_bytes = 0
        for key in list(loose):
            yield loose.pop(key).piece()

    for record in records:
        try:
            envelope, content = _open(record.value)
        except BadRecord as error:
            yield refused(record, error)
            continue
        if not isinstance(content, list):
            yield from release()
            yield from tables.add(record, envelope, *content)
            del content
            continue
        yield from tables.release()
        if envelope.parts:
            yield from release()
            yield _Loose(envelope, [record], [len(content)], content).piece()
        else:
            key = record.partition, envelope.stream, envelope.batch
            group = loose.get(key) or loose.setdefault(key, _Loose(envelope))
            group.records.append(record)
            group.counts.append(len(content))
            group.rows += content
            del group
            loose_bytes += len(record.value)
            if loose_bytes > _LOOSE_BYTES:
                yield from release()
        # Or it would stay in memory while the next message is decoded.
        del content
    yield from tables.release()
    yield from release()


def refused(record: Record, error: BadRecord, stream: str | None = None) -> Piece:
    """Return a piece of the reserved stream that holds only the dead letter of a whole message."""
    letter = dead_letter(error.reason, error.detail, record.partition, record.offset, record.value, stream=stream)
    return Piece(NO_STREAM, concat([]), "refused", 0, 1, record.partition, record.timestamp, rejects=(letter,))


def parse_json(value: bytes) -> dict[str, Any]:
    """Parse a JSON object. Raises BadRecord."""
    if not isinstance(parsed := parse_any_json(value), dict):
        raise BadRecord("undecodable", "the JSON is not an object")
    return parsed


def parse_any_json(value: bytes) -> Any:
    """Parse JSON of any type. Raises BadRecord."""
    _check_size(value)
    # No shorter message can be over the limit.
    if len(value) > limits.JSON_VALUES // 3:
        values = value.count(b",") + 3 * (value.count(b"[") + value.count(b"{"))
        if values > limits.JSON_VALUES:
            raise BadRecord("too_large", f"the JSON has more values than the limit of {limits.JSON_VALUES:,}")
    try:
        return from_json(value.removeprefix(b"\xef\xbb\xbf"), cache_strings="keys")
    except ValueError as error:
        if "recursion limit" in str(error):
            raise BadRecord("too_large", f"the JSON nests deeper than the limit of {limits.JSON_DEPTH}") from None
        raise BadRecord("undecodable", f"not valid JSON: {error}") from None


def json_of(content: Any) -> bytes:
    """Encode as JSON, also where there are packed numbers."""
    return to_json(content, fallback=memoryview.tolist, bytes_mode="base64")


def row_letters(piece: Piece, faults: Sequence[Fault], originals: Sequence[Any] | None = None) -> list[DeadLetter]:
    """Return a dead letter for each faulty row of a piece. Its payload is a message that holds that sample alone.

    `originals` are the piece's rows as they were sent, if they were JSON.
    """
    rows = np.array([fault.row for fault in faults], np.int64)
    ids = piece.samples["id"].take(rows).to_pylist()
    # A number takes at least two bytes of JSON, so wider rows could not be kept anyway.
    small = rows[widths(piece.samples)[rows] <= limits.DEAD_PAYLOAD_BYTES // 2]
    small = small[widths(piece.samples)[small].cumsum() <= _PAYLOAD_FEATURES]
    contents = piece.samples.take(small).to_pylist() if originals is None else [originals[row] for row in small]
    payloads = {
        row: json_of(content | {"stream": piece.stream} if isinstance(content, dict) else content)
        for row, content in zip(small.tolist(), contents, strict=True)
    }
    return [
        dead_letter(
            fault.reason,
            fault.detail,
            piece.partition,
            int(piece.offsets[fault.row]),
            payloads.get(fault.row),
            stream=piece.stream,
            sample_id=sample_id,
            row=int(piece.rows[fault.row]),
        )
        for fault, sample_id in zip(faults, ids, strict=True)
    ]


def encode_samples(stream: str, batch: str | None, samples: Samples) -> list[bytes]:
    """Return one batch as Arrow messages, in as many parts as Kafka's size limit needs."""
    used = samples.select([name for name in samples.schema.names if samples[name].null_count < len(samples)] or ["id"])
    parts = split_to_size(used)
    messages = []
    for part, rows in enumerate(parts):
        envelope = {"stream": stream}
        if batch is not None:
            envelope |= {"batch": batch, "part": str(part), "parts": str(len(parts))}
        messages.append(arrow_ipc.write(rows.replace_schema_metadata(envelope)))
    return messages


def split_to_size(rows: pa.RecordBatch, most_bytes: int = limits.PART_BYTES) -> list[pa.RecordBatch]:
    """Cut rows into slices of at most `most_bytes`. A single row may be larger."""
    if rows.nbytes <= most_bytes or len(rows) == 1:
        return [rows]
    step = -(-len(rows) // (rows.nbytes // most_bytes + 1))
    return [part for start in range(0, len(rows), step) for part in split_to_size(rows.slice(start, step), most_bytes)]


def _check_size(value: bytes) -> None:
    if isinstance(value, Unreadable):
        raise BadRecord(value.error.reason, value.error.detail)
    if len(value) > limits.MESSAGE_BYTES:
        raise too_large_message()


def _open(value: bytes) -> tuple[Envelope, list[Any] | tuple[pa.Table, int]]:
    """Return a message's envelope, and its JSON rows or its Arrow table and size. Raises BadRecord."""
    if arrow_ipc.is_arrow(value):
        return _open_arrow(value)
    message = parse_json(value)
    stream = message.get("stream")
    if "features" in message and len(value) <= limits.PART_BYTES:
        message["features"] = packed(message["features"])
        if type(stream) is str and len(stream) <= limits.NAME_BYTES and _BATCH_FIELDS.isdisjoint(message):
            return _stream_envelope(stream), [message]
    envelope = _envelope(message)
    rows = _checked_rows(message, len(value))
    return _whole(envelope) if "samples" in message else envelope, rows


def _open_arrow(value: bytes) -> tuple[Envelope, tuple[pa.Table, int]]:
    _check_size(value)
    table, size = arrow_ipc.read_with_size(value, _COLUMNS)
    metadata = {name.decode(errors="replace"): text for name, text in (table.schema.metadata or {}).items()}
    return _whole(_envelope(metadata)), (table, size)


def _checked_rows(message: dict[str, Any], size: int) -> list[Any]:
    """Return the rows of a JSON message of `size` bytes, if they are within the limits."""
    rows = message.get("samples", [message])
    if not isinstance(rows, list):
        raise BadRecord("bad_envelope", "samples must be a list")
    if len(rows) > limits.BATCH_ROWS:
        raise BadRecord("too_large", f"the message has more rows than the limit of {limits.BATCH_ROWS:,}")
    if size > limits.BATCH_LINKS:
        _check_links(sum(len(row["links"]) for row in rows if type(row) is dict and type(row.get("links")) is list))
    return rows


def _check_links(count: int) -> None:
    if count > limits.BATCH_LINKS:
        raise BadRecord("too_large", f"the message has more links than the limit of {limits.BATCH_LINKS:,}")


def _envelope(fields: dict[str, Any]) -> Envelope:
    try:
        return Envelope.model_validate({name: fields[name] for name in _ENVELOPE_FIELDS if name in fields})
    except ValidationError as error:
        raise BadRecord("bad_envelope", describe(error)) from None


@lru_cache(maxsize=1_024)
def _stream_envelope(stream: str) -> Envelope:
    """Return the envelope that names only a stream. The cache spares single samples a validation each."""
    return _envelope({"stream": stream})


def _whole(envelope: Envelope) -> Envelope:
    """Return the envelope of a list of samples. If it names a batch and no parts, it is that batch's only part."""
    if envelope.batch is None or envelope.parts:
        return envelope
    return envelope.model_copy(update={"part": 0, "parts": 1})


def _piece(
    envelope: Envelope,
    records: list[Record],
    counts: list[int],
    samples: Samples,
    faults: list[Fault],
    originals: list[Any] | None = None,
    bytes_a_row: float | None = None,
) -> Piece:
    """Return the samples that `records` held, `counts` of them each, with dead letters in place of the faulty rows."""
    piece = Piece(
        envelope.stream,
        samples,
        envelope.batch,
        envelope.part,
        envelope.parts,
        records[0].partition,
        records[0].timestamp,
        offsets=np.array([record.offset for record in records]).repeat(counts),
        rows=np.arange(len(samples)) - (np.repeat(np.cumsum(counts) - counts, counts) if len(counts) > 1 else 0),
        bytes_a_row=bytes_a_row,
    )
    if not faults:
        return piece
    return replace(
        piece.keeping(sound_rows(len(samples), faults)), rejects=tuple(row_letters(piece, faults, originals))
    )
