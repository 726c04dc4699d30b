"""A task's labelled rows: the bounded set that its classifier is fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Self

import numpy as np
import pyarrow as pa

from ...schemas.arrays import Doubles, Floats, Indices, Keys
from ..data.marks import PRESENT, Marks, Targets, rarest_classes
from ..data.storage import stored
from ..graph.context import OWN, concat_blocks
from ..graph.graph import UNLABELLED

_MOST_BYTES = 128 * 2**20
"""Wide rows get fewer than `training_rows`, which bounds a fit's memory."""
_FEW_A_CLASS = 15
_MOST_FEW = 1_500
"""Searches for neighbours run only up to this many labels, so a long stream does not pay for them."""
_RUN_DISCOUNT = 0.5
"""A run of n rows weighs as √n labels. Its rows are neither n tests of the class nor just one."""
_LEAST_RUN_WEIGHT = 0.06
"""A member that takes no weights would leave out rows much lighter than this, as if from before a drift."""


class Origin(IntEnum):
    """How a row came by its label.

    Model versions store these numbers.
    """

    BOUGHT = 0
    AUDIT = 1
    PUBLISHED = 2
    PSEUDO = 3
    IMPORTED = 4
    PERIOD = 5


@stored("examples")
@dataclass(frozen=True, eq=False)
class TrainingSet:
    """One task's labelled rows, with the unscaled `blocks` of each and the `Origin` of its label.

    `seen_at` is how many samples the stream had seen by each row. An UNLABELLED row withdraws an earlier one.

    A multi-label task has `marks`, and its `labels` only group the rows, by `rarest_classes`.
    """

    ids: pa.Array
    keys: Keys
    labels: Indices
    origins: Indices
    seen_at: Indices
    blocks: dict[str, Floats]
    marks: Marks | None = None
    places: Doubles | None = None
    """(rows, 2): a number for each row's source, and its time. Either is NaN where it is not known."""

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, rows: Indices) -> Self:
        blocks = {name: block[rows] for name, block in self.blocks.items()}
        columns = self.ids.take(rows), self.keys[rows], self.labels[rows], self.origins[rows], self.seen_at[rows]
        return type(self)(*columns, blocks, None if self.marks is None else self.marks[rows], self._places[rows])

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """Return the parts' rows, one after the other."""
        if len(parts) == 1:
            return parts[0]
        return cls(
            pa.concat_arrays([part.ids for part in parts]),
            np.concatenate([part.keys for part in parts]),
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.origins for part in parts]),
            np.concatenate([part.seen_at for part in parts]),
            concat_blocks([part.blocks for part in parts]),
            None if parts[0].marks is None else np.concatenate([part.targets for part in parts]),
            np.concatenate([part._places for part in parts]),
        )

    @property
    def _places(self) -> Doubles:
        return np.full((len(self), 2), np.nan) if self.places is None else self.places

    def in_recording_order(self) -> Indices:
        """Return the rows by source, in the order that the sources came, and then by time or else by arrival."""
        sources, times = np.nan_to_num(self._places.T)
        _, source_of = np.unique(sources, return_inverse=True)
        came_at = np.full(len(self), np.iinfo(np.int64).max)
        np.minimum.at(came_at, source_of, self.seen_at)
        return np.lexsort((self.seen_at, times, sources, came_at[source_of]))

    def run_weights(self) -> Floats:
        """Return each row's weight: 1, or less in a run of neighbours with one label, which repeat each other."""
        order, weights = self.in_recording_order(), np.ones(len(self), np.float32)
        sources, times = self._places[order].T
        steps, labels = np.diff(times), self.labels[order]
        may_repeat = ~np.isin(self.origins[order], (Origin.BOUGHT, Origin.AUDIT, Origin.PSEUDO))
        follows = (sources[1:] == sources[:-1]) & (steps > 0) & may_repeat[1:] & may_repeat[:-1]
        if follows.any():
            source_of = np.cumsum(sources[1:] != sources[:-1])
            usual = np.full(len(steps), np.nan)
            usual[follows] = _medians_by_group(steps[follows], source_of[follows])
            follows &= (steps <= 1.5 * usual) & (labels[1:] == labels[:-1])
            runs = np.cumsum(np.append(True, ~follows))
            weights[order] = np.maximum(np.bincount(runs)[runs] ** -float(_RUN_DISCOUNT), _LEAST_RUN_WEIGHT)
        return weights

    def current(self) -> Self:
        """Return each row once, with its last label, and without those that were withdrawn."""
        last = last_of_each(self.keys)
        kept = last[self.labels[last] != UNLABELLED]
        return self if len(kept) == len(self) else self.take(kept)

    def room(self, most_rows: int) -> int:
        """Return how many rows of this width a set may hold."""
        return min(most_rows, _MOST_BYTES // sum(4 * block.shape[1] for block in self.blocks.values()))

    def bounded(self, most_rows: int) -> Self:
        """Return as many of the rows as there is room for.

        Half the room goes to the newest rows, and the rest evenly to the classes, so that rare ones last.
        """
        room = self.room(most_rows)
        if len(self) <= room:
            return self
        by_age = np.argsort(-self.seen_at, kind="stable")
        older = by_age[room // 2 :]
        # Keys are hashes, so their order is a fair draw that is the same at every refit.
        older = older[np.lexsort((self.keys[older], self.labels[older]))]
        rank_in_class = np.arange(len(older)) - np.searchsorted(self.labels[older], self.labels[older])
        drawn = older[np.argsort(rank_in_class, kind="stable")[: room - room // 2]]
        return self.take(np.sort(np.concatenate([by_age[: room // 2], drawn])))

    def grouped(self) -> Self:
        """Return a multi-label set with the `labels` that its marks now make. Any other stays as it is."""
        return self if self.marks is None else replace(self, labels=rarest_classes(self.marks))

    def single_labelled(self) -> Self:
        """Return the rows that have one class."""
        if self.marks is None:
            return self
        rows = self.take(np.flatnonzero((self.marks == PRESENT).sum(axis=1) == 1))
        return replace(rows, labels=rows.targets.argmax(axis=1), marks=None)

    @property
    def targets(self) -> Targets:
        return self.labels if self.marks is None else self.marks

    @property
    def own(self) -> np.ndarray:
        """The rows' own (rows, width) features, unscaled."""
        return self.blocks[OWN]


def has_few_labels(counts: Floats | Indices) -> bool:
    """Return whether the unlabelled rows' shape still says more than the borders that these labels by class draw."""
    return bool(counts.sum() < min(_FEW_A_CLASS * np.count_nonzero(counts), _MOST_FEW))


def _medians_by_group(values: Doubles, groups: Indices) -> Doubles:
    """Return, for each value, the lower median of its group. The `groups` ascend."""
    firsts, ends = np.searchsorted(groups, groups), np.searchsorted(groups, groups, side="right")
    return np.asarray(values[np.lexsort((values, groups))][(firsts + ends - 1) // 2])


def last_of_each(keys: Keys) -> Indices:
    """Return the ascending places at which each key stands last."""
    return np.sort(len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1])
