"""Finds readings that have come a second time.

Each one opens its original again, so that a window which is sent again is seen whole.
"""

import numpy as np

from ...schemas.arrays import Doubles, Indices, Mask
from .held_readings import CLOSED, HEARD, TIME, UNCOUNTED, VALUES
from .readings import Readings
from .timeline import starts_of


def repeats_of_row_before(readings: Readings) -> Mask:
    """Return which rows of sorted readings have the time of the row before, and no value that differs from it."""
    rows, _, cells = readings
    is_repeat = readings.share_time()
    tied = is_repeat.nonzero()[0]
    if cells is None:
        is_repeat[tied] = (rows[tied, VALUES] == rows[tied - 1, VALUES]).all(axis=1)
    else:
        later, earlier = cells.of_rows(tied), cells.of_rows(tied - 1)
        is_repeat[tied] = np.bincount(later.rows, ~np.isin(later.as_numbers(), earlier.as_numbers()), len(tied)) == 0
    # The originals count as heard again, which opens them.
    originals = np.maximum.accumulate(np.arange(len(rows)) * ~is_repeat)
    np.maximum.at(rows[:, HEARD], originals[is_repeat], rows[is_repeat, HEARD])
    return is_repeat


def repeats_within_tick(readings: Readings, kept: int) -> Mask:
    """Return which rows repeat any earlier row of their time. They are in order of arrival, the `kept` ones first.

    Under a clock of whole seconds, equal readings within a second are usually true ones. So an equal value is a
    repeat only if an earlier cut counted its original, or if time has stepped back and the whole second came again.
    """
    rows, owners, cells = readings
    if cells is None and not _may_repeat(owners, rows, kept):
        return np.zeros(len(rows), bool)
    _, cells = readings.fields_and_cells()
    series, times = cells.channels * (owners.max() + 1) + owners[cells.rows], rows[cells.rows, TIME]
    if not _may_repeat(series, rows[cells.rows], int(cells.rows.searchsorted(kept))):
        return np.zeros(len(rows), bool)
    # A pass is a series' readings from one step back in time to the next.
    passes = _count_steps_back(series, times)

    # Equal values of a series and time come to lie together, the original first.
    order = np.lexsort((cells.values, times, series))
    cells, passes = cells[order], passes[order]
    starts_tick = starts_of(series[order]) | starts_of(times[order])
    starts_equal = starts_tick | starts_of(cells.values)
    firsts, groups = starts_equal.nonzero()[0], starts_equal.cumsum() - 1
    originals = cells.rows[firsts][groups]
    follows_counted = (cells.rows >= kept) & (originals < kept) & (rows[originals, UNCOUNTED] == 0)
    is_copy = follows_counted | ((passes > passes[firsts][groups]) & _in_copied_tick(starts_tick, groups, passes))
    is_repeat = np.bincount(cells.rows, ~is_copy, len(rows)) == 0

    # The originals count as heard again, which opens them.
    heard = np.maximum.reduceat(np.where(is_repeat[cells.rows], rows[cells.rows, HEARD], CLOSED), firsts)
    np.maximum.at(rows[:, HEARD], cells.rows, heard[groups])
    return np.asarray(is_repeat)


def _may_repeat(series: Indices, rows: Doubles, kept: int) -> bool:
    """Return whether time steps back in any series, or goes on at the time of a counted reading."""
    order = series.argsort(kind="stable")
    steps, is_counted = np.diff(rows[order, TIME]), (order < kept) & (rows[order, UNCOUNTED] == 0)
    goes_on_from_counted = (steps == 0) & is_counted[:-1] & (order[1:] >= kept)
    return bool((((steps < 0) | goes_on_from_counted) & ~starts_of(series[order])[1:]).any())


def _in_copied_tick(starts_tick: Mask, groups: Indices, passes: Indices) -> Mask:
    """Return which values are of a series and time whose later passes are whole copies of its first.

    `groups` numbers the equal values. In a copy, each of them has the share that it had.
    """
    ticks = starts_tick.cumsum() - 1
    is_in_first_pass = passes == np.minimum.reduceat(passes, starts_tick.nonzero()[0])[ticks]
    copies = np.bincount(ticks) // np.bincount(ticks, is_in_first_pass)
    is_copied = np.bincount(groups)[groups] == copies[ticks] * np.bincount(groups, is_in_first_pass)[groups]
    return np.asarray((np.bincount(ticks, ~is_copied) == 0)[ticks])


def _count_steps_back(series: Indices, times: Doubles) -> Indices:
    """Return a count for each entry that rises wherever the time of its own series steps back."""
    order = series.argsort(kind="stable")
    counts = np.empty(len(order), np.int64)
    counts[order] = np.cumsum(~starts_of(series[order]) & (np.diff(times[order], prepend=0) < 0))
    return counts
