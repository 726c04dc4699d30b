"""Samples from what a Python program holds: a feature array, columns, or dicts."""

from collections.abc import Mapping, Sequence, Set, Sized
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from .codecs.columns import from_arrow, from_rows
from .codecs.named import from_named_columns
from .errors import LabelsieveError
from .sample_checks import check
from .samples import SCHEMA, Fault, Samples, feature_column


def to_samples(data: Any, *, first_id: int = 0, **columns: Any) -> tuple[Samples, list[Fault]]:
    """Return checked samples, and a fault for each bad row.

    `data` is a (rows, width) array, a list of dicts, or Arrow data, a data frame or a dict of columns.
    Without `features`, every column that is none of a sample's fields is a feature by its name.
    Keywords add columns, as one value per row or one for all. Without any `id`, rows are numbered from `first_id`.
    """
    table, faults = _gathered(data, columns)
    if "id" not in table.column_names:
        table = table.append_column("id", pa.array(np.arange(first_id, first_id + len(table))))
    samples, more = from_arrow(table)
    return check(samples, [*faults, *more])


def has_ids(data: Any, columns: Mapping[str, Any]) -> bool:
    """Return whether the arguments of `to_samples` give any ids."""
    return "id" in columns or (any("id" in row for row in data) if _is_dicts(data) else "id" in _names(data))


def as_given(data: Any, columns: Mapping[str, Any], rows: Sequence[int]) -> list[dict[str, Any]]:
    """Return these rows of the arguments of `to_samples` as dicts, with the values that it had to blank."""
    samples: list[dict[str, Any]] = _gathered(data, columns)[0].take(rows).to_pylist()
    if not _is_dicts(data):
        return samples
    for sample, row in zip(samples, rows, strict=True):
        sample |= {name: _plain(value) for name, value in data[row].items() if name in sample and name not in columns}
    return samples


def _gathered(data: Any, columns: Mapping[str, Any]) -> tuple[pa.Table, list[Fault]]:
    """Return the data and the further `columns` as one table, whose types are not yet checked."""
    if unknown := columns.keys() - set(SCHEMA.names):
        raise LabelsieveError(f"samples have no field {min(unknown)!r}; they have {', '.join(SCHEMA.names)}")
    faults: list[Fault] = []
    if _is_dicts(data):
        rows, faults = from_rows([{name: _plain(value) for name, value in row.items()} for row in data])
        table = pa.table(rows).drop_columns([] if has_ids(data, {}) else ["id"])
    else:
        table, fields = _table_of(data)
        columns = {name: data[name] for name in fields} | dict(columns)
    for name, values in columns.items():
        table = table.drop_columns([name] if name in table.column_names else [])
        table = table.append_column(name, _column(name, values, len(table)))
    return table, faults


def _table_of(data: Any) -> tuple[pa.Table, list[str]]:
    """Return a table with the features of an array or of columns, and the fields of `data` that it still lacks."""
    if isinstance(data, Mapping) and "features" in data:
        return _with_features(data["features"]), [name for name in SCHEMA.names if name in data and name != "features"]
    names = _names(data)
    if "features" in names:
        return pa.table(data), []
    if not names:
        return _with_features(data), []
    fields = [name for name in names if name in SCHEMA.names]
    return _with_named_features(data, [name for name in names if name not in (*fields, "split")]), fields


def _is_dicts(data: Any) -> bool:
    return isinstance(data, Sequence) and all(issubclass(kind, Mapping) for kind in set(map(type, data)))


def _names(data: Any) -> list[Any]:
    """Return the column names of a dict, an Arrow table or a data frame. Anything else has none."""
    return list(data if isinstance(data, Mapping) else getattr(data, "column_names", getattr(data, "columns", [])))


def _with_named_features(data: Any, names: list[Any]) -> pa.Table:
    if not names or len(set(map(str, names))) < len(names):
        raise LabelsieveError("the data needs `features`, or columns of features that each have a name of their own")
    # A data frame that was made from an array numbers its columns.
    if list(map(str, names)) == list(map(str, range(len(names)))):
        return _with_features(np.stack([np.asarray(data[name]) for name in names], axis=1))
    count = len(data[names[0]]) if isinstance(data[names[0]], Sized) else 1
    return pa.table(
        from_named_columns({str(name): _column(f"the column {name!r}", data[name], count) for name in names})
    )


def _with_features(features: Any) -> pa.Table:
    if names := _names(features):
        return _with_named_features(features, names)
    try:
        matrix = np.asarray(features)
    except ValueError:
        raise LabelsieveError("the rows of features differ in width; give such samples as a list of dicts") from None
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise LabelsieveError(f"features must be a (rows, width) array of numbers (got {matrix.dtype} {matrix.shape})")
    with np.errstate(over="ignore"):
        return pa.table({"features": feature_column(matrix)})


def _column(name: str, values: Any, count: int) -> pa.Array:
    """Return one value, or one for each of `count` rows, as a column."""
    if name == "probabilities" and isinstance(values, Mapping):
        values = _by_row(values, count)
    try:
        if name == "probabilities" and isinstance(values, list):
            values = _probability_column(values)
        if values is None or isinstance(values, str | int | float | datetime | np.generic):
            return pa.repeat(_plain(values), count)
        column = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise LabelsieveError(f"{name} must be one value, or one for each row, of one type ({error!s:.100})") from None
    if len(column) != count:
        raise LabelsieveError(f"{name} has {len(column)} values for {count} samples")
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _by_row(by_class: Mapping[Any, Any], count: int) -> list[dict[Any, Any]]:
    """Turn a column of probabilities for each class into a dict for each row."""
    rows = zip(*(np.broadcast_to(column, count).tolist() for column in by_class.values()), strict=True)
    return [dict(zip(by_class, row, strict=True)) for row in rows]


def _probability_column(rows: list[Any]) -> pa.Array:
    entries = [row and [(str(key), value) for key, value in dict(row).items()] for row in rows]
    return pa.array(entries, SCHEMA.field("probabilities").type)


def _plain(value: Any) -> Any:
    """Return a value in the types that parsed JSON has."""
    if type(value) in (str, int, float, list):
        return value
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, datetime):
        return value.isoformat()
    return list(value) if isinstance(value, tuple | Set) else value
