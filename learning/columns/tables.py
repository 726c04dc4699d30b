"""Samples in groups that share a task and the names of their columns.

This is the first step in reading named columns: each group can then be encoded as a whole.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas import limits
from ...schemas.arrays import Doubles, Floats, Indices
from ...schemas.feature_names import NO, YES, names_in, names_text, plain_categories
from ...schemas.identity import text_key
from ...schemas.samples import Samples, map_entries, rows_by_task, widths
from ...schemas.tasks import TaskKey

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,2})?$"


@dataclass(frozen=True, eq=False)
class Table:
    """The samples at `rows`. `numbers` is (rows, names), and bare vectors have no `names`."""

    task: TaskKey
    rows: Indices
    names: tuple[str, ...] | None
    numbers: Floats
    categories: dict[str, pa.Array]

    @cached_property
    def places(self) -> dict[str, int]:
        """By name, each column's place in `numbers`."""
        return {name: place for place, name in enumerate(self.names or ())}

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.places, *self.categories]))

    @cached_property
    def key(self) -> int:
        """A hash of the columns' names, which is the same for any order and type of the columns."""
        return text_key(names_text(sorted(self.columns)))

    def as_numbers(self, name: str) -> Doubles:
        """Return a column as numbers, with NaN where a cell is missing or holds a word other than yes and no."""
        if name in self.places:
            return self.numbers[:, self.places[name]].astype(np.float64)
        cells = self.categories[name]
        digits = pa.array(["0", "1"]).take(pc.index_in(cells, pa.array([NO, YES])))
        values = np.asarray(pc.if_else(pc.match_substring_regex(cells, _NUMBER), cells, digits).cast(pa.float64()))
        return np.where(np.abs(values) <= limits.FEATURE_SIZE, values, np.nan)

    def as_text(self, name: str) -> pa.Array:
        """Return a column as text, with nulls where a cell is missing."""
        if name in self.categories:
            return self.categories[name]
        # Adding 0 turns -0.0 into 0.0, so that both are one category.
        return pa.array(self.numbers[:, self.places[name]] + 0, from_pandas=True).cast(pa.string())


def has_names(samples: Samples) -> bool:
    """Return whether any sample has named features or categories."""
    return any(samples[name].null_count < len(samples) for name in ("feature_names", "categories"))


def tables_of(samples: Samples) -> Iterator[Table]:
    """Yield the tables that checked samples fall into. A task's larger tables come first."""
    names, width = samples["feature_names"], widths(samples)
    entry_rows, keys, values = map_entries(samples["categories"])
    offsets = np.searchsorted(entry_rows, np.arange(len(samples) + 1)).astype(np.int32)
    key_sets = pc.binary_join(pa.ListArray.from_arrays(offsets, keys), "\0").dictionary_encode().indices
    # One number for each combination of feature names, category names and width.
    layouts = np.ravel_multi_index(
        (np.asarray(names.indices.fill_null(-1)) + 1, np.asarray(key_sets), width),
        (len(names.dictionary) + 1, len(samples) + 1, width.max(initial=0) + 1),
    )
    for task, members in rows_by_task(samples).items():
        order = members[np.argsort(layouts[members], kind="stable")]
        for rows in sorted(np.split(order, np.flatnonzero(np.diff(layouts[order])) + 1), key=len, reverse=True):
            first = int(rows[0])
            category_names = keys[offsets[first] : offsets[first + 1]].to_pylist()
            categories = {key: plain_categories(values.take(offsets[rows] + n)) for n, key in enumerate(category_names)}
            features = samples["features"] if len(rows) == len(samples) else samples["features"].take(rows)
            numbers = np.asarray(features.flatten()).reshape(len(rows), width[first])
            number_names = names_in(names[first].as_py()) if names[first].is_valid else None
            # Protobuf cannot tell an empty list from none. A vector beside categories goes by position.
            number_names = number_names or (tuple(map(str, range(width[first]))) if categories else None)
            yield Table(task, rows, number_names, numbers, categories)
