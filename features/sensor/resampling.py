"""From each window's own readings to an evenly sampled signal, with its label."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...schemas.arrays import Doubles, Indices, Mask
from .windows import NO_CODE, Windows, by_count, ranges

OVERDUE_STEPS = 2
"""A slow channel is missing once it has been silent for this many of its own steps."""


class Signals(NamedTuple):
    """Of the windows `rows`. `values` is (windows, channels, points), and `missing` (windows, channels) shares."""

    rows: Indices
    values: Doubles
    missing: Doubles
    labels: Indices


def resampled(windows: Windows, seconds: float, *, through_readings: bool) -> Iterator[Signals]:
    """Yield the signals of windows that are `seconds` long, grouped by their number of points.

    Points start at the window's start, or run `through_readings`: a point between two readings is their mean, which
    has lost their high frequencies.
    """
    firsts = windows.counts.cumsum() - windows.counts
    by_points: dict[int, list[Signals]] = defaultdict(list)
    for count, rows in by_count(windows.counts, fewest=2):
        own = slice(None) if len(rows) == len(windows) else ranges(firsts[rows], windows.counts[rows])
        times, labels = windows.times[own].reshape(-1, count), _majority(windows.labels[own].reshape(-1, count))
        values = np.ascontiguousarray(windows.values[own].reshape(len(rows), count, -1).transpose(0, 2, 1))
        missing = np.zeros(values.shape[:2])
        is_complete = np.asarray(~np.isnan(values.reshape(len(rows), -1)).any(axis=1))
        even = is_even(times, seconds) & through_readings
        ready = even & is_complete
        if ready.all():
            by_points[count].append(Signals(rows, values, missing, labels))
            continue
        if ready.any():
            by_points[count].append(Signals(rows[ready], values[ready], missing[ready], labels[ready]))
        steps = usual_steps(times)
        for at in np.flatnonzero(~ready).tolist():
            clock, step, is_clock_even = times[at], steps[at], even[at]
            if not is_complete[at]:
                has_value = ~np.isnan(values[at])
                clock = clock_of(times[at], has_value)
                step, is_clock_even = usual_steps(clock), through_readings and is_even(clock[None], seconds)[0]
                missing[at] = _missing_shares(times[at], has_value, clock, windows.earlier_times[rows[at]])
            points = clock if is_clock_even else _points(clock, step, seconds, through_readings)
            signal = _interpolated(points, times[at], values[at], windows.earlier_values[rows[at]])
            one = slice(at, at + 1)
            by_points[len(points)].append(Signals(rows[one], signal[None], missing[one], labels[one]))
    for parts in by_points.values():
        yield parts[0] if len(parts) == 1 else Signals(*map(np.concatenate, zip(*parts, strict=True)))


def usual_steps(times: Doubles) -> Doubles:
    """Return the median step along the last axis, which gaps do not move, or the mean if readings come in bunches."""
    steps = np.sort(times[..., 1:] - times[..., :-1])
    median, mean = steps[..., steps.shape[-1] // 2], steps.sum(axis=-1) / steps.shape[-1]
    return np.where(3 * median > mean, median, mean)


def clock_of(times: Doubles, has_value: Mask) -> Doubles:
    """Return the times that set a window's pace, given which of them each channel has a value at.

    Those are all of them, unless the channels keep times of their own. Then they are the fastest channel's.
    """
    fastest = times[has_value[has_value.sum(axis=1).argmax()]]
    if len(fastest) in (1, len(times)):
        return times
    only_fill_holes = np.diff(times).min() > 0.75 * np.diff(fastest).min()
    return times if only_fill_holes and 3 * len(fastest) > 2 * len(times) else fastest


def is_even(times: Doubles, seconds: float) -> Mask:
    """Return which windows have lost no reading, and have each nearer its own even place than another's."""
    count = times.shape[1]
    steps = (times[:, -1:] - times[:, :1]) / (count - 1)
    offsets = np.abs(times - times[:, :1] - steps * np.arange(count)).max(axis=1)
    return np.asarray((offsets < 0.45 * steps[:, 0]) & (seconds < (count + 1.5) * steps[:, 0]))


def _missing_shares(times: Doubles, has_value: Mask, clock: Doubles, earlier_times: Doubles) -> Doubles:
    """Return the share of the clock's times at which each channel lacks a value that was due."""
    shares = 1 - has_value.mean(axis=1)
    shares_clock, clock_step = len(clock) == len(times), usual_steps(clock)
    for channel in shares.nonzero()[0].tolist():
        earlier = earlier_times[channel, ::-1]
        own = np.concatenate([earlier[~np.isnan(earlier)], times[has_value[channel]]])
        if len(own) < 2:
            continue
        steps = np.diff(own)
        if shares_clock and steps.min() < 1.5 * clock_step:
            continue
        nearest = own[(own.searchsorted(clock, "right") - 1).clip(0)]
        shares[channel] = (np.abs(clock - nearest) > OVERDUE_STEPS * np.sort(steps)[(len(steps) - 1) // 2]).mean()
    return np.asarray(shares)


def _points(times: Doubles, step: float, seconds: float, through_readings: bool) -> Doubles:
    if through_readings:
        # Rounded times make the median step too inexact to keep in time with thousands of readings.
        steps = np.diff(times)
        step = usual.mean() if len(usual := steps[np.abs(steps - step) < step / 2]) else step
    # A channel that sent a few readings in a rush must not set the pace of the whole window.
    count = min(max(round(seconds / step), 2), 16 * len(times))
    if count == 16 * len(times) or not through_readings:
        return np.asarray(np.arange(count) * (seconds / count))
    return np.asarray(times[0] % step + np.arange(count) * step)


def _interpolated(points: Doubles, times: Doubles, values: Doubles, fallback: Doubles) -> Doubles:
    signal = np.empty((len(values), len(points)))
    for channel, there in enumerate(~np.isnan(values)):
        own = times[there]
        signal[channel] = np.interp(points, own, values[channel][there]) if len(own) else fallback[channel]
    return signal


def _majority(codes: Indices) -> Indices:
    """Return the code that more than half of each window's readings share. Such a code is also their median."""
    middle = np.sort(codes)[:, codes.shape[1] // 2]
    return np.where(2 * (codes == middle[:, None]).sum(axis=1) > codes.shape[1], middle, NO_CODE)
