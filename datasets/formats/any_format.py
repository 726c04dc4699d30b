"""Picks the reader for a file, and reads the binary formats: Parquet, Avro and NumPy's."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import from_json

from ...schemas.errors import LabelsieveError
from ...schemas.samples import feature_column
from ...schemas.spelling import name_key
from ..storage.text import BROKEN_FILE, is_compressed, open_bytes, read_lines, suffix_of
from .chunks import Chunk, check_names
from .delimited import read_sheet
from .json_rows import chunk_of, json_chunks, samples_in
from .parts import PARQUET, is_parquet, parts_in, read_parts
from .sheet_chunks import sheet_chunks
from .workbooks import WORKBOOKS, open_workbook

_CHUNK_BYTES = 2 * 2**20
_CHUNK_ROWS = 20_000
_ARRAY_NAMES = {"x": "features", "arr0": "features", "data": "features", "y": "label", "ids": "id"}
"""The field that an array of an .npz file holds, by the key of its name. `arr_0` is NumPy's default."""
_ADVICE = (
    dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers"), "save it as .xlsx or CSV")
    | dict.fromkeys((".zip", ".pkl", ".pickle", ".h5", ".feather", ".arrow"), "save it as CSV, Parquet, Avro or .npy")
    | dict.fromkeys((".mp3", ".flac", ".ogg", ".m4a"), "save it as WAV, for `labelsieve features sensor`")
    | {".ts": "save it as CSV, Parquet or .npz, with a row for each series and a column `label`"}
    | {".wav": "turn it into samples with `labelsieve features sensor`"}
)
"""What to do with a file in a format that is not read."""


def read_chunks(
    path: Path, expected: Collection[str] = (), header_row: int | None = None, sheet: str | None = None
) -> Iterator[Chunk]:
    """Yield the rows of a file, or of a folder of parts, as chunks of named columns.

    The name gives the format, and an unknown one is read as delimited text. In that and in a workbook, the header is on
    line `header_row` (from 1), or else is found with the help of the `expected` column names. `sheet` names a
    worksheet.
    """
    path.stat()
    suffix = suffix_of(path)
    as_chunks = partial(
        sheet_chunks,
        path,
        expected=expected,
        is_header=bool(header_row),
        most_bytes=_CHUNK_BYTES,
        most_rows=_CHUNK_ROWS,
    )
    if path.is_dir():
        yield from read_parts(path, parts_in(path), lambda part: read_chunks(part, expected, header_row, sheet))
    elif suffix in _ADVICE:
        raise LabelsieveError(f"{path}: {suffix} files are not read here; {_ADVICE[suffix]}")
    elif is_json(path):
        yield from json_chunks(path, _CHUNK_BYTES, _CHUNK_ROWS)
    elif suffix == ".avro":
        yield from _avro_chunks(path)
    elif suffix in (".npy", ".npz") or is_parquet(path):
        yield from _array_chunks(path, suffix)
    elif suffix in WORKBOOKS:
        with open_workbook(path, expected, header_row, sheet) as rows:
            yield from as_chunks(rows)
    else:
        yield from as_chunks(read_sheet(path, expected, header_row))


def _array_chunks(path: Path, suffix: str) -> Iterator[Chunk]:
    """Yield the chunks of a NumPy or Parquet file."""
    try:
        yield from _numpy_chunks(path, suffix) if suffix.startswith(".np") else _parquet_chunks(path)
    except (*BROKEN_FILE, ValueError, zipfile.BadZipFile, pa.ArrowException) as error:
        raise LabelsieveError(f"{path}: not a whole {suffix or PARQUET[0]} file ({error!s:.200})") from None


def is_json(path: Path) -> bool:
    """Return whether a file is JSON: by its name or, under a tool's own such as `.manifest`, by how it starts."""
    suffix = suffix_of(path)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return True
    if is_binary(path) or suffix in (".csv", ".tsv"):
        return False
    with closing(read_lines(path)) as lines:
        return next(lines, "").startswith('{"')


def is_binary(path: Path) -> bool:
    """Return whether the path is a folder, or a file that is not to be read as text."""
    return suffix_of(path) in (*_ADVICE, *WORKBOOKS, ".avro", ".npy", ".npz") or path.is_dir() or is_parquet(path)


def read_avro(path: Path) -> Iterator[Any]:
    """Yield the records of an Avro container file."""
    import fastavro

    with open_bytes(path) as file:
        try:
            yield from fastavro.reader(file)
        except Exception as error:  # Damaged blocks raise whatever their codec or the decoder trips over.
            raise LabelsieveError(f"{path}: not a whole .avro file ({error!s:.200})") from None


def _avro_chunks(path: Path) -> Iterator[Chunk]:
    records, rows_read = chain.from_iterable(map(samples_in, read_avro(path))), 0
    for first in records:
        rows = [first, *islice(records, min(_CHUNK_BYTES // len(repr(first)), _CHUNK_ROWS))]
        yield chunk_of(rows, range(rows_read + 1, rows_read + len(rows) + 1), "row", {})
        rows_read += len(rows)


def _parquet_chunks(path: Path) -> Iterator[Chunk]:
    """Yield a Parquet file's rows in chunks, which are shorter the more values a row has."""
    with ExitStack() as stack:
        source: IO[bytes] = stack.enter_context(path.open("rb"))
        # A name such as .parquet.gz often means only that the pages inside are compressed.
        if is_compressed(path) and source.read(4) != b"PAR1":
            source = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stack.enter_context(open_bytes(path)), source)
        file = pq.ParquetFile(source, buffer_size=2**16, pre_buffer=False)
        check_names(file.schema_arrow.names, path)
        groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
        values = sum(group.column(number).num_values for group in groups for number in range(group.num_columns))
        rows = min(_CHUNK_BYTES * file.metadata.num_rows // max(values, 1) + 1, _CHUNK_ROWS)
        rows_read, class_names = 0, _class_names(file.schema_arrow)
        for batch in file.iter_batches(rows, use_threads=False):
            columns = [cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells for cells in batch]
            places = range(rows_read + 1, rows_read + len(batch) + 1)
            yield Chunk(dict(zip(batch.schema.names, columns, strict=True)), places, class_names=class_names)
            rows_read += len(batch)


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Return the class names by column. Hugging Face stores classes as numbers, and names them in the metadata."""
    class_names = {}
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        for name, kind in from_json(schema.metadata[b"huggingface"])["info"]["features"].items():
            item = kind[0] if isinstance(kind, list) else kind.get("feature", kind)
            if item.get("_type") == "ClassLabel":
                class_names[name] = list(map(str, item["names"]))
    return class_names


def _numpy_chunks(path: Path, suffix: str) -> Iterator[Chunk]:
    with ExitStack() as stack:
        arrays = {name: _ArrayFile(file, path) for name, file in _open_arrays(path, suffix, stack).items()}
        count = _check_shapes(arrays, path)
        row_bytes = max(sum(array.row_bytes for array in arrays.values()), 1)
        rows = min(4 * _CHUNK_BYTES // row_bytes + 1, _CHUNK_ROWS)
        for start in range(0, count, rows):
            stop = min(start + rows, count)
            yield Chunk({name: array.read(start, stop) for name, array in arrays.items()}, range(start + 1, stop + 1))


def _open_arrays(path: Path, suffix: str, stack: ExitStack) -> dict[str, IO[bytes]]:
    """Return a .npy stream for each column, to be closed by `stack`."""
    if suffix == ".npy":
        return {"features": stack.enter_context(open_bytes(path))}
    archive = stack.enter_context(zipfile.ZipFile(stack.enter_context(path.open("rb"))))
    members = {member.removesuffix(".npy"): member for member in archive.namelist()}
    return {
        _ARRAY_NAMES.get(name_key(name), name): stack.enter_context(archive.open(member))
        for name, member in members.items()
    }


def _check_shapes(arrays: dict[str, "_ArrayFile"], path: Path) -> int:
    """Return the number of rows that the arrays share. One of shape (rows, 1) is flattened, unless it is features."""
    counts = {name: array.shape[0] for name, array in arrays.items()}
    if len(set(counts.values())) != 1:
        raise LabelsieveError(f"{path}: its arrays must have one length, not {counts}")
    for name, array in arrays.items():
        if name != "features" and array.shape[1:] == (1,):
            array.shape = array.shape[:1]
    if "features" in arrays and len(shape := arrays["features"].shape) < 2:
        raise LabelsieveError(f"{path}: the features must be a (rows, width) array, not {shape}")
    return max(counts.values())


class _ArrayFile:
    """A .npy stream, read in order."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        npy = np.lib.format
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        self.shape, by_column, self._kind = read_header(file)
        if not self.shape or self._kind.kind not in ("biuf" if math.prod(self.shape[1:]) > 1 else "biufUSM"):
            raise LabelsieveError(f"{path}: expected rows of numbers, not {self._kind} {self.shape}")
        self.row_bytes = math.prod(self.shape[1:]) * self._kind.itemsize
        self._file = file
        self._whole = None
        if by_column:
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(file, copy)
                copy.flush()
                self._whole = np.memmap(copy, self._kind, "r", shape=self.shape, order="F")

    def read(self, start: int, stop: int) -> pa.Array:
        """Return the rows from `start`, which must be where the last call stopped, as single values or lists."""
        if self._whole is None:
            data = self._file.read((stop - start) * self.row_bytes)
            values = np.frombuffer(data, self._kind).reshape(stop - start, *self.shape[1:])
        else:
            values = self._whole[start:stop].reshape(stop - start, *self.shape[1:])
        if values.ndim == 1:
            return pa.array(values.astype(self._kind.newbyteorder("=")))
        with np.errstate(over="ignore"):
            return feature_column(values.reshape(stop - start, -1))
