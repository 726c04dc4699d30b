"""Readings in the shapes that plants send them in, and the windows of two seconds that they must give."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

START, TURN_SECONDS = 1_800_000_000, 3
_HERTZ = 10
_SENSOR = {"window": 2, "lateness": 30, "features": "statistics"}
SETTINGS = {"readings": {"sensor": _SENSOR}, "changes": {"sensor": _SENSOR | {"on_change": True}}}
"""By stream."""


def readings_of_turn(turn: int, noise: np.random.Generator) -> Iterator[dict[str, Any]]:
    """Yield the next messages of each source."""
    start = START + TURN_SECONDS * turn

    def burst(source: str, at: float, seconds: float, channels: str = "xy") -> dict[str, Any]:
        values = {name: noise.normal(size=round(seconds * _HERTZ)).round(3).tolist() for name in channels}
        return {"stream": "readings", "source": source, "start": at, "rate": _HERTZ, "channels": values}

    for at in (start, start + 1.5):
        yield burst("wide", at, 1.5, "xyz" if turn % 7 == 6 else "xy")
        yield from (burst("tags", at, 1.5, name) for name in "xy")
    if turn % 5 == 4:
        yield burst("wide", start + 1e6 * turn, 1 / _HERTZ)
    yield burst("backfill", START - 4 * (turn + 1), 4)
    yield burst("bursts", START + 600 * turn + 0.5, 2)
    changed = {"level": turn % 3} | ({"valve": turn % 8 // 4} if turn % 4 == 0 else {})
    yield {"stream": "changes", "source": "tank", "time": start, "channels": changed}


def count_readings(message: dict[str, Any]) -> int:
    return np.size(next(iter(message["channels"].values())))


def expected_windows(messages: Iterable[dict[str, Any]]) -> set[tuple[str, str, int]]:
    """Return the stream, source and whole second at which each window starts."""
    windows, ends = set(), defaultdict(list)
    for message in messages:
        place = message["stream"], message["source"]
        if message["source"] == "bursts":
            windows.add((*place, int(message["start"])))
        elif "time" in message:
            ends[place].append(message["time"])
        elif (count := count_readings(message)) > 1:
            ends[place] += [message["start"], message["start"] + count / _HERTZ]
    for place, times in ends.items():
        windows |= {(*place, at) for at in range(int(min(times)), int(max(times)) - 1, 2)}
    return windows
