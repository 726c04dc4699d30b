"""Thins a stretch of readings or frames to what a request can carry and a screen can show."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from ...schemas.arrays import Doubles
from ...schemas.records import Stretch, StretchChannel, StretchFrame
from ..sensor.merging import columns_of

_MOST_POINTS = 2_000
_FEWEST_POINTS = 32
_MOST_VALUES = 16_000
"""Of all channels together, which keeps a request near 100 KB."""
_SHORTEST_RUN = 8
"""With fewer readings in a run, thinning saves too little."""
_NO_READING = 1e30
"""From this size on, a value is a logger's mark for a missing one."""
_MOST_BANDS = 256
_FEWEST_FOR_SPECTRA = 64
_SIGNIFICANT_DIGITS = 4
"""Of a channel's range."""
_THUMBNAIL_SIDE = 200
_STRIP_BYTES = 400_000

Readings = tuple[tuple[str, ...], Doubles, Doubles]
"""Channels' names, times, and (readings, channels) values."""
_Range = tuple[float, float]
"""A start and an end, in seconds."""
_Series = list[tuple[Doubles, Doubles]]
"""Each channel's times and values."""


def sensor_outline(
    channels: Sequence[str],
    readings: Iterable[Readings],
    shown: _Range,
    window: _Range,
    *,
    is_held: bool = False,
    with_spectra: bool = True,
) -> Stretch:
    """Return every channel over the time that is `shown`, and its spectra in the `window` if thinning hides them.

    A value that `is_held` lasts until the next reading.
    """
    clip = _as_steps if is_held else _within
    series = [clip(times, values, shown) for times, values in _by_channel(tuple(channels), readings)]
    points = min(max(_MOST_VALUES // len(channels), _FEWEST_POINTS), _MOST_POINTS)
    every_time = np.unique(np.concatenate([times for times, _ in series]))
    drawn, lines = _lines(series, every_time, shown, points)
    stretch = Stretch(window_end=round(window[1], 9), times=(drawn - shown[0]).round(6).tolist())
    stretch["channels"] = [
        StretchChannel(name=name, values=_rounded(line)) for name, line in zip(channels, lines, strict=True)
    ]
    if with_spectra and not is_held and len(every_time) > points:
        _add_spectra(stretch, series, window, min(points // 4, _MOST_BANDS))
    return stretch


def thinned(readings: Readings, shown: _Range, window: _Range) -> Readings:
    """Return dense readings as the low and the high of each run of them that is too short to be seen.

    Readings that touch the `window` stay whole, for its spectra.
    """
    names, times, values = readings
    steps = np.diff(times)
    if not len(steps) or steps.min() < 0 or (times[0] <= window[1] and times[-1] >= window[0]):
        return readings
    run_seconds = (shown[1] - shown[0]) / (2 * _MOST_POINTS)
    firsts = np.flatnonzero(np.diff(np.floor((times - shown[0]) / run_seconds), prepend=-np.inf))
    # Stamps are counted, since readings that share one are drawn apart.
    if np.count_nonzero(steps) < _SHORTEST_RUN * len(firsts):
        return readings
    lasts = np.append(firsts[1:], len(times)) - 1
    values = np.where(np.abs(values) < _NO_READING, values, np.nan)
    lows, highs = np.fmin.reduceat(values, firsts), np.fmax.reduceat(values, firsts)
    is_falling = values[firsts] > values[lasts]
    pairs = np.stack([np.where(is_falling, highs, lows), np.where(is_falling, lows, highs)], axis=1)
    return names, np.column_stack([times[firsts], times[lasts]]).ravel(), pairs.reshape(-1, len(names))


def frame_strip(pictures: Mapping[float, str], picked: float) -> Stretch | None:
    """Return the frames nearest to the `picked` one that fit in a request. Inline pictures become thumbnails."""
    frames, size = [], 0
    for time in sorted(pictures, key=lambda time: abs(time - picked)):
        uri = thumbnail(pictures[time])
        size += len(uri)
        if size > _STRIP_BYTES:
            break
        frames.append(StretchFrame(time=time, uri=uri))
    return Stretch(window_end=picked, frames=sorted(frames, key=lambda frame: frame["time"])) if frames else None


def _by_channel(channels: tuple[str, ...], readings: Iterable[Readings]) -> _Series:
    """Return each channel's times and finite values, in order."""
    parts: list[_Series] = [[(np.empty(0), np.empty(0))] for _ in channels]
    for names, times, values in readings:
        for column, channel in columns_of(channels, names).items():
            parts[channel].append((times, values[:, column]))
    series = []
    for of_channel in parts:
        times, values = map(np.concatenate, zip(*of_channel, strict=True))
        order = np.argsort(times, kind="stable")
        order = order[np.abs(values[order]) < _NO_READING]
        series.append((_spread_within_ticks(times[order]), values[order]))
    return series


def _spread_within_ticks(times: Doubles) -> Doubles:
    """Return the times with those that share a stamp, as under a clock of whole seconds, spaced up to the next."""
    stamps, firsts, counts = np.unique(times, return_index=True, return_counts=True)
    if len(stamps) in (1, len(times)):
        return times
    tick = np.diff(stamps).min()
    return np.asarray(times + tick * (np.arange(len(times)) - firsts.repeat(counts)) / counts.repeat(counts))


def _within(times: Doubles, values: Doubles, shown: _Range) -> tuple[Doubles, Doubles]:
    is_shown = (times >= shown[0]) & (times < shown[1])
    return times[is_shown], values[is_shown]


def _as_steps(times: Doubles, values: Doubles, shown: _Range) -> tuple[Doubles, Doubles]:
    """Return the corners of a line that holds each value until the next."""
    start, end = shown
    kept = slice(max(np.searchsorted(times, start, side="right") - 1, 0), np.searchsorted(times, end))
    begins = times[kept].clip(start)
    just_before = np.maximum(np.append(begins[1:], end)[: len(begins)] - (end - start) * 1e-4, begins)
    return np.column_stack([begins, just_before]).ravel(), values[kept].repeat(2)


def _lines(series: _Series, every_time: Doubles, shown: _Range, points: int) -> tuple[Doubles, list[Doubles]]:
    """Return at most `points` times to draw, and each channel's values at them. A channel may have none."""
    if len(every_time) <= points:
        return every_time, [np.interp(every_time, times, values) if len(times) else values for times, values in series]
    # Each bin that has a reading gets two points, for its low and its high.
    edges = np.linspace(*shown, points // 2 + 1)
    bins = np.unique(np.searchsorted(edges, every_time, side="right").clip(1, points // 2) - 1)
    drawn = (edges[bins, None] + (edges[1] - edges[0]) * np.array([0.25, 0.75])).ravel()
    return drawn, [_extremes(times, values, edges[bins], drawn) for times, values in series]


def _extremes(times: Doubles, values: Doubles, bin_starts: Doubles, drawn: Doubles) -> Doubles:
    """Return the low and the high of each bin, which keep the peaks that plain thinning would lose."""
    if not len(times):
        return values
    line = np.interp(drawn, times, values).reshape(-1, 2)
    firsts = np.searchsorted(times, bin_starts)
    stops = np.append(firsts[1:], len(times))
    filled = firsts < stops
    pairs = np.column_stack([extreme.reduceat(values, firsts[filled]) for extreme in (np.minimum, np.maximum)])
    is_falling = values[firsts[filled]] > values[stops[filled] - 1]
    line[filled] = np.where(is_falling[:, None], pairs[:, ::-1], pairs)
    return line.ravel()


def _add_spectra(stretch: Stretch, series: _Series, window: _Range, bands: int) -> None:
    """Add the amplitudes of the window's readings and of their envelope, in which repeated impacts show."""
    count = max(int(((times >= window[0]) & (times < window[1])).sum()) for times, _ in series)
    if count < _FEWEST_FOR_SPECTRA:
        return
    grid, taper = np.linspace(*window, count, endpoint=False), np.hanning(count)
    hertz = np.fft.rfftfreq(count, (window[1] - window[0]) / count)[1:]
    # Impacts ring for several readings, so their rate lies far below the highest frequency.
    slow = max(len(hertz) // 8, min(len(hertz), _FEWEST_POINTS))
    wide, narrow = (np.unique(np.arange(bands) * length // bands) for length in (len(hertz), slow))
    stretch["frequencies"] = hertz[wide].round(6).tolist()
    stretch["envelope_frequencies"] = hertz[narrow].round(6).tolist()

    def amplitudes(signal: Doubles) -> Doubles:
        return np.asarray(np.abs(np.fft.rfft((signal - signal.mean()) * taper))[1:] * 2 / taper.sum())

    for channel, (times, values) in zip(stretch["channels"], series, strict=True):
        if len(times):
            signal = np.interp(grid, times, values)
            channel["spectrum"] = _rounded(np.maximum.reduceat(amplitudes(signal), wide))
            channel["envelope_spectrum"] = _rounded(np.maximum.reduceat(amplitudes(_envelope(signal))[:slow], narrow))


def _envelope(signal: Doubles) -> Doubles:
    """Return the magnitude of the analytic signal, without the lowest sixteenth of the band, which is slow motion."""
    spectrum = np.fft.fft(signal)
    spectrum[: max(len(signal) // 32, 1)] = spectrum[len(signal) // 2 :] = 0
    return np.asarray(2 * np.abs(np.fft.ifft(spectrum)))


def _rounded(values: Doubles) -> list[float]:
    """Return the values to a few digits of their range, which keeps a request's JSON short."""
    if not len(values):
        return []
    scale = float(np.ptp(values)) or float(np.abs(values[0])) or 1.0
    return list(values.round(min(_SIGNIFICANT_DIGITS - int(np.ceil(np.log10(scale))), 20)).tolist())


def thumbnail(uri: str) -> str:
    """Return an inline picture at a small size, and any other address as it is."""
    if not uri.startswith("data:image/"):
        return uri
    from PIL import Image

    with suppress(OSError, ValueError, Image.DecompressionBombError):
        image = Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))
        image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
        content = io.BytesIO()
        image.convert("RGB").save(content, "JPEG", quality=70)
        return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
    return uri
