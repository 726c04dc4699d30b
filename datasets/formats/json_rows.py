"""JSON's records as chunks of columns."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import json
from pydantic_core import from_json, to_json

from ...schemas import limits
from ...schemas.errors import LabelsieveError
from ...schemas.spelling import name_key
from ..columns import USUAL_NAMES
from ..storage.lines import Lines, Span
from .chunks import Chunk, Flaw, chunk_sizes, holds

JSON_ASIDE = re.compile(r"\s*($|#|//|```)")
_ROWS = re.compile(r"\[\s*[][{]")
_JSON_TYPES = (int, float, list, dict)
_SCALARS = {str: pa.string(), float: pa.float64(), int: pa.int64(), bool: pa.bool_()}
_READ_OTHERWISE = r"[:,\[]\s*(-0[\s,\]}]|-NaN|-?Inf)"
"""Finds numbers on which the two parsers differ."""


def json_chunks(path: Path, most_bytes: int, most_rows: int) -> Iterator[Chunk]:
    lines = Lines(path)
    head = list(islice(_written(lines.ahead(), 1), 2))
    if not head:
        raise LabelsieveError(f"{path}: the file is empty")
    start, first = head[0][0], head[0][1].strip()
    lines.take(start - 1)
    if first in ("{", "[") or (_ROWS.match(first) and (len(head) == 1 or not first.endswith("]"))):
        rows = _document_rows((line for _, line in _written(lines.rest(), start)), path)
        names = dict[str, None]()
        for at in range(0, len(rows), most_rows):
            some = rows[at : at + most_rows]
            yield (chunk := chunk_of(some, range(at + 1, at + len(some) + 1), "row", {}, names))
            names |= dict.fromkeys(chunk.columns)
    else:
        yield from _line_chunks(path, lines, most_bytes)


def samples_in(value: Any) -> list[Any]:
    """A line holds a sample, or a message of the samples topic."""
    return value["samples"] if isinstance(value, dict) and isinstance(value.get("samples"), list) else [value]


def chunk_of(
    rows: list[Any], places: Sequence[int], unit: str, flaws: dict[int, Flaw], known: Collection[str] = ()
) -> Chunk:
    """A key in another letter case joins its column, which keeps the name that it is `known` by from earlier rows."""
    rows = [row if isinstance(row, dict) else {"features": row} for row in rows]
    present = dict.fromkeys(chain.from_iterable(rows))
    spellings: dict[str, list[str]] = {_spelling(name): [] for name in present}
    for name in dict.fromkeys([*known, *present]):
        spellings.get(_spelling(name), []).append(name)
    columns = {}
    for first, *others in spellings.values():
        values = [row.get(first) for row in rows]
        for name in others:
            if name in known or any(first in row and name in row for row in rows):
                columns[name] = _column([row.get(name) for row in rows])
            else:
                values = [row.get(name, value) for row, value in zip(rows, values, strict=True)]
        if name_key(first) in USUAL_NAMES["label"] and list in set(map(type, values)):
            values = [
                each if each is None else list(map(_text, each if type(each) is list else [each])) for each in values
            ]
        columns[first] = _column(values)
    return Chunk(columns, places, unit, flaws)


def _line_chunks(path: Path, lines: Lines, most_bytes: int) -> Iterator[Chunk]:
    """Lines are parsed one by one until they have shown their columns' types, and again wherever they depart."""
    fields, names, start = dict[str, pa.Field](), dict[str, None](), lines.number
    for size in chunk_sizes(most_bytes, fields.__len__):
        if not (span := lines.take_past(size)).content:
            return
        if (chunk := _typed_chunk(span, fields)) is None:
            rows, places, flaws = _parsed(span)
            if len(flaws) == len(rows) > 0 and places[0] == start:
                raise LabelsieveError(f"{path}, line {start}: {flaws[0].detail}")
            chunk = chunk_of(rows, places, "line", flaws, names)
            names |= dict.fromkeys(chunk.columns)
            fields |= _fields_of(chunk, rows, fields)
        yield from [chunk] if len(chunk) else []


def _written(lines: Iterable[str], start: int) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(lines, start) if not JSON_ASIDE.match(line))


def _parsed(span: Span) -> tuple[list[Any], list[int], dict[int, Flaw]]:
    rows, places, flaws = list[Any](), list[int](), {}
    for number, line in _written(span.lines, span.numbers.start):
        try:
            found = samples_in(from_json(line.strip().removesuffix(",")))
        except ValueError as error:
            flaws[len(rows)] = Flaw(f"not valid JSON: {str(error).replace('line 1 ', '')}", line.strip())
            found = [{}]
        rows += found
        places += [number] * len(found)
    return rows, places, flaws


def _fields_of(chunk: Chunk, rows: list[Any], known: Mapping[str, pa.Field]) -> dict[str, pa.Field]:
    """By spelling. Arrow will refuse what is no single value or flat list. A column that held fractions may again."""
    fields, records = {}, [row for row in rows if isinstance(row, dict)]
    for name, column in chunk.columns.items():
        before = known[_spelling(name)].type if _spelling(name) in known else pa.null()
        kinds = {type(row.get(name)) for row in records}
        kind = next((each for python, each in _SCALARS.items() if python in kinds), before)
        kind = before if (kind, before) == (pa.int64(), pa.float64()) else kind
        is_flat = pa.types.is_list(column.type) and not pa.types.is_nested(column.type.value_type)
        fields[_spelling(name)] = pa.field(name, column.type if is_flat and name != "samples" else kind)
    return fields


def _typed_chunk(span: Span, fields: Mapping[str, pa.Field]) -> Chunk | None:
    """By Arrow's parser, if each line is one record that has only these fields."""
    content, count = span.content, len(span.numbers)
    if not fields or (np.frombuffer(content, np.uint8)[np.r_[0, span.ends[:-1]]] != ord("{")).any():
        return None
    try:
        table = json.read_json(
            pa.BufferReader(content),
            json.ReadOptions(use_threads=False, block_size=len(content) + 1),
            json.ParseOptions(pa.schema(fields.values()), unexpected_field_behavior="error"),
        )
        table.validate(full=True)
    except pa.ArrowException:
        return None
    if len(table) != count:
        return None
    columns = {
        name: column if column.null_count < count else pa.nulls(count)
        for name, column in zip(table.column_names, table.combine_chunks().to_batches()[0].columns, strict=True)
        if column.null_count < count or to_json(name) in content
    }
    if _has_odd_numbers(columns.values()) and holds(content, _READ_OTHERWISE):
        return None

    @cache
    def written() -> Chunk:
        rows, places, flaws = _parsed(span)
        return chunk_of(rows, places, "line", flaws)

    return Chunk(columns, span.numbers, "line", written=written)


def _has_odd_numbers(columns: Iterable[pa.Array]) -> bool:
    """Infinity, or a zero or NaN with a sign."""
    flat = (column.values if isinstance(column, pa.ListArray) else column for column in columns)
    doubles = [pa.array([], pa.float64()), *(each for each in flat if isinstance(each, pa.DoubleArray))]
    values = np.asarray(pa.concat_arrays(doubles))
    return bool((np.isinf(values) | (np.signbit(values) & ~(values < 0))).any())


def _document_rows(lines: Iterable[str], path: Path) -> list[Any]:
    """One JSON value over many lines, which cannot be streamed."""
    text, size = [], 0
    for line in lines:
        text.append(line)
        if (size := size + len(line)) > limits.MESSAGE_BYTES:
            raise LabelsieveError(f"{path}: past {limits.MESSAGE_BYTES:,} bytes, JSON must have one sample a line")
    try:
        document = from_json("".join(text))
    except ValueError as error:
        raise LabelsieveError(f"{path}: neither one JSON value nor one sample a line: {error}") from None
    return document if isinstance(document, list) else samples_in(document)


def _spelling(name: str) -> str:
    return name.strip().casefold()


def _column(values: list[Any]) -> pa.Array:
    """Lists and times of one type stay so. All else becomes text, so that a number used as an id keeps its digits."""
    if len(kinds := set(map(type, values)) - {type(None)}) < 2 and kinds <= {list, datetime}:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values)
    return pa.array([value if type(value) is str else _text(value) for value in values], pa.string())


def _text(value: Any) -> str | None:
    if value is None or value != value:
        return None
    return to_json(value, bytes_mode="hex").decode() if isinstance(value, _JSON_TYPES) else str(value)
