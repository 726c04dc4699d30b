"""Finds the windows that a timeline's open readings fall in, and what keeps any of them from being a sample."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from ...schemas.arrays import Doubles, Indices, Mask
from ...schemas.reading_counts import ALONE, EDGE, GAP, TOO_LARGE, TWO_SPLITS
from .cells import ranges
from .held_readings import CODES, HEARD
from .resampling import clock_of, usual_steps
from .timeline import Timeline, firsts_and_lasts, starts_of
from .windows import NO_CODE, by_count

MOST_VALUES = 10_000_000
"""The fastest channel's readings times the channels, in one window. That is the size of its resampled signal."""
FAULTS = (EDGE, GAP, ALONE, TWO_SPLITS, TOO_LARGE)
"""A window's fault is its place here. Of several, the later is named."""
NO_FAULT = -1
_LONGEST_GAP = 0.2
"""As a share of the window."""
_READINGS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class OpenWindows:
    """Windows by recording and start. Each holds the timeline's rows from `firsts` up to `stops`."""

    owners: Indices
    numbers: Doubles
    """On the grid. A burst's window starts between two numbers."""
    starts: Doubles
    ends: Doubles
    firsts: Indices
    stops: Indices
    is_burst: Mask

    def __len__(self) -> int:
        return len(self.owners)

    def __getitem__(self, wanted: Indices | Mask | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[wanted] for field in fields(self)))


@dataclass(frozen=True, eq=False)
class Condition:
    """How each open window stands. `steps` are its usual seconds between readings, or 0 if it has too few."""

    faults: Indices
    """A place in FAULTS, or NO_FAULT."""
    steps: Doubles
    splits: Indices
    heard: Doubles
    """When its newest reading arrived."""


def find_open_windows(timeline: Timeline) -> OpenWindows:
    """Return the grid's windows that have an open reading, and a window from the start of each possible burst."""
    grid = timeline.grid
    owners, numbers = _numbers_on_grid(timeline)
    starts, ends = grid.edges(numbers)
    is_burst = np.zeros(len(owners), bool)
    if not grid.hold and len(bursts := _burst_firsts(timeline)):
        burst_starts = timeline.stamps[bursts]
        owners = np.r_[owners, timeline.owners[bursts]]
        numbers = np.r_[numbers, burst_starts / grid.hop]
        starts, ends = np.r_[starts, burst_starts], np.r_[ends, burst_starts + grid.window]
        is_burst = np.r_[is_burst, np.ones(len(bursts), bool)]
    firsts, stops = timeline.search(owners, starts), timeline.search(owners, ends)
    windows = OpenWindows(owners, numbers, starts, ends, firsts, stops, is_burst)
    if is_burst.any():
        windows = windows[np.lexsort((starts, owners))]
    return windows


def _numbers_on_grid(timeline: Timeline) -> tuple[Indices, Doubles]:
    """Return the owner and the number of each window of the grid that open readings reach, in order."""
    grid, is_open = timeline.grid, timeline.is_open
    firsts, lasts = firsts_and_lasts(starts_of(is_open) | timeline.starts_run)
    firsts, lasts = firsts[is_open[firsts]], lasts[is_open[lasts]]
    owners, since, until = timeline.owners[firsts], timeline.stamps[firsts], timeline.stamps[lasts]
    if grid.hold:
        owners, since, until = _holding_ranges(timeline)
    lowest = grid.first_ending_after(since).astype(np.int64)
    counts = (grid.last_starting_by(until).astype(np.int64) - lowest + 1).clip(0)
    owners, numbers = owners.repeat(counts), ranges(lowest, counts).astype(np.float64)
    keys = owners + 1j * numbers
    if not (keys[1:] > keys[:-1]).all():
        keys = np.unique(keys)
    return keys.real.astype(np.int64), keys.imag


def _holding_ranges(timeline: Timeline) -> tuple[Indices, Doubles, Doubles]:
    """Return the ranges of stamps over which an open reading holds, or a reading holds that an open one follows."""
    stamps, is_followed = timeline.stamps, np.r_[~timeline.starts_recording[1:], False]
    until = np.where(is_followed, np.minimum(np.roll(stamps, -1), stamps + timeline.grid.hold) - 1, stamps)
    wanted = timeline.is_open | (is_followed & np.roll(timeline.is_open, -1))
    firsts, lasts = firsts_and_lasts(starts_of(wanted) | timeline.starts_run)
    firsts, lasts = firsts[wanted[firsts]], lasts[wanted[lasts]]
    return timeline.owners[firsts], stamps[firsts], np.maximum(until[lasts], stamps[lasts])


def _burst_firsts(timeline: Timeline) -> Indices:
    """Return the first rows of the short runs that may be a window long."""
    firsts, lasts = timeline.short_runs()
    return np.asarray(firsts[2 * (timeline.stamps[lasts] - timeline.stamps[firsts]) >= timeline.grid.window])


def examine(timeline: Timeline, windows: OpenWindows) -> Condition:
    """Return each window's condition, as its readings stand now."""
    counts = windows.stops - windows.firsts
    steps, heard = np.zeros(len(windows)), np.full(len(windows), -np.inf)
    splits = np.full(len(windows), NO_CODE)
    has_gap, two_splits = np.zeros(len(windows), bool), np.zeros(len(windows), bool)
    reaches_start, reaches_end = np.zeros(len(windows), bool), np.zeros(len(windows), bool)
    split_codes = timeline.rows[:, CODES][:, 1]
    has_splits = split_codes.max() > NO_CODE
    for count, same_count in by_count(counts, fewest=1):
        # Overlapping windows hold each reading many times.
        size = _READINGS_AT_ONCE // count + 1
        for at in range(0, len(same_count), size):
            group = same_count[at : at + size]
            rows = windows.firsts[group, None] + np.arange(count)
            heard[group] = timeline.rows[rows, HEARD].max(axis=1)
            if has_splits:
                splits[group], two_splits[group] = _splits(split_codes[rows])
            if count > 1:
                steps[group], has_gap[group], reaches_start[group], reaches_end[group] = _spacing(
                    timeline, rows, windows.starts[group]
                )

    is_preceded, is_followed = neighbours_in_run(timeline, windows)
    faults = np.full(len(windows), NO_FAULT)
    faults[~((reaches_start | is_preceded) & (reaches_end | is_followed))] = FAULTS.index(EDGE)
    if not timeline.grid.hold:
        faults[has_gap & (faults == NO_FAULT)] = FAULTS.index(GAP)
        faults[counts < 2] = FAULTS.index(ALONE)
    faults[two_splits] = FAULTS.index(TWO_SPLITS)
    faults[_too_large(timeline, windows)] = FAULTS.index(TOO_LARGE)
    return Condition(faults, steps, splits, heard)


def _too_large(timeline: Timeline, windows: OpenWindows) -> Mask:
    """Return which windows would resample to over MOST_VALUES values."""
    is_too_large = (windows.stops - windows.firsts) * timeline.width > MOST_VALUES
    if timeline.cells is not None:
        for at in is_too_large.nonzero()[0].tolist():
            channels = timeline.cells.between(windows.firsts[at], windows.stops[at]).channels
            is_too_large[at] = np.bincount(channels).max() * timeline.width > MOST_VALUES
    return np.asarray(is_too_large)


def neighbours_in_run(timeline: Timeline, windows: OpenWindows) -> tuple[Mask, Mask]:
    """Return which windows' run has begun by their start, and which windows' run goes on past their end."""
    if not timeline.grid.hold:
        starts_run = np.append(timeline.starts_run, True)
        return ~starts_run[windows.firsts], ~starts_run[windows.stops]
    # A value holds only once a later reading shows that its time has passed.
    stamps, hold = timeline.stamps, timeline.grid.hold
    before = timeline.search(windows.owners, windows.starts + 1) - 1
    is_own = (before >= 0) & (timeline.owners[before] == windows.owners)
    is_preceded = is_own & (windows.starts - stamps[before] < hold)
    has_later = windows.stops <= timeline.last_rows[windows.owners]
    return is_preceded, has_later & (windows.ends - stamps[windows.stops - 1] <= hold)


def _spacing(timeline: Timeline, rows: Indices, starts: Doubles) -> tuple[Doubles, Mask, Mask, Mask]:
    """Return the usual step of (windows, readings) rows, and whether they have a gap and reach each end."""
    seconds = timeline.grid.window / timeline.grid.per_second
    times = timeline.seconds_from(starts[:, None], rows)
    usual, longest = usual_steps(times), (times[:, 1:] - times[:, :-1]).max(axis=1)
    gaps = np.maximum(np.maximum(times[:, 0], seconds - times[:, -1]), longest)
    if timeline.cells is not None:
        firsts, stops = rows[:, 0], rows[:, -1] + 1
        for at in np.flatnonzero(~timeline.are_complete(firsts, stops)).tolist():
            clock = clock_of(times[at], timeline.cells.between(firsts[at], stops[at]))
            if len(clock) < times.shape[1]:
                usual[at], longest[at] = usual_steps(clock), np.diff(clock).max()
    resolution = 1 / timeline.grid.per_second
    allowed_gap = np.maximum(_LONGEST_GAP * seconds, np.minimum(2.5 * usual, 0.75 * seconds))
    has_gap = gaps > allowed_gap + resolution / 2
    # Readings reach an end if one more step would cross it.
    reaches_start = times[:, 0] <= 0.999 * usual
    reaches_end = times[:, -1] + np.minimum(longest, 1.5 * usual) + 1.5 * resolution >= seconds
    return usual, has_gap, reaches_start, reaches_end


def _splits(codes: Doubles) -> tuple[Doubles, Mask]:
    """Return each window's split, and whether it also has another."""
    highest = codes.max(axis=1)
    return highest, ((codes != highest[:, None]) & (codes != NO_CODE)).any(axis=1)
