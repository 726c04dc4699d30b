"""Tells apart the two passes of a local clock through the hour that it repeats at the end of summer time."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ...schemas.arrays import Doubles, Indices, Mask
from ...schemas.extraction import FIRST_DATE

_HOUR = 3_600
_NEAR = 4 * _HOUR
"""Rows this near to a repeated hour show how their series enters and leaves it."""
_JITTER = 60
"""A step back of no more seconds than this is a row out of order."""
_NIGHT_HOURS = (23, 0, 1, 2, 3)


class LocalTimes(NamedTuple):
    """Consecutive rows. Each time is read as its first pass, and the second is `shifts` seconds later, or 0."""

    times: Doubles
    shifts: Doubles
    series: list[tuple[str, str]]
    members: Indices
    """Which of `series` each row is of."""


class _Hour(NamedTuple):
    """The numbers of the rows in a repeated hour, in order, and their `passes`: 0, 1, or NaN if that is not settled."""

    time: float
    rows: Indices
    passes: Doubles


class RepeatedHours:
    """Settles the repeated hours of one file, which `read_again` reads from its start once for each of them."""

    def __init__(self, read_again: Callable[[], Iterable[LocalTimes]]) -> None:
        self._read_again = read_again
        self._hours: list[_Hour] = []

    def settled(self, times: Doubles, shifts: Doubles, first_row: int) -> Doubles:
        """Return the true times of the rows from number `first_row`, with NaN where their order does not show it."""
        times, waiting = times.copy(), np.flatnonzero(shifts)
        while len(waiting):
            hour = self._hour_of(times[waiting[0]])
            inside = np.abs(times[waiting] - hour.time) < _NEAR
            rows, waiting = waiting[inside], waiting[~inside]
            times[rows] += shifts[rows] * hour.passes[np.searchsorted(hour.rows, first_row + rows)]
        return times

    def _hour_of(self, time: float) -> _Hour:
        for hour in self._hours:
            if abs(hour.time - time) < _NEAR:
                return hour
        rows, times, shifts, series = map(np.concatenate, zip(*self._rows_near(time), strict=True))
        self._hours.append(_Hour(time, rows[shifts > 0], _passes(times, shifts, series)[shifts > 0]))
        return self._hours[-1]

    def _rows_near(self, time: float) -> Iterator[tuple[Indices, Doubles, Doubles, Indices]]:
        numbers: dict[tuple[str, str], int] = {}
        first_row = 0
        for times, shifts, series, members in self._read_again():
            if len(rows := np.flatnonzero(np.abs(times - time) < _NEAR)):
                series_numbers = np.array([numbers.setdefault(pair, len(numbers)) for pair in series])
                yield first_row + rows, times[rows], shifts[rows], series_numbers[members[rows]]
            first_row += len(times)


def _passes(times: Doubles, shifts: Doubles, series: Indices) -> Doubles:
    """Return each row's pass, from the best evidence that there is for it.

    That is a step back in its own series; or else one in the whole file, for a series that reports too seldom to show
    it; or else the one side on which its series leaves the hour.
    """
    by_step, by_side = np.full((2, len(times)), np.nan)
    order = np.argsort(series, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(series[order])) + 1):
        by_step[rows], by_side[rows] = _passes_in_order(times[rows], shifts[rows])
    by_file = _passes_in_order(times, shifts)[0]
    passes = np.where(np.isnan(by_step), by_file, by_step)
    return np.where(np.isnan(passes), by_side, passes)


def _passes_in_order(times: Doubles, shifts: Doubles) -> tuple[Doubles, Doubles]:
    """Return the passes that a step back shows, and those that the side shows, for rows in either order of time."""
    steps = np.diff(times)
    if np.sign(steps).sum() < 0:
        reversed_by_step, reversed_by_side = _passes_in_order(times[::-1], shifts[::-1])
        return reversed_by_step[::-1], reversed_by_side[::-1]
    steps_back = _steps_back(steps, shifts.max())
    by_step, by_side = np.full((2, len(times)), np.nan)
    runs = _runs(shifts > 0)
    for start, stop in runs:
        turns = np.flatnonzero(steps_back[start : stop - 1])
        has_before, has_after = start > 0, stop < len(times)
        if (has_before and steps[start - 1] < 0) or (has_after and steps[stop - 1] < 0):
            # These rows are out of order with their neighbours, so their own order shows nothing.
            continue
        if len(turns) == 1:
            by_step[start:stop] = np.arange(stop - start) > turns[0]
        elif not len(turns) and len(runs) == 1 and has_before != has_after:
            by_side[start:stop] = has_after
    return by_step, by_side


def _steps_back(steps: Doubles, shift: float) -> Mask:
    """Return which steps could be the clock's being put back by `shift` seconds."""
    # With a reading an hour, the clock seems to stand still where it is put back.
    usual_step = min(np.median(steps[steps > 0]), shift) if (steps > 0).any() else 0
    return np.asarray(steps < max(usual_step - shift / 2, -_JITTER))


def _runs(mask: Mask) -> list[list[int]]:
    """Return the start and stop of each run of True."""
    return list(np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist())


def first_put_back(times: Doubles) -> int | None:
    """Return the first row at which a clock that was read without its zone seems to repeat an hour of the night."""
    if not (times > FIRST_DATE).any():
        return None
    steps = np.diff(times)
    rows = np.flatnonzero(steps <= -_HOUR / 2) + 1
    if 2 * len(rows) > len(steps):
        return None
    hours = times[rows] // _HOUR
    repeats = (hours == times[rows - 1] // _HOUR) & np.isin(hours % 24, _NIGHT_HOURS)
    return int(rows[repeats][0]) if repeats.any() else None
