"""A sensor's stretch as a TimeSeries: the task's data, and the tags that draw it."""

import math
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from ...schemas.extraction import FIRST_DATE
from ...schemas.records import LabelRequest, Stretch
from .regions import DATE_FORMAT, axis_times

PAGE_COLOUR = "var(--color-neutral-background, white)"
_LAST_DATE = 2.5e11
"""Near the year 9999."""
_PLOT_PIXELS = 440
"""What the channels share, until each is at its lowest."""
_CHANNEL_PIXELS = 68, 220
_CHANNELS_AN_AXIS = 8

# Label Studio gives every channel 50 pixels of margins, a time axis, a faint name, and ten ticks however low it is.
# The first row is the picked window's outline, which is stretched down behind the others.
# Once a class is chosen, only the selected region has handles, so that a drag from a region's edge draws a new one.
_ROW = ".htx-timeseries-channel"
_STYLE = f"""
.htx-timeseries {{ overflow: hidden }}
.htx-timeseries svg {{ overflow: visible }}
{_ROW} {{ position: relative; margin-bottom: -48px; pointer-events: none }}
{_ROW} .overlay, {_ROW} .handle {{ pointer-events: all }}
.lsf-main-view:has(.lsf-label_selected) .brush:not(:has([fill-opacity="0.6"])) .handle {{ pointer-events: none }}
{_ROW} text {{ pointer-events: none }}
{_ROW}:not(:hover) g[text-anchor]:has(circle) {{ display: none }}
{_ROW} text[opacity] {{ opacity: 1; font-size: 12px; fill: currentColor; transform: translate(-8px, -1px) }}
{_ROW} .selection[fill-opacity="0.3"] {{ fill-opacity: 0.18 }}
{_ROW} .xaxis text {{ font-size: 12px }}
{_ROW} .xaxis line {{ stroke-opacity: 0.06 }}
{_ROW} .xaxis .bottom, .htx-timeseries-overview .tick {{ display: none }}
{_ROW}:first-child {{ height: 0; margin-bottom: -14px }}
{_ROW}:first-child g, {_ROW}:first-child text {{ display: none }}
{_ROW}:first-child g[clip-path]:not(.brushes), {_ROW}:first-child g:has(defs) {{ display: block; clip-path: none }}
{_ROW}:first-child path {{ fill: #8884; transform: translateY(-1100px) scaleY(100) }}
.htx-timeseries-overview {{ position: relative; padding-top: 4px; margin-top: 20px; background: {PAGE_COLOUR} }}
"""


class Plot(NamedTuple):
    """A sensor's stretch from `start` to `end`, with the picked window at `time`."""

    stretch: Stretch
    start: float
    end: float
    time: float

    @property
    def names(self) -> list[str]:
        return [channel["name"] for channel in self.stretch["channels"]]

    @property
    def dated(self) -> bool:
        return FIRST_DATE <= self.start < _LAST_DATE


def plot_of(request: LabelRequest) -> Plot | None:
    """Return None unless the request carries a sensor's stretch."""
    stretch, start, end, time = request.get("stretch"), request.get("start"), request.get("end"), request["time"]
    if not (stretch and stretch.get("channels") and stretch.get("times")):
        return None
    return None if start is None or end is None or time is None else Plot(stretch, start, end, time)


def plot_tags(plot: Plot, name: str) -> list[ElementTree.Element]:
    """Return the TimeSeries and its style."""
    series = ElementTree.Element("TimeSeries", name=name, value="$series", valueType="json", timeColumn="time")
    series.attrib |= {"fixedScale": "true", "overviewWidth": "100%", "overviewChannels": "c0"}
    if plot.dated:
        series.attrib |= {"timeFormat": DATE_FORMAT, "timeDisplayFormat": "%Y-%m-%d %H:%M:%S.%L UTC"}
        series.set("durationDisplayFormat", "%H:%M:%S.%L")
    else:
        series.attrib |= {"timeDisplayFormat": ".3f", "durationDisplayFormat": ".3f"}
    ElementTree.SubElement(series, "Channel", column="picked", height="999", strokeColor="#888888", showAxis="false")
    height = int(np.clip(_PLOT_PIXELS // len(plot.names), *_CHANNEL_PIXELS))
    line = {"height": str(height), "displayFormat": "~g", "strokeColor": "#1f6fb2"}
    for number, channel in enumerate(plot.names):
        ElementTree.SubElement(series, "Channel", line, column=f"c{number}", legend=_legend(channel))
    style = ElementTree.Element("Style")
    style.text = _STYLE + _thinning_style(len(plot.names), height)
    return [series, style]


def plot_data(plot: Plot) -> dict[str, Any]:
    """Return the task's data that the tags read.

    Regions snap to points, so the ends of the stretch and of the window are points too.
    """
    stretch, shown = plot.stretch, (plot.start, plot.end)
    read_at = plot.start + np.array(stretch["times"])
    window = np.clip([plot.time, stretch["window_end"]], *shown)
    # Each of the window's ends comes twice, so that its outline is upright.
    times = np.sort(np.concatenate([np.union1d(read_at, [*shown, *window]), window]))
    first, last = np.searchsorted(times, window[0]) + 1, np.searchsorted(times, window[1], side="right") - 1
    picked = np.zeros(len(times), int)
    picked[first:last] = 1
    columns = {"time": axis_times(times, dated=plot.dated), "picked": picked.tolist()}
    nearest = np.interp(times, read_at, np.arange(len(read_at))).round().astype(int)
    for number, channel in enumerate(stretch["channels"]):
        # Label Studio cannot draw a channel that has no value.
        has_values = len(channel["values"]) == len(read_at)
        values = np.array(channel["values"]) if has_values else np.zeros(len(read_at))
        columns[f"c{number}"] = values[nearest].tolist()
    return {"series": columns}


def _legend(name: str) -> str:
    """Return a channel's name as its legend.

    An unseen last character keeps Label Studio from reading `true` as a boolean, or `name=` as an attribute.
    """
    return "".join(character if character.isprintable() else " " for character in name) + "\u2060"


def _thinning_style(channels: int, height: int) -> str:
    """Return the rules that leave a time axis under every few channels, and as many ticks as fit."""
    with_axis = f"{_ROW}:is(:nth-child({_CHANNELS_AN_AXIS}n + 1):not(:first-child), :nth-child({channels + 1}))"
    every = math.ceil(_CHANNEL_PIXELS[1] / height)
    return (
        f"{_ROW} .xaxis text {{ display: none }}\n"
        f"{with_axis} .xaxis text {{ display: block }}\n"
        f"{with_axis} {{ margin-bottom: -24px }}\n"
        f"{_ROW} .yaxis .tick:not(:nth-of-type({every}n + {math.ceil(every / 2)})) {{ display: none }}\n"
    )
