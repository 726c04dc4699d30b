"""Writes tables to a file that appears whole or not at all."""

import csv
import io
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import to_json

from ..schemas.errors import LabelsieveError
from .cells import guarded
from .paths import drafted

_ROWS = 10_000


def write_tables(path: Path, tables: Iterable[pa.Table]) -> None:
    """The name gives the format. The tables share one schema."""
    writers = {".csv": _write_csv, ".jsonl": write_json_lines, ".ndjson": write_json_lines, ".parquet": _write_parquet}
    if path.suffix.lower() not in writers:
        raise LabelsieveError(f"{path}: the name must end in .csv, .jsonl or .parquet")
    with drafted(path) as file:
        writers[path.suffix.lower()](file, tables)


def write_json_lines(file: IO[bytes], tables: Iterable[pa.Table]) -> None:
    for table in tables:
        for batch in table.to_batches(_ROWS):
            file.writelines(to_json(row) + b"\n" for row in batch.to_pylist())


def _write_csv(file: IO[bytes], tables: Iterable[pa.Table]) -> None:
    with io.TextIOWrapper(file, "utf-8", newline="") as text:
        writer = csv.writer(text)
        for number, table in enumerate(tables):
            writer.writerows([] if number else [table.column_names])
            for batch in table.to_batches(_ROWS):
                rows = zip(*batch.to_pydict().values(), strict=True)
                writer.writerows(map(_cell, row) for row in rows)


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
