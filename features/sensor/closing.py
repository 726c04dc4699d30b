"""Decides which open windows close now, and whether each becomes a sample.

- A whole window, which has no room for another reading, closes at once.
- Any other waits for `lateness` after its newest reading, and for its usual step too if nothing has followed it.
- If a source has shown that it sends in order, an uneven window that it has passed waits only briefly.
- A source's samples leave in the order of their times, so a window that waits holds back those after it.
- Where a source has stopped in mid-window, that window stays open for as long as the source may go on there.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...schemas.arrays import Doubles, Indices, Mask
from ...schemas.reading_counts import TOO_LARGE
from .arrival_order import SHORT_WAIT
from .held_readings import HEARD, UNCOUNTED
from .open_windows import FAULTS, NO_FAULT, Condition, OpenWindows, examine, find_open_windows
from .recording import Recording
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
    has_waited: Mask
    """It is new, and was not whole when its wait ended."""
    is_repeat: Mask
    """All its readings have come again."""
    is_sent: Mask
    """It is new, or a whole repeat. Only the job can tell whether that has the features that it had."""
    is_unread: Mask
    """It ends after its recording's `limit`, so it cannot be judged yet."""
    awaits_lateness: Mask
    """It will close `lateness` after its `wait_from`, even if no reading comes."""
    wait_from: Doubles
    blocks_later_windows: Mask
    """It holds back later windows, and no later reading can release it."""


def decide(
    timeline: Timeline, recordings: Sequence[Recording], heads: Indices, now: Doubles, lateness: float
) -> Verdict:
    """Judge the timeline's open windows. `heads` and `now` give each recording's last-added row and its clock."""
    windows, was_made = _undecided_windows(timeline, recordings)
    condition = examine(timeline, windows)
    is_usable = _usable(timeline, windows, condition, was_made)
    is_wanted = is_usable & ~was_made

    # Each window by itself: is it whole, or has it waited long enough?
    is_unsettled = _ends_in_last_tick(timeline, windows)
    has_come_again = _come_again(timeline, windows, is_usable & was_made)
    is_whole = _whole(timeline, windows, (is_wanted | has_come_again) & ~is_unsettled)
    wait_from, is_followed = _wait_from(timeline, windows, condition, is_usable, is_unsettled)
    is_passed = _passed_in_order(timeline, windows, recordings, is_wanted & is_followed & ~is_whole)
    wait_from = wait_from - is_passed * max(lateness - SHORT_WAIT, 0)
    is_interrupted = _interrupted(timeline, windows, recordings, heads, is_usable) & ~was_made
    has_waited = ~is_interrupted & (wait_from + lateness <= now[windows.owners])
    has_ended, is_unread = _ended_and_unread(timeline, windows, recordings)
    is_too_large = condition.faults == FAULTS.index(TOO_LARGE)
    is_due = (is_whole | has_waited | has_ended | is_too_large) & ~is_unread

    # The windows together: one that waits holds back those after it.
    is_waiting = is_wanted & ~is_due
    is_held_back = _held_back(timeline, windows, is_waiting, is_wanted, is_usable)
    closes = is_due & ~is_held_back

    is_new = closes & is_wanted
    is_repeat = closes & has_come_again
    return Verdict(
        windows=windows,
        condition=condition,
        was_made=was_made,
        closes=closes,
        is_new=is_new,
        has_waited=is_new & has_waited & ~is_whole,
        is_repeat=is_repeat,
        is_sent=is_new | (is_repeat & is_whole),
        is_unread=is_unread,
        awaits_lateness=~(closes | is_interrupted | is_held_back),
        wait_from=wait_from,
        blocks_later_windows=is_waiting & is_followed & ~is_unread & (not timeline.grid.hold),
    )


def _undecided_windows(timeline: Timeline, recordings: Sequence[Recording]) -> tuple[OpenWindows, Mask]:
    """Return the open windows, and which were made before. Those count only if they have had more readings."""
    windows = find_open_windows(timeline)
    was_made = windows.numbers <= np.array([recording.made.highest for recording in recordings])[windows.owners]
    if not was_made.any():
        return windows, was_made
    firsts, lasts = firsts_and_lasts(starts_of(windows.owners))
    # A window below the highest that was made may still be new, if it lies in a hole.
    needs_lookup = was_made[firsts]
    for first, last in zip(firsts[needs_lookup].tolist(), lasts[needs_lookup].tolist(), strict=True):
        of_recording = slice(first, last + 1)
        was_made[of_recording] = recordings[windows.owners[first]].made.holds(windows.numbers[of_recording])
    is_undecided = ~was_made | (count_within(timeline.rows[:, UNCOUNTED] > 0, windows.firsts, windows.stops) > 0)
    return windows[is_undecided], was_made[is_undecided]


def _usable(timeline: Timeline, windows: OpenWindows, condition: Condition, was_made: Mask) -> Mask:
    """Return which windows would give a sample as they stand.

    A burst's own window does only if none on the grid takes, or has taken, any of its readings.
    """
    is_sound = np.asarray(condition.faults == NO_FAULT)
    if not windows.is_burst.any():
        return is_sound
    runs = timeline.runs_of(windows.firsts)
    counted_rows = (timeline.rows[:, UNCOUNTED] == 0).nonzero()[0]
    is_taken = np.isin(runs, runs[is_sound & ~windows.is_burst])
    was_taken = ~was_made & np.isin(runs, timeline.runs_of(counted_rows))
    return np.asarray(is_sound & ~(windows.is_burst & (is_taken | was_taken)))


def _whole(timeline: Timeline, windows: OpenWindows, candidates: Mask) -> Mask:
    """Return which of the candidates have no room for another reading. Under `on_change` all have room."""
    if timeline.grid.hold or not candidates.any():
        return np.zeros(len(windows), bool)
    is_full = timeline.series.leave_no_room(windows.owners, windows.starts, windows.ends)
    return np.asarray(candidates & is_full & ~windows.is_burst)


def _passed_in_order(
    timeline: Timeline, windows: OpenWindows, recordings: Sequence[Recording], candidates: Mask
) -> Mask:
    """Return which of the candidates a source that sends in order has left behind."""
    sends_in_order = np.array([recording.order.is_kept for recording in recordings])[windows.owners]
    candidates = candidates & ~windows.is_burst & sends_in_order
    if timeline.grid.hold or not candidates.any():
        return np.zeros(len(windows), bool)
    return np.asarray(candidates & timeline.series.have_passed(windows.owners, windows.starts, windows.ends))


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


def _interrupted(
    timeline: Timeline, windows: OpenWindows, recordings: Sequence[Recording], heads: Indices, is_usable: Mask
) -> Mask:
    """Return which windows are not usable yet, and lie at the end of a run that further readings may continue.

    That is the run of the reading that came last, or one of the last two runs if it lies after the recording's
    highest usable window. Lone readings, which may be wild stamps, count as no runs here.
    """
    owners = windows.owners
    highest = np.array([recording.made.highest for recording in recordings])
    np.maximum.at(highest, owners[is_usable], windows.numbers[is_usable])
    runs = timeline.runs_of(windows.firsts)
    lasts = timeline.run_lasts[runs]
    is_at_end = (timeline.owners[lasts] == owners) & (windows.ends > timeline.stamps[lasts] - timeline.grid.window)
    came_last = runs == timeline.runs_of(heads)[owners]
    has_several_readings = timeline.run_lasts > timeline.run_firsts
    runs_so_far = has_several_readings.cumsum()
    later_runs = runs_so_far[timeline.runs_of(timeline.last_rows)[owners]] - runs_so_far[runs]
    is_recent = (later_runs <= 1) & has_several_readings[runs] & (windows.numbers > highest[owners])
    return np.asarray(~is_usable & is_at_end & (came_last | is_recent))


def _ended_and_unread(timeline: Timeline, windows: OpenWindows, recordings: Sequence[Recording]) -> tuple[Mask, Mask]:
    """Return which windows will get no more readings, and which may have some in a partition that lags."""
    has_ended = np.array([recording.has_ended for recording in recordings])[windows.owners]
    limits = np.array([recording.limit for recording in recordings])[windows.owners]
    return has_ended, ~has_ended & (timeline.times(windows.owners, windows.ends) > limits)


def _held_back(timeline: Timeline, windows: OpenWindows, is_waiting: Mask, is_wanted: Mask, is_usable: Mask) -> Mask:
    """Return which windows must stay open for the sake of a waiting one of their recording."""
    waiting_before = is_waiting.cumsum() - is_waiting
    first_of_recording = windows.owners.searchsorted(windows.owners)
    is_held_back = is_wanted & (waiting_before > waiting_before[first_of_recording])
    if windows.is_burst.any():
        # A burst needs the readings of the grid's windows that it lies across.
        runs = timeline.runs_of(windows.firsts)
        is_held_back |= ~is_usable & np.isin(runs, runs[windows.is_burst & (is_waiting | is_held_back)])
    return np.asarray(is_held_back)


def _come_again(timeline: Timeline, windows: OpenWindows, candidates: Mask) -> Mask:
    """Return which of the candidates have had all their readings a second time, as far as those are held."""
    if timeline.grid.hold or not candidates.any():
        return np.zeros(len(windows), bool)
    return np.asarray(candidates & (count_within(~timeline.is_open, windows.firsts, windows.stops) == 0))
