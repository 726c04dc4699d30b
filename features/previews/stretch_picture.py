"""A request's stretch as a picture for a spreadsheet.

It is drawn with Pillow, since Matplotlib would take a large part of a second for each.
"""

import base64
import io
import math
from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from functools import cache
from pathlib import Path
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from ...schemas.arrays import Doubles
from ...schemas.clock import LATEST_SECONDS
from ...schemas.extraction import FIRST_DATE
from ...schemas.records import Stretch, StretchChannel, StretchFrame

SCALE = 2
"""Pictures have this many pixels for each that is shown, which smooths their lines. Sizes here are as shown."""
MOST_HEIGHT = 540
"""A spreadsheet's row can be no taller."""
_PLOT_WIDTH, _SPECTRUM_WIDTH, _LEFT, _GAP = 760, 230, 64, 30
_TOP, _BOTTOM, _NAME_HEIGHT = 34, 36, 14
_TALLEST_LANE, _LANES_A_COLUMN = 190, 10
_FRAME_WIDTH, _FRAME_HEIGHT, _FRAMES_A_ROW, _CAPTION = 128, 96, 8, 18
_INK, _FAINT, _GRID, _LINE, _PICKED, _PICKED_EDGE = "#222222", "#666666", "#e3e3e3", "#1f5fa8", "#ffe9a8", "#c77700"
_CLOCK_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1_800, 3_600, 7_200, 10_800, 21_600, 43_200, 86_400)
_DAY = 86_400


class Times(NamedTuple):
    """The `start` and `end` of a stretch, the time of its `picked` window or frame, and the zone to show them in."""

    start: float
    end: float
    picked: float
    zone: tzinfo = UTC

    @property
    def are_dates(self) -> bool:
        return FIRST_DATE <= self.start <= self.end < LATEST_SECONDS


class _Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def x_of(self, share: float) -> float:
        return self.left + share * (self.right - self.left)


class _Canvas:
    """A white picture that takes coordinates as they are shown, and draws at SCALE times that size."""

    def __init__(self, width: float, height: float) -> None:
        self.image = Image.new("RGB", (round(width * SCALE), round(height * SCALE)), "white")
        self._draw = ImageDraw.Draw(self.image)

    def text(self, x: float, y: float, text: str, anchor: str = "la", color: str = _INK) -> None:
        self._draw.text((x * SCALE, y * SCALE), " ".join(text.split()), color, _font(), anchor)

    def line(self, points: Sequence[tuple[float, float]] | Doubles, color: str, width: int = SCALE) -> None:
        self._draw.line((np.asarray(points) * SCALE).ravel().tolist(), color, width)

    def box(self, box: _Box, fill: str | None = None, outline: str | None = None, width: int = 1) -> None:
        self._draw.rectangle([edge * SCALE for edge in box], fill, outline, width)


def stretch_picture(stretch: Stretch, times: Times) -> Image.Image | None:
    """Return every channel over time, or a strip of frames. None if the frames are not in the request itself."""
    if stretch.get("channels"):
        return _channels_picture(stretch, times)
    return _frames_picture(stretch.get("frames", []), times)


def _channels_picture(stretch: Stretch, times: Times) -> Image.Image:
    """Return a picture with a lane for each channel. Lanes too many for one row of a sheet go in further columns."""
    channels = stretch["channels"]
    columns = math.ceil(len(channels) / _LANES_A_COLUMN)
    lanes = math.ceil(len(channels) / columns)
    lane_height = min((MOST_HEIGHT - _TOP - _BOTTOM) // lanes, _TALLEST_LANE)
    has_spectra = "frequencies" in stretch
    column_width = _LEFT + _PLOT_WIDTH + _GAP + has_spectra * 2 * (_SPECTRUM_WIDTH + _GAP)
    canvas = _Canvas(columns * column_width, _TOP + lanes * lane_height + _BOTTOM)
    for column in range(columns):
        in_column, left = channels[column * lanes : (column + 1) * lanes], column * column_width + _LEFT
        area = _Box(left, _TOP, left + _PLOT_WIDTH, _TOP + len(in_column) * lane_height)
        _draw_time_axes(canvas, area, times, stretch["window_end"])
        for number, channel in enumerate(in_column):
            top = _TOP + number * lane_height
            lane = area._replace(top=top + _NAME_HEIGHT, bottom=top + lane_height)
            _draw_channel(canvas, lane, np.array(stretch["times"]) / (times.end - times.start), channel)
        if has_spectra:
            _draw_spectra(canvas, area, stretch, in_column)
    return canvas.image


def _draw_time_axes(canvas: _Canvas, area: _Box, times: Times, window_end: float) -> None:
    """Mark the picked window, and give the times below. Above dates go the seconds, which a sheet takes too."""
    seconds = times.end - times.start
    left, right = (area.x_of((time - times.start) / seconds) for time in (times.picked, window_end))
    canvas.box(area._replace(left=left, right=max(right, left + 2)), _PICKED)
    for tick, text in _time_ticks(times):
        x = area.x_of((tick - times.start) / seconds)
        canvas.line([(x, area.top), (x, area.bottom)], _GRID, 1)
        canvas.line([(x, area.bottom), (x, area.bottom + 4)], _INK)
        canvas.text(x, area.bottom + 5, text, "ma")
    canvas.text(area.left, area.bottom + 20, _clock_name(times), color=_FAINT)
    canvas.text(area.right, area.bottom + 20, "the picked window is shaded", "ra", _PICKED_EDGE)
    if times.are_dates:
        canvas.text(area.left, 2, "seconds from the start", color=_FAINT)
        for tick in _round_ticks(0, seconds, 12):
            x = area.x_of(tick / seconds)
            canvas.line([(x, area.top - 4), (x, area.top)], _FAINT)
            canvas.text(x, area.top - 5, f"{tick:.10g}", "md", _FAINT)
    canvas.box(area, outline=_FAINT)


def _draw_channel(canvas: _Canvas, lane: _Box, shares: Doubles, channel: StretchChannel) -> None:
    """Draw a channel's line, with its name and its range, since every line fills its lane.

    `shares` say how far into the stretch each value lies.
    """
    values = np.array(channel["values"])
    canvas.line([(lane.left, lane.bottom), (lane.right, lane.bottom)], _FAINT, 1)
    canvas.text(lane.left + 4, lane.top, channel["name"][:80] + ("" if len(values) else ": no readings"), "ld")
    if not len(values):
        return
    low, high = float(values.min()), float(values.max())
    heights = (values - low) / (high - low) if high > low else np.full(len(values), 0.5)
    _draw_line(canvas, lane, shares, heights)
    digits = next((n for n in range(3, 7) if f"{low:.{n}g}" != f"{high:.{n}g}"), 6)
    canvas.text(lane.left - 4, lane.top + 2, f"{high:.{digits}g}", "rm", _FAINT)
    canvas.text(lane.left - 4, lane.bottom - 4, f"{low:.{digits}g}", "rm", _FAINT)


def _draw_spectra(canvas: _Canvas, beside: _Box, stretch: Stretch, channels: list[StretchChannel]) -> None:
    """Draw each channel's spectrum and its envelope's, to the right of the lanes that are `beside` them."""
    lane_height = (beside.bottom - beside.top) / len(channels)
    kinds = (
        ("picked window's spectrum", stretch["frequencies"], [channel.get("spectrum") for channel in channels]),
        ("its envelope's", stretch["envelope_frequencies"], [channel.get("envelope_spectrum") for channel in channels]),
    )
    for place, (title, hertz, spectra) in enumerate(kinds):
        left = beside.right + _GAP + place * (_SPECTRUM_WIDTH + _GAP)
        area = beside._replace(left=left, right=left + _SPECTRUM_WIDTH)
        canvas.text(left, area.top - 5, title, "ld")
        canvas.text(area.right, area.bottom + 20, "Hz", "ra", _FAINT)
        for tick in _round_ticks(0, hertz[-1], 5):
            x = area.x_of(tick / hertz[-1])
            canvas.line([(x, area.top), (x, area.bottom)], _GRID, 1)
            canvas.text(x, area.bottom + 5, f"{tick:g}", "ma")
        for number, amplitudes in enumerate(spectra):
            top = area.top + number * lane_height
            lane = area._replace(top=top + _NAME_HEIGHT, bottom=top + lane_height)
            if amplitudes and (peak := max(amplitudes)) > 0:
                _draw_line(canvas, lane, np.array(hertz) / hertz[-1], np.array(amplitudes) / peak)
                canvas.text(lane.right - 4, lane.top, f"peak {peak:.3g}", "rd", _FAINT)
        canvas.box(area, outline=_FAINT)


def _draw_line(canvas: _Canvas, lane: _Box, shares: Doubles, heights: Doubles) -> None:
    """Draw a line through points whose coordinates both run from 0 to 1 within the lane."""
    xs = lane.left + shares * (lane.right - lane.left)
    ys = lane.bottom - 3 - heights * (lane.bottom - lane.top - 4)
    canvas.line(np.column_stack([xs, ys]), _LINE, SCALE if len(xs) < _PLOT_WIDTH else 1)


def _frames_picture(frames: list[StretchFrame], times: Times) -> Image.Image | None:
    """Return the inline frames in rows, each with its time, or None if there are none."""
    decoded = [(frame["time"], inline_picture(frame["uri"])) for frame in frames]
    pictures = [(time, picture) for time, picture in decoded if picture]
    if not pictures:
        return None
    most_rows = (MOST_HEIGHT - _CAPTION) // (_FRAME_HEIGHT + _CAPTION + 4)
    across = min(max(_FRAMES_A_ROW, math.ceil(len(pictures) / most_rows)), len(pictures))
    width, height = _FRAME_WIDTH + 4, _FRAME_HEIGHT + _CAPTION + 4
    canvas = _Canvas(max(across, 3) * width, math.ceil(len(pictures) / across) * height + _CAPTION)
    canvas.text(2, 2, f"{_clock_name(times)}; the picked frame is outlined", color=_FAINT)
    for number, (time, picture) in enumerate(pictures):
        left, top = number % across * width, _CAPTION + number // across * height
        if time == times.picked:
            canvas.box(_Box(left, top, left + width, top + height - 2), _PICKED, _PICKED_EDGE, 2 * SCALE)
        fitted = ImageOps.pad(picture.convert("RGB"), (_FRAME_WIDTH * SCALE, _FRAME_HEIGHT * SCALE), color="white")
        canvas.image.paste(fitted, ((left + 2) * SCALE, (top + 2) * SCALE))
        canvas.text(left + width / 2, top + _FRAME_HEIGHT + 3, _time_text(time, times), "ma")
    return canvas.image


def inline_picture(uri: str) -> Image.Image | None:
    """Return the picture in a data URI, or None for any other address. Nothing is ever fetched."""
    kind, _, payload = uri.partition(";base64,")
    if not kind.startswith("data:image/"):
        return None
    try:
        picture = Image.open(io.BytesIO(base64.b64decode(payload)), formats=["PNG", "JPEG", "GIF", "WEBP"])
        return picture.convert("RGBA") if picture.width * picture.height <= 2**24 else None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None


def _time_ticks(times: Times) -> list[tuple[float, str]]:
    """Return round times with their text, which a sheet takes as it stands."""
    seconds, most = times.end - times.start, 6 if _shows_days(times) else 12
    if not times.are_dates or seconds < most / 2:
        ticks = _round_ticks(times.start, times.end, 8 if times.are_dates else 12)
    else:
        whole_days = math.ceil(seconds / most / _DAY) * _DAY
        step = next((step for step in _CLOCK_STEPS if seconds / step <= most), whole_days)
        offset = datetime.fromtimestamp(times.start, times.zone).utcoffset()
        ahead = offset.total_seconds() if offset else 0
        ticks = [local - ahead for local in _multiples(step, times.start + ahead, times.end + ahead)]
    return [(tick, _time_text(tick, times)) for tick in ticks]


def _shows_days(times: Times) -> bool:
    return times.end - times.start > _DAY


def _time_text(seconds: float, times: Times) -> str:
    if not times.are_dates:
        return f"{seconds:.6f}".rstrip("0").rstrip(".")
    moment = datetime.fromtimestamp(round(seconds, 3), times.zone)
    if _shows_days(times):
        return f"{moment:%Y-%m-%d %H:%M}"
    return f"{moment:%H:%M:%S.%f}".rstrip("0").rstrip(".")


def _clock_name(times: Times) -> str:
    if not times.are_dates:
        return "seconds"
    return f"from {datetime.fromtimestamp(times.start, times.zone):%Y-%m-%d %H:%M:%S %Z}"


def _round_ticks(low: float, high: float, most: int) -> list[float]:
    """Return at most about so many multiples of 1, 2 or 5 times a power of ten."""
    least = (high - low) / most
    power = 10.0 ** math.floor(math.log10(least))
    return _multiples(next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least), low, high)


def _multiples(step: float, low: float, high: float) -> list[float]:
    return [number * step for number in range(math.ceil(low / step - 1e-6), math.floor(high / step + 1e-6) + 1)]


@cache
def _font() -> ImageFont.FreeTypeFont:
    """Return Matplotlib's font, since Pillow's own lacks most of the letters and signs in channels' names."""
    return ImageFont.truetype(Path(mpl.get_data_path()) / "fonts/ttf/DejaVuSans.ttf", 11 * SCALE)
