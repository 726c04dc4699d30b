"""Keeps what a worker caches of the ledger within its budget. What is let go is read again when it is needed."""

import math
import time
from collections.abc import Callable, Hashable
from dataclasses import is_dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

_OTHER_MB = 550
"""The libraries, the batches that wait, and one fit."""
_FILL = 0.7
"""Python's objects and the allocator's gaps are not counted."""
_IDLE_SECONDS = 60


class _Held(NamedTuple):
    bytes: int
    at: float
    release: Callable[[], None]


class MemoryBudget:
    """Counts the bytes that a worker caches for each stream and shard, and releases some when they are too many."""

    def __init__(self, megabytes: float = math.inf) -> None:
        self._most = _FILL * max(megabytes - _OTHER_MB, 0) * 2**20
        self._held: dict[tuple[str, Hashable], _Held] = {}
        self._total = 0

    def note(self, key: tuple[str, Hashable], content: object, release: Callable[[], None]) -> None:
        """Count what a transaction has just used, with the function that lets it go. A key starts with its stream."""
        if self._most < math.inf:
            before, size = self._held.pop(key, None), _bytes_of(content, set())
            self._held[key] = _Held(size, time.monotonic(), release)
            self._total += size - (before.bytes if before else 0)

    def make_room(self, stream: str) -> None:
        """Release other streams' state until all fits. Call it before working on a stream.

        Idle streams go first, and then the latest: where streams take turns, the oldest is the next to come.
        """
        while self._total > self._most:
            oldest = next(iter(self._held.values()))
            order = self._held if time.monotonic() - oldest.at > _IDLE_SECONDS else reversed(self._held)
            if (key := next((each for each in order if each[0] != stream), None)) is None:
                return
            self._held[key].release()
            self._total -= self._held.pop(key).bytes


def _bytes_of(content: Any, counted: set[int]) -> int:
    """Return the bytes of the arrays in an object, less those whose ids have been `counted`."""
    if isinstance(content, str | int | float | None) or id(content) in counted:
        return 0
    counted.add(id(content))
    if isinstance(content, np.ndarray):
        return _bytes_of(content.base, counted) if isinstance(content.base, np.ndarray) else content.nbytes
    if isinstance(content, pa.Array | pa.RecordBatch | pa.Table):
        return int(content.get_total_buffer_size())
    inside = vars(content) if is_dataclass(content) else content
    if isinstance(inside, dict | list | tuple):
        return sum(_bytes_of(each, counted) for each in (inside.values() if isinstance(inside, dict) else inside))
    return 0
