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


def is_parquet(path: Path) -> bool:
    """Hive gives its parts no extension."""
    if path.suffix:
        return suffix_of(path) in PARQUET
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def in_natural_order(paths: Iterable[Path]) -> list[Path]:
    def key(path: Path) -> list[str | int]:
        return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", str(path)))]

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
    for batch in (each for each in log.iterdir() if re.fullmatch(r"\d+(\.compact)?", each.name)):
        try:
            entries = [json.loads(line) for line in batch.read_text(encoding="utf-8").splitlines()[1:] if line]
            names |= {unquote(each["path"]).rpartition("/")[2] for each in entries if each["action"] == "add"}
        except (ValueError, LookupError, TypeError):
            raise LabelsieveError(f"{batch}: this log of a Spark streaming sink cannot be read") from None
    return names


def _parts_under(folder: Path, committed: set[str] | None) -> Iterator[Path]:
    paths = in_natural_order(folder.iterdir())
    if any(path.name == _SINK_LOG for path in paths):
        committed = _committed(folder / _SINK_LOG)
    for path in paths:
        if kind := _LOGS.get(path.name, "Iceberg" if path.name.endswith(".metadata.json") else None):
            _refuse(folder, kind)
        if path.name.startswith(".") or (path.name.startswith("_") and "=" not in path.name):
            continue
        if path.is_dir():
            yield from _parts_under(path, committed)
        elif committed is not None and path.name not in committed:
            continue
        elif is_parquet(path) or (path.name.startswith("part-") and path.suffix != ".crc" and path.stat().st_size):
            yield path


def read_parts(folder: Path, parts: Sequence[Path], read: Callable[[Path], Iterator[Chunk]]) -> Iterator[Chunk]:
    """With a column for each folder such as `site=north`, and a `split` from names such as `train-00000-of-00002`."""
    names = [part.relative_to(folder).as_posix() for part in parts]
    splits = [match and match[1] for match in map(_SPLIT.search, names)]
    first: tuple[str, set[str]] | None = None
    for part, name, split in zip(parts, names, splits, strict=True):
        pairs = (each.split("=", 1) for each in name.split("/")[:-1] if "=" in each)
        cells = {"split": split} if any(splits) else {}
        cells |= {unquote(key): None if value == _NO_VALUE else unquote(value) for key, value in pairs}
        for chunk in filter(len, read(part)):
            own = set(map(str.casefold, chunk.columns))
            added = {
                k: pa.repeat(pa.scalar(v, pa.string()), len(chunk)) for k, v in cells.items() if k.casefold() not in own
            }
            columns = chunk.columns | added
            first = first or (name, set(columns))
            # In JSON, a column that no row of a chunk has is left out.
            if (differing := first[1] ^ set(columns)) and "json" not in suffix_of(part):
                raise LabelsieveError(
                    f"{folder}: {first[0]} and {name} differ in the columns {listed(sorted(differing))}; "
                    "name a folder that holds one table"
                )
            yield replace(chunk, columns=columns, unit=f"{name}, {chunk.unit}")
