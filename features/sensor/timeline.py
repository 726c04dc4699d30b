"""The readings of several recordings, laid out so that all their windows can be judged at once."""

from functools import cached_property

import numpy as np

from ...schemas.arrays import Doubles, Indices, Mask
from .grid import FINEST_DIGITS, Grid
from .held_readings import CLOSED, FIELDS, HEARD, TIME
from .readings import Readings

_ROOM_FOR_ANOTHER = 1.9
"""A step of this many times a channel's shortest may have lost a reading."""
_FEWEST_FOR_PACE = 6
"""Fewer readings at a steady pace may be so by chance, as when readings come shuffled."""
_STEPS_IN_A_HOLE = 8
"""A pause of this many mean steps is more than unevenness: a message may be missing."""
_CONTEXT = 5
"""How many of each channel's closed readings are kept before a place where more may come."""


class Timeline:
    """The rows of several recordings, by recording and then by time, with their stamps and runs. It is never empty.

    The readings have `width` channels, whose values are in `cells` unless every row has them all.
    `owners` gives each row's recording by its place in `origins`, which has the time at which its window 0 starts.
    A run is a sequence of rows with no pause longer than a window, or under `on_change` than a value holds.
    """

    def __init__(self, readings: Readings, width: int, origins: Doubles, grid: Grid) -> None:
        self.readings, self.width, self.origins, self.grid = readings, width, origins, grid
        rows, owners, cells = readings
        self.rows, self.owners, self.cells = rows, owners, cells
        self.is_open: Mask = rows[:, HEARD] > CLOSED
        self.raw_stamps = grid.stamps(rows[:, TIME] - origins[owners])
        self.starts_recording = starts_of(owners)
        self.starts_tick = self.starts_recording | starts_of(self.raw_stamps)
        """A tick is the rows that share a stamp, as under a clock of whole seconds."""
        self.spread = None if self.starts_tick.all() else self._spread_over_ticks()
        self.stamps = self.raw_stamps if self.spread is None else self.raw_stamps + self.spread
        self.keys = owners + 1j * self.stamps
        """Complex numbers sort by their real part first, so these can be searched by recording and stamp."""
        self.starts_run = self.starts_recording.copy()
        self.starts_run[1:] |= self.stamps[1:] - self.stamps[:-1] > max(grid.window, grid.hold)
        self.run_firsts, self.run_lasts = firsts_and_lasts(self.starts_run)
        self.last_rows: Indices = owners.searchsorted(np.arange(len(origins)), "right") - 1
        """The last row of each recording, or a row of another if it has none."""

    def __len__(self) -> int:
        return len(self.rows)

    def search(self, owners: Indices, stamps: Doubles) -> Indices:
        """Return the first row of each recording that is at or after the stamp, or else the row after its last."""
        return np.asarray(self.keys.searchsorted(owners + 1j * stamps))

    def runs_of(self, rows: Indices) -> Indices:
        """Return the number of each row's run."""
        return np.asarray(self.run_firsts.searchsorted(rows, "right") - 1)

    def short_runs(self) -> tuple[Indices, Indices]:
        """Return the first and last rows of the open runs that are too short to be sure of a window on the grid."""
        firsts, lasts = self.run_firsts, self.run_lasts
        is_short = self.is_open[firsts] & (self.stamps[lasts] - self.stamps[firsts] < self.grid.window + self.grid.hop)
        firsts, lasts = firsts[is_short], lasts[is_short]
        if not len(firsts):
            return firsts, lasts
        # A run with closed readings is what is left of a longer one.
        is_whole_run = count_within(~self.is_open, firsts, lasts + 1) == 0
        return firsts[is_whole_run], lasts[is_whole_run]

    def seconds_from(self, starts: Doubles, rows: Indices) -> Doubles:
        """Return how many seconds after the stamps `starts` the rows are.

        The order of operations is fixed, as a window that is published again must have the features that it had.
        """
        per_second = self.grid.per_second
        if self.grid.digits == FINEST_DIGITS:
            return np.asarray(self.stamps[rows] / per_second - starts / per_second)
        # Stamps since 1970 have no digits to spare for a fraction of their unit.
        elapsed = self.raw_stamps[rows] - starts
        return np.asarray((elapsed if self.spread is None else elapsed + self.spread[rows]) / per_second)

    def times(self, owners: Indices, stamps: Doubles) -> Doubles:
        """Return these stamps as seconds on their recordings' clocks."""
        return np.asarray(self.origins[owners] + stamps / self.grid.per_second)

    def are_complete(self, firsts: Indices, stops: Indices) -> Mask:
        """Return whether all the rows from each first up to its stop have every channel."""
        if self.cells is None:
            return np.ones(len(firsts), bool)
        return np.asarray(self.cells.count_between(firsts, stops) == (stops - firsts) * self.width)

    @cached_property
    def series(self) -> "ChannelSeries":
        """The same readings, one channel after another."""
        return ChannelSeries(self)

    def with_context(self, is_open: Mask, heads: Indices) -> Mask:
        """Return which rows to keep: the open ones, and enough beside them and before the rows `heads` to go on."""
        firsts, lasts = firsts_and_lasts(starts_of(is_open) | self.starts_recording)
        firsts, lasts = firsts[is_open[firsts]], lasts[is_open[lasts]]
        anchors = np.concatenate([firsts, heads, self.last_rows.clip(0)])
        cells, are_there = self.series.before(self.owners[anchors], self.stamps[anchors], _CONTEXT)
        kept = is_open.copy()
        kept[anchors] = kept[self.series.rows[cells[are_there]]] = True
        kept[(lasts + 1).clip(max=len(self) - 1)] = True
        if self.spread is None:
            return kept
        # A tick is spread by its size and by the steps on both sides of it.
        ticks = self.starts_tick.cumsum()
        kept_ticks = np.zeros(ticks[-1] + 2, bool)
        for side in (-1, 0, 1):
            kept_ticks[ticks[kept] + side] = True
        return np.asarray(kept_ticks[ticks])

    def _spread_over_ticks(self) -> Doubles:
        """Return how far each row is moved on, so that those which share a stamp lie evenly until the next."""
        firsts = self.starts_tick.nonzero()[0]
        steps = np.diff(self.raw_stamps[firsts], prepend=-np.inf, append=np.inf)
        steps[:-1][self.starts_recording[firsts]] = np.inf
        lengths = np.nan_to_num(np.minimum(steps[:-1], steps[1:]), posinf=0)
        counts = np.diff(firsts, append=len(self))
        places = np.arange(len(self)) - firsts.repeat(counts)
        return np.asarray(((lengths / counts).repeat(counts) * places).round(FINEST_DIGITS - self.grid.digits))


class ChannelSeries:
    """Each channel of each recording as a series of its own, one after another. An entry of a series is a cell.

    `rows`, `values`, `stamps` and `numbers` give each cell's row, value, stamp and series.
    If every row has every channel, the first channel stands for all.
    """

    def __init__(self, timeline: Timeline) -> None:
        self._recordings = len(timeline.origins)
        if timeline.cells is None:
            self._channels = 1
            self.rows: Indices = np.arange(len(timeline))
            self.values: Doubles = timeline.rows[:, FIELDS]
            self.numbers, self.stamps, self._keys = timeline.owners, timeline.stamps, timeline.keys
        else:
            cells = timeline.cells[timeline.cells.order_by_channel()]
            self._channels, self.rows, self.values = timeline.width, cells.rows, cells.values
            self.numbers = cells.channels * self._recordings + timeline.owners[self.rows]
            self.stamps = timeline.stamps[self.rows]
            self._keys = self.numbers + 1j * self.stamps

    def before(self, owners: Indices, stamps: Doubles, count: int) -> tuple[Indices, Mask]:
        """Return each channel's last cells before each stamp, the latest first, and which of them exist.

        Both are (stamps, channels, count).
        """
        numbers = self._numbers_of(owners)
        cells = self._keys.searchsorted(numbers + 1j * stamps[:, None])[..., None] - np.arange(1, count + 1)
        exist, cells = cells >= 0, np.maximum(cells, 0)
        return cells, exist & (self.numbers[cells] == numbers[..., None])

    def leave_no_room(self, owners: Indices, starts: Doubles, ends: Doubles) -> Mask:
        """Return which windows have no room for another reading of any channel, by the steps that it has shown."""
        return np.asarray(self._are_full(owners, starts, ends).all(axis=1))

    def have_passed(self, owners: Indices, starts: Doubles, ends: Doubles) -> Mask:
        """Return the windows in which each channel is full, or has readings on both sides and no hole between."""
        is_first = starts_of(self.numbers)
        firsts, lasts = firsts_and_lasts(is_first)
        mean_steps = (self.stamps[lasts] - self.stamps[firsts]) / np.maximum(lasts - firsts, 1)
        is_hole = np.diff(self.stamps, prepend=0) > _STEPS_IN_A_HOLE * mean_steps.repeat(lasts - firsts + 1)
        firsts, lasts = firsts_and_lasts(is_first | is_hole)
        numbers = self._numbers_of(owners)
        sequences = self._keys[firsts].searchsorted(numbers + 1j * starts[:, None], "right") - 1
        has_begun = (sequences >= 0) & (self.numbers[firsts][sequences] == numbers)
        is_crossed = has_begun & (self.stamps[lasts][sequences] >= ends[:, None])
        return np.asarray((is_crossed | self._are_full(owners, starts, ends)).all(axis=1))

    def _are_full(self, owners: Indices, starts: Doubles, ends: Doubles) -> Mask:
        """Return, as (windows, channels), where there is no room for another reading."""
        # A series breaks wherever a step is long enough to have lost a reading.
        is_first = starts_of(self.numbers)
        firsts, lasts = firsts_and_lasts(is_first)
        steps = np.empty(len(is_first))
        steps[1:] = self.stamps[1:] - self.stamps[:-1]
        steps[firsts] = np.inf
        sizes = lasts - firsts + 1
        shortest = np.minimum.reduceat(steps, firsts)
        is_break = steps >= _ROOM_FOR_ANOTHER * shortest.repeat(sizes)
        steps[is_break] = 0
        shortest[sizes == 1] = 0
        # With jitter, the next reading may come sooner than any has yet. Rounding alone moves a step by one unit.
        jitter = np.maximum.reduceat(steps, firsts) - shortest
        soonest = np.maximum(np.where(jitter > 1, shortest - jitter, shortest), 0)

        # An unbroken sequence of readings fills the time that it covers, and up to the soonest reading on each side.
        unbroken_firsts, unbroken_lasts = firsts_and_lasts(is_break)
        reach = soonest[firsts.searchsorted(unbroken_firsts, "right") - 1]
        series = self.numbers[unbroken_firsts]
        full_from, full_until = self.stamps[unbroken_firsts] - reach, self.stamps[unbroken_lasts] + reach + 1
        numbers = self._numbers_of(owners)
        sequences = (series + 1j * full_from).searchsorted(numbers + 1j * starts[:, None]) - 1
        is_full = (sequences >= 0) & (series[sequences] == numbers) & (full_until[sequences] >= ends[:, None])
        is_steady = unbroken_lasts - unbroken_firsts + 1 >= _FEWEST_FOR_PACE
        return np.asarray(is_full & is_steady[sequences])

    def _numbers_of(self, owners: Indices) -> Indices:
        """Return the (owners, channels) numbers of these recordings' series."""
        return np.asarray(owners[:, None] + self._recordings * np.arange(self._channels))


def starts_of(values: np.ndarray) -> Mask:
    """Return which values differ from the one before. The first does."""
    starts = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts


def firsts_and_lasts(starts: Mask) -> tuple[Indices, Indices]:
    """Return the first and the last place of each sequence that begins where `starts` is true."""
    firsts = starts.nonzero()[0]
    lasts = np.empty_like(firsts)
    lasts[:-1], lasts[-1:] = firsts[1:] - 1, len(starts) - 1
    return firsts, lasts


def count_within(marked: Mask, firsts: Indices, stops: Indices) -> Indices:
    """Return how many of the rows from each first up to its stop are marked."""
    places = marked.nonzero()[0]
    return np.asarray(places.searchsorted(stops) - places.searchsorted(firsts))


def covered(length: int, firsts: Indices, stops: Indices) -> Mask:
    """Return which of `length` rows lie from any of the firsts up to its stop."""
    changes = np.bincount(firsts, minlength=length + 1) - np.bincount(stops, minlength=length + 1)
    return np.asarray(changes[:-1].cumsum() > 0)
