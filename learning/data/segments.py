"""Bounded buffers made of immutable segments, so that a commit stores only what it added.

The memory of recent rows, the pool of candidates and the keys of the samples seen are all kept this way.
"""

import math
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from ...schemas.arrays import Indices, Keys, Mask
from .storage import stored

_Segment = TypeVar("_Segment", bound=Sized)
_STORED_BYTES = 8 * 2**20
"""A database makes several copies of each value that it stores, and may keep them."""
_SORTED_GROUPS = 16
"""Keys are sorted in groups, since sorting takes several times their own memory."""


def appended(
    segments: Sequence[_Segment], segment: _Segment, merge: Callable[[Sequence[_Segment]], _Segment], largest: int
) -> list[_Segment]:
    """Add a segment, merging neighbours of like size up to `largest` rows so that segments stay few."""
    result = [*segments, segment] if len(segment) else list(segments)
    while len(result) > 1 and len(result[-2]) < 2 * len(result[-1]) and len(result[-2]) + len(result[-1]) <= largest:
        result[-2:] = [merge(result[-2:])]
    return result


def newest(segments: Sequence[_Segment], rows: int) -> list[_Segment]:
    """Return the fewest of the last segments that hold `rows` rows."""
    start, count = len(segments), 0
    while start and count < rows:
        start -= 1
        count += len(segments[start])
    return list(segments[start:])


@stored("key-run")
@dataclass(frozen=True, eq=False)
class KeySegment:
    """Sorted keys, with a value for each."""

    keys: Keys
    values: NDArray[Any]

    def __len__(self) -> int:
        return len(self.keys)

    @classmethod
    def of(cls, keys: Keys, values: NDArray[Any], sort: Literal["stable"] | None = None) -> Self:
        order = np.argsort(keys, kind=sort)
        return cls(keys[order], values[order])

    @classmethod
    def merge(cls, segments: Sequence[Self]) -> Self:
        """Return one segment with the keys of all."""
        keys = np.concatenate([segment.keys for segment in segments])
        # A stable sort finds the sorted runs, and only merges them.
        return cls.of(keys, np.concatenate([segment.values for segment in segments]), "stable")


def remember(segments: Sequence[KeySegment], keys: Keys, values: NDArray[Any], at_least: int) -> list[KeySegment]:
    """Add keys, and forget the oldest segments that the last `at_least` keys do not need."""
    return newest(appended(segments, KeySegment.of(keys, values), KeySegment.merge, at_least // 8), at_least)


def look_up(segments: Sequence[KeySegment], keys: Keys) -> tuple[Mask, Keys]:
    """Return which of the `keys` the segments hold, and their values. The newest segment wins."""
    order = np.argsort(keys)
    wanted = keys[order]
    is_present, values = np.zeros(len(keys), bool), np.zeros(len(keys), np.int64)
    for segment in segments:
        places = np.searchsorted(segment.keys, wanted).clip(max=len(segment) - 1)
        hit = np.flatnonzero(segment.keys[places] == wanted)
        is_present[order[hit]] = True
        values[order[hit]] = segment.values[places[hit]]
    return is_present, values


def without_repeated_keys(segments: Sequence[KeySegment]) -> list[KeySegment]:
    """Return the segments with only the newest entry of each key. One that loses nothing stays the same object."""
    masks = last_occurrences([segment.keys for segment in segments])
    return [
        segment if is_last.all() else KeySegment(segment.keys[is_last], segment.values[is_last])
        for segment, is_last in zip(segments, masks, strict=True)
        if is_last.any()
    ]


def last_occurrences(by_segment: Sequence[Keys]) -> list[Mask]:
    """Return, for each segment's keys, which of them do not come again, in it or in a later one."""
    if not by_segment:
        return []
    keys = np.concatenate(by_segment)
    is_last, groups = np.zeros(len(keys), bool), keys.astype(np.uint8) % _SORTED_GROUPS
    for group in range(_SORTED_GROUPS):
        backwards = np.flatnonzero(groups == group)[::-1]
        is_last[backwards[np.unique(keys[backwards], return_index=True)[1]]] = True
    return np.split(is_last, np.cumsum([len(segment) for segment in by_segment])[:-1])


def in_parts(count: int, size: float) -> list[Indices]:
    """Return the row numbers of each part in which to store `count` rows of `size` bytes in all."""
    return np.array_split(np.arange(count), max(min(math.ceil(size / _STORED_BYTES), count), 1))
