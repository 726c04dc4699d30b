"""Shows a picture of more than 8 bits a pixel, such as a thermal frame, as RGB bytes.

No file says what its numbers mean, and a frame must look the same wherever it is met, so this uses the frame alone.
"""

import numpy as np
from PIL import Image

from ...schemas.arrays import Floats

_DARK, _LIGHT = 1 / 16, 1 / 4
"""Shadows as a share of the peak: under the first in an ordinary picture, and over the second in a measurement."""
_LEVELS = {-50: 0, 0: 0.03, 100: 0.18, 1_000: 0.33, 10_000: 0.53, 25_000: 0.6, 40_000: 0.95, 65_535: 1}
"""The brightness of a value. It is steep where cameras put everyday temperatures: in degrees, tenths or hundredths."""
_LEVEL_SHARE = 0.35
"""Of a measurement's brightness. The rest shows its detail."""
_HUE_TURN = 3.3
"""Radians of hue when a value grows by a factor e. From 20 °C to 90 °C in kelvins, that is 40 degrees."""
_SATURATION = 50
_DARKEST, _BRIGHTEST = 10, 225
"""Nearer to black or white, a hue would not show."""
_SAMPLED_PIXELS = 2**16


def eight_bit(values: Floats) -> Image.Image:
    """Return a picture of (height, width) values.

    An ordinary picture reaches down to black, and is stretched in grey from its lowest value to its highest.
    Stretched alike, frames at 20 °C and at 90 °C would be the same, so a measurement is shown in false colour.
    Between the two kinds they are blended, so that similar frames never look very different.
    """
    values = np.where(np.isfinite(values), values, np.float32(0))
    grey = Image.fromarray((255 * (values - values.min()) / (np.ptp(values) or 1)).astype(np.uint8)).convert("RGB")
    # Percentiles, since a few dead or stuck pixels must not decide.
    sample = values.ravel()[:: values.size // _SAMPLED_PIXELS + 1]
    low, shadows, high = np.percentile(sample, [0.1, 1, 99.9])
    share = _measurement_share(sample, shadows, high)
    if not share:
        return grey
    # A flat frame with one small spot has nothing between its percentiles.
    low, high = (low, high) if low < high else (values.min(), values.max())
    return Image.blend(grey, _false_colour(values, float(low), float(high)), share)


def _measurement_share(sample: Floats, shadows: float, peak: float) -> float:
    """Return 0 for an ordinary picture, and up to 1 for one whose values themselves matter."""
    is_degrees = peak > 1 and (sample % 1 > 0).any()
    if shadows < 0 or is_degrees:
        return 1
    return float(np.interp(shadows / peak, (_DARK, _LIGHT), (0, 1))) if peak > 1 else 0


def _false_colour(values: Floats, low: float, high: float) -> Image.Image:
    """Return a picture that gives each value a fixed hue and base brightness, with `low` to `high` stretched on top."""
    detail = np.clip((values - low) / (high - low or 1), 0, 1)
    level = np.interp(values, list(_LEVELS), list(_LEVELS.values())).astype(np.float32)
    brightness = _DARKEST + (_BRIGHTEST - _DARKEST) * (_LEVEL_SHARE * level + (1 - _LEVEL_SHARE) * detail)
    # Like a logarithm, but also for values around and below 0.
    hue = _HUE_TURN * np.arcsinh(values / 10)
    bands = brightness, 128 + _SATURATION * np.cos(hue), 128 + _SATURATION * np.sin(hue)
    return Image.merge("YCbCr", [Image.fromarray(band.round().astype(np.uint8)) for band in bands]).convert("RGB")
