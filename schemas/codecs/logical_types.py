"""Decimals and dates, which Avro, Protobuf and Kafka Connect's JSON all store as something else."""

import base64
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from ..errors import BadRecord

DAY_SECONDS = 86_400
CONNECT_DATES = ("org.apache.kafka.connect.data.Date", "io.debezium.time.Date")
"""Days since 1970."""
CONNECT_DECIMAL = "org.apache.kafka.connect.data.Decimal"
VARIABLE_DECIMAL = "io.debezium.data.VariableScaleDecimal"
"""A record of `value` and `scale`, for a column that has no fixed scale."""
_ID_DIGITS = 100

_Convert = Callable[[Any], Any]


def decimal_number(unscaled: bytes, scale: int) -> int | float:
    """Return the number that a big-endian integer and a scale stand for.

    A whole number keeps all its digits, as it may be an id. Raises ValueError or ArithmeticError.
    """
    number = Decimal(f"{int.from_bytes(unscaled, signed=True)}e{-scale}")
    return int(number) if number.adjusted() < _ID_DIGITS and number == number.to_integral_value() else float(number)


def connect_reader(schema: Any) -> _Convert:
    """Return a function that turns the decimals in Kafka Connect's JSON into numbers, and its dates into seconds.

    `schema` is that of Connect's envelope, or the JSON Schema that Confluent's converter registers. Both this and the
    function raise BadRecord.
    """
    try:
        convert = _converter(schema)
    except (AttributeError, TypeError, ValueError, LookupError) as error:
        raise BadRecord("undecodable", f"its Kafka Connect schema cannot be read: {error!r:.200}") from None

    def read(content: Any) -> Any:
        try:
            return _applied(convert, content)
        except (AttributeError, TypeError, ValueError, LookupError, ArithmeticError) as error:
            raise BadRecord("undecodable", f"not valid for its Kafka Connect schema: {error!r:.200}") from None

    return read


def _converter(schema: Any) -> _Convert | None:
    """Return the conversion for a schema's values, or None if they need none, so that features are not walked."""
    if not isinstance(schema, dict):
        return None
    if convert := _logical_converter(schema) or _container_converter(schema):
        return convert
    forms = [form for form in schema.get("oneOf", ()) if form != {"type": "null"}]
    return _converter(forms[0]) if len(forms) == 1 else _fields_converter(schema)


def _logical_converter(schema: Mapping[str, Any]) -> _Convert | None:
    name = schema.get("name") or schema.get("title")
    if name in CONNECT_DATES:
        return lambda days: days * DAY_SECONDS if type(days) is int else days
    if name == CONNECT_DECIMAL:
        scale = int((schema.get("parameters") or schema.get("connect.parameters") or {}).get("scale", 0))
        return lambda value: _json_decimal(value, scale)
    if name == VARIABLE_DECIMAL:
        return lambda record: _json_decimal(record["value"], record["scale"])
    return None


def _container_converter(schema: Mapping[str, Any]) -> _Convert | None:
    if of_item := _converter(schema.get("items")):
        return lambda items: [_applied(of_item, item) for item in items]
    if of_value := _converter(schema.get("values") or schema.get("additionalProperties")):
        # A map whose keys are not text is a list of pairs, which no path can name a value of.
        return lambda map_: {key: _applied(of_value, map_[key]) for key in map_} if isinstance(map_, dict) else map_
    return None


def _fields_converter(schema: Mapping[str, Any]) -> _Convert | None:
    fields = schema.get("properties") or {field.get("field"): field for field in schema.get("fields") or ()}
    converters = {name: convert for name, field in fields.items() if (convert := _converter(field))}
    if not converters:
        return None
    return lambda record: record | {name: _applied(convert, record.get(name)) for name, convert in converters.items()}


def _applied(convert: _Convert | None, value: Any) -> Any:
    return value if convert is None or value is None else convert(value)


def _json_decimal(value: Any, scale: int) -> Any:
    if isinstance(value, str):
        return decimal_number(base64.b64decode(value, validate=True), scale)
    # With decimal.format = NUMERIC it is a number already.
    return int(value) if isinstance(value, float) and value.is_integer() else value
