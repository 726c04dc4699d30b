"""From each window's own readings to an evenly sampled signal, with its label and split."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...schemas.arrays import Doubles, Indices, Mask
from .windows import NO_CODE, Windows, ranges

_LONGEST_GAP = 0.2
"""As a share of the window."""


class Signals(NamedTuple):
    """Of the windows `rows`. `values` is (windows, channels, points), and `missing` (windows, channels) shares."""

    rows: Indices
    values: Doubles
    missing: Doubles
    labels: Indices
    splits: Indices


def resampled(
    windows: Windows, seconds: float, used: list[int], left_out: Counter[str], *, through_readings: bool
) -> Iterator[Signals]:
    """The `used` channels of the windows that have no gap, by their number of points.

    Points start at the window's start, or run `through_readings`: a point between two readings is their mean, which
    has lost their high frequencies.
    """
    firsts = windows.counts.cumsum() - windows.counts
    left_out["windows with a single reading"] += int((windows.counts < 2).sum())
    by_points: dict[int, list[Signals]] = defaultdict(list)
    for count in np.unique(windows.counts[windows.counts >= 2]).tolist():
        rows = np.flatnonzero(windows.counts == count)
        own = (
            windows.readings
            if len(rows) == len(windows)
            else windows.readings[ranges(firsts[rows], windows.counts[rows])]
        )
        times, codes = own.times.reshape(-1, count), own.codes.reshape(-1, count, 2)
        values = own.values.reshape(len(rows), count, -1).transpose(0, 2, 1).take(used, axis=1)
        steps = usual_steps(times)
        labels, (splits, one_split) = _majority(codes[..., 0]), _only(codes[..., 1])
        gapped = _has_gap(times, steps, seconds)
        left_out["windows with a gap"] += int(gapped.sum())
        left_out["windows that span two splits"] += int((~gapped & ~one_split).sum())
        missing = 1 - (~np.isnan(values)).mean(axis=-1)
        sound = ~gapped & one_split
        even = sound & _is_even(times, seconds) if through_readings else np.zeros(len(rows), bool)
        if (ready := even & ~missing.any(axis=1)).any():
            by_points[count].append(Signals(*(each[ready] for each in (rows, values, missing, labels, splits))))
        for at in np.flatnonzero(sound & ~ready).tolist():
            points = times[at] if even[at] else _points(times[at], steps[at], seconds, through_readings)
            signal = _interpolated(points, times[at], values[at], windows.fallback[rows[at], used])
            one = slice(at, at + 1)
            by_points[len(points)].append(Signals(rows[one], signal[None], missing[one], labels[one], splits[one]))
    for parts in by_points.values():
        yield parts[0] if len(parts) == 1 else Signals(*map(np.concatenate, zip(*parts, strict=True)))


def usual_steps(times: Doubles) -> Doubles:
    """Along the last axis: the median step, which gaps do not move, unless readings come in bursts."""
    steps = np.sort(times[..., 1:] - times[..., :-1])
    median, mean = steps[..., steps.shape[-1] // 2], steps.sum(axis=-1) / steps.shape[-1]
    return np.where(3 * median > mean, median, mean)


def spread_ties(stamps: Doubles) -> Doubles:
    """Readings that share a stamp, as under a clock of whole seconds, are spread over that tick."""
    rises = stamps[1:] > stamps[:-1]
    if np.count_nonzero(rises) in (0, len(rises)):
        return stamps
    firsts = np.flatnonzero(np.r_[True, rises])
    steps = np.r_[np.inf, np.diff(stamps[firsts]), np.inf]
    counts, ticks = np.diff(firsts, append=len(stamps)), np.minimum(steps[:-1], steps[1:])
    places = np.arange(len(stamps)) - firsts.repeat(counts)
    return np.asarray(stamps + (ticks / counts).repeat(counts) * places).round(9)


def _has_gap(times: Doubles, steps: Doubles, seconds: float) -> Mask:
    gaps = np.diff(times, prepend=0, append=seconds).max(axis=1)
    return np.asarray(gaps > np.maximum(_LONGEST_GAP * seconds, np.minimum(2.5 * steps, 0.75 * seconds)))


def _is_even(times: Doubles, seconds: float) -> Mask:
    """Whether no reading is lost, and each lies nearer its own even place than another's."""
    count = times.shape[1]
    steps = (times[:, -1:] - times[:, :1]) / (count - 1)
    offsets = np.abs(times - times[:, :1] - steps * np.arange(count)).max(axis=1)
    return np.asarray((offsets < 0.45 * steps[:, 0]) & (seconds < (count + 1.5) * steps[:, 0]))


def _points(times: Doubles, step: float, seconds: float, through_readings: bool) -> Doubles:
    if through_readings:
        # Rounded times make the median step too inexact to keep in time with thousands of readings.
        steps = np.diff(times)
        step = usual.mean() if len(usual := steps[np.abs(steps - step) < step / 2]) else step
    count = max(round(seconds / step), 2)
    first, step = (times[0] % step, step) if through_readings else (0, seconds / count)
    return np.asarray(first + np.arange(count) * step)


def _interpolated(points: Doubles, times: Doubles, values: Doubles, fallback: Doubles) -> Doubles:
    signal = np.empty((len(values), len(points)))
    for channel, there in enumerate(~np.isnan(values)):
        own = times[there]
        signal[channel] = np.interp(points, own, values[channel][there]) if len(own) else fallback[channel]
    return signal


def _majority(codes: Indices) -> Indices:
    """A code that more than half of the readings share is also their median."""
    middle = np.sort(codes)[:, codes.shape[1] // 2]
    return np.where(2 * (codes == middle[:, None]).sum(axis=1) > codes.shape[1], middle, NO_CODE)


def _only(codes: Indices) -> tuple[Indices, Mask]:
    """Each window's code, and whether it has no other."""
    highest = codes.max(axis=1)
    return highest, ((codes == highest[:, None]) | (codes == NO_CODE)).all(axis=1)
