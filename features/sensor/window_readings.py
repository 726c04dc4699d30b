"""Takes closed windows out of a timeline, each with its id and its own readings."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...schemas.arrays import Doubles, Indices
from ...schemas.extract_settings import Recipe
from ...schemas.reading_counts import add_by_name
from .grid import id_tag
from .held_values import HeldValues
from .open_windows import OpenWindows
from .recording import CODES, FIELDS, VALUES, Recording
from .resampling import OVERDUE_STEPS
from .timeline import Timeline
from .windows import VALUES_AT_ONCE, WINDOWS_AT_ONCE, Windows, ranges


def windows_of(
    timeline: Timeline, windows: OpenWindows, splits: Indices, recordings: Sequence[Recording], recipe: Recipe
) -> Iterator[Windows]:
    """Yield the windows a bounded part at a time, and count the channels that they lack."""
    held = HeldValues(timeline) if recipe.hold else None
    most_readings = max(int((windows.stops - windows.firsts).max()), 128 if held else 1)
    size = min(VALUES_AT_ONCE // (len(recipe.channels) * most_readings) + 1, WINDOWS_AT_ONCE)
    for at in range(0, len(windows), size):
        some = windows if size >= len(windows) else windows[at : at + size]
        counts, times, values, codes = _held_readings(timeline, some, held) if held else _readings(timeline, some)
        own = [recordings[owner] for owner in some.owners.tolist()]
        starts = timeline.times(some.owners, some.starts).tolist()
        part = Windows(
            _ids(some, own, recipe),
            [recording.source for recording in own],
            np.array([round(start, timeline.grid.digits) for start in starts]),
            codes[counts.cumsum() - 1, 1] if held else splits[at : at + size],
            counts,
            times,
            values,
            codes[:, 0],
            *_earlier(timeline, some),
        )
        if held or timeline.has_value is not None:
            _count_missing(part, own, recipe)
        yield part


def _ids(windows: OpenWindows, recordings: Sequence[Recording], recipe: Recipe) -> list[str]:
    """Return the ids. A burst's window is named for its first reading's stamp, and any other for its number."""
    numbers = np.where(windows.is_burst, windows.starts, windows.numbers).astype(np.int64).tolist()
    return [
        f"{recording.source}-{id_tag(recipe.window, recipe.hop, recording.first)}-{'at-' * is_burst}{number}"
        for recording, is_burst, number in zip(recordings, windows.is_burst.tolist(), numbers, strict=True)
    ]


def _readings(timeline: Timeline, windows: OpenWindows) -> tuple[Indices, Doubles, Doubles, Indices]:
    counts = windows.stops - windows.firsts
    rows = ranges(windows.firsts, counts)
    own = timeline.rows.take(rows, axis=0)
    times = timeline.seconds_from(windows.starts.repeat(counts), rows)
    return counts, times, own[:, VALUES], own[:, CODES].astype(np.int64)


def _held_readings(
    timeline: Timeline, windows: OpenWindows, held: HeldValues
) -> tuple[Indices, Doubles, Doubles, Indices]:
    places = (each.tolist() for each in (windows.owners, windows.starts, windows.firsts, windows.stops))
    times, values, rows = zip(*map(held.of_window, *places), strict=True)
    codes = timeline.rows[np.concatenate(rows), CODES].astype(np.int64)
    return np.array(list(map(len, times))), np.concatenate(times), np.concatenate(values), codes


def _earlier(timeline: Timeline, windows: OpenWindows) -> tuple[Doubles, Doubles]:
    """Return each channel's last value before each window, and the times of its last two."""
    channels = timeline.rows.shape[1] - FIELDS
    if timeline.has_value is None:
        return np.zeros((len(windows), channels)), np.full((len(windows), channels, 2), np.nan)
    cells, are_there = timeline.series.before(windows.owners, windows.starts, 2)
    rows = timeline.series.rows[cells]
    values = timeline.rows[rows[..., 0], FIELDS + np.arange(channels)]
    times = timeline.seconds_from(windows.starts[:, None, None], rows)
    # A held value has no pace by which it could be overdue.
    return np.where(are_there[..., 0], values, 0), np.where(are_there & (not timeline.grid.hold), times, np.nan)


def _count_missing(windows: Windows, recordings: Sequence[Recording], recipe: Recipe) -> None:
    """Count the windows in which a channel has no value, though one was due."""
    is_empty = np.logical_and.reduceat(np.isnan(windows.values), windows.counts.cumsum() - windows.counts)
    last, before_last = windows.earlier_times[..., 0], windows.earlier_times[..., 1]
    is_slow = last + OVERDUE_STEPS * (last - before_last) >= recipe.window
    for window, channel in np.argwhere(is_empty & ~is_slow).tolist():
        add_by_name(recordings[window].counts.missing_channels, {recipe.channels[channel]: 1})
