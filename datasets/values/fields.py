"""Reads a chunk's columns as text, times, lists and numbers, and notes the cells that are none of these."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types
from pydantic_core import to_json

from ...schemas import arrow_types
from ...schemas.arrays import Doubles
from ...schemas.arrow_types import is_text
from ...schemas.errors import LabelsieveError
from ...schemas.feature_names import plain_categories
from ...schemas.label_sets import is_set, members, printed_list
from ..columns import Columns, in_number_order
from ..formats.chunks import Chunk
from .formula_guard import unguarded_column
from .numbers import NumberReader, Parsed, is_numeric, tidied
from .sparse import densified, is_vectors, sparse_parts
from .time_names import zone_in
from .times import TimeReader, from_zone, lack_zone, split_zone

EXPORTED = "labelled_at"
"""Marks a file from `labels export`, whose text was guarded against spreadsheets."""
_DAY = 86_400
_WRAPPING = r""",\s*\w+=(\([^)]*\)|[^,)]*)|[a-zA-Z][\w.]*\(|[][(){}"']"""
"""What printing adds to numbers, as in `[np.float32(0.1)]`, `c(1, 2)` and `tensor([1, 2], device='cpu')`."""
_LINK = re.compile(r""""([^"]*)"|'([^']*)'|([^\s,;|\[\]{}]+)""")
"""One id in a list of links, such as `["a b", 'c']` or `a;b`."""
_OTHER_SEPARATOR = r"[^,\s]\s+[^,\s]|[;|]"
"""Shows that a list's items are not separated by commas, as in `0,5 1,5` and `1;2`."""
_BETWEEN_ITEMS = r"\s*[;|]\s*|,?\s+"
"""The separators in such lists."""


class FieldReader:
    """Reads the cells of one file, whose way of writing numbers and dates it learns as it goes.

    Its methods take a chunk and the `name` of a column, or `fields`, which gives the columns of `time` and perhaps
    `date`.
    """

    def __init__(self, path: Path, columns: Columns) -> None:
        self._path = path
        self._columns = columns
        self._numbers = NumberReader(str(path), columns.missing or ())
        self._times: TimeReader | None = None

    def text(self, chunk: Chunk, name: str) -> pa.Array:
        """Return a column as text. In delimited text, the cells are trimmed, and an empty one is null."""
        column = chunk.columns[name]
        if not chunk.typed:
            exported = EXPORTED in chunk.columns
            column = column if exported and name in ("id", "text") else pc.utf8_trim_whitespace(column)
            column = unguarded_column(column) if exported else column
            blank = pc.equal(column, "")
            return pc.if_else(blank, None, column) if blank.true_count else column
        if types.is_floating(column.type) and chunk.written:
            column = chunk.written().columns[name]
        elif types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        try:
            return column.cast(pa.string())
        except pa.ArrowException:
            raise LabelsieveError(f"{self._path}: the column {name!r} must hold text, not {column.type}") from None

    def labels(self, chunk: Chunk, name: str) -> pa.Array:
        """Return labels as text, or lists of it.

        A chunk without any has no type, so that it goes with chunks of either.
        """
        column = chunk.columns[name]
        if name in chunk.class_names:
            return self._class_names(column, chunk.class_names[name])
        if is_list(column.type) and not types.is_nested(column.type.value_type):
            return column.cast(pa.list_(pa.string()))
        if types.is_nested(column.type):
            return pa.array([cell and to_json(cell, fallback=str).decode() for cell in column.to_pylist()], pa.string())
        return pa.nulls(len(chunk)) if chunk.typed and column.null_count == len(chunk) else self.text(chunk, name)

    def _class_names(self, numbers: pa.Array, names: list[str]) -> pa.Array:
        """Return the names that class numbers stand for. A negative number is no label."""
        if is_list(numbers.type):
            lists = numbers.cast(pa.list_(pa.int64()))
            offsets = pc.subtract(lists.offsets, lists.offsets[0])
            return pa.ListArray.from_arrays(offsets, self._class_names(lists.flatten(), names), mask=lists.is_null())
        if not types.is_integer(numbers.type):
            return numbers.cast(pa.string())
        if (pc.max(numbers).as_py() or 0) >= len(names):
            raise LabelsieveError(
                f"{self._path}: has the class number {pc.max(numbers)}, but names {len(names)} classes"
            )
        return pa.array(names, pa.string()).take(pc.if_else(pc.less(numbers, 0), None, numbers))

    def categories(self, chunk: Chunk, name: str) -> pa.Array:
        """Return a column as text, with null where a cell says that it is missing."""
        cells = self.text(chunk.having([name]), name)
        distinct = cells.unique()
        plain = plain_categories(distinct)
        markers = plain_categories(pa.array(self._columns.missing or (), pa.string()))
        missing = distinct.filter(pc.or_(plain.is_null(), pc.is_in(plain, markers))).drop_null()
        return pc.if_else(pc.is_in(cells, missing), None, cells) if len(missing) else cells

    def times(self, chunk: Chunk, fields: Mapping[str, str]) -> Parsed:
        """Read the times of rows whose order means nothing. One in an hour that the clock repeats is refused."""
        times, shifts = self.earliest_times(chunk, fields)
        if shifts.any():
            cell = chunk.columns[fields["time"]][int(shifts.argmax())]
            raise LabelsieveError(
                f"{self._path}: write times with their offset: {cell!s:.60} is ambiguous, as clocks were put back"
            )
        return times

    def earliest_times(self, chunk: Chunk, fields: Mapping[str, str]) -> tuple[Parsed, Doubles]:
        """Read times in the zone of the flag or of the column's name, unless they state their own.

        Also returns how many seconds later each could be, which is 0 outside an hour that the clock repeats.
        """
        cells = chunk.columns[fields["time"]]
        if named := split_zone(cells):
            stamps, zone = named
            seconds = self._written_times(replace(chunk, columns={fields["time"]: stamps}), fields).values
            unreadable, local = np.isnan(seconds) & np.asarray(tidied(cells).is_valid()), ~np.isnan(seconds)
        elif zone := self._zone_of(fields):
            seconds, unreadable = self._written_times(chunk, fields)
            local = lack_zone(cells, self._columns.time_unit) & (seconds > _DAY)
        else:
            return self._written_times(chunk, fields), np.zeros(len(cells))
        seconds, shifts = from_zone(seconds, local, zone, str(self._path))
        return Parsed(seconds, unreadable), shifts

    def lacks_zone(self, chunk: Chunk, fields: Mapping[str, str]) -> bool:
        """Whether any time is a local one whose zone nothing gives, and so is read as UTC."""
        cells = chunk.columns[fields["time"]]
        return not self._zone_of(fields) and bool(lack_zone(cells, self._columns.time_unit).any())

    def _zone_of(self, fields: Mapping[str, str]) -> str:
        names = [fields[field] for field in ("time", "date") if field in fields]
        return self._columns.time_zone or next(filter(None, map(zone_in, names)), "")

    def _written_times(self, chunk: Chunk, fields: Mapping[str, str]) -> Parsed:
        """Read seconds from the time column and, where that holds only the time of day, the date column."""
        unit = self._columns.unit_of(fields["time"])
        self._times = self._times or TimeReader(self._numbers, str(self._path), unit, self._columns.day_first)
        column = chunk.columns[fields["time"]]
        times = self._times.read(column)
        if fields.get("date") not in chunk.columns or is_numeric(column.type) or (times.values > _DAY).any():
            return times
        if not pc.any(pc.match_substring(column.cast(pa.string()), ":")).as_py():
            return times
        days = self._times.read(chunk.columns[fields["date"]])
        return Parsed(days.values + times.values, days.unreadable | times.unreadable)

    def links(self, chunk: Chunk, name: str) -> pa.Array:
        """Return each row's list of linked ids."""
        column = chunk.columns[name]
        if is_list(column.type) and not types.is_nested(column.type.value_type):
            return column.cast(pa.list_(pa.string()))
        cells = self.text(chunk, name).to_pylist()
        return pa.array([cell and list(map("".join, _LINK.findall(cell))) for cell in cells], pa.list_(pa.string()))

    def names(self, chunk: Chunk, name: str) -> pa.Array:
        """Return each row's list of class names."""
        if is_list((column := self.labels(chunk, name)).type):
            return column
        lists = [
            cell and list(members(cell) if is_set(cell) else printed_list(cell) or ()) for cell in column.to_pylist()
        ]
        return pa.array(lists, pa.list_(pa.string()))

    def matrix(self, chunk: Chunk, names: list[str]) -> Parsed:
        """Return these columns as (rows, columns) numbers. One that the chunk lacks is all missing."""
        if not names:
            return Parsed(np.empty((len(chunk), 0)), np.empty((len(chunk), 0), bool))
        columns = chunk.having(names).columns
        return self._numbers.read_columns([columns[name] for name in names])

    def vectors(self, chunk: Chunk, name: str) -> tuple[pa.Array, dict[int, str]]:
        """Read a column of lists, or of text such as `[1, 2]`.

        Return lists of float32, and by row the first item that is not a number.
        """
        column = chunk.columns[name]
        if isinstance(column, pa.ExtensionArray):
            column = column.storage
        try:
            if is_vectors(column.type):
                parts = dict(zip(column.type.names, column.flatten(), strict=True))
                return densified(parts["size"], parts["indices"], parts["values"]), {}
            if is_list(column.type):
                return self._numbers_in(column)
            cells = self.text(chunk, name)
            sparse = sparse_parts(cells)
            if not sparse:
                return self._numbers_in(_split(cells))
            sizes, indices, sparse_values = sparse
            values, words = self._numbers_in(_split(pc.coalesce(sparse_values, cells)))
            return densified(sizes, _split(indices), values), words
        except ValueError as error:
            raise LabelsieveError(f"{self._path}, from {chunk.place(0)}: {error!s:.200}") from None

    def _numbers_in(self, lists: pa.Array) -> tuple[pa.Array, dict[int, str]]:
        items = pc.list_flatten(lists)
        offsets = np.pad(np.asarray(pc.list_value_length(lists).fill_null(0)).cumsum(), (1, 0)).astype(np.int32)
        if types.is_float32(items.type):
            return pa.ListArray.from_arrays(offsets, items), {}
        values, unreadable = self._numbers.read(items)
        bad = np.flatnonzero(unreadable)
        rows, first = np.unique(np.searchsorted(offsets, bad, side="right") - 1, return_index=True)
        words = dict(zip(rows.tolist(), map(str, items.take(bad[first]).to_pylist()), strict=True))
        return pa.ListArray.from_arrays(offsets, pa.array(values).cast(pa.float32(), safe=False)), words

    def holding_numbers(self, chunk: Chunk, names: list[str]) -> list[str]:
        """Return those of the columns whose cells are mostly numbers."""
        names = [name for name in names if is_text(chunk.columns[name].type) or is_numeric(chunk.columns[name].type)]
        if names:
            values, unreadable = self.matrix(chunk, names)
            names = list(compress(names, (~np.isnan(values)).sum(axis=0) >= np.maximum(unreadable.sum(axis=0), 1)))
        return in_number_order(names)


def is_list(kind: pa.DataType) -> bool:
    """Return whether this is a list type, or an extension of one such as a tensor."""
    return arrow_types.is_list(getattr(kind, "storage_type", kind))


def _split(cells: pa.Array) -> pa.Array:
    """Split text such as `[1, 2]` into lists of its items."""
    cells = pc.utf8_trim(pc.replace_substring_regex(cells, _WRAPPING, ""), " \t\r\n")
    cells = pc.if_else(pc.equal(cells, ""), None, cells)
    # Where something else separates the items, a comma between digits is a decimal mark.
    share_without_commas = pc.mean(pc.match_substring_regex(cells, _OTHER_SEPARATOR)).as_py() or 0
    if share_without_commas > 0.5:
        return pc.split_pattern_regex(cells, _BETWEEN_ITEMS)
    return pc.split_pattern(pc.replace_substring(cells, ", ", ","), ",")
