"""A window's outline, small enough to ride in its `uri`. Nothing has to be stored for its plot to be drawn later."""

import base64
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...schemas.arrays import Doubles

_CHANNELS = 12
_POINTS = 128
_VALUES = 1_024
_NAME_CHARACTERS = 32
_LEVELS = 127
"""Each value is rounded to one of so many steps of its channel's range, so that a difference fits in a byte."""
_MOST_BYTES = 8_192


@dataclass(frozen=True, eq=False)
class Sketch:
    """A window's thinned signal, (channels, points) over `seconds`. `not_shown` counts channels that found no room."""

    channels: Sequence[str]
    seconds: float
    signal: Doubles
    not_shown: int = 0

    def encode(self) -> str:
        """Return the sketch as text that is safe in an address."""
        return encode_sketches(self.channels, self.seconds, self.signal[None])[0]

    @classmethod
    def decode(cls, text: str) -> Self:
        """Return the sketch that `encode` wrote as this text. Raise ValueError for any other."""
        try:
            content = zlib.decompressobj().decompress(base64.urlsafe_b64decode(text + "=="), _MOST_BYTES)
            head, body = content.split(b"\n", 1)
            seconds, names, *rest = json.loads(head)
            not_shown = rest[0] if rest else 0
            ranges = np.frombuffer(body, "<f4", 2 * len(names)).reshape(-1, 2).astype(np.float64)
            levels = np.frombuffer(body, np.int8, offset=8 * len(names)).reshape(len(names), -1).cumsum(axis=1)
            if len(names) > _CHANNELS or not (levels.size and np.isfinite(ranges).all() and 0 < seconds < 1e12):
                raise ValueError("not a sketch")
            if not (isinstance(not_shown, int) and 0 <= not_shown < 1e6):
                raise ValueError("not a sketch")
        except (zlib.error, TypeError, RecursionError):
            raise ValueError("not a sketch") from None
        channels = [str(name)[:_NAME_CHARACTERS] for name in names]
        return cls(channels, seconds, ranges[:, :1] + ranges[:, 1:] * levels / _LEVELS, not_shown)


def encode_sketches(channels: Sequence[str], seconds: float, signals: Doubles) -> list[str]:
    """Return the text of each window's sketch, from (windows, channels, points) signals.

    It is compressed, and holds a line of JSON, each channel's lowest value and range, and the steps between its levels.
    """
    signals = signals[:, :_CHANNELS]
    points, length = min(_POINTS, _VALUES // signals.shape[1]), signals.shape[2]
    if length > points:
        # The low and the high of each bin keep the peaks that plain thinning would lose.
        starts = np.arange(points // 2) * length // (points // 2)
        extremes = np.minimum.reduceat(signals, starts, axis=2), np.maximum.reduceat(signals, starts, axis=2)
        falling = signals[..., starts] > signals[..., np.r_[starts[1:], length] - 1]
        signals = np.moveaxis(np.where(falling, extremes[::-1], extremes), 0, -1).reshape(*signals.shape[:2], -1)
    low = signals.min(axis=2, keepdims=True)
    spread = signals.max(axis=2, keepdims=True) - low
    levels = np.rint((signals - low) * (_LEVELS / np.maximum(spread, 1e-300))).astype(np.int8)
    names = [name[:_NAME_CHARACTERS] for name in channels[:_CHANNELS]]
    about = [seconds, names, len(channels) - _CHANNELS] if len(channels) > _CHANNELS else [seconds, names]
    head = json.dumps(about, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"
    parts = np.concatenate([low, spread], axis=2).astype("<f4"), np.diff(levels, prepend=np.int8(0))
    bodies = np.hstack([part.reshape(len(signals), -1).view(np.uint8) for part in parts])
    return [base64.urlsafe_b64encode(_compressed(head + body.tobytes())).rstrip(b"=").decode() for body in bodies]


def _compressed(content: bytes) -> bytes:
    """Compress only runs of equal bytes. A search for other matches would take most of the time."""
    compressor = zlib.compressobj(wbits=9, memLevel=5, strategy=zlib.Z_RLE)
    return compressor.compress(content) + compressor.flush()
