"""How often each of some fixed short patterns shows in a window, at several scales.

These are the shares of positive values of MiniRocket (Dempster, Schmidt and Webb, 2021). It fits its thresholds to
training data; here they follow the size of the window's own steps, so nothing is fitted.
"""

import math

import numpy as np

from ...schemas.arrays import Floats

_TAPS = 9
_FINE_SCALES = 6
"""Octaves, from neighbouring readings up."""
_OUTLINE_POINTS = 128
_OUTLINE_DILATIONS = (2, 7)
"""On a window's averaged outline, for the slow shape of a long or noisy one."""
SCALES = _FINE_SCALES + len(_OUTLINE_DILATIONS)
_LEVELS, _LARGEST, _LARGEST_WEIGHT = 2**12, 2**16, 12
"""Signals and weights are whole numbers whose sums float32 holds exactly, so no order of adding changes a count."""
_RESPONSES_AT_ONCE = 2**17


class Shapes:
    """Measures how often each of `count` fixed patterns shows in a signal, at each scale."""

    def __init__(self, count: int) -> None:
        # The old generator's stream is frozen, and stored models depend on these numbers.
        random = np.random.RandomState(0)
        self._patterns = [_patterns(random, count) for _ in range(SCALES)]

    def of(self, standard: Floats) -> Floats:
        """Return (signals, scales, count) shares, from (signals, points) values of mean 0 and deviation 1.

        A fine scale's taps lie about 2⁻ⁿ windows apart. Its place is n modulo the number of fine scales, so that the
        scales which two sampling rates share are in the same places.
        """
        points = standard.shape[1]
        finest = round(math.log2(points))
        fine = sorted(range(finest, finest - _FINE_SCALES, -1), key=lambda n: n % _FINE_SCALES)
        whole, outline = _by_point(standard), _by_point(_averaged(standard, _OUTLINE_POINTS))
        scales = [(whole, max(round(points / 2**n), 1)) for n in fine] + [(outline, n) for n in _OUTLINE_DILATIONS]
        shares = [_shares(*scale, *patterns) for scale, patterns in zip(scales, self._patterns, strict=True)]
        return np.stack(shares).transpose(2, 0, 1)


def _patterns(random: np.random.RandomState, count: int) -> tuple[Floats, Floats]:
    """Return (count, taps) weights that add up to 0, and (count, 1) thresholds. Every other pattern is of steps."""
    weights = random.normal(size=(count, _TAPS))
    weights[::2] = np.diff(weights[::2, 1:], prepend=0, append=0)
    weights -= weights.mean(axis=1, keepdims=True)
    weights *= _LARGEST_WEIGHT / np.abs(weights).max(axis=1, keepdims=True)
    weights = np.diff(weights.cumsum(axis=1).round(), prepend=0)
    thresholds = random.normal(size=(count, 1)) * np.linalg.norm(weights, axis=1, keepdims=True)
    return weights.astype(np.float32), thresholds.astype(np.float32)


def _averaged(signals: Floats, points: int) -> Floats:
    """Return the means of `points` even parts of each signal, each at least one reading long."""
    count = signals.shape[1]
    half = max(count / points, 1) / 2
    edges = ((np.arange(points) + 0.5) * count / points).clip(half, count - half) + np.array([[-half], [half]])
    before = np.minimum(edges.astype(np.int64), count - 1)
    sums = signals.cumsum(axis=1)[:, before] - signals[:, before] * (before + 1 - edges).astype(np.float32)
    return np.asarray((sums[:, 1] - sums[:, 0]) / np.float32(2 * half))


def _by_point(signals: Floats) -> Floats:
    """Return (signals, points) values as (points, signals) whole numbers."""
    return np.ascontiguousarray(np.rint(signals * _LEVELS).clip(-_LARGEST, _LARGEST).T)


def _shares(values: Floats, dilation: int, weights: Floats, thresholds: Floats) -> Floats:
    """Return, as (patterns, signals), the share of points at which a pattern's response reaches its threshold.

    A level signal reaches all, and so does not give a row of mostly zeros, which the job would scale as word counts.
    """
    points, reach = len(values), dilation * (_TAPS // 2)
    padded = np.concatenate([values[:1].repeat(reach, axis=0), values, values[-1:].repeat(reach, axis=0)])
    # (points, taps, signals), as a view. For one window, `sliding_window_view` would cost as much as all the rest.
    row, column = padded.strides
    taps = np.ndarray((points, _TAPS, values.shape[1]), padded.dtype, padded, 0, (row, row * dilation, column))
    step = np.abs(taps[:, _TAPS // 2 + 1] - values).sum(axis=0, dtype=np.float64) / points
    limits = thresholds * step.astype(np.float32)
    counts = np.zeros(limits.shape, np.float32)
    # Bytes add up quickest, and hold 255.
    block = min(_RESPONSES_AT_ONCE // limits.size + 1, 255)
    for start in range(0, points, block):
        counts += (weights @ taps[start : start + block] >= limits).view(np.uint8).sum(axis=0, dtype=np.uint8)
    return np.asarray(counts / np.float32(points))
