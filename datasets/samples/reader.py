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

from ...schemas.arrow_types import is_text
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
from ..values.numbers import cast_or_none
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
"""The columns that go with `features` where those have names."""
_JSON_OBJECT = re.compile(r"""\['\{"[^"]*":""")
"""The start of a printed list whose first cell is text such as `{"rpm": 1500}`."""
_Faults = dict[int, tuple[str, dict[str, Any]]]
"""By row: why it cannot be read, and the fields to send as they were written."""


def read_tables(path: Path, rows: int = 10_000, columns: Columns | None = None) -> Iterator[pa.Table]:
    """Yield a file's samples in order, in tables of `rows` rows. Very wide rows make shorter tables.

    Each has `id` and `features`, and whichever of a sample's other fields and `split` the file gives. A row that cannot
    be read is logged, and stays in place without features.
    """
    warned = 0
    for table in in_batches(read_rows(path, columns), rows, whole_families=False):
        for row in table.filter(table[FAULT].is_valid()).slice(0, _MOST_WARNINGS - warned).to_pylist():
            _LOG.warning(f"{path}, {row[PLACE]}: {row[FAULT]}")
            warned += 1
        yield table.drop_columns([PLACE, FAULT, ORIGINAL])


def read_rows(path: Path, columns: Columns | None = None) -> Iterator[pa.Table]:
    """Like `read_tables`, in tables of any length and with the columns PLACE, FAULT and ORIGINAL."""
    columns = columns or Columns()
    samples, links = _files_of(path) if path.is_dir() else ([path], None)
    read = partial(read_chunks, expected=columns.expected, header_row=columns.header_row, sheet=columns.sheet)
    reader = _SampleReader(samples[0] if len(samples) == 1 else path, columns)
    for chunk in filter(len, read(samples[0]) if len(samples) == 1 else read_parts(path, samples, read)):
        table = reader.read(chunk)
        yield links.added_to(table) if links else table


def _files_of(folder: Path) -> tuple[list[Path], Links | None]:
    """Return a dataset folder's files of samples, and its links. Any other folder is itself a table, in parts."""
    inside = in_natural_order(folder.iterdir())
    samples = [path for path in inside if path.name.startswith("samples.")]
    links = [path for path in inside if path.name.startswith("links.")]
    if not samples:
        return [folder], None
    if unnumbered := [path for path in samples if without_compression(path).stem == "samples"]:
        samples = unnumbered[:1]
    return samples, Links(links[0]) if links else None


def with_extractor(tables: Iterable[pa.Table], extractor: str | None) -> Iterator[pa.Table]:
    """Yield the tables with this `extractor` in place of their own, unless it is None."""
    for table in tables:
        if extractor is not None:
            table = table.drop_columns(["extractor"] if "extractor" in table.column_names else [])
            table = table.append_column("extractor", pa.repeat(extractor, len(table)))
        yield table


class _SampleReader:
    """Turns one file's chunks, in order, into tables of samples. The first chunk settles what the features are."""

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
        """Return the next chunk as samples, with the columns PLACE, FAULT and ORIGINAL."""
        self._meet(chunk)
        faults: _Faults = {}
        values = self._fields_in(chunk, faults)
        if (probabilities := self._probabilities(chunk)) is not None:
            values["probabilities"] = probabilities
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
        """Settle which columns hold the features: one of vectors, or one for each feature."""
        asked = self._columns.features_in(names, self._path)
        target = target_in(names)
        if target and target not in (*asked, *self._fields.values()):
            self._fields.setdefault("label", target)
        free = [name for name in names if name not in self._fields.values()]
        if vectors := self._column_of_vectors(chunk, free, asked):
            self._fields["features"] = vectors
        others = [name for name in free if name not in (*asked, vectors)]
        self._class_columns = class_columns(chunk, self._cells, others)
        if "features" not in self._fields:
            self._find_roles(chunk, [name for name in free if name not in self._class_columns], asked)

    def _find_roles(self, chunk: Chunk, free: list[str], asked: list[str]) -> None:
        finder = RoleFinder(self._path, chunk, self._cells, self._columns, self._fields)
        self._roles = finder.of(free, [name for name in asked if name in free])
        self._fields |= self._roles.fields

    def _column_of_vectors(self, chunk: Chunk, free: list[str], asked: list[str]) -> str | None:
        """Return the column that holds all the features: the only one `asked` for, or the only `free` one of lists."""
        if asked:
            is_vector = len(asked) == 1 and not _holds_single_numbers(chunk.columns[asked[0]])
            return asked[0] if is_vector and not self._columns.categories else None
        lists = [name for name in free if _holds_lists(chunk.columns[name])]
        if "features" in self._fields or not lists:
            return None
        if len(lists) > 1:
            raise LabelsieveError(f"{self._path}: say with --feature-columns which of {listed(lists)} is the features")
        return lists[0]

    def _fields_in(self, chunk: Chunk, faults: _Faults) -> dict[str, pa.Array]:
        """Return the chunk's fields but for features and probabilities, and add unreadable times to `faults`."""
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
        """Return the labels as class names, or raise if any is none. Each distinct label is looked at once."""
        in_lists = is_list(labels.type)
        row_codes = (pc.binary_join(labels, "\0") if in_lists else labels).dictionary_encode().indices.fill_null(-1)
        codes, first_rows = np.unique(np.asarray(row_codes), return_index=True)
        distinct = labels.take(first_rows).to_pylist()
        self._refuse_encoded_labels(chunk, name, distinct, int(first_rows[-1]))
        texts = []
        for row, label in zip(first_rows.tolist(), distinct, strict=True):
            try:
                texts.append(label if in_lists and decoded(label) else label_text(decoded(label)))
            except ValueError as error:
                raise LabelsieveError(f"{self._path}, {chunk.place(row)}: {name}: {error}") from None
        return labels if in_lists else pa.array(texts, pa.string()).take(np.searchsorted(codes, row_codes))

    def _refuse_encoded_labels(self, chunk: Chunk, name: str, labels: list[Any], labelled_row: int) -> None:
        """Raise if the labels are one-hot rows, or class numbers beside their names that no flag asked for."""
        others = beside_label(name, list(chunk.columns))
        beside = {other: chunk.columns[other][labelled_row].as_py() for other in others}
        why = why_vectors(labels)
        if not why and "label" not in self._columns.named:
            why = why_numbered(name, labels, beside)
        if why:
            raise LabelsieveError(f"{self._path}: {why}")

    def _probabilities(self, chunk: Chunk) -> pa.Array | None:
        if self._fields.get("probabilities") in chunk.columns:
            return by_name(chunk, self._fields["probabilities"], self._path)
        return from_class_columns(chunk, self._cells, self._class_columns) if self._class_columns else None

    def _in_one_column(self, chunk: Chunk, faults: _Faults) -> dict[str, pa.Array]:
        """Return the features, and any names of them, from a column of vectors or of records."""
        if (name := self._fields["features"]) not in chunk.columns:
            return {"features": pa.nulls(len(chunk), SCHEMA.field("features").type)}
        column = chunk.columns[name]
        first = str(column.drop_null()[:1].to_pylist()) if is_text(column.type) else ""
        if (pa.types.is_struct(column.type) and not is_vectors(column.type)) or _JSON_OBJECT.match(first):
            return self._as_records(chunk, {"features": name}, faults)
        features, words = self._cells.vectors(chunk, name)
        faults |= _not_numbers(words)
        if "feature_names" not in self._names:
            return {"features": features}
        named = {field: field for field in _NAMED if field in chunk.columns}
        return self._as_records(chunk, named, faults) | {"features": features}

    def _as_records(self, chunk: Chunk, names: dict[str, str], faults: _Faults) -> dict[str, pa.Array]:
        """Read fields that are written as on the samples topic, or as that JSON's text. `names` has their columns."""
        rows: list[dict[str, Any]] = [{} for _ in range(len(chunk))]
        for field, name in names.items():
            column = self._cells.text(chunk, name) if is_text(chunk.columns[name].type) else chunk.columns[name]
            for row, cell in zip(rows, column.to_pylist(), strict=True):
                row[field] = cell
                with suppress(ValueError):
                    row[field] = from_json(cell) if isinstance(cell, str) else cell
        samples, bad_rows = from_rows(rows)
        faults |= {bad.row: (bad.detail, rows[bad.row]) for bad in bad_rows}
        return {name: samples[name] for name in ("features", *_NAMED)}

    def _by_column(self, chunk: Chunk, roles: Roles, faults: _Faults) -> dict[str, pa.Array]:
        """Return the features, and any names of them, from a column for each."""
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
        """Make ids such as `row12-3fa9c01b7e` for a file that has none.

        Each hashes its row's numbers and the file's first row, so it is the same in any format and under any file name.
        """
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


def _holds_single_numbers(cells: pa.Array) -> bool:
    return not pa.types.is_nested(cells.type) and cast_or_none(cells, pa.float64()) is not None


def _holds_lists(cells: pa.Array) -> bool:
    return is_list(cells.type) or is_vectors(cells.type)


def _as_text(numbers: Sequence[int]) -> pa.Array:
    return pa.array(np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers).cast(pa.string())


def _not_numbers(words: dict[int, str]) -> _Faults:
    return {row: (f"{word!r:.60} is not a number", {"features": [word]}) for row, word in words.items()}


def _with_faults(table: pa.Table, chunk: Chunk, faults: _Faults) -> pa.Table:
    """Return the table with the columns PLACE, FAULT and ORIGINAL, and without the features of its bad rows."""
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
