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
        """Return which of these samples are among the latest of an extractor."""
        return look_up(_of_extractor(self.latest, extractor), seen_keys(keys, extractor))[0]

    def meet(self, rows: Rows, contents: Keys) -> Sightings:
        """Return what is known of each row's id. Nothing is remembered until `add`."""
        keys, first_content = rows.keys_with_extractor(), np.zeros(len(rows), np.int64)
        remembered, forgotten = np.zeros(len(rows), bool), np.zeros(len(rows), bool)
        for task, members in rows.members.items():
            task_keys = keys[members]
            remembered[members], first_content[members] = look_up(_of_extractor(self.latest, task.extractor), task_keys)
            if earlier := _of_extractor(self.earlier, task.extractor):
                are_sampled = look_up(earlier, task_keys[~remembered[members] & (task_keys % _SAMPLED == 0)])[0]
                forgotten[members] = 2 * are_sampled.sum() > len(are_sampled)
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        first_content = np.where(remembered, first_content, contents[first[group]])
        reused = first_content.astype(np.int32) != contents.astype(np.int32)
        for task, members in rows.members.items():
            # A window on the clock is the same window, also if a late reading has changed its features.
            on_clock = (rows.times[members] >= FIRST_DATE) & bool(window_seconds(task.extractor))
            reused[members] &= ~on_clock & (not embeds_pictures(task))
        return Sightings(remembered, first[group] != np.arange(len(keys)), reused, forgotten & ~remembered)

    def add(self, rows: Rows, contents: Keys, wanted: Mask) -> None:
        """Remember the `wanted` rows' ids. Of those that this pushes out, a sample is kept."""
        for task, members in rows.members.items():
            added = members[wanted[members]]
            segment = KeySegment.of(seen_keys(rows.keys[added], task.extractor), contents[added].astype(np.int32))
            segments = appended(self.latest.get(task, []), segment, KeySegment.merge, IDS_KEPT // 8)
            self.latest[task] = newest(segments, IDS_KEPT)
            for old in segments[: len(segments) - len(self.latest[task])]:
                kept = old.keys % _SAMPLED == 0
                sample = KeySegment(old.keys[kept], old.values[kept])
                earlier = appended(self.earlier.get(task, []), sample, KeySegment.merge, _SAMPLED_KEPT // 8)
                self.earlier[task] = newest(earlier, _SAMPLED_KEPT)

    def forget(self, task: TaskKey) -> None:
        self.latest.pop(task, None)
        self.earlier.pop(task, None)


def _of_extractor(by_task: dict[TaskKey, list[KeySegment]], extractor: str) -> list[KeySegment]:
    """Return an extractor's segments of all tasks, since an id is unique in its stream whatever its task."""
    return [segment for task, segments in by_task.items() if task.extractor == extractor for segment in segments]
