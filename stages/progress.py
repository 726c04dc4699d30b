"""Which input records a stage has committed."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

import numpy as np

from ..schemas.arrays import Indices, Mask
from ..schemas.partition import Partition
from ..schemas.records import Topic

_NO_RANGES = np.empty((0, 2), np.int64)


class Progress:
    """Tracks the records that are done: by partition, all below the committed offset, and some [first, end) ranges.

    A high-water mark would not do: batches close out of order, and a crash would lose the open ones.
    """

    def __init__(self, committed: str, done: str) -> None:
        self._committed: dict[str, int] = json.loads(committed)
        self._done = {name: np.array(ranges, np.int64) for name, ranges in json.loads(done).items()}

    def has(self, partition: Partition, offsets: Indices) -> Mask:
        """Return which of these offsets are done."""
        edges = self._done.get(str(partition), _NO_RANGES).ravel()
        within = np.searchsorted(edges, offsets, side="right") % 2 == 1
        return np.asarray(within | (offsets < self._committed.get(str(partition), 0)))

    def claim(self, partition: Partition, offsets: Indices) -> Indices:
        """Mark offsets as done, and return those that were not yet."""
        new = offsets[~self.has(partition, offsets)]
        self._add(str(partition), np.column_stack([new, new + 1]))
        return new

    def claim_each(self, records: Sequence[tuple[Partition, Indices]]) -> list[Indices]:
        """Do as `claim` would for each in turn, but with one pass over each partition."""
        by_partition = defaultdict(list)
        for place, (partition, _) in enumerate(records):
            by_partition[partition].append(place)
        claimed = {}
        for partition, places in by_partition.items():
            offsets = np.concatenate([records[place][1] for place in places])
            is_new = np.zeros(len(offsets), bool)
            is_new[np.unique(offsets, return_index=True)[1]] = True
            is_new &= ~self.has(partition, offsets)
            self.claim(partition, offsets[is_new])
            edges = accumulate((len(records[place][1]) for place in places), initial=0)
            for place, (start, end) in zip(places, pairwise(edges), strict=True):
                claimed[place] = offsets[start:end][is_new[start:end]]
        return [claimed[place] for place in range(len(records))]

    def lags(self, positions: Mapping[Partition, int]) -> bool:
        """Return whether any committed offset is below its position."""
        return any(position > self._committed.get(str(partition), 0) for partition, position in positions.items())

    def pass_over(self, positions: Mapping[Partition, int]) -> None:
        """Mark all below these as done, though a restart will still read it."""
        for partition, position in positions.items():
            if position > (start := self._committed.get(str(partition), 0)):
                self._add(str(partition), np.array([[start, position]]))

    def advance(self, positions: Mapping[Partition, int]) -> None:
        """Raise the committed offsets; they never fall."""
        for partition, position in positions.items():
            name = str(partition)
            start = self._committed[name] = max(position, self._committed.get(name, 0))
            done = self._done.pop(name, _NO_RANGES)
            if len(above := done[done[:, 1] > start]):
                self._done[name] = above

    def end(self, partition: Partition) -> int:
        """Return the offset just past the last one that is done."""
        name = str(partition)
        return max(self._committed.get(name, 0), int(self._done.get(name, _NO_RANGES).max(initial=0)))

    def ends(self) -> dict[str, int]:
        """Return the `end` of each partition of the samples topic, by name."""
        return {
            name: self.end(Partition.parse(name))
            for name in self._committed | self._done
            if name.startswith(Topic.SAMPLES)
        }

    def rewind(self, partition: Partition, offset: int) -> None:
        """Forget `offset` and all above it."""
        name = str(partition)
        self._committed[name] = min(self._committed.get(name, 0), offset)
        done = self._done.pop(name, _NO_RANGES)
        if len(below := done[done[:, 0] < offset].clip(max=offset)):
            self._done[name] = below

    def columns(self) -> dict[str, str]:
        """Return the JSON that the ledger stores, by column. The constructor reads it."""
        return {
            "committed": json.dumps(self._committed),
            "done": json.dumps({name: ranges.tolist() for name, ranges in self._done.items()}),
        }

    def _add(self, name: str, ranges: Indices) -> None:
        """Mark (ranges, 2) offsets as done, joining the ranges that touch."""
        if len(ranges):
            ranges = np.concatenate([self._done.get(name, _NO_RANGES), ranges])
            ranges = ranges[np.argsort(ranges[:, 0], kind="stable")]
            ends = np.maximum.accumulate(ranges[:, 1])
            breaks = np.flatnonzero(ranges[1:, 0] > ends[:-1])
            self._done[name] = np.column_stack([ranges[np.append(0, breaks + 1), 0], ends[np.append(breaks, -1)]])
