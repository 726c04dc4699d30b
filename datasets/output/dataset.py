"""Writes a dataset folder of extracted features."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...schemas.errors import LabelsieveError
from ..samples.batches import in_batches
from ..storage.paths import write_file
from ..storage.text import without_compression
from .writer import write_tables

ABOUT = "features.json"
_SAMPLES = "samples.parquet"
_GROUP_ROWS = 2_000


def check_replaceable(folder: Path) -> None:
    """Raise LabelsieveError if writing a dataset here would replace anything but an earlier extraction."""
    if folder.exists() and not folder.is_dir():
        raise LabelsieveError(f"{folder} is a file; --out must be a folder")
    try:
        has_dataset = any(folder.glob("samples.*")) or any(folder.glob("links.*"))
    except PermissionError:
        # A bucket may be written without the right to list it.
        has_dataset = (folder / _SAMPLES).exists()
    if (has_dataset or (folder / ABOUT).exists()) and not _is_ours(folder):
        raise LabelsieveError(f"{folder} holds a dataset that `labelsieve features` did not make; choose another --out")


def write_dataset(folder: Path, tables: Iterable[pa.Table], about: dict[str, Any]) -> None:
    """Write `tables` as the folder's samples, and `about` as its record of how they were made.

    `about` is read once `tables`, which must hold a row or raise, are used up.
    """
    write_tables(folder / _SAMPLES, in_batches(filter(len, tables), _GROUP_ROWS, whole_families=False))
    write_file(folder / ABOUT, json.dumps({"made_by": "labelsieve"} | about, indent=2).encode() + b"\n")


def read_about(folder: Path) -> dict[str, Any]:
    """Return the record that `write_dataset` left in a folder."""
    if not _is_ours(folder):
        raise LabelsieveError(f"{folder}: not a folder from `labelsieve features`")
    return dict(json.loads((folder / ABOUT).read_bytes()))


def short_names(paths: Sequence[Path]) -> list[str]:
    """Return each file's stem, or as much more of its path as tells it from the others."""
    parts = [path.absolute().parts for path in paths]
    names = [without_compression(path).stem for path in paths]
    for depth in range(1, max(map(len, parts), default=0)):
        counts = Counter(names)
        names = [
            "/".join(steps[-depth:]) if counts[name] > 1 else name for name, steps in zip(names, parts, strict=True)
        ]
    return [name.encode(errors="replace").decode() for name in names]


def _is_ours(folder: Path) -> bool:
    try:
        return bool(json.loads((folder / ABOUT).read_bytes())["made_by"] == "labelsieve")
    except (FileNotFoundError, NotADirectoryError, PermissionError, ValueError, LookupError, TypeError):
        return False
