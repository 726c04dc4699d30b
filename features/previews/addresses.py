"""Recognises the `uri`s of plots and frames, by how they end."""

import re

PLOT = re.compile(r"/plot/([\w-]{1,8192})\.png$", re.ASCII)
"""Its group is the window's sketch."""

_STAMP = r"-?\d{1,11}\.\d{4}"
FRAME = re.compile(rf"/frame/(\w{{16}})/({_STAMP}(?:_{_STAMP}){{0,3}})(?:/(\d{{1,6}}(?:_\d{{1,6}}){{3}}))?\.jpg$")
"""Its groups are the file's tag, the frames' times, and perhaps a box's corners."""


def plot_in(uri: str) -> bytes | None:
    """Return the plot that a window's address holds, as a PNG, or None for any other address."""
    if not (match := PLOT.search(uri)):
        return None
    # Matplotlib is slow to import, and most jobs have no plots.
    from ..sensor.sketch import Sketch
    from .plots import window_plot

    try:
        return window_plot(Sketch.decode(match[1]))
    except ValueError:
        return None
