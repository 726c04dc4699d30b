"""Reads samples from a file or a dataset folder, a bounded number of rows at a time."""

import logging
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import to_json
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from ..schemas.errors import LabelsieveError
from ..schemas.samples import SCHEMA, feature_column
from .batches import in_batches
from .chunks import Chunk
from .columns import Columns, is_row_numbers, listed, odd_ones_out, target_in
from .fields import FieldReader, is_list
from .formats import read_chunks
from .links import Links
from .parts import in_natural_order, read_parts
from .probabilities import by_name, class_columns, from_class_columns
from .text import without_compression

PLACE, FAULT, ORIGINAL = "place", "fault", "original"
"""Columns of `read_rows`: a row's line or number and, if it could not be read, why, and its JSON as it was given."""

_LOG = logging.getLogger(__name__)
_MOST_WARNINGS = 5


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
        self._feature_columns: list[str] | None = None
        self._class_columns: list[str] = []
        self._label_types: set[pa.DataType] = set()
        self._rows_read = 0
        self._first_row = 0

    def read(self, chunk: Chunk) -> pa.Table:
        self._meet(chunk)
        values: dict[str, pa.Array] = {}
        # By row: why it cannot be read, and the fields to send as they were written.
        faults: dict[int, tuple[str, dict[str, Any]]] = {}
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
                lists = {"links": self._cells.links, "label": self._cells.labels, "unknown_classes": self._cells.names}
                values[field] = lists.get(field, self._cells.text)(chunk, name)
        if "label" in values and values["label"].null_count < len(chunk):
            self._label_types.add(values["label"].type)
        if len(self._label_types) > 1:
            raise LabelsieveError(f"{self._path}, from {chunk.place(0)}: write every label as a list, or none")
        if (chances := self._probabilities(chunk)) is not None:
            values["probabilities"] = chances
        if "split" in values:
            values["split"] = pc.utf8_lower(pc.utf8_trim_whitespace(values["split"]))
        values["features"], words = self._features(chunk)
        faults |= {row: (f"{word!r:.60} is not a number", {"features": [word]}) for row, word in words.items()}
        faults |= {row: (flaw.detail, {"features": flaw.detail}) for row, flaw in chunk.flaws.items()}
        if "id" not in values:
            values["id"] = pa.nulls(len(chunk), pa.string()) if "id" in self._fields else self._ids(values["features"])
        self._rows_read += len(chunk)
        table = pa.table({name: values[name] for name in (*SCHEMA.names, "split") if name in values})
        return _with_faults(table, chunk, faults)

    def _meet(self, chunk: Chunk) -> None:
        """Match columns to fields. In JSON, optional ones may first appear anywhere."""
        if chunk.columns.keys() <= self._names.keys() and self._names:
            return
        self._names |= dict.fromkeys(chunk.columns)
        names = list(self._names)
        self._fields = self._columns.fields_in(names, self._path) | self._fields
        if self._feature_columns is not None:
            return
        asked = self._columns.features_in(names, self._path)
        if (target := target_in(names)) and target not in (*asked, *self._fields.values()):
            self._fields.setdefault("label", target)
        lists = [name for name in names if is_list(chunk.columns[name].type) and name not in self._fields.values()]
        if len(asked) == 1 or (len(lists) == 1 and not asked and "features" not in self._fields):
            self._fields["features"] = (asked or lists)[0]
        elif lists and not asked and "features" not in self._fields:
            raise LabelsieveError(f"{self._path}: say with --feature-columns which of {listed(lists)} is the features")
        whole = "features" in self._fields
        others = [name for name in names if name not in self._fields.values() and name not in asked]
        self._class_columns = class_columns(chunk, self._cells, others)
        taken = [*self._fields.values(), *self._class_columns]
        self._feature_columns = [] if whole else self._number_columns(chunk, taken, asked)
        if not asked and (odd := odd_ones_out(self._feature_columns)):
            _LOG.warning(
                f"{self._path}: read as features too: {listed(odd)}; "
                "if that is wrong, give --feature-columns or --label-column"
            )

    def _number_columns(self, chunk: Chunk, taken: list[str], asked: list[str]) -> list[str]:
        if asked:
            return [name for name in asked if name not in taken]
        others = [name for name in chunk.columns if name not in taken and not is_row_numbers(name)]
        if not (numeric := self._cells.holding_numbers(chunk, others)):
            raise LabelsieveError(f"{self._path}: found no features among the columns {listed(list(chunk.columns))}")
        if unused := sorted({*others} - {*numeric}):
            _LOG.warning(f"{self._path}: left out, for not starting with numbers: {listed(unused)}")
        return numeric

    def _probabilities(self, chunk: Chunk) -> pa.Array | None:
        if self._fields.get("probabilities") in chunk.columns:
            return by_name(chunk, self._fields["probabilities"], self._path)
        return from_class_columns(chunk, self._cells, self._class_columns) if self._class_columns else None

    def _features(self, chunk: Chunk) -> tuple[pa.Array, dict[int, str]]:
        if not self._feature_columns:
            if self._fields["features"] not in chunk.columns:
                return pa.nulls(len(chunk), SCHEMA.field("features").type), {}
            return self._cells.vectors(chunk, self._fields["features"])
        values, unreadable = self._cells.matrix(chunk, self._feature_columns)
        words = {
            row: str(chunk.columns[self._feature_columns[unreadable[row].argmax()]][row].as_py())
            for row in np.flatnonzero(unreadable.any(axis=1)).tolist()
        }
        with np.errstate(over="ignore"):
            return feature_column(values), words

    def _ids(self, features: pa.Array) -> pa.Array:
        """From a row's number and features and the file's first row: the same in any form and under any name."""
        data = memoryview(np.asarray(features.values, np.float32).tobytes())
        offsets = np.asarray(features.offsets, np.int64) * 4
        rows = [data[start:stop] for start, stop in pairwise(offsets.tolist())]
        self._first_row = self._first_row or xxh3_64_intdigest(rows[0])
        numbered = enumerate(rows, self._rows_read + 1)
        return pa.array([f"row{number}-{xxh3_64_hexdigest(row, self._first_row)[:10]}" for number, row in numbered])


def _with_faults(table: pa.Table, chunk: Chunk, faults: dict[int, tuple[str, dict[str, Any]]]) -> pa.Table:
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
        kept = table["features"].take(pa.array(np.arange(len(table)), mask=bad))
        table = table.set_column(table.column_names.index("features"), "features", kept)
    places = pc.binary_join_element_wise(chunk.unit, pa.array(chunk.places).cast(pa.string()), " ")
    return table.append_column(PLACE, places).append_column(FAULT, details).append_column(ORIGINAL, originals)
