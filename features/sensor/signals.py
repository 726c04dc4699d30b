"""Time- and frequency-domain features of evenly sampled windows.

Frequencies are counted in cycles a window, so the features keep their width and meaning at any sampling rate.
"""

import math
import re
from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from ...schemas.arrays import Doubles, Floats
from .shapes import SCALES, Shapes
from .spectra import envelope_bands, spectrum_bands

_Reals = NDArray[np.floating[Any]]
_BANDS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 1_024)
_QUANTILES = (0, 10, 25, 50, 75, 90, 100)
_MOST_FOR_ALL_PAIRS = 12
"""With more channels than this, only neighbours are correlated."""
_AXIS = re.compile(r"(.*?)[\W_]*([xyz])(\W*\(.*\)|\W*\[.*\])?|([xyz])[\W_]+(.*)", re.IGNORECASE)
OF_EACH_SIGNAL = (
    "mean",
    *(f"percentile {percent}" for percent in _QUANTILES),
    *("deviation", "deviation^¼", "step^¼", "skew", "kurtosis", "crossings", "drift", "drift size"),
    *("centroid", "peak frequency", "spectral entropy", "periodicity"),
    *(f"band from {cycles} cycles" for cycles in _BANDS),
)


def axis_groups(channels: Sequence[str]) -> list[list[int]]:
    """Return the places of each sensor's channels. Axes such as acc_x, acc_y and acc_z are one sensor."""
    groups: dict[tuple[bool, str], list[int]] = {}
    for place, name in enumerate(channels):
        axis = _AXIS.fullmatch(name)
        sensor = (axis[1] or axis[5] or "").casefold() if axis else name
        groups.setdefault((bool(axis), sensor), []).append(place)
    return list(groups.values())


class Statistics:
    """Describes each channel, the magnitude of each three-axis sensor, and how channels move together.

    Its arithmetic is fixed to the last bit: a window that is published again must have the features that it had.
    """

    precision: type[np.floating[Any]] = np.float64

    def __init__(self, channels: Sequence[str]) -> None:
        self._triples = [group for group in axis_groups(channels) if len(group) == 3]
        places = range(len(channels))
        pairs = list(combinations(places, 2) if len(channels) <= _MOST_FOR_ALL_PAIRS else pairwise(places))
        self._pairs = np.array(pairs, np.int64).reshape(-1, 2).T
        signals = [*channels, *(f"|{', '.join(channels[place] for place in triple)}|" for triple in self._triples)]
        self.names = [
            *(f"{signal}: {name}" for signal in signals for name in OF_EACH_SIGNAL),
            *(f"{channels[one]}, {channels[other]}: correlation" for one, other in pairs),
            *(f"{channel}: missing" for channel in channels),
        ]

    def of(self, windows: Doubles, missing: Doubles) -> Floats:
        """Return (windows, features), of (windows, channels, points) values and (windows, channels) missing shares."""
        magnitudes = [np.linalg.norm(windows[:, triple], axis=1, keepdims=True) for triple in self._triples]
        signals = np.concatenate([windows, *magnitudes], axis=1)
        mean = signals.mean(axis=-1)
        centred = signals - mean[..., None]
        deviation = np.sqrt(np.square(centred).mean(axis=-1))
        # Rounding leaves a constant signal with a deviation that would be blown up to a shape.
        deviation[deviation <= 1e-12 * np.abs(mean)] = 0
        centred /= np.where(deviation > 0, deviation, np.inf)[..., None]
        standard = centred.astype(self.precision, copy=False)
        shares = _power_shares(standard)
        of_each_signal = [mean, *_in_time(signals, standard, deviation), *_in_frequency(standard, shares, deviation)]
        correlations = (standard[:, self._pairs[0]] * standard[:, self._pairs[1]]).mean(axis=-1)
        channels = windows.shape[1]
        parts = [np.stack(of_each_signal, axis=-1), correlations, missing]
        parts += self._further(standard[:, :channels], shares[:, :channels])
        return np.hstack([part.reshape(len(windows), -1) for part in parts], dtype=np.float32)

    def _further(self, standard: _Reals, shares: _Reals) -> list[Floats]:
        """Return the features that a subclass adds, from the channels' standardised values and shares of power."""
        return []


class FullFeatures(Statistics):
    """Adds each channel's fine spectrum and shapes, and each sensor's envelope spectrum.

    The job's cost grows with the width, so many channels get fewer of these each.
    """

    precision = np.float32

    def __init__(self, channels: Sequence[str]) -> None:
        super().__init__(channels)
        self._sensors = axis_groups(channels)
        self._bands, self._envelope_bands, patterns = _sizes(len(channels), len(self._sensors))
        self._shapes = Shapes(patterns)
        sensors = [", ".join(channels[place] for place in group) for group in self._sensors]
        for signals, what, count in (
            (channels, "fine band", self._bands),
            (sensors, "envelope band", self._envelope_bands),
            (channels, "shape", SCALES * patterns),
        ):
            self.names += [f"{signal}: {what} {number}" for signal in signals for number in range(count)]

    def _further(self, standard: _Reals, shares: _Reals) -> list[Floats]:
        steps = np.abs(np.diff(standard, append=standard[..., -2:-1]))
        envelopes = np.stack([steps[:, group].sum(axis=1) for group in self._sensors], axis=1)
        return [
            spectrum_bands(shares, self._bands),
            envelope_bands(envelopes, self._envelope_bands),
            self._shapes.of(standard.reshape(-1, standard.shape[-1])),
        ]


def column_kinds(channels: int, triples: int, sensors: int, *, full: bool) -> list[tuple[str, int]]:
    """Return each kind of column in order, with how many there are. `triples` of the `sensors` have three axes."""
    pairs = math.comb(channels, 2) if channels <= _MOST_FOR_ALL_PAIRS else channels - 1
    kinds = [("signal", (channels + triples) * len(OF_EACH_SIGNAL)), ("correlation", pairs), ("missing", channels)]
    bands, envelope_bands, patterns = _sizes(channels, max(sensors, 1))
    further = [
        ("fine band", channels * bands),
        ("envelope band", sensors * envelope_bands),
        ("shape", channels * SCALES * patterns),
    ]
    return kinds + further if full else kinds


def _sizes(channels: int, sensors: int) -> tuple[int, int, int]:
    """Return the fine bands of a channel, the envelope bands of a sensor, and a channel's patterns at each scale."""
    return (
        _share_of(channels, total=288, fewest=16, most=96),
        _share_of(sensors, total=112, fewest=7, most=56),
        _share_of(channels, total=32, fewest=2, most=32),
    )


def _share_of(signals: int, *, total: int, fewest: int, most: int) -> int:
    """Return how many of `total` features each of the signals gets, within the bounds."""
    return min(max(total // signals, fewest), most)


def _in_time(signals: Doubles, standard: _Reals, deviation: Doubles) -> list[Doubles]:
    """Return the features from the percentiles to "drift size" of OF_EACH_SIGNAL, each as (windows, signals).

    Fourth roots spread out small sizes as a logarithm would, but need no floor that depends on the unit.
    """
    points = signals.shape[-1]
    third = max(points // 3, 1)
    drift = signals[..., -third:].mean(axis=-1) - signals[..., :third].mean(axis=-1)
    squares = standard * standard
    return [
        *_percentiles(signals),
        deviation,
        deviation**0.25,
        (np.abs(np.diff(standard)).sum(axis=-1) * deviation) ** 0.25,
        np.arcsinh((squares * standard).mean(axis=-1)),
        np.log1p((squares * squares).mean(axis=-1)),
        np.log1p(np.diff(standard > 1e-9).sum(axis=-1)),
        drift,
        np.sqrt(np.abs(drift)),
    ]


def _percentiles(signals: Doubles) -> Doubles:
    """Return what `np.percentile` would. One sort is several times as quick as its partitions."""
    ordered = np.sort(signals)
    places = (signals.shape[-1] - 1) * (np.array(_QUANTILES) / 100)
    low, high = ordered[..., np.floor(places).astype(int)], ordered[..., np.ceil(places).astype(int)]
    part = places % 1
    between: Doubles = np.where(part < 0.5, low + (high - low) * part, high - (high - low) * (1 - part))
    return np.moveaxis(between, -1, 0)


def _power_shares(standard: _Reals) -> _Reals:
    """Return the share of each signal's power at 1, 2, … cycles a window."""
    taper = np.hanning(standard.shape[-1] + 2)[1:-1].astype(standard.dtype)
    power = np.abs(fft.rfft(standard * taper)[..., 1:]) ** 2
    return np.asarray(power / np.maximum(power.sum(axis=-1, keepdims=True), 1e-30))


def _in_frequency(standard: _Reals, shares: _Reals, deviation: Doubles) -> list[_Reals]:
    """Return the features from "centroid" on of OF_EACH_SIGNAL, each as (windows, signals)."""
    points = standard.shape[-1]
    octaves = np.log2(np.arange(1, shares.shape[-1] + 1))
    bands = [shares[..., low - 1 : high - 1].sum(axis=-1) for low, high in pairwise((*_BANDS, points + 1))]
    autocorrelation = fft.irfft(np.abs(fft.rfft(standard, 2 * points)) ** 2)[..., : points // 2 + 1] / points
    # The best match of the signal with its own later self, once it has first stopped matching.
    periodicity = np.where(np.logical_or.accumulate(autocorrelation < 0, axis=-1), autocorrelation, 0).max(axis=-1)
    return [
        shares @ octaves,
        octaves[(shares.round(9)).argmax(axis=-1)],
        -(shares * np.log2(np.maximum(shares, 1e-30))).sum(axis=-1),
        periodicity,
        *((np.sqrt(band.round(12)) * deviation) ** 0.25 for band in bands),
    ]
