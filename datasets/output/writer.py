"""Writes tables to a file that appears whole or not at all."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic_core import to_json

from ...schemas.errors import LabelsieveError
from ..storage.paths import drafted
from ..values.formula_guard import guarded, guarded_column, may_hold

_ROWS, _BYTES = 10_000, 4 * 2**20
_NEEDS_QUOTES = '",\r\n'
_SHEET_ROWS, _CELL_CHARACTERS = 2**20, 32_767


def write_tables(path: Path, tables: Iterable[pa.Table]) -> None:
    """Write tables that share one schema to one file, in the format that its name gives."""
    writers = {".csv": _write_csv, ".jsonl": write_json_lines, ".ndjson": write_json_lines, ".parquet": _write_parquet}
    writers[".xlsx"] = _write_workbook
    if path.suffix.lower() not in writers:
        raise LabelsieveError(f"{path}: the name must end in .csv, .xlsx, .jsonl or .parquet")
    with drafted(path) as file:
        writers[path.suffix.lower()](file, tables)


def write_json_lines(file: IO[bytes], tables: Iterable[pa.Table]) -> None:
    """Write each row as a JSON object on a line of its own."""
    for batch in chain.from_iterable(map(_batches, tables)):
        keys = (f"{',' if place else '{'}{to_json(name).decode()}:" for place, name in enumerate(batch.schema.names))
        values = (_each_once(column, _as_json) for column in batch.columns)
        _write_joined(file, [*chain.from_iterable(zip(keys, values, strict=True)), "}\n"])


def _write_csv(file: IO[bytes], tables: Iterable[pa.Table]) -> None:
    """Write the tables under one header. Arrow's writer would quote all text, and write 1.0 as 1."""
    for number, table in enumerate(tables):
        header = [] if number else [[_quoted(pa.array([name])) for name in table.column_names]]
        body = ([_each_once(column, _as_csv) for column in batch.columns] for batch in _batches(table))
        for cells in chain(header, body):
            # A row of one empty cell would pass for no row.
            cells = cells if cells[1:] else [pc.if_else(pc.equal(cells[0], ""), '""', cells[0])]
            _write_joined(file, [pc.binary_join_element_wise(*cells, ","), "\r\n"])


def _batches(table: pa.Table) -> Iterator[pa.RecordBatch]:
    return filter(len, table.to_batches(min(_BYTES * len(table) // max(table.nbytes, 1) + 1, _ROWS)))


def _write_joined(file: IO[bytes], parts: list[pa.Array | str]) -> None:
    """Write, row after row, the `parts` joined together. A string stands in every row."""
    lines = pc.binary_join_element_wise(*parts, "")
    file.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])


def _each_once(column: pa.Array, as_text: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Return `as_text` of the column, worked out once for each distinct value, as most columns repeat a few."""
    if pa.types.is_nested(column.type) or pa.types.is_dictionary(column.type):
        return as_text(column)
    if column.null_count == len(column):
        return pa.repeat(as_text(pa.nulls(1))[0], len(column))
    coded = column.dictionary_encode(null_encoding="encode")
    return as_text(coded.dictionary).take(coded.indices)


def _as_json(column: pa.Array) -> pa.Array:
    values = _values(column)
    if pa.types.is_nested(column.type):
        return pa.array(map(to_json, values), pa.string())
    # Indented, each value has a line of its own.
    return pc.split_pattern(pa.array([to_json(values, indent=0)[2:-2]], pa.string()), ",\n").flatten()


def _as_csv(column: pa.Array) -> pa.Array:
    if pa.types.is_string(column.type):
        return _quoted(guarded_column(column).fill_null(""))
    if pa.types.is_floating(column.type):
        # JSON is far quicker, and spells all but the smallest and largest numbers as Python does.
        sizes = np.abs(np.asarray(column, np.float64))
        odd = ~((sizes >= 1e-4) & (sizes < 1e15))
        return pc.replace_with_mask(_as_json(column), odd, _spelt(column.filter(odd)))
    return _quoted(_spelt(column))


def _spelt(column: pa.Array) -> pa.Array:
    """Return each cell as Python prints it, and "" for a null."""
    return pa.array(["" if cell is None else str(cell) for cell in _cells(column)], pa.string())


def _quoted(texts: pa.Array) -> pa.Array:
    if not may_hold(texts, _NEEDS_QUOTES):
        return texts
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(texts, f"[{_NEEDS_QUOTES}]"), quoted, texts)


def _write_workbook(file: IO[bytes], tables: Iterable[pa.Table]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell_of(value: Any) -> Any:
        if value is not None and not isinstance(value, str):
            return value
        if value and (len(value) > _CELL_CHARACTERS or ILLEGAL_CHARACTERS_RE.search(value)):
            raise LabelsieveError(f"a workbook's cell cannot hold {value!r:.60}; write .csv, .jsonl or .parquet")
        # The text format also keeps a label that is typed in later, such as 007, as it is.
        cell = WriteOnlyCell(sheet, value)
        cell.data_type, cell.number_format = "s" if value else "n", "@"
        return cell

    try:
        for line, row in enumerate(_rows(tables), 1):
            if line > _SHEET_ROWS:
                raise LabelsieveError(f"a sheet holds at most {_SHEET_ROWS:,} rows; write .csv, .jsonl or .parquet")
            sheet.append(list(map(cell_of, row)))
    finally:
        # Only saving removes the rows' temporary file.
        book.save(file)


def _rows(tables: Iterable[pa.Table]) -> Iterator[Sequence[Any]]:
    for number, table in enumerate(tables):
        if number == 0:
            yield table.column_names
        for batch in _batches(table):
            yield from zip(*map(_cells, batch.columns), strict=True)


def _values(column: pa.Array) -> list[Any]:
    """Return the column as Python's objects, by way of NumPy where possible, which is far faster."""
    is_number = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
    if pa.types.is_string(column.type) or (is_number and not column.null_count):
        return list(column.to_numpy(zero_copy_only=False).tolist())
    return list(column.to_pylist())


def _cells(column: pa.Array) -> list[Any]:
    """Return the values for a spreadsheet: lists as JSON, and text guarded against being taken for a formula."""
    values = (to_json(value).decode() if isinstance(value, list) else value for value in _values(column))
    return [guarded(value) if isinstance(value, str) else value for value in values]


def _write_parquet(file: IO[bytes], tables: Iterable[pa.Table]) -> None:
    tables = iter(tables)
    first = next(tables)
    # Trying a dictionary on features would double the time.
    flat = [field.name for field in first.schema if not pa.types.is_nested(field.type)]
    with pq.ParquetWriter(file, first.schema, compression="zstd", use_dictionary=flat) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
