"""From each window's own readings to an evenly sampled signal, with its label."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from ...schemas.arrays import Doubles, Indices, Mask
from .cells import Cells, ranges
from .windows import NO_CODE, Windows, by_count

OVERDUE_STEPS = 2
"""A slow channel is missing once it has been silent for this many of its own steps."""
_Series = list[tuple[Doubles, Doubles]]
"""Each channel's times and values."""


class Signals(NamedTuple):
    """Evenly sampled windows that have the same number of points. `rows` are their places among the `Windows`.

    `values` is (windows, channels, points), and `missing` the (windows, channels) shares of values that were lacking.
    """

    rows: Indices
    values: Doubles
    missing: Doubles
    labels: Indices


def resampled(windows: Windows, seconds: float, *, through_readings: bool) -> Iterator[Signals]:
    """Yield the signals of windows that are `seconds` long, grouped by their number of points.

    Points start at the window's start, or run `through_readings`: a point between two readings is their mean, which
    has lost their high frequencies.
    """
    by_points: dict[int, list[Signals]] = defaultdict(list)
    groups = chain(_of_complete(windows, seconds, through_readings), _of_incomplete(windows, seconds, through_readings))
    for signals in groups:
        by_points[signals.values.shape[2]].append(signals)
    for parts in by_points.values():
        yield parts[0] if len(parts) == 1 else Signals(*map(np.concatenate, zip(*parts, strict=True)))


def _of_complete(windows: Windows, seconds: float, through_readings: bool) -> Iterator[Signals]:
    """Yield the signals of the windows in which every reading has every channel."""
    counts = windows.counts * [cells is None for cells in windows.cells]
    firsts, value_firsts = windows.counts.cumsum() - windows.counts, counts.cumsum() - counts
    for count, rows in by_count(counts, fewest=2):
        times, labels, values = windows.times, windows.labels, windows.values
        if len(rows) < len(windows):
            readings = ranges(firsts[rows], counts[rows])
            times, labels, values = times[readings], labels[readings], values[ranges(value_firsts[rows], counts[rows])]
        times, labels = times.reshape(-1, count), _majority(labels.reshape(-1, count))
        values = np.ascontiguousarray(values.reshape(len(rows), count, -1).transpose(0, 2, 1))
        missing = np.zeros(values.shape[:2])
        is_ready = is_even(times, seconds) & through_readings
        if is_ready.all():
            yield Signals(rows, values, missing, labels)
            continue
        if is_ready.any():
            yield Signals(rows[is_ready], values[is_ready], missing[is_ready], labels[is_ready])
        steps = usual_steps(times)
        for at in np.flatnonzero(~is_ready).tolist():
            points = _points(times[at], steps[at], seconds, through_readings)
            signal = np.array([np.interp(points, times[at], channel) for channel in values[at]])
            one = slice(at, at + 1)
            yield Signals(rows[one], signal[None], missing[one], labels[one])


def _of_incomplete(windows: Windows, seconds: float, through_readings: bool) -> Iterator[Signals]:
    """Yield the signal of each window in which some reading lacks a channel."""
    incomplete = {at: cells for at, cells in enumerate(windows.cells) if cells is not None}
    if not incomplete:
        return
    firsts, places = windows.counts.cumsum() - windows.counts, np.array(list(incomplete))
    for count, same_count in by_count(windows.counts[places], fewest=2):
        rows = places[same_count]
        readings = firsts[rows, None] + np.arange(count)
        times, labels = windows.times[readings], _majority(windows.labels[readings])
        steps, are_even = usual_steps(times), is_even(times, seconds)
        for at, row in enumerate(rows.tolist()):
            series = incomplete[row].series(times[at], windows.earlier_values.shape[1])
            clock, step, is_clock_even = clock_of(times[at], incomplete[row]), steps[at], are_even[at]
            # Tags that are read in turn make more rows than any one channel has readings.
            has_own_times = len(clock) < count
            if has_own_times:
                step, is_clock_even = usual_steps(clock), is_even(clock[None], seconds)[0]
            missing = _missing_shares(series, count, clock, step, windows.earlier_times[row])
            if has_own_times:
                series = [(_on_clock(channel_times, clock, step), values) for channel_times, values in series]
            points = clock if is_clock_even and through_readings else _points(clock, step, seconds, through_readings)
            signal = _interpolated(points, series, windows.earlier_values[row])
            yield Signals(rows[at : at + 1], signal[None], missing[None], labels[at : at + 1])


def usual_steps(times: Doubles) -> Doubles:
    """Return the median step along the last axis, which gaps do not move, or the mean if readings come in bunches."""
    steps = np.sort(times[..., 1:] - times[..., :-1])
    median, mean = steps[..., steps.shape[-1] // 2], steps.sum(axis=-1) / steps.shape[-1]
    return np.where(3 * median > mean, median, mean)


def clock_of(times: Doubles, cells: Cells) -> Doubles:
    """Return the times that set a window's pace, given those of its rows.

    Those are all of them, unless the channels keep times of their own. Then they are the fastest channel's, and of
    several such the one that is read first.
    """
    counts = np.bincount(cells.channels, minlength=1)
    if counts.max() in (0, 1, len(times)):
        return times
    channel = cells.channels[counts[cells.channels].argmax()]
    fastest = times[cells.rows[cells.channels == channel]]
    only_fill_holes = np.diff(times).min() > 0.75 * np.diff(fastest).min()
    return times if only_fill_holes and 3 * len(fastest) > 2 * len(times) else fastest


def is_even(times: Doubles, seconds: float) -> Mask:
    """Return which windows have lost no reading, and have each nearer its own even place than another's."""
    count = times.shape[1]
    steps = (times[:, -1:] - times[:, :1]) / (count - 1)
    offsets = np.abs(times - times[:, :1] - steps * np.arange(count)).max(axis=1)
    return np.asarray((offsets < 0.45 * steps[:, 0]) & (seconds < (count + 1.5) * steps[:, 0]))


def _on_clock(times: Doubles, clock: Doubles, step: float) -> Doubles:
    """Return a channel's times, moved to the clock's by less than a `step` if it has the clock's pace.

    Tags that are read in turn thus give the signal of whole rows. Interpolation would smooth each by its own delay.
    """
    if len(times) < 2 or abs(usual_steps(times) - step) > step / 10:
        return times
    moved = times - np.fmod(times[0] - clock[0], step)
    nearest = clock[((clock[:-1] + clock[1:]) / 2).searchsorted(moved)]
    return np.asarray(nearest if (nearest[1:] > nearest[:-1]).all() else moved)


def _missing_shares(series: _Series, rows: int, clock: Doubles, clock_step: float, earlier_times: Doubles) -> Doubles:
    """Return the share of the clock's times at which each channel lacks a value that was due."""
    shares = 1 - np.array([len(times) for times, _ in series]) / rows
    shares_clock = len(clock) == rows
    for channel in shares.nonzero()[0].tolist():
        earlier = earlier_times[channel, ::-1]
        channel_times = np.concatenate([earlier[~np.isnan(earlier)], series[channel][0]])
        if len(channel_times) < 2:
            continue
        steps = np.diff(channel_times)
        if shares_clock and steps.min() < 1.5 * clock_step:
            continue
        nearest = channel_times[(channel_times.searchsorted(clock, "right") - 1).clip(0)]
        median_step = np.sort(steps)[(len(steps) - 1) // 2]
        shares[channel] = (np.abs(clock - nearest) > OVERDUE_STEPS * median_step).mean()
    return np.asarray(shares)


def _points(times: Doubles, step: float, seconds: float, through_readings: bool) -> Doubles:
    """Return the even times at which to sample a window, in seconds from its start, given its readings' `times`."""
    if through_readings:
        # Rounded times make the median step too inexact to keep in time with thousands of readings.
        steps = np.diff(times)
        usual = steps[np.abs(steps - step) < step / 2]
        if len(usual):
            step = usual.mean()
    # A channel that sent a few readings in a rush must not set the pace of the whole window.
    count = min(max(round(seconds / step), 2), 16 * len(times))
    if count == 16 * len(times) or not through_readings:
        return np.asarray(np.arange(count) * (seconds / count))
    return np.asarray(times[0] % step + np.arange(count) * step)


def _interpolated(points: Doubles, series: _Series, last_values: Doubles) -> Doubles:
    """Return (channels, points) values. A channel that has none keeps its last."""
    signal = np.empty((len(series), len(points)))
    for channel, (times, values) in enumerate(series):
        signal[channel] = np.interp(points, times, values) if len(times) else last_values[channel]
    return signal


def _majority(codes: Indices) -> Indices:
    """Return the code that more than half of each window's readings share. Such a code is also their median."""
    middle = np.sort(codes)[:, codes.shape[1] // 2]
    return np.where(2 * (codes == middle[:, None]).sum(axis=1) > codes.shape[1], middle, NO_CODE)
