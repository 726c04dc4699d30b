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
    """Checked samples, with a fault for each bad row.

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
    return "id" in columns or (any("id" in row for row in data) if _is_dicts(data) else "id" in _names(data))


def as_given(data: Any, columns: Mapping[str, Any], rows: Sequence[int]) -> list[dict[str, Any]]:
    """These rows with the values that `to_samples` had to blank."""
    found: list[dict[str, Any]] = _gathered(data, columns)[0].take(rows).to_pylist()
    for sample, row in zip(found, rows, strict=True) if _is_dicts(data) else ():
        sample |= {name: _plain(value) for name, value in data[row].items() if name in sample and name not in columns}
    return found


def _gathered(data: Any, columns: Mapping[str, Any]) -> tuple[pa.Table, list[Fault]]:
    if unknown := columns.keys() - set(SCHEMA.names):
        raise LabelsieveError(f"samples have no field {min(unknown)!r}; they have {', '.join(SCHEMA.names)}")
    faults: list[Fault] = []
    if _is_dicts(data):
        rows, faults = from_rows([{name: _plain(value) for name, value in row.items()} for row in data])
        table = pa.table(rows).drop_columns([] if has_ids(data, {}) else ["id"])
    elif isinstance(data, Mapping) and "features" in data:
        table = _with_features(data["features"])
        columns = {name: data[name] for name in SCHEMA.names if name in data and name != "features"} | dict(columns)
    elif "features" in _names(data):
        table = pa.table(data)
    elif names := _names(data):
        fields = [name for name in names if name in (*SCHEMA.names, "split")]
        table = _with_named_features(data, [name for name in names if name not in fields])
        columns = {name: data[name] for name in fields if name != "split"} | dict(columns)
    else:
        table = _with_features(data)
    for name, values in columns.items():
        table = table.drop_columns([name] if name in table.column_names else [])
        table = table.append_column(name, _column(name, values, len(table)))
    return table, faults


def _is_dicts(data: Any) -> bool:
    return isinstance(data, Sequence) and all(issubclass(kind, Mapping) for kind in set(map(type, data)))


def _names(data: Any) -> list[Any]:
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
    if name == "probabilities" and isinstance(values, Mapping):
        # One column for each class.
        rows = zip(*(np.broadcast_to(each, count).tolist() for each in values.values()), strict=True)
        values = [dict(zip(values, row, strict=True)) for row in rows]
    try:
        if name == "probabilities" and isinstance(values, list):
            entries = [row and [(str(key), value) for key, value in dict(row).items()] for row in values]
            values = pa.array(entries, SCHEMA.field(name).type)
        if values is None or isinstance(values, str | int | float | datetime | np.generic):
            return pa.repeat(_plain(values), count)
        column = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise LabelsieveError(f"{name} must be one value, or one for each row, of one type ({error!s:.100})") from None
    if len(column) != count:
        raise LabelsieveError(f"{name} has {len(column)} values for {count} samples")
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _plain(value: Any) -> Any:
    if type(value) in (str, int, float, list):
        return value
    if isinstance(value, Mapping):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]")
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return (
        value.isoformat() if isinstance(value, datetime) else list(value) if isinstance(value, tuple | Set) else value
    )
