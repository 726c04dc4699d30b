"""Draws the sketch that a sensor window's `uri` holds."""

import io
import threading

import numpy as np
from matplotlib.figure import Figure

from ..sensor.signals import axis_groups
from ..sensor.sketch import Sketch

_DRAWING = threading.Lock()
"""Matplotlib's fonts are shared between threads."""


def window_plot(sketch: Sketch) -> bytes:
    """Return a PNG with a panel for each sensor."""
    groups = axis_groups(sketch.channels)
    points = sketch.signal.shape[1]
    times = np.arange(points) * sketch.seconds / points
    with _DRAWING:
        height = 0.6 + max(1.5 * min(len(groups), 3), 0.9 * len(groups))
        figure = Figure(figsize=(7, height), dpi=100, layout="constrained")
        panels = figure.subplots(len(groups), sharex=True, squeeze=False)[:, 0]
        for panel, group in zip(panels, groups, strict=True):
            lines = panel.plot(times, sketch.signal[group].T, linewidth=1.2)
            names = [sketch.channels[place] for place in group]
            legend = panel.legend(lines, names, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=9)
            for text in legend.get_texts():
                text.set_parse_math(False)
            # Each panel fills its height, so without this, idle noise would look like a rattle.
            swing = np.ptp(sketch.signal[group], axis=1).max()
            panel.set_title(f"peak to peak: {swing:.3g}", loc="right", fontweight="bold", pad=3)
            panel.ticklabel_format(axis="y", useOffset=False)
            panel.set_xlim(0, sketch.seconds)
            panel.spines[["top", "right"]].set_visible(False)
            panel.tick_params(labelsize=8)
            panel.grid(alpha=0.25)
        panels[-1].set_xlabel("seconds", fontsize=9)
        if sketch.not_shown:
            total = len(sketch.channels) + sketch.not_shown
            figure.suptitle(f"Not shown: {sketch.not_shown:,} of the {total:,} channels", fontsize=10)
        content = io.BytesIO()
        figure.savefig(content, format="png")
    return content.getvalue()
