"""Samples in columns: one Arrow record batch in `SCHEMA`, whatever form they came in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .arrays import Floats, Indices, Mask
from .tasks import TaskKey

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
        "extractor": pa.string(),
        "probabilities": pa.map_(pa.string(), pa.float32()),
        "unknown_classes": pa.list_(pa.string()),
        "feature_names": pa.dictionary(pa.int32(), pa.string()),
        "categories": pa.map_(pa.string(), pa.string()),
    }
)


@dataclass(frozen=True)
class Fault:
    """Why one row is refused."""

    row: int
    reason: str
    detail: str


def concat(parts: Sequence[Samples]) -> Samples:
    """Join batches of samples. An empty list gives a batch without rows."""
    if len(parts) == 1:
        return parts[0]
    return pa.concat_batches(parts) if parts else pa.RecordBatch.from_pylist([], SCHEMA)


def keep(samples: Samples, wanted: Mask) -> Samples:
    """Return the `wanted` rows. If they are one unbroken run, they are not copied."""
    rows = np.flatnonzero(wanted)
    if len(rows) and rows[-1] - rows[0] < len(rows):
        return samples if len(rows) == len(samples) else samples.slice(rows[0], len(rows))
    return take(samples, rows)


def take(samples: Samples, rows: Indices) -> Samples:
    """Return these rows. Arrow copies a list value by value, so features of one width are taken as a matrix."""
    values, width = samples["features"].flatten(), widths(samples)
    if not len(values) or values.null_count or width.min() < width.max():
        return samples.take(rows)
    place, features = samples.schema.get_field_index("features"), np.asarray(values).reshape(len(samples), -1)[rows]
    return samples.remove_column(place).take(rows).add_column(place, "features", feature_column(features))


def rows_by_task(samples: Samples) -> dict[TaskKey, Indices]:
    """Return the row numbers of each task key, in the order that the keys appear."""
    keys = samples["task"]
    if samples["extractor"].null_count < len(samples):
        keys = pc.binary_join_element_wise(keys, samples["extractor"], "\0", null_handling="skip")
    tasks = keys.dictionary_encode()
    codes = tasks.indices.to_numpy()
    order = np.argsort(codes, kind="stable")
    task_keys = map(TaskKey, tasks.dictionary.to_pylist())
    return dict(zip(task_keys, np.split(order, np.bincount(codes).cumsum()[:-1]), strict=False))


def link_count(samples: Samples) -> int:
    """Return how many links the samples have in all."""
    links = samples["links"]
    return 0 if links.null_count == len(links) else len(links.flatten())


def with_column(samples: Samples, name: str, column: pa.Array) -> Samples:
    """Return the samples with one column replaced."""
    return samples.set_column(samples.schema.get_field_index(name), name, column)


def widths(samples: Samples) -> Indices:
    """Return each row's number of features."""
    lengths = pc.list_value_length(samples["features"])
    return np.asarray(lengths.fill_null(0) if lengths.null_count else lengths, np.int64)


def feature_matrix(samples: Samples, rows: Indices) -> Floats:
    """Return the (rows, width) features of ascending rows that share a width. It may be a read-only view."""
    column = samples["features"] if len(rows) == len(samples) else samples["features"].take(rows)
    return np.asarray(column.flatten()).reshape(len(rows), len(column[0]))


def feature_column(matrix: Any) -> pa.Array:
    """Return the `features` column for a (rows, width) array."""
    values = np.ascontiguousarray(matrix, np.float32)
    offsets = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
    return pa.ListArray.from_arrays(offsets, values.ravel())


def map_entries(column: pa.Array) -> tuple[Indices, pa.Array, pa.Array]:
    """Return the row, key and value of each entry in a column of maps."""
    lists = column.view(pa.list_(pa.field("entries", column.type.field(0).type, nullable=False)))
    keys, values = lists.flatten().flatten()
    return np.repeat(np.arange(len(column)), np.asarray(pc.list_value_length(lists).fill_null(0))), keys, values


def probability_entries(samples: Samples) -> tuple[Indices, pa.Array, Floats]:
    """Return the row, class name and value of each entry in `probabilities`. A null value is NaN."""
    rows, names, values = map_entries(samples["probabilities"])
    return rows, names, np.asarray(values.fill_null(np.nan), np.float32)


def to_mask(booleans: pa.Array) -> Mask:
    """Return Arrow's booleans as NumPy's, with False for a null."""
    return np.asarray(booleans.fill_null(False) if booleans.null_count else booleans)
