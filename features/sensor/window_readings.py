"""Takes closed windows out of a timeline, each with its id and its own readings."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...schemas.arrays import Doubles, Indices, Mask
from ...schemas.extract_settings import Recipe
from ...schemas.reading_counts import add_by_name
from .cells import Cells, ranges
from .grid import id_tag
from .held_readings import CODES, VALUES
from .held_values import HeldValues
from .open_windows import OpenWindows
from .recording import Recording
from .resampling import OVERDUE_STEPS
from .timeline import Timeline
from .windows import VALUES_AT_ONCE, WINDOWS_AT_ONCE, Windows


class _Contents(NamedTuple):
    """The fields of `Windows` that hold their readings. `codes` is (readings, 2): label and split."""

    counts: Indices
    times: Doubles
    values: Doubles
    cells: list[Cells | None]
    codes: Indices


def windows_of(
    timeline: Timeline,
    windows: OpenWindows,
    splits: Indices,
    steps: Doubles,
    recordings: Sequence[Recording],
    recipe: Recipe,
) -> Iterator[Windows]:
    """Yield the windows a bounded part at a time, and count the channels that they lack."""
    held_values = HeldValues(timeline) if recipe.hold else None
    size = _windows_at_once(windows, recipe)
    for at in range(0, len(windows), size):
        part = windows if size >= len(windows) else windows[at : at + size]
        if held_values:
            contents = _contents_on_change(timeline, part, held_values)
            part_splits = contents.codes[contents.counts.cumsum() - 1, 1]
        else:
            contents = _contents(timeline, part)
            part_splits = splits[at : at + size]
        part_recordings = [recordings[owner] for owner in part.owners.tolist()]
        starts = timeline.times(part.owners, part.starts).tolist()
        earlier_values, earlier_times = _earlier(timeline, part)
        missing = _missing(contents.cells, earlier_times, recipe)
        for window, channel in np.argwhere(missing).tolist():
            add_by_name(part_recordings[window].counts.missing_channels, {recipe.channels[channel]: 1})
        yield Windows(
            ids=_ids(part, part_recordings, recipe),
            sources=[recording.source for recording in part_recordings],
            starts=np.array([round(start, timeline.grid.digits) for start in starts]),
            splits=part_splits,
            steps=steps[at : at + size],
            counts=contents.counts,
            times=contents.times,
            values=contents.values,
            cells=contents.cells,
            labels=contents.codes[:, 0],
            missing=missing,
            earlier_values=earlier_values,
            earlier_times=earlier_times,
        )


def _windows_at_once(windows: OpenWindows, recipe: Recipe) -> int:
    """Return how many of the windows make a part. Held values give a window many points, however few its readings."""
    most_readings = max(int((windows.stops - windows.firsts).max()), 128 if recipe.hold else 1)
    return min(VALUES_AT_ONCE // (len(recipe.channels) * most_readings) + 1, WINDOWS_AT_ONCE)


def _ids(windows: OpenWindows, recordings: Sequence[Recording], recipe: Recipe) -> list[str]:
    """Return the ids. A burst's window is named for its first reading's stamp, and any other for its number."""
    numbers = np.where(windows.is_burst, windows.starts, windows.numbers).astype(np.int64).tolist()
    return [
        f"{recording.source}-{id_tag(recipe.window, recipe.hop, recording.first)}-{'at-' * is_burst}{number}"
        for recording, is_burst, number in zip(recordings, windows.is_burst.tolist(), numbers, strict=True)
    ]


def _contents(timeline: Timeline, windows: OpenWindows) -> _Contents:
    """Return the windows' readings as they are."""
    counts = windows.stops - windows.firsts
    rows = ranges(windows.firsts, counts)
    readings = timeline.rows.take(rows, axis=0)
    times = timeline.seconds_from(windows.starts.repeat(counts), rows)
    cells: list[Cells | None] = [None] * len(windows)
    values = readings[:, VALUES]
    if timeline.cells is not None:
        is_complete = timeline.are_complete(windows.firsts, windows.stops)
        complete_rows = rows[is_complete.repeat(counts)]
        values = timeline.cells.of_rows(complete_rows).matrix(len(complete_rows), timeline.width)
        for at in np.flatnonzero(~is_complete).tolist():
            cells[at] = timeline.cells.between(windows.firsts[at], windows.stops[at])
    return _Contents(counts, times, values, cells, readings[:, CODES].astype(np.int64))


def _contents_on_change(timeline: Timeline, windows: OpenWindows, held_values: HeldValues) -> _Contents:
    """Return evenly spaced readings for the windows, from values that hold until they change."""
    columns = (column.tolist() for column in (windows.owners, windows.starts, windows.firsts, windows.stops))
    times, matrices, rows = zip(*map(held_values.of_window, *columns), strict=True)
    cells = [Cells.of(matrix) if np.isnan(matrix).any() else None for matrix in matrices]
    complete = [matrix for matrix, window_cells in zip(matrices, cells, strict=True) if window_cells is None]
    values = np.concatenate([np.empty((0, timeline.width)), *complete])
    codes = timeline.rows[np.concatenate(rows), CODES].astype(np.int64)
    return _Contents(np.array(list(map(len, times))), np.concatenate(times), values, cells, codes)


def _earlier(timeline: Timeline, windows: OpenWindows) -> tuple[Doubles, Doubles]:
    """Return each channel's last value before each window, and the times of its last two."""
    if timeline.cells is None:
        return np.zeros((len(windows), timeline.width)), np.full((len(windows), timeline.width, 2), np.nan)
    cells, are_there = timeline.series.before(windows.owners, windows.starts, 2)
    values = timeline.series.values[cells[..., 0]]
    times = timeline.seconds_from(windows.starts[:, None, None], timeline.series.rows[cells])
    # A held value has no pace by which it could be overdue.
    return np.where(are_there[..., 0], values, 0), np.where(are_there & (not timeline.grid.hold), times, np.nan)


def _missing(by_window: Sequence[Cells | None], earlier_times: Doubles, recipe: Recipe) -> Mask:
    """Return, by window and channel, which have no value, though one was due."""
    is_empty = np.zeros((len(by_window), len(recipe.channels)), bool)
    for window, cells in enumerate(by_window):
        if cells is not None:
            is_empty[window] = np.bincount(cells.channels, minlength=len(recipe.channels)) == 0
    if not is_empty.any():
        return is_empty
    last, before_last = earlier_times[..., 0], earlier_times[..., 1]
    is_slow = last + OVERDUE_STEPS * (last - before_last) >= recipe.window
    return np.asarray(is_empty & ~is_slow)
