"""What is known of each task of each source: its clock, and how many of its samples were unknown.

Such a pair is a series. The `Tracker` holds one SERIES record for each.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schemas.arrays import Doubles, Indices, Mask
from .runs import changes

_STEPS = 3
STEPS_IN_A_GAP = 10
"""A gap is this many times the longest of a source's last few steps."""
_RECENT_SAMPLES = 200
_PAUSE_DECAY = 0.9

SERIES = np.dtype(
    [(name, "<i8") for name in ("key", "source", "task", "samples")]
    + [(name, "<f8") for name in ("recent", "recent_unknown", "last_time", "heard_at", "pause")]
    + [("steps", "<f8", (_STEPS,))]
)
"""`heard_at`, and the longest recent `pause` between its batches, are on the job's clock, and the others on its own."""
Series = NDArray[Any]


def new_series(count: int, now: float) -> Series:
    """Return `count` blank records, last heard `now`."""
    series = np.zeros(count, SERIES)
    series["last_time"], series["steps"], series["heard_at"] = np.nan, np.nan, now
    return series


def count_samples(series: Series, places: Indices, unknown: Mask, now: float) -> None:
    """Add a batch's rows to the counts of their series, in place. `places` gives each row's series."""
    heard, inverse, rows = np.unique(places, return_inverse=True, return_counts=True)
    kept = np.exp(-rows / _RECENT_SAMPLES)
    series["samples"][heard] += rows
    series["recent"][heard] = series["recent"][heard] * kept + rows
    series["recent_unknown"][heard] = series["recent_unknown"][heard] * kept + np.bincount(inverse, unknown)
    series["pause"][heard] = np.maximum(series["pause"][heard] * _PAUSE_DECAY, now - series["heard_at"][heard])
    series["heard_at"][heard] = now


def follow_clocks(series: Series, places: Indices, times: Doubles, shortest_gap: float) -> tuple[Indices, Mask]:
    """Move each series' clock on, in place, given each new row's series and time in seconds.

    Return the rows by series and time, without those that came late, and which of them come after a gap.
    A source whose rows all lie long before its last has started again, as when an older recording is published.
    """
    last, newest = series["last_time"][places], np.full(len(series), -np.inf)
    np.maximum.at(newest, places, times)
    order = np.flatnonzero(~(times < last) | (newest[places] < last - shortest_gap))
    order = order[np.lexsort((times[order], places[order]))]
    places, times = places[order], times[order]
    first = changes(places)
    steps = np.where(first, times - last[order], np.diff(times, prepend=0))

    # Each series' stored steps go before its new ones.
    at, history = np.arange(len(order)) + _STEPS * np.cumsum(first), np.empty(len(order) + _STEPS * first.sum())
    history[at], history[at[first, None] - np.arange(_STEPS, 0, -1)] = steps, series["steps"][places[first]]
    usual = np.fmax.reduce([history[at - back] for back in range(1, _STEPS + 1)])
    ends = np.roll(first, -1)
    series["last_time"][places[ends]] = times[ends]
    series["steps"][places[ends]] = history[at[ends, None] - np.arange(_STEPS - 1, -1, -1)]
    return order, (steps < 0) | (steps > np.maximum(STEPS_IN_A_GAP * usual, shortest_gap))
