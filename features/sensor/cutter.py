"""The one cutter of windows, which files, Python and the job share.

A cut has `closing` judge the open windows, and then updates each recording: what it has made, what became of its
readings, which of them it keeps, and when it is worth another cut.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ...schemas.arrays import Doubles, Indices, Mask
from ...schemas.extract_settings import Recipe
from ...schemas.extraction import HOLD_SECONDS
from ...schemas.reading_counts import ALONE, BETWEEN, EDGE, IN_WINDOWS, LATE, REPEATED
from .closing import Verdict, decide
from .grid import DATE_DIGITS, FINEST_DIGITS, Grid, digits_for
from .held_readings import CLOSED, HEARD, TIME, UNCOUNTED, Packed, is_worth_packing
from .merging import count_outcome, merged
from .open_windows import FAULTS, NO_FAULT
from .readings import Readings
from .recording import CutPlan, Recording, WindowNumbers
from .timeline import Timeline, covered, firsts_and_lasts, starts_of
from .window_readings import windows_of
from .windows import Windows

_VALUES_AT_ONCE = 2**19


class Cutter:
    """Closes the windows of any number of recordings under one recipe, and accounts for every reading.

    A recording makes each window once for each `key`.
    """

    def __init__(self, recipe: Recipe, key: str = "") -> None:
        self.recipe = recipe
        self._key = key
        self._grids = {digits: Grid(recipe, digits) for digits in (DATE_DIGITS, FINEST_DIGITS)}

    def cut(self, recordings: Iterable[Recording], now: float | None = None, lateness: float = 0) -> Iterator[Windows]:
        """Yield the windows that close, by recording and then in order.

        `now` is on the clock by which the readings were heard. Without it, each recording's own time counts.
        """
        for group in self._groups(recordings):
            yield from self._cut_together(group, now, lateness)

    def _groups(self, recordings: Iterable[Recording]) -> Iterator[list[Recording]]:
        """Yield recordings that can share a timeline of bounded size."""
        group: list[Recording] = []
        size = 0
        for recording in recordings:
            if group and (size > _VALUES_AT_ONCE or digits_for(recording.first) != digits_for(group[0].first)):
                yield group
                group, size = [], 0
            if recording.made_under != self._key:
                recording.made, recording.made_under = WindowNumbers(), self._key
            if recording.held.nbytes:
                group.append(recording)
                size += recording.held.size
        if group:
            yield group

    def _cut_together(self, recordings: list[Recording], now: float | None, lateness: float) -> Iterator[Windows]:
        """Cut recordings on one timeline. They are updated at once, and the windows are taken out lazily."""
        readings = merged(recordings, self.recipe.channels)
        if not len(readings.rows):
            for recording in recordings:
                recording.keep(self.recipe.channels, None)
                recording.wait_from, recording.is_at_limit = None, False
            return iter(())
        grid = self._grids[digits_for(recordings[0].first)]
        origins = np.array([recording.first[0] if recording.first else 0.0 for recording in recordings])
        timeline = Timeline(readings, len(self.recipe.channels), origins, grid)
        head_times = np.array([recording.head for recording in recordings])
        heads = timeline.search(np.arange(len(recordings)), grid.stamps(head_times - origins))
        heads = np.minimum(heads, timeline.last_rows).clip(0)
        clocks = head_times if now is None else np.full(len(recordings), now)

        verdict = decide(timeline, recordings, heads, clocks, lateness)
        stays_open = _rows_that_stay_open(timeline, verdict, recordings, heads)
        _note_made(timeline, verdict, recordings)
        _count_left_out(timeline, verdict, recordings, timeline.is_open & ~stays_open)
        self._keep(timeline, recordings, stays_open, heads)
        _note_waits(verdict, recordings)
        _plan_next_cut(timeline, verdict, recordings)
        sent = verdict.is_sent
        if not sent.any():
            return iter(())
        splits, steps = verdict.condition.splits[sent], verdict.condition.steps[sent]
        return windows_of(timeline, verdict.windows[sent], splits, steps, recordings, self.recipe)

    def _keep(self, timeline: Timeline, recordings: list[Recording], stays_open: Mask, heads: Indices) -> None:
        """Leave each recording its open readings, and the closed ones that the next cut needs beside them."""
        kept = timeline.with_context(stays_open, heads).nonzero()[0]
        readings = timeline.readings.take(kept)
        is_closed = ~stays_open[kept]
        readings.rows[is_closed, HEARD], readings.rows[is_closed, UNCOUNTED] = CLOSED, 0
        by_owner = _by_recording(readings, timeline.width)
        for owner, recording in enumerate(recordings):
            recording.keep(self.recipe.channels, by_owner.get(owner))


def _by_recording(readings: Readings, width: int) -> dict[int, Doubles | Packed]:
    """Return the readings of each recording that has any, in the form in which it holds them."""
    by_owner: dict[int, Doubles | Packed] = {}
    if readings.cells is not None:
        is_packed = is_worth_packing(
            np.bincount(readings.owners), np.bincount(readings.owners[readings.cells.rows]), width
        )
        for owner in is_packed.nonzero()[0].tolist():
            first, stop = readings.owners.searchsorted([owner, owner + 1])
            by_owner[owner] = Packed.of(readings.rows[first:stop], readings.cells.between(first, stop))
        if by_owner:
            readings = readings.take(np.flatnonzero(~is_packed[readings.owners]))
    rows = readings.with_values(width)
    firsts, lasts = firsts_and_lasts(starts_of(readings.owners))
    for owner, first, last in zip(readings.owners[firsts].tolist(), firsts.tolist(), lasts.tolist(), strict=True):
        # A copy, so that one quiet recording does not keep the others' rows in memory.
        by_owner[owner] = rows[first : last + 1].copy()
    return by_owner


def _rows_that_stay_open(timeline: Timeline, verdict: Verdict, recordings: Sequence[Recording], heads: Indices) -> Mask:
    """Return which rows a window may still need after this cut."""
    windows, grid = verdict.windows[~verdict.closes], timeline.grid
    firsts, stops = windows.firsts, windows.stops
    if grid.hold:
        # A window in which nothing changed stays open through the reading that follows it.
        stops = np.minimum(stops, timeline.last_rows[windows.owners]) + 1
    elif grid.hop > grid.window:
        # Readings between windows may be the start of a burst.
        run_firsts, run_lasts = timeline.short_runs()
        owners = timeline.owners[run_firsts]
        goes_on = (run_firsts <= heads[owners]) & (heads[owners] <= run_lasts)
        goes_on &= ~np.array([recording.has_ended for recording in recordings])[owners]
        goes_on |= np.isin(run_firsts, firsts[windows.is_burst])
        firsts, stops = np.r_[firsts, run_firsts[goes_on]], np.r_[stops, run_lasts[goes_on] + 1]
    return timeline.is_open & covered(len(timeline), firsts, stops)


def _note_made(timeline: Timeline, verdict: Verdict, recordings: Sequence[Recording]) -> None:
    """Remember the new windows, and count their readings."""
    if not verdict.is_new.any():
        return
    windows, steps = verdict.windows[verdict.is_new], verdict.condition.steps[verdict.is_new]
    uncounted = timeline.rows[:, UNCOUNTED]
    is_used = covered(len(timeline), windows.firsts, windows.stops)
    count_outcome(IN_WINDOWS, uncounted * is_used, timeline.owners, recordings)
    uncounted[is_used] = 0
    # Each range of consecutive numbers in a recording is noted at once.
    firsts, lasts = firsts_and_lasts(starts_of(windows.owners) | starts_of(windows.numbers - np.arange(len(windows))))
    columns = windows.owners[firsts], windows.numbers[firsts], windows.numbers[lasts], lasts - firsts + 1, steps[lasts]
    for owner, low, high, count, step in zip(*(column.tolist() for column in columns), strict=True):
        recording = recordings[owner]
        recording.made.add(low, high)
        recording.counts.windows += count
        recording.counts.step = None if timeline.grid.hold else step


def _count_left_out(timeline: Timeline, verdict: Verdict, recordings: Sequence[Recording], closing: Mask) -> None:
    """Give an outcome to the readings that close without having been in a new window."""
    uncounted = timeline.rows[:, UNCOUNTED]
    pending = closing & (uncounted > 0)
    if not pending.any():
        return
    windows, faults = verdict.windows, verdict.condition.faults
    is_left_out = ~verdict.was_made & (faults != NO_FAULT) & ~windows.is_burst & (windows.stops > windows.firsts)
    lost = np.bincount(windows.owners[is_left_out & pending[windows.stops - 1]])
    for owner in lost.nonzero()[0].tolist():
        recordings[owner].counts.windows_left_out += int(lost[owner])

    # A reading in several windows gets the first of these outcomes that applies.
    by_outcome = {REPEATED: verdict.is_repeat, LATE: verdict.was_made}
    by_outcome |= {fault: is_left_out & (faults == FAULTS.index(fault)) for fault in reversed(FAULTS)}
    for outcome, chosen in by_outcome.items():
        if chosen.any():
            rows = (pending & covered(len(timeline), windows.firsts[chosen], windows.stops[chosen])).nonzero()[0]
            count_outcome(outcome, uncounted[rows], timeline.owners[rows], recordings)
            pending[rows] = False
            if outcome == ALONE:
                _count_empty_windows(timeline, recordings, rows)
    grid = timeline.grid
    count_outcome(BETWEEN if grid.hop > grid.window else EDGE, uncounted[pending], timeline.owners[pending], recordings)


def _count_empty_windows(timeline: Timeline, recordings: Sequence[Recording], lone_rows: Indices) -> None:
    """Count the windows after lone readings as left out too, as far as `on_change` would have filled them."""
    grid = timeline.grid
    rows = lone_rows[lone_rows < timeline.last_rows[timeline.owners[lone_rows]]]
    owners, pauses = timeline.owners[rows], timeline.stamps[rows + 1] - timeline.stamps[rows]
    empty = grid.first_ending_after(timeline.stamps[rows + 1]) - grid.last_starting_by(timeline.stamps[rows]) - 1
    empty = empty.clip(0) * (pauses <= HOLD_SECONDS * grid.per_second)
    firsts, lasts = firsts_and_lasts(starts_of(owners))
    for first, last in zip(firsts.tolist(), lasts.tolist(), strict=True):
        counts = recordings[owners[first]].counts
        counts.windows_left_out += int(empty[first : last + 1].sum())
        counts.lone_step = float(np.median(pauses[first : last + 1])) / grid.per_second


def _note_waits(verdict: Verdict, recordings: Sequence[Recording]) -> None:
    """Tell each recording what could close a window of it without a further reading, and how many have waited."""
    owners, waiting = verdict.windows.owners, verdict.awaits_lateness
    at_limit = set(owners[verdict.is_unread].tolist())
    for owner, recording in enumerate(recordings):
        recording.wait_from, recording.is_at_limit = None, owner in at_limit
    for owner, moment in zip(owners[waiting].tolist(), verdict.wait_from[waiting].tolist(), strict=True):
        recordings[owner].wait_no_later_than(moment)
    waited_owners, counts = np.unique(owners[verdict.has_waited], return_counts=True)
    for owner, count in zip(waited_owners.tolist(), counts.tolist(), strict=True):
        recordings[owner].order.note_waits(count)


def _plan_next_cut(timeline: Timeline, verdict: Verdict, recordings: Sequence[Recording]) -> None:
    """Tell each recording which further reading could close its next window."""
    grid, last_rows = timeline.grid, timeline.last_rows.clip(0)
    numbers = grid.first_ending_after(timeline.stamps[last_rows])
    # If that window has been made already, the next is awaited.
    numbers += numbers == np.array([recording.made.highest for recording in recordings])
    ends = timeline.times(np.arange(len(recordings)), grid.edges(numbers)[1]).tolist()
    latest = timeline.rows[last_rows, TIME].tolist()
    blocked = set(verdict.windows.owners[verdict.blocks_later_windows].tolist())
    for owner, recording in enumerate(recordings):
        step = recording.counts.step or grid.window / grid.per_second
        recording.plan = CutPlan(latest[owner], None if owner in blocked else ends[owner] - 1.5 * step)
