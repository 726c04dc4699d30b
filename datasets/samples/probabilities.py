"""The probabilities that a user's own model gave: one column of them by class name, or a column `p_CLASS` for each."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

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
    """Return those of `names` that hold a class's probability each.

    Unlike readings such as `p_inlet` and `p_outlet`, they add up to 1.
    """
    named = [name for name in names if name.strip().lower().startswith(_PREFIX) and name.strip()[len(_PREFIX) :]]
    if len(named) < 2:
        return []
    values = cells.matrix(chunk, named).values
    totals = np.nansum(values[~np.isnan(values).all(axis=1)], axis=1)
    return named if not len(totals) or abs(np.median(totals) - 1) <= _ROUNDING else []


def from_class_columns(chunk: Chunk, cells: FieldReader, names: list[str]) -> pa.Array:
    """Return each row's map from class to probability, from the columns that `class_columns` found."""
    values, unreadable = cells.matrix(chunk, names)
    # A word in place of a number makes the row's probabilities out of range, which refuses it.
    values = np.where(unreadable, -1, values).astype(np.float32)
    classes = pa.array([name.strip()[len(_PREFIX) :] for name in names])
    offsets = np.arange(len(values) + 1, dtype=np.int32) * len(names)
    return pa.MapArray.from_arrays(offsets, classes.take(np.tile(np.arange(len(names)), len(values))), values.ravel())


def by_name(chunk: Chunk, name: str, path: Path) -> pa.Array:
    """Return each row's map from class to probability, from one column of maps, structs or JSON text."""
    entries = []
    for row, cell in enumerate(chunk.columns[name].to_pylist()):
        try:
            if isinstance(cell, str):
                cell = _parsed(cell)
            entries.append(None if cell is None else _entries(cell) or None)
        except (ValidationError, TypeError, ValueError):
            raise LabelsieveError(
                f"{path}, {chunk.place(row)}: {name} must give a number for each class name, as in"
                f' {{"cat": 0.9, "dog": 0.1}} or in columns p_cat and p_dog (got {cell!r:.60})'
            ) from None
    return pa.array(entries, _TYPE)


def _parsed(text: str) -> dict[str, float | None] | None:
    """Read a JSON object, or a dict as Python prints it. Blank text gives None."""
    if not text.strip():
        return None
    return _BY_NAME.validate_json(text if '"' in text else text.replace("'", '"'))


def _entries(cell: Any) -> list[tuple[str, float]]:
    """Return the classes of a dict or a list of pairs that have a probability, each with it."""
    probabilities = _BY_NAME.validate_python({str(name): value for name, value in dict(cell).items()})
    return [(name, value) for name, value in probabilities.items() if value is not None]
