"""One table in a folder of parts, as Spark, Hive and Hugging Face write it."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from ...schemas.errors import LabelsieveError
from ..columns import listed
from ..storage.text import suffix_of
from .chunks import Chunk

PARQUET = (".parquet", ".pq", ".parq")
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}
_SINK_LOG = "_spark_metadata"
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_SPLIT = re.compile(r"(?:^|[/.])(train|validation|valid|val|dev|test)(?:-\d+-of-\d+[^/]*$|/|\.\w+$)")
"""The split in `data/train-00000-of-00002.parquet`, `test/0.parquet` or `dev.parquet`."""
_DIGITS = re.compile(r"([0-9]+)")
"""The 10 in `part-10`."""
_SINK_BATCH = re.compile(r"\d+(\.compact)?")
"""The files `8` and `9.compact` in the log of a Spark streaming sink."""


def is_parquet(path: Path) -> bool:
    """Return whether a file is Parquet: by its name or, as Hive gives its parts no extension, by how it starts."""
    if path.suffix:
        return suffix_of(path) in PARQUET
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def in_natural_order(paths: Iterable[Path]) -> list[Path]:
    """Sort paths so that `part-2` comes before `part-10`."""

    def key(path: Path) -> list[str | int]:
        return [int(part) if place % 2 else part for place, part in enumerate(_DIGITS.split(str(path)))]

    return sorted(paths, key=key)


def parts_in(folder: Path) -> list[Path]:
    """Return the files of the table in a folder, in order."""
    parts = list(_parts_under(folder, _committed_above(folder)))
    if not parts:
        raise LabelsieveError(f"{folder}: holds neither samples.parquet nor Parquet parts; name the files to read")
    return parts


def _committed_above(folder: Path) -> set[str] | None:
    """Look for the log of a table that the folder is a part of. Return the parts that it has committed, if any."""
    for above in folder.resolve().parents:
        # Credentials may reach no further than the folder, and the top of a store is no folder at all.
        with suppress(OSError, ValueError):
            for name, kind in _LOGS.items():
                if (above / name).is_dir():
                    _refuse(above, kind)
            if (above / "metadata").is_dir() and any((above / "metadata").glob("*.metadata.json*")):
                _refuse(above, "Iceberg")
            if (above / _SINK_LOG).is_dir():
                return _committed(above / _SINK_LOG)
    return None


def _refuse(table: Path, kind: str) -> None:
    raise LabelsieveError(
        f"{table}: a {kind} table keeps the parts of its deleted rows too; export it as plain Parquet"
    )


def _committed(log: Path) -> set[str]:
    """Return the names of the parts in the log of a Spark streaming sink. Others are left over from failed tries."""
    names = set()
    for batch in (path for path in log.iterdir() if _SINK_BATCH.fullmatch(path.name)):
        try:
            entries = [json.loads(line) for line in batch.read_text(encoding="utf-8").splitlines()[1:] if line]
            names |= {unquote(entry["path"]).rpartition("/")[2] for entry in entries if entry["action"] == "add"}
        except (ValueError, LookupError, TypeError):
            raise LabelsieveError(f"{batch}: this log of a Spark streaming sink cannot be read") from None
    return names


def _parts_under(folder: Path, committed: set[str] | None) -> Iterator[Path]:
    """Yield the parts in a folder and its subfolders: all, or only those whose names are `committed`."""
    paths = in_natural_order(folder.iterdir())
    if any(path.name == _SINK_LOG for path in paths):
        committed = _committed(folder / _SINK_LOG)
    for path in paths:
        _refuse_if_log(path, folder)
        if _is_hidden(path.name):
            continue
        if path.is_dir():
            yield from _parts_under(path, committed)
        elif (committed is None or path.name in committed) and _is_part(path):
            yield path


def _refuse_if_log(path: Path, table: Path) -> None:
    if path.name in _LOGS:
        _refuse(table, _LOGS[path.name])
    if path.name.endswith(".metadata.json"):
        _refuse(table, "Iceberg")


def _is_hidden(name: str) -> bool:
    """Return whether Spark would pass over this name, as it does `_SUCCESS` but not `_site=north`."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _is_part(path: Path) -> bool:
    return is_parquet(path) or (path.name.startswith("part-") and path.suffix != ".crc" and path.stat().st_size > 0)


def read_parts(folder: Path, parts: Sequence[Path], read: Callable[[Path], Iterator[Chunk]]) -> Iterator[Chunk]:
    """Yield the chunks that `read` gives for each of a folder's parts, which must have the same columns.

    A column is added for each folder such as `site=north`, and a `split` from names such as `train-00000-of-00002`.
    """
    names = [part.relative_to(folder).as_posix() for part in parts]
    splits = [match and match[1] for match in map(_SPLIT.search, names)]
    first_name, first_columns = None, set[str]()
    for part, name, split in zip(parts, names, splits, strict=True):
        path_cells = ({"split": split} if any(splits) else {}) | _partition_cells(name)
        for chunk in filter(len, read(part)):
            columns = _with_constants(chunk, path_cells)
            if first_name is None:
                first_name, first_columns = name, set(columns)
            differing = first_columns ^ set(columns)
            # In JSON, a column that no row of a chunk has is left out.
            if differing and "json" not in suffix_of(part):
                raise LabelsieveError(
                    f"{folder}: {first_name} and {name} differ in the columns {listed(sorted(differing))}; "
                    "name a folder that holds one table"
                )
            yield replace(chunk, columns=columns, unit=f"{name}, {chunk.unit}")


def _partition_cells(name: str) -> dict[str, str | None]:
    """Return `{"site": "north"}` for `site=north/part-0.parquet`."""
    pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if "=" in folder)
    return {unquote(key): None if value == _NO_VALUE else unquote(value) for key, value in pairs}


def _with_constants(chunk: Chunk, cells: dict[str, str | None]) -> dict[str, pa.Array]:
    """Return the chunk's columns, and one that repeats each of the `cells` whose name it lacks."""
    present = set(map(str.casefold, chunk.columns))
    return chunk.columns | {
        name: pa.repeat(pa.scalar(cell, pa.string()), len(chunk))
        for name, cell in cells.items()
        if name.casefold() not in present
    }
