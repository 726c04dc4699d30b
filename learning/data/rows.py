"""Samples as the maths sees them: keys in place of text, and a feature matrix for each task.

Score makes `Rows` of each batch. The graph, the pool and the memory of recent samples all hold them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas import limits
from ...schemas.arrays import Doubles, Floats, Indices, Keys
from ...schemas.identity import NO_KEY, seen_keys, text_keys
from ...schemas.samples import Samples, feature_matrix, probability_entries, rows_by_task
from ...schemas.tasks import TaskKey
from .storage import stored


@stored("rows")
@dataclass(frozen=True, eq=False)
class Rows:
    """Samples of one or several tasks, as columns with an entry for each row.

    `members[task]` are ascending row numbers, and `features[task]` their features.

    Row `link_rows[n]` links to the sample whose key is `link_keys[n]`, which need not be here.
    `outside` has each row's own probability of a class by its name, or NaN.
    A row without a parent or source has NO_KEY, and one without a time NaN.
    """

    ids: pa.Array
    keys: Keys
    parents: Keys
    sources: Keys
    times: Doubles
    link_rows: Indices
    link_keys: Keys
    members: dict[TaskKey, Indices]
    features: dict[TaskKey, Floats]
    outside: dict[str, Floats] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def nbytes(self) -> int:
        arrays = (*self.features.values(), *self.outside.values())
        return sum(array.nbytes for array in arrays) + 16 * len(self.link_keys) + 64 * len(self)

    @property
    def has_links(self) -> bool:
        return bool(len(self.link_keys) or (self.parents != NO_KEY).any())

    @classmethod
    def of(cls, samples: Samples) -> Self:
        """Return the rows of checked samples, in which each task has one width."""
        rows = cls.places_of(samples)
        features = {task: feature_matrix(samples, members) for task, members in rows.members.items()}
        return replace(rows, features=features, outside=_outside(samples))

    @classmethod
    def places_of(cls, samples: Samples) -> Self:
        """Return rows without features, of samples that need not have been checked."""
        sources = samples["source"].dictionary_encode(null_encoding="encode")
        links = samples["links"]
        return cls(
            ids=samples["id"],
            keys=text_keys(samples["id"]),
            parents=text_keys(samples["parent"]),
            sources=text_keys(sources.dictionary)[np.asarray(sources.indices)],
            times=np.asarray(samples["time"], np.float64),
            link_rows=np.repeat(np.arange(len(samples)), np.asarray(pc.list_value_length(links).fill_null(0))),
            link_keys=text_keys(links.flatten()),
            members=rows_by_task(samples),
            features={},
        )

    def keys_with_extractor(self) -> Keys:
        """Return a key for each row's id and extractor, since a sample may have features from several."""
        keys = self.keys.copy()
        for task, members in self.members.items():
            keys[members] = seen_keys(keys[members], task.extractor)
        return keys

    def take(self, rows: Indices) -> Self:
        """Return a copy of the given ascending rows."""
        renumbered = np.full(len(self), -1)
        renumbered[rows] = np.arange(len(rows))
        kept_links = renumbered[self.link_rows] >= 0
        kept = {task: np.flatnonzero(renumbered[members] >= 0) for task, members in self.members.items()}
        return type(self)(
            self.ids.take(rows),
            self.keys[rows],
            self.parents[rows],
            self.sources[rows],
            self.times[rows],
            renumbered[self.link_rows[kept_links]],
            self.link_keys[kept_links],
            {task: renumbered[self.members[task][places]] for task, places in kept.items() if len(places)},
            {task: matrix[kept[task]] for task, matrix in self.features.items() if len(kept[task])},
            {name: column[rows] for name, column in self.outside.items()},
        )

    def without_features(self) -> Self:
        """Return the rows with just enough to find their edges, which makes them cheap to join."""
        return replace(self, features={}, outside={})

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """Return the parts' rows, one after the other."""
        if len(parts) == 1:
            return parts[0]
        starts = np.cumsum([0, *map(len, parts[:-1])]).tolist()
        return cls(
            pa.concat_arrays([part.ids for part in parts]),
            np.concatenate([part.keys for part in parts]),
            np.concatenate([part.parents for part in parts]),
            np.concatenate([part.sources for part in parts]),
            np.concatenate([part.times for part in parts]),
            np.concatenate([part.link_rows + start for part, start in zip(parts, starts, strict=True)]),
            np.concatenate([part.link_keys for part in parts]),
            _joined_members(parts, starts),
            _joined_features(parts),
            _joined_outside(parts),
        )


def _joined_members(parts: Sequence[Rows], starts: Sequence[int]) -> dict[TaskKey, Indices]:
    """Return each task's row numbers once the parts are joined, given the row at which each part starts."""
    by_task: dict[TaskKey, list[Indices]] = {}
    for part, start in zip(parts, starts, strict=True):
        for task, members in part.members.items():
            by_task.setdefault(task, []).append(members + start)
    return {task: np.concatenate(members) for task, members in by_task.items()}


def _joined_features(parts: Sequence[Rows]) -> dict[TaskKey, Floats]:
    tasks = dict.fromkeys(task for part in parts for task in part.features)
    return {task: np.concatenate([part.features[task] for part in parts if task in part.features]) for task in tasks}


def _joined_outside(parts: Sequence[Rows]) -> dict[str, Floats]:
    """Return the samples' own probabilities by class, with NaN for a part that does not name the class."""
    names = list(dict.fromkeys(name for part in parts for name in part.outside))[: limits.CLASSES]
    return {
        name: np.concatenate([part.outside.get(name, np.full(len(part), np.nan, np.float32)) for part in parts])
        for name in names
    }


def _outside(samples: Samples) -> dict[str, Floats]:
    """Return, by class, the probability that each sample came with, or NaN."""
    if samples["probabilities"].null_count == len(samples):
        return {}
    rows, names, chances = probability_entries(samples)
    coded = names.dictionary_encode()
    codes = np.asarray(coded.indices)
    kept = codes < limits.CLASSES
    columns = np.full((min(len(coded.dictionary), limits.CLASSES), len(samples)), np.nan, np.float32)
    columns[codes[kept], rows[kept]] = chances[kept]
    return dict(zip(coded.dictionary.to_pylist(), columns, strict=False))
