"""Arrow IPC streams, read so that a small message cannot claim a large amount of memory."""

import struct
from collections.abc import Collection, Iterator
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from .. import limits
from ..arrow_types import is_list
from ..errors import BadRecord

_MARKER = b"\xff\xff\xff\xff"
_MOST_COLUMNS = 1_000
_MESSAGE_HEADER, _DICTIONARY_DATA, _BATCH_BUFFERS, _BATCH_COMPRESSION = 2, 1, 2, 3
"""The numbers of fields in Arrow's Message.fbs."""


def is_arrow(value: bytes) -> bool:
    return value.startswith(_MARKER)


def write(batch: pa.RecordBatch | pa.Table, compression: str | None = None) -> bytes:
    """Return the rows as an IPC stream, which keeps their schema's metadata."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema, options=_options(compression)) as writer:
        writer.write(batch)
    return bytes(sink.getvalue())


@cache
def _options(compression: str | None) -> pa.ipc.IpcWriteOptions:
    return pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)


def read_trusted(value: bytes) -> pa.Table:
    """Read what this program wrote."""
    return pa.ipc.open_stream(value).read_all()


def read(value: bytes, columns: Collection[str] | None = None) -> pa.Table:
    """Read a stranger's stream, or those of `columns` that it has. Raises BadRecord."""
    return read_with_size(value, columns)[0]


def read_with_size(value: bytes, columns: Collection[str] | None = None) -> tuple[pa.Table, int]:
    """Like `read`, and also return about the most bytes that the table takes once it is decoded."""
    try:
        declared = sum(map(_declared_bytes, pa.ipc.MessageReader.open_stream(value)))
        _check_size(declared)
        table = pa.ipc.open_stream(value).read_all()
        if table.num_columns > _MOST_COLUMNS:
            raise BadRecord("too_large", f"the message has more columns than the limit of {_MOST_COLUMNS:,}")
        if columns is not None and not set(table.column_names).issubset(columns):
            table = table.select([place for place, name in enumerate(table.column_names) if name in columns])
        if len(table) > limits.BATCH_ROWS:
            raise BadRecord("too_large", f"the message has more rows than the limit of {limits.BATCH_ROWS:,}")
        table.validate(full=True)
        expanded = sum(_expanded_bytes(chunk) for column in table.columns for chunk in column.chunks)
        _check_size(expanded)
    except (pa.ArrowException, OSError, struct.error, ValueError) as error:
        raise BadRecord("undecodable", f"not a valid Arrow IPC stream: {error!s:.200}") from None
    return table, max(declared, expanded)


def _check_size(size: int) -> None:
    if size > limits.MESSAGE_BYTES:
        raise BadRecord("too_large", f"decompressed, the message is over the limit of {limits.MESSAGE_BYTES:,} bytes")


def _expanded_bytes(array: pa.Array) -> int:
    """Return the size once nulls, dictionaries and views, which can repeat one value for free, are written out."""
    kind = array.type
    if pa.types.is_struct(kind):
        return 4 * len(array) + sum(map(_expanded_bytes, array.flatten()))
    if pa.types.is_map(kind) or is_list(kind):
        return _expanded_bytes(array.values)
    if pa.types.is_dictionary(kind):
        if not (pa.types.is_string(kind.value_type) or pa.types.is_large_string(kind.value_type)):
            raise BadRecord("bad_field", f"a dictionary column must hold text, not {kind.value_type}")
        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    if pa.types.is_string_view(kind) and len(array):
        # Each view is 16 bytes, of which the first four are the length.
        views = pa.Array.from_buffers(pa.uint32(), 4 * len(array), [None, array.buffers()[1]])
        return int(pc.sum(views[::4]).as_py())
    return 4 * len(array)


def _declared_bytes(message: pa.Message) -> int:
    """Return what a message's buffers say that they decompress to. pyarrow allocates that much before it checks."""
    if message.type not in ("record batch", "dictionary"):
        return 0
    header = message.metadata.to_pybytes()
    batch = _child(header, struct.unpack_from("<I", header)[0], _MESSAGE_HEADER)
    if message.type == "dictionary":
        batch = _child(header, batch, _DICTIONARY_DATA)
    body = message.body
    if not _child(header, batch, _BATCH_COMPRESSION):
        return len(body) if body else 0
    return sum(max(struct.unpack_from("<q", body, start)[0], size) for start, size in _buffers(header, batch) if size)


def _buffers(header: bytes, batch: int) -> Iterator[tuple[int, int]]:
    """Return the offset and length of each buffer in a record batch's body."""
    vector = _child(header, batch, _BATCH_BUFFERS)
    count = struct.unpack_from("<I", header, vector)[0] if vector else 0
    return struct.iter_unpack("<qq", header[vector + 4 : vector + 4 + 16 * count])


def _child(header: bytes, table: int, field: int) -> int:
    """Return where a field of a FlatBuffers table points, or 0 if it is absent."""
    vtable = table - struct.unpack_from("<i", header, table)[0]
    entry = 4 + 2 * field
    if entry >= struct.unpack_from("<H", header, vtable)[0]:
        return 0
    place = struct.unpack_from("<H", header, vtable + entry)[0]
    return int(table + place + struct.unpack_from("<I", header, table + place)[0]) if place else 0
