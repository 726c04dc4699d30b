"""Narrow bands of a window's spectrum, and of its envelope's, in which repeated impacts show at their rate."""

from functools import cache

import numpy as np
from scipy import fft

from ...schemas.arrays import Floats, Indices

_SPECTRUM_OCTAVES = 5
_ENVELOPE_OCTAVES = 7
_READINGS_AN_IMPACT = 16
"""An impact rings for several readings, so the envelope holds nothing quicker."""
_FEWEST_ENVELOPE_CYCLES = 8


def spectrum_bands(shares: Floats, count: int) -> Floats:
    """Return (..., count) bands, from the (..., cycles) shares of power at 1, 2, … cycles a window."""
    return _bands(shares, count, count // _SPECTRUM_OCTAVES)


def envelope_bands(envelopes: Floats, count: int) -> Floats:
    """Return (..., count) bands of (..., points) envelopes: the sizes of steps, which slow motion hardly moves."""
    points = envelopes.shape[-1]
    centred = envelopes - envelopes.mean(axis=-1, keepdims=True)
    cycles = max(points // _READINGS_AN_IMPACT, _FEWEST_ENVELOPE_CYCLES)
    power = np.abs(fft.rfft(centred)[..., 1 : cycles + 1]) ** 2
    # The floor keeps the rounding noise of a level envelope from being taken for its shape.
    total = points * np.square(centred).sum(axis=-1, keepdims=True) + np.float32(1e-6 * points**2)
    return _bands(power / total, count, count // _ENVELOPE_OCTAVES)


def _bands(shares: Floats, count: int, per_octave: int) -> Floats:
    """Return the highest `count` bands that the sampling rate allows, as eighth roots: logs would need a floor.

    Bands are fixed in cycles a window, and band n has the place n modulo `count`. So the bands that two sampling rates
    share are in the same places. Places that a short window has no band for are 0.
    """
    edges = _edges(per_octave)
    numbers = np.flatnonzero(edges <= shares.shape[-1])[-count:]
    bands = np.zeros((*shares.shape[:-1], count), np.float32)
    bands[..., numbers % count] = np.add.reduceat(shares, edges[numbers] - 1, axis=-1)
    return np.asarray(np.sqrt(np.sqrt(np.sqrt(bands))))


@cache
def _edges(per_octave: int) -> Indices:
    """Return each band's lowest number of cycles. The first bands are one cycle wide."""
    return np.unique(np.rint(2 ** (np.arange(24 * per_octave) / per_octave)).astype(np.int64))
