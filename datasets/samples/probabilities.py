"""The probabilities that a user's own model gave: one column of them by class name, or a column `p_CLASS` for each."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter, ValidationError

from ...schemas.errors import LabelsieveError
from ...schemas.samples import SCHEMA
from ..formats.chunks import Chunk
from ..values.fields import FieldReader

_PREFIX = "p_"
_TYPE = SCHEMA.field("probabilities").type
_BY_NAME = TypeAdapter(dict[str, float | None])
_ROUNDING = 0.05
"""How far from 1 probabilities that were saved with two decimals may add up."""


def class_columns(chunk: Chunk, cells: FieldReader, names: Sequence[str]) -> list[str]:
    """Readings such as `p_inlet` and `p_outlet` are told apart by their values: probabilities add up to 1."""
    named = [name for name in names if name.strip().lower().startswith(_PREFIX) and name.strip()[len(_PREFIX) :]]
    if len(named) < 2:
        return []
    values = cells.matrix(chunk, named).values
    totals = np.nansum(values[~np.isnan(values).all(axis=1)], axis=1)
    return named if not len(totals) or abs(np.median(totals) - 1) <= _ROUNDING else []


def from_class_columns(chunk: Chunk, cells: FieldReader, names: list[str]) -> pa.Array:
    values, unreadable = cells.matrix(chunk, names)
    # A word in place of a number makes the row's probabilities out of range, which refuses it.
    values = np.where(unreadable, -1, values).astype(np.float32)
    classes = pa.array([name.strip()[len(_PREFIX) :] for name in names])
    offsets = np.arange(len(values) + 1, dtype=np.int32) * len(names)
    return pa.MapArray.from_arrays(offsets, classes.take(np.tile(np.arange(len(names)), len(values))), values.ravel())


def by_name(chunk: Chunk, name: str, path: Path) -> pa.Array:
    """From a map, a struct, or JSON text."""
    entries = []
    for row, cell in enumerate(chunk.columns[name].to_pylist()):
        try:
            if isinstance(cell, str):
                cell = _BY_NAME.validate_json(cell if '"' in cell else cell.replace("'", '"')) if cell.strip() else None
            given = None if cell is None else _BY_NAME.validate_python({str(k): v for k, v in dict(cell).items()})
        except (ValidationError, TypeError, ValueError):
            raise LabelsieveError(
                f"{path}, {chunk.place(row)}: {name} must give a number for each class name, as in"
                f' {{"cat": 0.9, "dog": 0.1}} or in columns p_cat and p_dog (got {cell!r:.60})'
            ) from None
        entries.append(given and [entry for entry in given.items() if entry[1] is not None])
    return pa.array([each or None for each in entries], _TYPE)
