"""Bounded buffers made of immutable segments, so that a commit stores only what it added."""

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


def appended(
    segments: Sequence[_Segment], segment: _Segment, merge: Callable[[Sequence[_Segment]], _Segment], largest: int
) -> list[_Segment]:
    """Add a segment, merging neighbours of like size up to `largest` rows so that segments stay few."""
    result = [*segments, segment] if len(segment) else list(segments)
    while len(result) > 1 and len(result[-2]) < 2 * len(result[-1]) and len(result[-2]) + len(result[-1]) <= largest:
        result[-2:] = [merge(result[-2:])]
    return result


def newest(segments: Sequence[_Segment], rows: int) -> list[_Segment]:
    """The fewest of the last segments that hold `rows` rows."""
    start, held = len(segments), 0
    while start and held < rows:
        start -= 1
        held += len(segments[start])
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
        keys = np.concatenate([segment.keys for segment in segments])
        # A stable sort finds the sorted runs, and only merges them.
        return cls.of(keys, np.concatenate([segment.values for segment in segments]), "stable")


def remember(segments: Sequence[KeySegment], keys: Keys, values: NDArray[Any], at_least: int) -> list[KeySegment]:
    """Add keys, and forget the oldest segments that the last `at_least` keys do not need."""
    return newest(appended(segments, KeySegment.of(keys, values), KeySegment.merge, at_least // 8), at_least)


def look_up(segments: Sequence[KeySegment], keys: Keys) -> tuple[Mask, Keys]:
    """Which keys are held, and their values."""
    order = np.argsort(keys)
    wanted = keys[order]
    found, values = np.zeros(len(keys), bool), np.zeros(len(keys), np.int64)
    for segment in segments:
        places = np.searchsorted(segment.keys, wanted).clip(max=len(segment) - 1)
        hit = np.flatnonzero(segment.keys[places] == wanted)
        found[order[hit]] = True
        values[order[hit]] = segment.values[places[hit]]
    return found, values


def in_pieces(count: int, size: float) -> list[Indices]:
    """The numbers of `count` rows of `size` bytes in all, cut up for storing."""
    return np.array_split(np.arange(count), max(min(math.ceil(size / _STORED_BYTES), count), 1))
