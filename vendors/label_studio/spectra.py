"""The picked window's spectra as inline SVG, which stays sharp at any width and takes the page's colours."""

from collections.abc import Sequence
from html import escape

import numpy as np

from ...schemas.records import Stretch

_PLOT_PIXELS = 90
_MOST_TICKS = 7
_GRID = "display:grid;grid-template-columns:1fr 1fr;gap:4px 24px;font-size:13px;padding:0 20px 0 50px"


def spectra_html(stretch: Stretch) -> str:
    """Return a row for each channel that has spectra, or nothing."""
    figures = []
    for channel in stretch["channels"]:
        for kind, hertz, amplitudes in (
            ("spectrum", stretch.get("frequencies"), channel.get("spectrum")),
            ("envelope spectrum", stretch.get("envelope_frequencies"), channel.get("envelope_spectrum")),
        ):
            if hertz and amplitudes and len(hertz) == len(amplitudes) and hertz[-1] > 0:
                figures.append(_figure(f"{channel['name']}: {kind} of the grey window", hertz, amplitudes))
    return f'<div style="{_GRID}">{"".join(figures)}</div>' if figures else ""


def _figure(title: str, hertz: Sequence[float], amplitudes: Sequence[float]) -> str:
    peak = int(np.argmax(amplitudes))
    across = np.array(hertz) / hertz[-1] * 1_000
    down = 100 - np.array(amplitudes) / (amplitudes[peak] or 1) * 98
    points = " ".join(map("{:.0f},{:.0f}".format, across, down))
    line = (
        f'<svg viewBox="0 0 1000 100" preserveAspectRatio="none" width="100%" height="{_PLOT_PIXELS}">'
        f'<polyline points="{points}" fill="none" stroke="#1f6fb2" vector-effect="non-scaling-stroke"></polyline></svg>'
    )
    ticks = "".join(_tick(step, step / hertz[-1]) for step in _round_steps(hertz[-1]))
    return (
        f"<div><b>{escape(title)}</b><br>Peak {amplitudes[peak]:.3g} at {hertz[peak]:.4g} Hz"
        f'<svg width="100%" height="{_PLOT_PIXELS + 20}" style="overflow:visible">{ticks}{line}</svg></div>'
    )


def _tick(hertz: float, share: float) -> str:
    x = f"{share:.1%}"
    return (
        f'<line x1="{x}" x2="{x}" y1="0" y2="{_PLOT_PIXELS + 3}" stroke="currentColor" opacity="0.15"></line>'
        f'<text x="{x}" y="{_PLOT_PIXELS + 15}" text-anchor="middle" font-size="11" fill="currentColor">'
        f"{hertz:g}{'' if hertz else ' Hz'}</text>"
    )


def _round_steps(highest: float) -> list[float]:
    """Return a few multiples of 1, 2 or 5 times a power of ten, from zero."""
    steps = 10 ** np.floor(np.log10(highest / _MOST_TICKS)) * np.array([1, 2, 5, 10])
    step = steps[highest / steps <= _MOST_TICKS][0]
    return list((step * np.arange(highest // step + 1)).tolist())
