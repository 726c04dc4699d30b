"""Writes tables to a file that appears whole or not at all."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import to_json

from ..schemas.errors import LabelsieveError
from .cells import guarded, guarded_column
from .paths import drafted

_ROWS = 10_000
_SHEET_ROWS, _CELL_CHARACTERS = 2**20, 32_767


def write_tables(path: Path, tables: Iterable[pa.Table]) -> None:
    """The name gives the format. The tables share one schema."""
    writers = {".csv": _write_csv, ".jsonl": write_json_lines, ".ndjson": write_json_lines, ".parquet": _write_parquet}
    writers[".xlsx"] = _write_workbook
    if path.suffix.lower() not in writers:
        raise LabelsieveError(f"{path}: the name must end in .csv, .xlsx, .jsonl or .parquet")
    with drafted(path) as file:
        writers[path.suffix.lower()](file, tables)


def write_json_lines(file: IO[bytes], tables: Iterable[pa.Table]) -> None:
    for table in tables:
        for batch in table.to_batches(_ROWS):
            file.writelines(to_json(row) + b"\n" for row in batch.to_pylist())


def _write_csv(file: IO[bytes], tables: Iterable[pa.Table]) -> None:
    with io.TextIOWrapper(file, "utf-8", newline="") as text:
        csv.writer(text).writerows(_rows(tables))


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
        yield from [] if number else [table.column_names]
        for batch in table.to_batches(_ROWS):
            yield from zip(*map(_cells, batch.columns), strict=True)


def _cells(column: pa.Array) -> list[Any]:
    if column.null_count == len(column):
        return [None] * len(column)
    if pa.types.is_string(column.type):
        return list(guarded_column(column).to_numpy(zero_copy_only=False))
    if not column.null_count and (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        return list(column.to_numpy().tolist())
    return column.to_pylist() if pa.types.is_boolean(column.type) else list(map(_cell, column.to_pylist()))


def _cell(value: Any) -> Any:
    value = to_json(value).decode() if isinstance(value, list) else value
    return guarded(value) if isinstance(value, str) else value


def _write_parquet(file: IO[bytes], tables: Iterable[pa.Table]) -> None:
    tables = iter(tables)
    first = next(tables)
    # Trying a dictionary on features would double the time.
    flat = [field.name for field in first.schema if not pa.types.is_nested(field.type)]
    with pq.ParquetWriter(file, first.schema, compression="zstd", use_dictionary=flat) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
