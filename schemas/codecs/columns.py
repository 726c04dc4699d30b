"""Brings JSON rows and Arrow columns of any reasonable type into the samples' schema."""

import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from ..arrow_types import is_list, is_text
from ..clock import seconds_of
from ..errors import BadRecord
from ..label_sets import set_text
from ..records import as_text
from ..samples import SCHEMA, Fault, Samples
from .named import categories_value, from_named_columns, names_value, shared_names, with_named_features

_UNITS_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_TypeTest = Callable[[pa.DataType], bool]


def packed(numbers: Any) -> Any:
    """Return a list of numbers as a view that `from_rows` takes in its place, and anything else as it is.

    Python's floats cost far less when they are freed at once than when they wait for a column.
    """
    if type(numbers) is not list:
        return numbers
    try:
        return memoryview(struct.pack(f"{len(numbers)}d", *numbers)).cast("d")
    except (struct.error, OverflowError):
        return numbers


def from_rows(rows: Sequence[Any]) -> tuple[Samples, list[Fault]]:
    """Return one sample for each parsed JSON row, and the faults.

    A value of the wrong type becomes a null and a fault.
    """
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
    """Turn `features` that are a struct into the columns of features by name."""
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
    """Return a column as one array, which is a dictionary only if its field is."""
    # Decoded first, because the chunks' dictionaries may not fit into one.
    if types.is_dictionary(column.type) and column.type != field.type:
        column = column.cast(column.type.value_type)
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


def _from_column(field: pa.Field, column: pa.Array, faults: list[Fault]) -> pa.Array:
    """Return an Arrow column in the field's type, and add any bad rows to `faults`. Raises BadRecord."""
    name, kind = field.name, column.type
    if kind == field.type:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), field.type)
    if name in _READ_BY_ROW and _READ_BY_ROW[name](kind):
        return _from_values(field, column.to_pylist(), faults)
    if (converted := _converted(field, column)) is not None:
        return converted
    if not _CAN_CAST.get(name, _is_id)(kind):
        raise BadRecord("bad_field", f"the column {name} must hold {_WANTED.get(name, 'text')}, not {kind}")
    return column.cast(field.type, safe=False)


def _converted(field: pa.Field, column: pa.Array) -> pa.Array | None:
    """Return the column in the field's type if that takes more than a cast, and else None."""
    kind = column.type
    if field.name == "feature_names" and _is_list_of(is_text, kind):
        return shared_names(column)
    if field.name == "feature_names" and is_text(kind):
        return column.cast(pa.string()).dictionary_encode()
    if field.name == "time" and types.is_timestamp(kind):
        return pc.divide(column.cast(pa.int64()).cast(field.type, safe=False), _UNITS_A_SECOND[kind.unit])
    if field.name == "label" and types.is_floating(kind):
        return pc.if_else(pc.is_nan(column), None, column).cast(field.type)
    return None


def _is_list_of(is_item: _TypeTest, kind: pa.DataType) -> bool:
    return is_list(kind) and (is_item(kind.value_type) or types.is_null(kind.value_type))


def _is_map_of(is_key: _TypeTest, is_value: _TypeTest, kind: pa.DataType) -> bool:
    return types.is_map(kind) and is_key(kind.key_type) and is_value(kind.item_type)


def _is_id(kind: pa.DataType) -> bool:
    return is_text(kind) or types.is_integer(kind)


def _is_number(kind: pa.DataType) -> bool:
    return bool(types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind))


def _from_values(field: pa.Field, values: list[Any], faults: list[Fault]) -> pa.Array:
    """Return Python's values as a column in the field's type, and add any bad rows to `faults`."""
    kinds = set(map(type, values))
    if memoryview in kinds:
        if field.name == "features" and len(kinds) == 1 and len({value.format for value in values}) == 1:
            return _from_packed(values)
        return _from_values(field, [value.tolist() if type(value) is memoryview else value for value in values], faults)
    if kinds <= {_usual_type(field), NoneType} and not types.is_map(field.type):
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values, field.type)
    return _one_by_one(field, values, faults)


def _from_packed(views: list[Any]) -> pa.Array:
    numbers = pa.array(np.frombuffer(b"".join(views), views[0].format)).cast(pa.float32(), safe=False)
    return pa.ListArray.from_arrays(np.cumsum([0, *map(len, views)], dtype=np.int32), numbers)


def _usual_type(field: pa.Field) -> type:
    """Return the Python type that Arrow takes for this field without help."""
    if types.is_list(field.type):
        return list
    return float if field.name == "time" else str


def _one_by_one(field: pa.Field, values: list[Any], faults: list[Fault]) -> pa.Array:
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
    """Return a label's text. NaN, which alone differs from itself, is no label, and is a fault within a list."""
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
    """Return the entries of a dict, or of a list of pairs as Arrow gives a map."""
    if not isinstance(value, dict | list):
        raise TypeError
    return [(_id(name), _number(number)) for name, number in dict(value).items() if number is not None]


def _list_of(convert: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    def convert_all(values: Any) -> list[Any]:
        if not isinstance(values, list):
            raise TypeError
        return [None if value is None else convert(value) for value in values]

    return convert_all


_READ_BY_ROW: dict[str, _TypeTest] = {
    "categories": types.is_struct,
    "probabilities": types.is_struct,
    "time": is_text,
    "label": is_list,
}
"""By field, the Arrow type whose values are converted one by one, as JSON's are."""
_CAN_CAST: dict[str, _TypeTest] = {
    "features": partial(_is_list_of, _is_number),
    "links": partial(_is_list_of, _is_id),
    "unknown_classes": partial(_is_list_of, _is_id),
    "time": _is_number,
    "label": lambda kind: _is_id(kind) or types.is_boolean(kind),
    "probabilities": partial(_is_map_of, _is_id, _is_number),
    "feature_names": lambda _: False,
    "categories": partial(_is_map_of, is_text, _is_id),
}
"""By field, the Arrow types that a cast serves for. The other fields take text or whole numbers."""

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
"""By field, how one value is converted. Each raises TypeError or ValueError for a bad one."""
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
