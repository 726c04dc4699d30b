"""The ids that a shard has seen, by which it knows a repeat."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...learning.data.rows import Rows
from ...learning.data.segments import KeySegment, appended, look_up, newest
from ...schemas.arrays import Keys, Mask
from ...schemas.extraction import FIRST_DATE, embeds_pictures, window_seconds
from ...schemas.identity import seen_keys
from ...schemas.tasks import TaskKey

IDS_KEPT = 10_000_000
"""Of each task, at 12 bytes each."""
_SAMPLED = 64
"""Of the ids before those, one in this many is kept, which is enough to tell an old batch that comes again."""
_SAMPLED_KEPT = 2_000_000


class Sightings(NamedTuple):
    """The rows whose id is `remembered`, stands `twice` in the batch, or was `reused` for other features.

    `forgotten` rows are of a batch that came long ago, though their own ids are no longer known.
    """

    remembered: Mask
    twice: Mask
    reused: Mask
    forgotten: Mask


@dataclass
class SeenIds:
    """By task, the `latest` ids with the low half of their content keys, and a sample of `earlier` ones."""

    latest: dict[TaskKey, list[KeySegment]] = field(default_factory=dict)
    earlier: dict[TaskKey, list[KeySegment]] = field(default_factory=dict)

    def has(self, keys: Keys, extractor: str) -> Mask:
        return look_up(_of_extractor(self.latest, extractor), seen_keys(keys, extractor))[0]

    def meet(self, rows: Rows, contents: Keys) -> Sightings:
        keys, first_content = rows.keys.copy(), np.zeros(len(rows), np.int64)
        remembered, forgotten = np.zeros(len(rows), bool), np.zeros(len(rows), bool)
        for task, members in rows.members.items():
            own = keys[members] = seen_keys(rows.keys[members], task.extractor)
            remembered[members], first_content[members] = look_up(_of_extractor(self.latest, task.extractor), own)
            if earlier := _of_extractor(self.earlier, task.extractor):
                found = look_up(earlier, own[~remembered[members] & (own % _SAMPLED == 0)])[0]
                forgotten[members] = 2 * found.sum() > len(found)
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        first_content = np.where(remembered, first_content, contents[first[group]])
        reused = first_content.astype(np.int32) != contents.astype(np.int32)
        for task, members in rows.members.items():
            # A window on the clock is the same window, also if a late reading has changed its features.
            on_clock = (rows.times[members] >= FIRST_DATE) & bool(window_seconds(task.extractor))
            reused[members] &= ~on_clock & (not embeds_pictures(task))
        return Sightings(remembered, first[group] != np.arange(len(keys)), reused, forgotten & ~remembered)

    def add(self, rows: Rows, contents: Keys, wanted: Mask) -> None:
        for task, members in rows.members.items():
            own = members[wanted[members]]
            segment = KeySegment.of(seen_keys(rows.keys[own], task.extractor), contents[own].astype(np.int32))
            held = appended(self.latest.get(task, []), segment, KeySegment.merge, IDS_KEPT // 8)
            self.latest[task] = newest(held, IDS_KEPT)
            for old in held[: len(held) - len(self.latest[task])]:
                kept = old.keys % _SAMPLED == 0
                sample = KeySegment(old.keys[kept], old.values[kept])
                earlier = appended(self.earlier.get(task, []), sample, KeySegment.merge, _SAMPLED_KEPT // 8)
                self.earlier[task] = newest(earlier, _SAMPLED_KEPT)

    def forget(self, task: TaskKey) -> None:
        self.latest.pop(task, None)
        self.earlier.pop(task, None)


def _of_extractor(by_task: dict[TaskKey, list[KeySegment]], extractor: str) -> list[KeySegment]:
    """An id is unique in its stream, whatever its task."""
    return [segment for task, own in by_task.items() if task.extractor == extractor for segment in own]
