"""Reads samples from a file or a dataset folder, a bounded number of rows at a time."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import from_json, to_json
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from ...schemas.codecs.columns import from_rows
from ...schemas.errors import LabelsieveError
from ...schemas.feature_names import named_features
from ...schemas.label_sets import label_text
from ...schemas.samples import SCHEMA
from ..columns import Columns, listed, target_in
from ..formats.any_format import read_chunks
from ..formats.chunks import Chunk
from ..formats.parts import in_natural_order, read_parts
from ..storage.text import without_compression
from ..values.fields import FieldReader, is_list
from ..values.label_cells import beside_label, decoded, why_numbered, why_vectors
from ..values.numbers import cast_or_none, is_text
from ..values.sparse import is_vectors
from .batches import in_batches
from .links import Links
from .probabilities import by_name, class_columns, from_class_columns
from .roles import RoleFinder, Roles

PLACE, FAULT, ORIGINAL = "place", "fault", "original"
"""Columns of `read_rows`: a row's line or number and, if it could not be read, why, and its JSON as it was given."""

_LOG = logging.getLogger(__name__)
_MOST_WARNINGS = 5
_NAMED = ("feature_names", "categories")
_Faults = dict[int, tuple[str, dict[str, Any]]]
"""By row: why it cannot be read, and the fields to send as they were written."""


def read_tables(path: Path, rows: int = 10_000, columns: Columns | None = None) -> Iterator[pa.Table]:
    """Tables of `rows` rows in file order, with `id`, `features`, and SAMPLE's other columns and `split` if given.

    A row that cannot be read is logged, and stays in place without features. Very wide rows make shorter tables.
    """
    warned = 0
    for table in in_batches(read_rows(path, columns), rows, whole_families=False):
        for row in table.filter(table[FAULT].is_valid()).slice(0, _MOST_WARNINGS - warned).to_pylist():
            _LOG.warning(f"{path}, {row[PLACE]}: {row[FAULT]}")
            warned += 1
        yield table.drop_columns([PLACE, FAULT, ORIGINAL])


def read_rows(path: Path, columns: Columns | None = None) -> Iterator[pa.Table]:
    """Like `read_tables`, in pieces of any length and with the columns PLACE, FAULT and ORIGINAL."""
    columns = columns or Columns()
    samples, links = _files_of(path) if path.is_dir() else ([path], None)
    read = partial(read_chunks, expected=columns.expected, header_row=columns.header_row, sheet=columns.sheet)
    reader = _SampleReader(samples[0] if len(samples) == 1 else path, columns)
    for chunk in filter(len, read(samples[0]) if len(samples) == 1 else read_parts(path, samples, read)):
        table = reader.read(chunk)
        yield links.added_to(table) if links else table


def _files_of(folder: Path) -> tuple[list[Path], Links | None]:
    """A dataset folder's samples, which may be in numbered files, and its links. Any other is a folder of parts."""
    inside = in_natural_order(folder.iterdir())
    samples, links = ([each for each in inside if each.name.startswith(f"{name}.")] for name in ("samples", "links"))
    if not samples:
        return [folder], None
    if whole := [each for each in samples if without_compression(each).stem == "samples"]:
        samples = whole[:1]
    return samples, Links(links[0]) if links else None


def with_extractor(tables: Iterable[pa.Table], extractor: str | None) -> Iterator[pa.Table]:
    """In place of their own, unless it is None."""
    for table in tables:
        if extractor is not None:
            table = table.drop_columns(["extractor"] if "extractor" in table.column_names else [])
            table = table.append_column("extractor", pa.repeat(extractor, len(table)))
        yield table


class _SampleReader:
    def __init__(self, path: Path, columns: Columns) -> None:
        self._path = path
        self._columns = columns
        self._cells = FieldReader(path, columns)
        self._fields: dict[str, str] = {}
        self._names: dict[str, None] = {}
        self._roles: Roles | None = None
        """None if the features are all in one column."""
        self._class_columns: list[str] = []
        self._label_types: set[pa.DataType] = set()
        self._rows_read = 0
        self._first_row = 0

    def read(self, chunk: Chunk) -> pa.Table:
        self._meet(chunk)
        faults: _Faults = {}
        values = self._fields_in(chunk, faults)
        if (chances := self._probabilities(chunk)) is not None:
            values["probabilities"] = chances
        values |= self._by_column(chunk, self._roles, faults) if self._roles else self._in_one_column(chunk, faults)
        faults |= {row: (flaw.detail, {"features": flaw.detail}) for row, flaw in chunk.flaws.items()}
        if "id" not in values:
            values["id"] = pa.nulls(len(chunk), pa.string()) if "id" in self._fields else self._ids(chunk, values)
        self._rows_read += len(chunk)
        table = pa.table({name: values[name] for name in (*SCHEMA.names, "split") if name in values})
        return _with_faults(table, chunk, faults)

    def _meet(self, chunk: Chunk) -> None:
        """Match columns to fields. In JSON, optional ones may first appear anywhere."""
        if chunk.columns.keys() <= self._names.keys() and self._names:
            return
        is_first = not self._names
        self._names |= dict.fromkeys(chunk.columns)
        self._fields = self._columns.fields_in(list(self._names), self._path) | self._fields
        if is_first:
            self._find_features(chunk, list(self._names))

    def _find_features(self, chunk: Chunk, names: list[str]) -> None:
        asked = self._columns.features_in(names, self._path)
        if (target := target_in(names)) and target not in (*asked, *self._fields.values()):
            self._fields.setdefault("label", target)
        free = [name for name in names if name not in self._fields.values()]
        if whole := self._column_of_vectors(chunk, free, asked):
            self._fields["features"] = whole
        others = [name for name in free if name not in (*asked, whole)]
        self._class_columns = class_columns(chunk, self._cells, others)
        if "features" not in self._fields:
            finder = RoleFinder(self._path, chunk, self._cells, self._columns, self._fields)
            free = [name for name in free if name not in self._class_columns]
            self._roles = finder.of(free, [name for name in asked if name in free])
            self._fields |= self._roles.fields

    def _column_of_vectors(self, chunk: Chunk, free: list[str], asked: list[str]) -> str | None:
        if asked:
            cells = chunk.columns[asked[0]]
            is_single = not pa.types.is_nested(cells.type) and cast_or_none(cells, pa.float64()) is not None
            return asked[0] if len(asked) == 1 and not (is_single or self._columns.categories) else None
        lists = [name for name in free if is_list(kind := chunk.columns[name].type) or is_vectors(kind)]
        if "features" in self._fields or not lists:
            return None
        if len(lists) > 1:
            raise LabelsieveError(f"{self._path}: say with --feature-columns which of {listed(lists)} is the features")
        return lists[0]

    def _fields_in(self, chunk: Chunk, faults: _Faults) -> dict[str, pa.Array]:
        values = {}
        readers = {"links": self._cells.links, "label": self._labels, "unknown_classes": self._cells.names}
        for field, name in self._fields.items():
            if name not in chunk.columns or field in ("features", "date", "probabilities"):
                continue
            if field == "time":
                seconds, unreadable = self._cells.times(chunk, self._fields)
                values[field] = pa.array(seconds, mask=np.isnan(seconds))
                for row in np.flatnonzero(unreadable).tolist():
                    cell = str(chunk.columns[name][row].as_py())
                    faults[row] = f"{cell!r:.60} is not a time", {"time": cell}
            else:
                values[field] = readers.get(field, self._cells.text)(chunk, name)
        if "split" in values:
            values["split"] = pc.utf8_lower(pc.utf8_trim_whitespace(values["split"]))
        return values

    def _labels(self, chunk: Chunk, name: str) -> pa.Array:
        labels = self._cells.labels(chunk, name)
        if labels.null_count == len(chunk):
            return labels
        self._label_types.add(labels.type)
        if len(self._label_types) > 1:
            raise LabelsieveError(f"{self._path}, from {chunk.place(0)}: write every label as a list, or none")
        return self._checked_labels(chunk, name, labels) if self._columns.uses_labels else labels

    def _checked_labels(self, chunk: Chunk, name: str, labels: pa.Array) -> pa.Array:
        in_lists = is_list(labels.type)
        distinct = (pc.binary_join(labels, "\0") if in_lists else labels).dictionary_encode().indices.fill_null(-1)
        codes, firsts = np.unique(np.asarray(distinct), return_index=True)
        given, read = labels.take(firsts).to_pylist(), []
        beside = {
            each: chunk.columns[each][int(firsts[-1])].as_py() for each in beside_label(name, list(chunk.columns))
        }
        if why := why_vectors(given) or ("label" not in self._columns.named and why_numbered(name, given, beside)):
            raise LabelsieveError(f"{self._path}: {why}")
        for row, label in zip(firsts.tolist(), given, strict=True):
            try:
                read.append(label if in_lists and decoded(label) else label_text(decoded(label)))
            except ValueError as error:
                raise LabelsieveError(f"{self._path}, {chunk.place(row)}: {name}: {error}") from None
        return labels if in_lists else pa.array(read, pa.string()).take(np.searchsorted(codes, distinct))

    def _probabilities(self, chunk: Chunk) -> pa.Array | None:
        if self._fields.get("probabilities") in chunk.columns:
            return by_name(chunk, self._fields["probabilities"], self._path)
        return from_class_columns(chunk, self._cells, self._class_columns) if self._class_columns else None

    def _in_one_column(self, chunk: Chunk, faults: _Faults) -> dict[str, pa.Array]:
        if (name := self._fields["features"]) not in chunk.columns:
            return {"features": pa.nulls(len(chunk), SCHEMA.field("features").type)}
        column = chunk.columns[name]
        first = str(column.drop_null()[:1].to_pylist()) if is_text(column.type) else ""
        if (pa.types.is_struct(column.type) and not is_vectors(column.type)) or re.match(r"""\['\{"[^"]*":""", first):
            return self._as_records(chunk, {"features": name}, faults)
        features, words = self._cells.vectors(chunk, name)
        faults |= _not_numbers(words)
        if "feature_names" not in self._names:
            return {"features": features}
        named = {each: each for each in _NAMED if each in chunk.columns}
        return self._as_records(chunk, named, faults) | {"features": features}

    def _as_records(self, chunk: Chunk, names: dict[str, str], faults: _Faults) -> dict[str, pa.Array]:
        """Fields that are written as on the samples topic, or as that JSON's text."""
        rows: list[dict[str, Any]] = [{} for _ in range(len(chunk))]
        for field, name in names.items():
            column = self._cells.text(chunk, name) if is_text(chunk.columns[name].type) else chunk.columns[name]
            for row, cell in zip(rows, column.to_pylist(), strict=True):
                row[field] = cell
                with suppress(ValueError):
                    row[field] = from_json(cell) if isinstance(cell, str) else cell
        samples, found = from_rows(rows)
        faults |= {each.row: (each.detail, rows[each.row]) for each in found}
        return {name: samples[name] for name in ("features", *_NAMED)}

    def _by_column(self, chunk: Chunk, roles: Roles, faults: _Faults) -> dict[str, pa.Array]:
        values, unreadable = self._cells.matrix(chunk, roles.numbers)
        categories = {name: self._cells.categories(chunk, name) for name in roles.categories}
        # A row may leave off its label. One with a gap may have lost a cell, and have the rest in wrong columns.
        for row, flaw in chunk.short.items():
            if np.isnan(values[row]).any() or not all(cells[row].is_valid for cells in categories.values()):
                faults[row] = flaw.detail, {"features": flaw.detail}
        faults |= _not_numbers(
            {
                row: str(chunk.columns[roles.numbers[unreadable[row].argmax()]][row].as_py())
                for row in np.flatnonzero(unreadable.any(axis=1)).tolist()
            }
        )
        named = named_features(roles.numbers, values, categories)
        return named if roles.named else {"features": named["features"]}

    def _ids(self, chunk: Chunk, values: dict[str, pa.Array]) -> pa.Array:
        """From a row's number and numbers and the file's first row: the same in any form and under any name."""
        features = values["features"]
        if self._roles and self._roles.hashed != self._roles.numbers:
            features = named_features([], self._cells.matrix(chunk, self._roles.hashed).values, {})["features"]
        data = np.asarray(features.values, np.float32)
        offsets = pa.py_buffer(np.asarray(features.offsets, np.int64) * data.itemsize)
        cells = pa.Array.from_buffers(pa.large_binary(), len(features), [None, offsets, pa.py_buffer(data)])
        rows = cells.to_numpy(zero_copy_only=False)
        if "categories" in values and not len(data):
            rows = list(map(to_json, values["categories"].to_pylist()))
        self._first_row = self._first_row or xxh3_64_intdigest(rows[0])
        digits = b"".join(map(xxh3_64_digest, rows, repeat(self._first_row))).hex().encode()
        starts = pa.array(np.frombuffer(digits, "S16").astype("S10"), pa.binary(10)).cast(pa.string())
        numbers = _as_text(range(self._rows_read + 1, self._rows_read + len(rows) + 1))
        return pc.binary_join_element_wise("row", numbers, "-", starts, "")


def _as_text(numbers: Sequence[int]) -> pa.Array:
    return pa.array(np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers).cast(pa.string())


def _not_numbers(words: dict[int, str]) -> _Faults:
    return {row: (f"{word!r:.60} is not a number", {"features": [word]}) for row, word in words.items()}


def _with_faults(table: pa.Table, chunk: Chunk, faults: _Faults) -> pa.Table:
    details = originals = pa.nulls(len(table), pa.string())
    if faults:
        rows = sorted(faults)
        samples = table.select([name for name in table.column_names if name not in ("label", "split")]).take(rows)
        texts = [
            (row in chunk.flaws and chunk.flaws[row].line) or to_json(sample | faults[row][1]).decode()
            for row, sample in zip(rows, samples.to_pylist(), strict=True)
        ]
        bad = np.isin(np.arange(len(table)), rows)
        details = pc.replace_with_mask(details, bad, pa.array([faults[row][0] for row in rows]))
        originals = pc.replace_with_mask(originals, bad, pa.array(texts))
        for name in {"features", *_NAMED} & set(table.column_names):
            blanked = table[name].take(pa.array(np.arange(len(table)), mask=bad))
            table = table.set_column(table.column_names.index(name), name, blanked)
    places = pc.binary_join_element_wise(chunk.unit, _as_text(chunk.places), " ")
    return table.append_column(PLACE, places).append_column(FAULT, details).append_column(ORIGINAL, originals)
