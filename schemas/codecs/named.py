"""Features by name as producers send them: as an object, as columns, or beside a list of their names."""

from collections.abc import Mapping, Sequence
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from ..arrow_types import is_text
from ..errors import BadRecord
from ..feature_names import named_features, names_text
from ..records import as_text

_NUMBERS = {int, float, bool, NoneType}


def with_named_features(rows: Sequence[dict[str, Any]]) -> Sequence[dict[str, Any]]:
    """Return the rows with each object in `features` taken apart into numbers, their names and categories.

    A column that holds text in any row is a category in all.
    """
    objects = [row["features"] for row in rows if type(row.get("features")) is dict]
    if not objects:
        return rows
    texts = {name for features in objects for name, value in features.items() if type(value) not in _NUMBERS}
    # Rows that share their names in one order are encoded together.
    order = {name: place for place, name in enumerate(dict.fromkeys(chain.from_iterable(objects)))}
    usual = list(objects[0])

    def taken_apart(by_name: dict[Any, Any]) -> dict[str, Any]:
        by_name = (
            by_name
            if list(by_name) == usual
            else {name: by_name[name] for name in sorted(by_name, key=order.__getitem__)}
        )
        numbers = {str(name): value for name, value in by_name.items() if name not in texts}
        categories = {str(name): value for name, value in by_name.items() if name in texts}
        return {"features": list(numbers.values()), "feature_names": list(numbers), "categories": categories or None}

    return [row | taken_apart(row["features"]) if type(row.get("features")) is dict else row for row in rows]


def from_named_columns(columns: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    """Return the samples' columns for features by name. Numbers and text count, and times do not. Raises BadRecord."""
    numbers, categories = {}, {}
    for name, column in columns.items():
        kind = column.type.value_type if types.is_dictionary(column.type) else column.type
        if types.is_nested(kind) or types.is_binary(kind):
            raise BadRecord("bad_field", f"the feature {name!r:.80} must hold numbers or text, not {kind}")
        if types.is_dictionary(column.type) and not types.is_integer(kind):
            column = column.dictionary_decode()
        if is_text(kind):
            categories[name] = column
        elif not types.is_temporal(kind):
            numbers[name] = np.asarray(column.cast(pa.float64(), safe=False))
    count = max(map(len, columns.values()), default=0)
    matrix = np.stack(list(numbers.values()), axis=1) if numbers else np.empty((count, 0))
    return named_features(list(numbers), matrix, categories)


def shared_names(lists: pa.Array) -> pa.Array:
    """Return the `feature_names` column for a column of lists of names."""
    lists = lists.cast(pa.list_(pa.string()))
    coded = pc.binary_join(lists, "\0").dictionary_encode()
    codes, firsts = np.unique(np.asarray(coded.indices.fill_null(-1)), return_index=True)
    texts = [names_text(names) for names in lists.take(firsts[codes >= 0]).to_pylist()]
    return pa.DictionaryArray.from_arrays(coded.indices, pa.array(texts, pa.string()))


def names_value(value: Any) -> str:
    """Return one row's `feature_names` as their text, which is how a dead letter's payload already has them."""
    if not isinstance(value, str | list):
        raise TypeError
    return value if isinstance(value, str) else names_text(value)


def categories_value(value: Any) -> list[tuple[str, str | None]]:
    """Return one row's `categories` as pairs of text, from a dict or from pairs as Arrow gives a map."""
    if not isinstance(value, dict | list):
        raise TypeError
    entries = [(name, None if cell != cell else as_text(cell)) for name, cell in dict(value).items()]
    if not all(type(name) is str and type(cell) in (str, NoneType) for name, cell in entries):
        raise TypeError
    return entries
