"""Decides which open windows close now, and whether each becomes a sample.

- A whole window, which has no room for another reading, closes at once.
- Any other waits for `lateness` after its newest reading, and for its usual step too if nothing has followed it.
- A source's samples leave in the order of their times, so a window that waits holds back those after it.
- Where a source has stopped in mid-window, that window stays open for as long as the source may go on there.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...schemas.arrays import Doubles, Indices, Mask
from ...schemas.reading_counts import TOO_LARGE
from .open_windows import FAULTS, NO_FAULT, Condition, OpenWindows, examine, find_open_windows
from .recording import HEARD, UNCOUNTED, Recording
from .timeline import Timeline, count_within, firsts_and_lasts, starts_of


@dataclass(frozen=True, eq=False)
class Verdict:
    """What becomes of each of the `windows`."""

    windows: OpenWindows
    condition: Condition
    was_made: Mask
    """It became a sample at an earlier cut."""
    closes: Mask
    is_new: Mask
    """It becomes a sample now."""
    is_repeat: Mask
    """All its readings have come again."""
    is_sent: Mask
    """It is new, or a whole repeat. Only the job can tell whether that has the features that it had."""
    wait_from: Doubles
    """When it will have only `lateness` left to wait."""
    waits_for_time: Mask
    """It holds back later windows, and no later reading can release it."""


def decide(
    timeline: Timeline, recordings: Sequence[Recording], heads: Indices, now: Doubles, lateness: float
) -> Verdict:
    """Judge the timeline's open windows. `heads` and `now` give each recording's last-added row and its clock."""
    windows, was_made = _undecided_windows(timeline, recordings)
    condition = examine(timeline, windows)
    owners = windows.owners
    is_usable = condition.faults == NO_FAULT
    runs = timeline.runs_of(windows.firsts)
    if windows.is_burst.any():
        # A burst gets a window of its own only if none on the grid takes, or has taken, any of its readings.
        is_served = np.isin(runs, runs[is_usable & ~windows.is_burst])
        is_served |= ~was_made & np.isin(runs, timeline.runs_of((timeline.rows[:, UNCOUNTED] == 0).nonzero()[0]))
        is_usable &= ~(windows.is_burst & is_served)

    is_unsettled = _ends_in_last_tick(timeline, windows)
    is_whole = np.zeros(len(windows), bool)
    if not timeline.grid.hold and is_usable.any():
        is_whole = timeline.series.leave_no_room(owners, windows.starts, windows.ends)
        is_whole &= is_usable & ~is_unsettled & ~windows.is_burst
    wait_from, is_followed = _wait_from(timeline, windows, condition, is_usable, is_unsettled)
    highest = np.array([each.made.highest for each in recordings])
    np.maximum.at(highest, owners[is_usable], windows.numbers[is_usable])
    stays_open = ~is_usable & ~was_made & _may_go_on(timeline, windows, runs, highest, heads)
    wait_from[stays_open] = np.inf
    has_ended = np.array([each.has_ended for each in recordings])[owners]
    is_due = is_whole | has_ended | (~stays_open & (wait_from + lateness <= now[owners]))
    is_due |= condition.faults == FAULTS.index(TOO_LARGE)

    is_unread = timeline.times(owners, windows.ends) > np.array([each.limit for each in recordings])[owners]
    is_unread &= ~has_ended
    is_due &= ~is_unread
    wait_from[is_unread] = -np.inf
    is_waiting = is_usable & ~was_made & ~is_due
    is_held_back = _follows_any(is_waiting, owners) & is_usable & ~was_made
    if windows.is_burst.any():
        # A burst needs the readings of the grid's windows that it lies across.
        is_held_back |= ~is_usable & np.isin(runs, runs[windows.is_burst & (is_waiting | is_held_back)])
    closes = is_due & ~is_held_back
    wait_from[is_held_back & ~is_unread] = np.inf

    is_new = closes & is_usable & ~was_made
    is_repeat = closes & is_usable & was_made & (not timeline.grid.hold)
    if is_repeat.any():
        is_repeat &= count_within(~timeline.is_open, windows.firsts, windows.stops) == 0
    is_sent = is_new | (is_repeat & is_whole)
    waits_for_time = is_waiting & is_followed & ~is_unread & (not timeline.grid.hold)
    return Verdict(windows, condition, was_made, closes, is_new, is_repeat, is_sent, wait_from, waits_for_time)


def _undecided_windows(timeline: Timeline, recordings: Sequence[Recording]) -> tuple[OpenWindows, Mask]:
    """Return the open windows, and which were made before. Those count only if they have had more readings."""
    windows = find_open_windows(timeline)
    was_made = windows.numbers <= np.array([each.made.highest for each in recordings])[windows.owners]
    if not was_made.any():
        return windows, was_made
    firsts, lasts = firsts_and_lasts(starts_of(windows.owners))
    doubtful = was_made[firsts]
    for first, last in zip(firsts[doubtful].tolist(), lasts[doubtful].tolist(), strict=True):
        own = slice(first, last + 1)
        was_made[own] = recordings[windows.owners[first]].made.holds(windows.numbers[own])
    wanted = ~was_made | (count_within(timeline.rows[:, UNCOUNTED] > 0, windows.firsts, windows.stops) > 0)
    return windows[wanted], was_made[wanted]


def _ends_in_last_tick(timeline: Timeline, windows: OpenWindows) -> Mask:
    """Return which windows may get more readings of the last stamp, in a recording whose readings share stamps."""
    if timeline.spread is None:
        return np.zeros(len(windows), bool)
    has_ties = np.bincount(timeline.owners[~timeline.starts_tick], minlength=len(timeline.origins)) > 0
    last_stamps = timeline.raw_stamps[timeline.last_rows]
    return np.asarray(has_ties[windows.owners] & (windows.ends > last_stamps[windows.owners]))


def _wait_from(
    timeline: Timeline, windows: OpenWindows, condition: Condition, is_usable: Mask, is_unsettled: Mask
) -> tuple[Doubles, Mask]:
    """Return when each window's `lateness` begins, and whether a later reading shows that its time has passed."""
    grid, last_rows = timeline.grid, timeline.last_rows[windows.owners]
    is_on_grid = is_usable & ~windows.is_burst
    following = windows.stops
    if windows.is_burst.any():
        following = np.where(windows.is_burst, timeline.run_lasts[timeline.runs_of(windows.firsts)] + 1, following)
    has_later = following <= last_rows
    nearest = np.minimum(following, last_rows)
    is_followed = has_later & ~is_unsettled & ~(is_on_grid & timeline.starts_run[nearest] & (not grid.hold))
    heard = np.maximum(condition.heard, timeline.rows[nearest, HEARD])
    # A burst has ended only after a window's silence.
    silence = np.where(is_on_grid, condition.steps, grid.window / grid.per_second)
    wait_from = heard + np.where(is_followed, 0, silence)
    if grid.hold:
        # One stamp that lies in the future must not close the windows that readings are still to come for.
        rests_on_last = timeline.raw_stamps[nearest] == timeline.raw_stamps[last_rows]
        ends = timeline.times(windows.owners, windows.ends)
        wait_from = np.where(rests_on_last, np.maximum(wait_from, ends), wait_from)
    return wait_from, is_followed


def _may_go_on(timeline: Timeline, windows: OpenWindows, runs: Indices, highest: Doubles, heads: Indices) -> Mask:
    """Return which windows lie at the end of a run that further readings may continue.

    That is the run of the reading that came last, or one of the last two runs if it lies after the recording's
    `highest` usable window. The second to last counts because the last may be a wild stamp.
    """
    owners, runs = windows.owners, runs.clip(max=len(timeline.run_lasts) - 1)
    lasts = timeline.run_lasts[runs]
    is_at_end = windows.ends > timeline.stamps[lasts] - timeline.grid.window
    is_recent = runs + 1 >= timeline.runs_of(timeline.last_rows)[owners]
    is_recent &= windows.numbers > highest[owners]
    is_recent &= lasts > timeline.run_firsts[runs]
    is_own = timeline.owners[lasts] == owners
    return np.asarray(is_own & is_at_end & (is_recent | (runs == timeline.runs_of(heads)[owners])))


def _follows_any(marked: Mask, owners: Indices) -> Mask:
    """Return which windows come after a marked one of their recording."""
    before = marked.cumsum() - marked
    return np.asarray(before > before[owners.searchsorted(owners)])
