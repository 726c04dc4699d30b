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
    is_late, has_restarted = times < last, newest[places] < last - shortest_gap
    order = np.flatnonzero(~is_late | has_restarted)
    order = order[np.lexsort((times[order], places[order]))]
    places, times = places[order], times[order]
    is_first = changes(places)
    is_last = np.roll(is_first, -1)
    steps = np.where(is_first, times - last[order], np.diff(times, prepend=0))

    # In `history`, each series' stored steps go before its new ones. `at` is where each row's own step stands.
    at = np.arange(len(order)) + _STEPS * np.cumsum(is_first)
    history = np.empty(len(order) + _STEPS * is_first.sum())
    history[at] = steps
    history[at[is_first, None] - np.arange(_STEPS, 0, -1)] = series["steps"][places[is_first]]
    longest_before = np.fmax.reduce([history[at - back] for back in range(1, _STEPS + 1)])

    series["last_time"][places[is_last]] = times[is_last]
    series["steps"][places[is_last]] = history[at[is_last, None] - np.arange(_STEPS - 1, -1, -1)]
    return order, (steps < 0) | (steps > np.maximum(STEPS_IN_A_GAP * longest_before, shortest_gap))
