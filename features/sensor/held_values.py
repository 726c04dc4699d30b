"""Evenly spaced readings for the windows of channels that are logged only when they change."""

import math

import numpy as np

from ...schemas.arrays import Doubles, Indices
from .cells import Cells
from .held_readings import VALUES
from .resampling import is_even
from .timeline import Timeline, starts_of

_FEWEST_POINTS, _MOST_POINTS = 64, 1_024
_FEWEST_FOR_STEP = 4
"""Fewer changes than this do not show the logger's step."""


class HeldValues:
    """Gives each channel's value at any time of a timeline, held from its last reading."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        _, cells = timeline.readings.fields_and_cells()
        cells = cells[cells.order_by_channel()]
        self._values, self._stamps = cells.values, timeline.stamps[cells.rows]
        self._channel_keys = np.arange(timeline.width)[:, None] * len(timeline)
        self._keys = cells.channels * len(timeline) + cells.rows
        """Rising numbers, by which a channel's cell at or before a row is found."""
        starts_series = starts_of(cells.channels) | starts_of(timeline.owners[cells.rows])
        changes = cells[starts_series | starts_of(cells.values)]
        self._changes = changes[changes.rows.argsort(kind="stable")]

    def of_window(self, owner: int, start: float, first: int, stop: int) -> tuple[Doubles, Doubles, Indices]:
        """Return a window's even times, its (times, channels) values, and the row that holds at each time.

        A reading that repeats its channel's value moves no time, so whole rows and changes alone give the same.
        """
        timeline, grid = self._timeline, self._timeline.grid
        first_of_recording = int(timeline.owners.searchsorted(owner))
        has_earlier = first > first_of_recording
        candidates = np.arange(first - has_earlier, stop)
        seconds = timeline.seconds_from(np.array(start), candidates)
        changes = self._changes.between(first, stop)
        times, tolerance = _even_times(seconds[has_earlier:], changes, grid.window / grid.per_second)

        holding = candidates[(seconds.searchsorted(times + tolerance, "right") - 1).clip(0)]
        values, set_at = self._last_values(holding, first_of_recording)
        still_holds = start + times * grid.per_second - set_at < grid.hold
        return times, np.where(still_holds, values, np.nan).T, holding

    def _last_values(self, rows: Indices, first_of_recording: int) -> tuple[Doubles, Doubles]:
        """Return each channel's last value by each row, or NaN, as (channels, rows), and the stamps of those."""
        if self._timeline.cells is None:
            return self._timeline.rows[rows, VALUES].T, self._timeline.stamps[rows]
        cells = self._keys.searchsorted(self._channel_keys + rows, "right") - 1
        exists = cells >= self._keys.searchsorted(self._channel_keys + first_of_recording)
        return np.where(exists, self._values[cells], np.nan), self._stamps[cells]


def _even_times(row_times: Doubles, changes: Cells, seconds: float) -> tuple[Doubles, float]:
    """Return the times at which to read a window, and how far after one a change may lie and still count for it."""
    changed_at = row_times[changes.rows[starts_of(changes.rows)]]
    # Tags that take turns may be evenly spaced too, but far closer than any one of them changes.
    are_too_many = len(changed_at) > _MOST_POINTS and len(changed_at) > 2 * np.bincount(changes.channels).max()
    if len(changed_at) > 1 and not are_too_many and is_even(changed_at[None], seconds)[0]:
        return changed_at, 0

    # Otherwise the shortest step of any channel is taken for the logger's, if all the changes lie on its multiples.
    by_channel = changes[changes.order_by_channel()]
    steps = np.diff(row_times[by_channel.rows])[~starts_of(by_channel.channels)[1:]]
    step = max(steps.min(initial=seconds), seconds / _MOST_POINTS)
    count = max(round(seconds / step), 1)
    step = seconds / count
    if len(changed_at) >= _FEWEST_FOR_STEP and count > 1:
        places = (changed_at - changed_at[0]) / step
        if np.abs(places - places.round()).max() < 0.1:
            return changed_at[0] % step + np.arange(count) * step, step / 10

    # No step shows, so read the window finely from its start.
    count *= math.ceil(_FEWEST_POINTS / count)
    return np.arange(count, dtype=np.float64) * (seconds / count), 1e-9
