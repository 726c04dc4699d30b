"""Samples in columns: one Arrow record batch in `SCHEMA`, whatever form they came in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .arrays import Floats, Indices, Mask

Samples: TypeAlias = pa.RecordBatch

DEFAULT_TASK = "default"
SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "task": pa.string(),
        "features": pa.list_(pa.float32()),
        "parent": pa.string(),
        "source": pa.string(),
        "time": pa.float64(),
        "links": pa.list_(pa.string()),
        "uri": pa.string(),
        "text": pa.string(),
        "label": pa.string(),
    }
)


@dataclass(frozen=True)
class Fault:
    """Why one row is refused."""

    row: int
    reason: str
    detail: str


def concat(parts: Sequence[Samples]) -> Samples:
    if len(parts) == 1:
        return parts[0]
    return pa.concat_batches(parts) if parts else pa.RecordBatch.from_pylist([], SCHEMA)


def keep(samples: Samples, wanted: Mask) -> Samples:
    return samples if wanted.all() else samples.filter(wanted)


def rows_by_task(samples: Samples) -> dict[str, Indices]:
    """Row numbers by task, in the order that the tasks appear."""
    tasks = samples["task"].dictionary_encode()
    codes = tasks.indices.to_numpy()
    order = np.argsort(codes, kind="stable")
    return dict(zip(tasks.dictionary.to_pylist(), np.split(order, np.bincount(codes).cumsum()[:-1]), strict=False))


def widths(samples: Samples) -> Indices:
    lengths = pc.list_value_length(samples["features"])
    return np.asarray(lengths.fill_null(0) if lengths.null_count else lengths, np.int64)


def feature_matrix(samples: Samples, rows: Indices) -> Floats:
    """The (rows, width) features of ascending rows that share a width. It may be a read-only view."""
    column = samples["features"] if len(rows) == len(samples) else samples["features"].take(rows)
    return np.asarray(column.flatten()).reshape(len(rows), -1)


def feature_column(matrix: Any) -> pa.Array:
    """The `features` column for a (rows, width) array."""
    values = np.ascontiguousarray(matrix, np.float32)
    offsets = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
    return pa.ListArray.from_arrays(offsets, values.ravel())


def to_mask(booleans: pa.Array) -> Mask:
    return np.asarray(booleans.fill_null(False) if booleans.null_count else booleans)
