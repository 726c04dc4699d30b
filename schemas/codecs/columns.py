"""Brings JSON rows and Arrow columns of any reasonable type into the samples' schema."""

import struct
from collections.abc import Callable, Sequence
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from ..clock import seconds_of
from ..errors import BadRecord
from ..label_sets import set_text
from ..records import as_text
from ..samples import SCHEMA, Fault, Samples
from .named import categories_value, from_named_columns, names_value, shared_names, with_named_features

_UNITS_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def packed(numbers: Any) -> Any:
    """A list of numbers as a view that `from_rows` takes in its place, and anything else as it is.

    Python's floats cost far less when they are freed at once than when they wait for a column.
    """
    if type(numbers) is not list:
        return numbers
    try:
        return memoryview(struct.pack(f"{len(numbers)}d", *numbers)).cast("d")
    except (struct.error, OverflowError):
        return numbers


def from_rows(rows: Sequence[Any]) -> tuple[Samples, list[Fault]]:
    """One sample per JSON row. A value of the wrong type becomes a null and a fault."""
    faults = []
    if set(map(type, rows)) - {dict}:
        faults = [
            Fault(n, "bad_field", "a sample must be an object") for n, row in enumerate(rows) if type(row) is not dict
        ]
        rows = [row if type(row) is dict else {} for row in rows]
    rows = with_named_features(rows)
    named = set().union(*rows)
    columns = [
        _from_values(field, [row.get(field.name) for row in rows], faults)
        if field.name in named
        else pa.nulls(len(rows), field.type)
        for field in SCHEMA
    ]
    return pa.record_batch(columns, SCHEMA), faults


def from_arrow(table: pa.Table | pa.RecordBatch) -> tuple[Samples, list[Fault]]:
    """Cast the known columns and drop the others. Raises BadRecord if a column's type cannot serve."""
    faults: list[Fault] = []
    columns = []
    table = _with_struct_taken_apart(table)
    for field in SCHEMA:
        places = table.schema.get_all_field_indices(field.name)
        if len(places) > 1:
            raise BadRecord("bad_field", f"there are {len(places)} columns named {field.name}")
        column = table.column(places[0]) if places else pa.nulls(len(table))
        try:
            columns.append(_from_column(field, _in_one_piece(column, field), faults))
        except pa.ArrowException as error:
            raise BadRecord("bad_field", f"the column {field.name} cannot be read: {error!s:.200}") from None
    return pa.record_batch(columns, SCHEMA), faults


def _with_struct_taken_apart(table: pa.Table | pa.RecordBatch) -> pa.Table | pa.RecordBatch:
    place = table.schema.get_field_index("features")
    if place < 0 or not types.is_struct(kind := table.schema.field(place).type):
        return table
    parts = _in_one_piece(table.column(place), table.schema.field(place)).flatten()
    if len(columns := dict(zip(kind.names, parts, strict=True))) < len(parts) or not parts:
        raise BadRecord("bad_field", "features must have fields, each with a name of its own")
    named = from_named_columns(columns)
    table = table.drop_columns([name for name in named if name in table.schema.names])
    for name, column in named.items():
        table = table.append_column(name, column)
    return table


def _in_one_piece(column: pa.Array | pa.ChunkedArray, field: pa.Field) -> pa.Array:
    # Decoded first, because the chunks' dictionaries may not fit into one.
    if types.is_dictionary(column.type) and column.type != field.type:
        column = column.cast(column.type.value_type)
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


def _from_column(field: pa.Field, column: pa.Array, faults: list[Fault]) -> pa.Array:
    kind = column.type
    if kind == field.type:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), field.type)
    if field.name == "feature_names":
        if _is_list(kind) and (_is_text(kind.value_type) or types.is_null(kind.value_type)):
            return shared_names(column)
        if fits := _is_text(kind):
            return column.cast(pa.string()).dictionary_encode()
    elif field.name == "categories":
        if types.is_struct(kind):
            return _from_values(field, column.to_pylist(), faults)
        fits = types.is_map(kind) and _is_text(kind.key_type) and _is_id(kind.item_type)
    elif field.name == "probabilities":
        if types.is_struct(kind):
            return _from_values(field, column.to_pylist(), faults)
        fits = types.is_map(kind) and _is_id(kind.key_type) and _is_number(kind.item_type)
    elif field.name == "time":
        if types.is_timestamp(kind):
            return pc.divide(column.cast(pa.int64()).cast(field.type, safe=False), _UNITS_A_SECOND[kind.unit])
        if _is_text(kind):
            return _from_values(field, column.to_pylist(), faults)
        fits = _is_number(kind)
    elif types.is_list(field.type):
        item_fits = _is_number if field.name == "features" else _is_id
        fits = _is_list(kind) and (item_fits(kind.value_type) or types.is_null(kind.value_type))
    elif field.name == "label" and _is_list(kind):
        return _from_values(field, column.to_pylist(), faults)
    elif field.name == "label" and types.is_floating(kind):
        return pc.if_else(pc.is_nan(column), None, column).cast(field.type)
    else:
        fits = _is_id(kind) or (field.name == "label" and types.is_boolean(kind))
    if not fits:
        raise BadRecord("bad_field", f"the column {field.name} must hold {_WANTED.get(field.name, 'text')}, not {kind}")
    return column.cast(field.type, safe=False)


def _is_list(kind: pa.DataType) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _is_text(kind: pa.DataType) -> bool:
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def _is_id(kind: pa.DataType) -> bool:
    return _is_text(kind) or types.is_integer(kind)


def _is_number(kind: pa.DataType) -> bool:
    return bool(types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind))


def _from_values(field: pa.Field, values: list[Any], faults: list[Fault]) -> pa.Array:
    usual = list if types.is_list(field.type) else float if field.name == "time" else str
    kinds = set(map(type, values))
    if memoryview in kinds:
        if field.name == "features" and len(kinds) == 1 and len({value.format for value in values}) == 1:
            numbers = pa.array(np.frombuffer(b"".join(values), values[0].format)).cast(pa.float32(), safe=False)
            return pa.ListArray.from_arrays(np.cumsum([0, *map(len, values)], dtype=np.int32), numbers)
        return _from_values(field, [each.tolist() if type(each) is memoryview else each for each in values], faults)
    if kinds <= {usual, NoneType} and not types.is_map(field.type):
        try:
            return pa.array(values, field.type)
        except (pa.ArrowException, OverflowError):
            pass
    convert: Callable[[Any], Any] = _CONVERTERS.get(field.name, _id)
    converted = []
    for row, value in enumerate(values):
        try:
            converted.append(None if value is None else convert(value))
        except (TypeError, ValueError, OverflowError):
            converted.append(None)
            wanted = _WANTED.get(field.name, "text")
            faults.append(Fault(row, "bad_field", f"{field.name} must be {wanted} (got {value!r:.80})"))
    return pa.array(converted, field.type)


def _id(value: Any) -> str:
    if type(value) not in (str, int):
        raise TypeError
    return str(value)


def _label(value: Any) -> str | None:
    if isinstance(value, list):
        return set_text(_id(as_text(name) if name == name else None) for name in value)
    return None if value != value else _id(as_text(value))


def _time(value: Any) -> float:
    try:
        return float(value)
    except ValueError:
        return seconds_of(value)


def _number(value: Any) -> float:
    if isinstance(value, str):
        raise TypeError
    return float(value)


def _probabilities(value: Any) -> list[tuple[str, float]]:
    """Arrow gives a map as a list of pairs."""
    if not isinstance(value, dict | list):
        raise TypeError
    return [(_id(name), _number(chance)) for name, chance in dict(value).items() if chance is not None]


def _list_of(convert: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    def convert_all(values: Any) -> list[Any]:
        if not isinstance(values, list):
            raise TypeError
        return [None if value is None else convert(value) for value in values]

    return convert_all


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "features": _list_of(_number),
    "links": _list_of(_id),
    "unknown_classes": _list_of(_id),
    "time": _time,
    "label": _label,
    "probabilities": _probabilities,
    "feature_names": names_value,
    "categories": categories_value,
}
_WANTED = {
    "label": "text, or a list of it",
    "probabilities": "numbers by class name",
    "features": "a list of numbers",
    "feature_names": "a list of names",
    "categories": "text or numbers by column name",
    "links": "a list of ids",
    "unknown_classes": "a list of class names",
    "time": "seconds or an RFC 3339 timestamp",
}
