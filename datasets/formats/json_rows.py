"""Reads JSON Lines, or one JSON document, as chunks of columns. Avro's records become columns here too."""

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
"""A line that holds no JSON: a blank one, `# note`, `// note`, or the fence of a Markdown code block."""
_ROWS = re.compile(r"\[\s*[][{]")
"""The start of an array of rows: `[{`, `[[` or `[]`."""
_JSON_TYPES = (int, float, list, dict)
_SCALARS = {str: pa.string(), float: pa.float64(), int: pa.int64(), bool: pa.bool_()}
_READ_OTHERWISE = r"[:,\[]\s*(-0[\s,\]}]|-NaN|-?Inf)"
"""The numbers that Arrow's parser and pydantic's read differently, as in `"x": -0` and `[Infinity]`."""


def json_chunks(path: Path, most_bytes: int, most_rows: int) -> Iterator[Chunk]:
    """Yield a JSON file's rows, in chunks of about `most_bytes` of lines or `most_rows` of one document."""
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
            chunk_rows = rows[at : at + most_rows]
            chunk = chunk_of(chunk_rows, range(at + 1, at + len(chunk_rows) + 1), "row", {}, names)
            yield chunk
            names |= dict.fromkeys(chunk.columns)
    else:
        yield from _line_chunks(path, lines, most_bytes)


def samples_in(value: Any) -> list[Any]:
    """Return the samples of a parsed line, which is one sample or a message of the samples topic."""
    return value["samples"] if isinstance(value, dict) and isinstance(value.get("samples"), list) else [value]


def chunk_of(
    rows: list[Any], places: Sequence[int], unit: str, flaws: dict[int, Flaw], known: Collection[str] = ()
) -> Chunk:
    """Turn parsed records into a chunk. A row that is no record is taken as its features.

    A key in another letter case joins its column, which keeps the name that it is `known` by from earlier rows.
    """
    records = [row if isinstance(row, dict) else {"features": row} for row in rows]
    columns = {}
    for name, *other_spellings in _spellings_of_keys(records, known):
        values = [record.get(name) for record in records]
        for other in other_spellings:
            if other in known or _occur_together(name, other, records):
                columns[other] = _column([record.get(other) for record in records])
            else:
                values = [record.get(other, value) for record, value in zip(records, values, strict=True)]
        columns[name] = _column(_uniform_labels(values) if name_key(name) in USUAL_NAMES["label"] else values)
    return Chunk(columns, places, unit, flaws)


def _spellings_of_keys(records: list[dict[str, Any]], known: Collection[str]) -> Iterable[list[str]]:
    """Return the spellings of each key that the records have, with the `known` ones first."""
    present = dict.fromkeys(chain.from_iterable(records))
    spellings: dict[str, list[str]] = {_spelling(name): [] for name in present}
    for name in dict.fromkeys([*known, *present]):
        if _spelling(name) in spellings:
            spellings[_spelling(name)].append(name)
    return spellings.values()


def _occur_together(name: str, other: str, records: list[dict[str, Any]]) -> bool:
    return any(name in record and other in record for record in records)


def _uniform_labels(labels: list[Any]) -> list[Any]:
    """Return every label as a list of text, if any of them is a list."""
    if list not in set(map(type, labels)):
        return labels
    return [None if label is None else list(map(_text, label if type(label) is list else [label])) for label in labels]


def _line_chunks(path: Path, lines: Lines, most_bytes: int) -> Iterator[Chunk]:
    """Yield the chunks of JSON Lines.

    Lines are parsed one by one until they have shown their columns' types, and again wherever they depart.
    """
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
        if len(chunk):
            yield chunk


def _written(lines: Iterable[str], start: int) -> Iterator[tuple[int, str]]:
    """Yield the lines that hold JSON, each with its number counted from `start`."""
    return ((number, line) for number, line in enumerate(lines, start) if not JSON_ASIDE.match(line))


def _parsed(span: Span) -> tuple[list[Any], list[int], dict[int, Flaw]]:
    """Parse lines one by one. Return the rows, the line of each, and the flaws of those that are not JSON."""
    rows, places, flaws = list[Any](), list[int](), {}
    for number, line in _written(span.lines, span.numbers.start):
        try:
            samples = samples_in(from_json(line.strip().removesuffix(",")))
        except ValueError as error:
            flaws[len(rows)] = Flaw(f"not valid JSON: {str(error).replace('line 1 ', '')}", line.strip())
            samples = [{}]
        rows += samples
        places += [number] * len(samples)
    return rows, places, flaws


def _fields_of(chunk: Chunk, rows: list[Any], known: Mapping[str, pa.Field]) -> dict[str, pa.Field]:
    """Return, by spelling, the type in which Arrow is to read each column of later lines.

    Arrow will then refuse whatever is no single value or flat list.
    """
    fields, records = {}, [row for row in rows if isinstance(row, dict)]
    for name, column in chunk.columns.items():
        is_flat_list = pa.types.is_list(column.type) and not pa.types.is_nested(column.type.value_type)
        if is_flat_list and name != "samples":
            kind = column.type
        else:
            kind = _scalar_type({type(record.get(name)) for record in records}, known.get(_spelling(name)))
        fields[_spelling(name)] = pa.field(name, kind)
    return fields


def _scalar_type(python_types: set[type], earlier: pa.Field | None) -> pa.DataType:
    """Return the type of a column that now holds these types. One that held fractions `earlier` may again."""
    before = pa.null() if earlier is None else earlier.type
    kind = next((kind for python_type, kind in _SCALARS.items() if python_type in python_types), before)
    return before if (kind, before) == (pa.int64(), pa.float64()) else kind


def _typed_chunk(span: Span, fields: Mapping[str, pa.Field]) -> Chunk | None:
    """Parse the lines with Arrow, which is quicker.

    Return None unless each is one record that has only these fields.
    """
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
    """Return whether any value is infinite, or is a zero or NaN with a sign."""
    flat = (column.values if isinstance(column, pa.ListArray) else column for column in columns)
    doubles = [pa.array([], pa.float64()), *(cells for cells in flat if isinstance(cells, pa.DoubleArray))]
    values = np.asarray(pa.concat_arrays(doubles))
    return bool((np.isinf(values) | (np.signbit(values) & ~(values < 0))).any())


def _document_rows(lines: Iterable[str], path: Path) -> list[Any]:
    """Return the rows of one JSON value that spans many lines, and so cannot be streamed."""
    text, size = [], 0
    for line in lines:
        text.append(line)
        size += len(line)
        if size > limits.MESSAGE_BYTES:
            raise LabelsieveError(f"{path}: past {limits.MESSAGE_BYTES:,} bytes, JSON must have one sample a line")
    try:
        document = from_json("".join(text))
    except ValueError as error:
        raise LabelsieveError(f"{path}: neither one JSON value nor one sample a line: {error}") from None
    return document if isinstance(document, list) else samples_in(document)


def _spelling(name: str) -> str:
    return name.strip().casefold()


def _column(values: list[Any]) -> pa.Array:
    """Return the values as an array.

    Lists and times of one type stay so. All else becomes text, so that a number used as an id keeps its digits.
    """
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) < 2 and kinds <= {list, datetime}:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values)
    return pa.array([value if type(value) is str else _text(value) for value in values], pa.string())


def _text(value: Any) -> str | None:
    if value is None or value != value:
        return None
    return to_json(value, bytes_mode="hex").decode() if isinstance(value, _JSON_TYPES) else str(value)
