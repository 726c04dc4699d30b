"""Evenly spaced readings for the windows of channels that are logged only when they change."""

import numpy as np

from ...schemas.arrays import Doubles, Indices
from .recording import VALUES
from .resampling import is_even
from .timeline import Timeline

_FEWEST_POINTS, _MOST_POINTS = 64, 1_024
_FEWEST_FOR_STEP = 4
"""Fewer changes than this do not show the logger's step."""


class HeldValues:
    """Each channel's value at every row of a timeline, held from its last reading."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        values = timeline.rows[:, VALUES]
        is_set = ~np.isnan(values) | timeline.starts_recording[:, None]
        self._set_at = np.maximum.accumulate(np.arange(len(values))[:, None] * is_set)
        self._values = np.take_along_axis(values, self._set_at, axis=0)
        self._changes = ~np.isnan(values)
        self._changes[1:] &= (values[1:] != self._values[:-1]) | timeline.starts_recording[1:, None]

    def of_window(self, owner: int, start: float, first: int, stop: int) -> tuple[Doubles, Doubles, Indices]:
        """Return a window's even times, its (times, channels) values, and the row that holds at each time.

        A reading that repeats its channel's value moves no time, so whole rows and changes alone give the same.
        """
        timeline, grid = self._timeline, self._timeline.grid
        rows = first + np.flatnonzero(self._changes[first:stop].any(axis=1))
        changed_at = timeline.seconds_from(np.array(start), rows)
        times, tolerance = _even_times(changed_at, self._changes[rows], grid.window / grid.per_second)

        has_earlier = first > 0 and timeline.owners[first - 1] == owner
        candidates = np.arange(first - has_earlier, stop)
        found = timeline.seconds_from(np.array(start), candidates).searchsorted(times + tolerance, "right") - 1
        holding = candidates[found.clip(0)]
        ages = (start + times * grid.per_second)[:, None] - timeline.stamps[self._set_at[holding]]
        return times, np.where(ages < grid.hold, self._values[holding], np.nan), holding


def _even_times(changed_at: Doubles, changes: np.ndarray, seconds: float) -> tuple[Doubles, float]:
    """Return the times at which to read a window, and how far after one a change may lie and still count for it."""
    if len(changed_at) > 1 and is_even(changed_at[None], seconds)[0]:
        return changed_at, 0
    steps = (np.diff(changed_at[channel]) for channel in changes.T[changes.sum(axis=0) > 1])
    step = max(min((own.min() for own in steps), default=seconds), seconds / _MOST_POINTS)
    count = max(round(seconds / step), 1)
    step = seconds / count
    if len(changed_at) >= _FEWEST_FOR_STEP and count > 1:
        places = (changed_at - changed_at[0]) / step
        if np.abs(places - places.round()).max() < 0.1:
            return changed_at[0] % step + np.arange(count) * step, step / 10
    count *= -(-_FEWEST_POINTS // count)
    return np.arange(count, dtype=np.float64) * (seconds / count), 1e-9
