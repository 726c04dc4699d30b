"""Samples from what a Python program holds: a feature array, Arrow data, or dicts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from .errors import LabelsieveError
from .sample_checks import check
from .sample_columns import from_arrow, from_rows
from .samples import SCHEMA, Fault, Samples, feature_column


def to_samples(data: Any, *, first_id: int = 0, **columns: Any) -> tuple[Samples, list[Fault]]:
    """Checked samples, with a fault for each bad row.

    `data` is a (rows, width) array, an Arrow table or batch, or a list of dicts. Keywords add columns, as one
    value per row or one for all. An array without `id` is numbered from `first_id`.
    """
    if unknown := columns.keys() - set(SCHEMA.names):
        raise LabelsieveError(f"samples have no field {min(unknown)!r}; they have {', '.join(SCHEMA.names)}")
    faults: list[Fault] = []
    if isinstance(data, Sequence) and all(isinstance(row, Mapping) for row in data):
        data, faults = from_rows([{name: _plain(value) for name, value in row.items()} for row in data])
    elif not isinstance(data, pa.Table | pa.RecordBatch):
        matrix = np.asarray(data)
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            raise LabelsieveError(
                f"features must be a (rows, width) array of numbers (got {matrix.dtype} {matrix.shape})"
            )
        data = pa.table({"id": np.arange(first_id, first_id + len(matrix)), "features": feature_column(matrix)})
    table = pa.table(data)
    for name, values in columns.items():
        column = pa.repeat(values, len(table)) if isinstance(values, str | int | float) else pa.array(values)
        if len(column) != len(table):
            raise LabelsieveError(f"{name} has {len(column)} values for {len(table)} samples")
        table = table.drop_columns([name] if name in table.column_names else []).append_column(name, column)
    samples, more = from_arrow(table)
    return check(samples, [*faults, *more])


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
