"""Spark's vectors, which are dense or sparse: as a struct in Parquet, and as `(8,[0,3],[2.5,9.0])` in text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas import limits

_FIELDS = {"size", "indices", "values"}
_TEXT = r"^\s*\(\s*(?P<size>\d{1,9})\s*,\s*\[(?P<indices>[\d,\s]*)\]\s*,\s*\[(?P<values>[^\[\]]*)\]\s*\)\s*$"
"""The size, indices and values of `(8,[0,3],[2.5,9.0])`."""


def is_vectors(kind: pa.DataType) -> bool:
    """Return whether this is the struct in which Spark stores vectors."""
    return bool(pa.types.is_struct(kind) and set(kind.names) >= _FIELDS)


def sparse_parts(cells: pa.Array) -> list[pa.Array] | None:
    """Return the text of each cell's size, indices and values, or None if no cell is sparse."""
    parts = pc.extract_regex(cells, _TEXT) if pc.any(pc.match_substring(cells, "],")).as_py() else None
    return None if parts is None or parts.null_count == len(parts) else list(parts.flatten())


def densified(sizes: pa.Array, indices: pa.Array, values: pa.Array) -> pa.Array:
    """Return each row's vector as a dense list of float32. A row without a size is dense already. Raises ValueError."""
    counts = np.asarray(pc.list_value_length(values).fill_null(0), np.int64)
    sparse = np.asarray(sizes.is_valid())
    widths = np.where(sparse, np.asarray(sizes.cast(pa.int64()).fill_null(0)), counts)
    if widths.max(initial=0) > limits.FEATURE_WIDTH or widths.sum() > 2**28:
        raise ValueError(f"its sparse vectors are too wide, at {widths.max():,} features")
    sparse_indices = indices.filter(sparse)
    if not np.array_equal(pc.list_value_length(sparse_indices).fill_null(0), counts[sparse]):
        raise ValueError("a sparse vector must have an index for each value")
    rows, offsets = np.repeat(np.arange(len(counts)), counts), np.r_[0, widths.cumsum()]
    places = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
    places[sparse[rows]] = np.asarray(sparse_indices.flatten().cast(pa.int64()))
    if ((places < 0) | (places >= widths[rows])).any():
        raise ValueError("a sparse vector has an index past its size")
    dense = np.zeros(offsets[-1], np.float32)
    dense[offsets[rows] + places] = np.asarray(values.flatten().cast(pa.float32(), safe=False))
    return pa.ListArray.from_arrays(offsets.astype(np.int32), dense)
