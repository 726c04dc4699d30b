"""Where windows lie, what they are called, and which readings they hold. Nothing here has state."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

import numpy as np
from xxhash import xxh3_64_hexdigest

from ...schemas.arrays import Doubles, Indices, Mask
from ...schemas.errors import LabelsieveError
from ...schemas.extraction import FIRST_DATE, MOST_OVERLAP

NO_CODE = -1
_VALUES_AT_ONCE = 2**20
_WINDOWS_AT_ONCE = 2_000


@dataclass(frozen=True, eq=False)
class Readings:
    """`values` is (readings, channels), with NaN where one is missing. `codes` is (readings, 2): label and split."""

    times: Doubles
    values: Doubles
    codes: Indices

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate(each) for each in zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice | Indices) -> Self:
        own = vars(self).values()
        return type(self)(*(each[rows] if isinstance(rows, slice) else each.take(rows, axis=0) for each in own))

    def where(self, wanted: Mask) -> Self:
        return self if wanted.all() else self[np.flatnonzero(wanted)]

    def in_order(self) -> Self:
        """By time, and without repeats. Readings that share a time keep their order."""
        if (self.times[1:] > self.times[:-1]).all():
            return self
        ordered = self[np.argsort(self.times, kind="stable")]
        same = (np.diff(ordered.times) == 0) & (np.diff(np.nan_to_num(ordered.values), axis=0) == 0).all(axis=1)
        return ordered.where(np.r_[True, ~same])


@dataclass(frozen=True, eq=False)
class Windows:
    """Of any sources. `readings` has `counts` rows for each in turn, with times in seconds from its start.

    `fallback` is (windows, channels): what stands in for a channel that has no value in a window.
    """

    ids: list[str]
    sources: list[str]
    starts: Doubles
    counts: Indices
    readings: Readings
    fallback: Doubles

    def __len__(self) -> int:
        return len(self.ids)


def in_batches(parts: Iterable[Windows]) -> Iterator[Windows]:
    """Joins small parts, since describing one window costs nearly as much as describing fifty."""
    held: list[Windows] = []
    windows = values = 0
    for part in parts:
        held.append(part)
        windows, values = windows + len(part), values + part.readings.values.size
        if 2 * windows > _WINDOWS_AT_ONCE or 2 * values > _VALUES_AT_ONCE:
            yield _joined(held)
            held, windows, values = [], 0, 0
    if held:
        yield _joined(held)


def _joined(parts: list[Windows]) -> Windows:
    return Windows(
        [name for part in parts for name in part.ids],
        [name for part in parts for name in part.sources],
        np.concatenate([part.starts for part in parts]),
        np.concatenate([part.counts for part in parts]),
        Readings.joined([part.readings for part in parts]),
        np.concatenate([part.fallback for part in parts]),
    )


class Grid:
    """Where a recording's windows lie, from the `time` and `values` of its first reading.

    If that is a date, they lie on the clock, and are named by their number since 1970. Otherwise they start at that
    reading, which is in their ids. Either way, the methods count windows from the one in which it falls.
    """

    def __init__(self, window: float, hop: float, time: float, values: Doubles) -> None:
        self.window, self.hop = window, hop
        # Seconds since 1970 are exact only to a microsecond.
        self._digits = 6 if abs(time) > 1e6 else 9
        if time >= FIRST_DATE:
            self._before = math.floor(Fraction(time) / (exact_hop := Fraction(str(hop))))
            self._origin, named = float(self._before * exact_hop), [window, hop]
        else:
            self._before, self._origin, named = 0, time, [round(time, 3), window, hop, *np.nan_to_num(values)]
        self._tag = xxh3_64_hexdigest(np.array(named, np.float64).tobytes())[:8]

    def first_whole(self, stamps: Doubles, step: float) -> int:
        """The number of the first window whose start these readings reach back to."""
        return max(math.ceil((stamps[0] - 0.999 * step) / self.hop), 0)

    def stamps(self, times: Doubles) -> Doubles:
        """Seconds from the start of window 0. Rounding keeps a reading on its side of an edge."""
        return np.asarray(self._rounded(times - self._origin))

    def edges(self, numbers: Any) -> tuple[Any, Any]:
        """The stamps at which these windows start and end. A window holds its start, and not its end."""
        return self._rounded(starts := numbers * self.hop), self._rounded(starts + self.window)

    def start_time(self, stamp: float) -> float:
        """Of the window that starts at this stamp."""
        return round(self._origin + stamp, self._digits)

    def first_open(self, stamp: float) -> int:
        """The number of the first window that ends after this stamp."""
        near = math.floor((stamp - self.window) / self.hop)
        return next((number for number in (near, near + 1) if self.edges(number)[1] > stamp), near + 2)

    def numbers(self, stamps: Doubles) -> Indices:
        """Those of the windows that hold any of these rising stamps."""
        breaks = (stamps[1:] - stamps[:-1] > self.window).nonzero()[0].tolist()
        stretches = zip(stamps[[0, *(at + 1 for at in breaks)]].tolist(), stamps[[*breaks, -1]].tolist(), strict=True)
        spans = [
            np.arange(math.floor((a - self.window) / self.hop), math.floor(b / self.hop) + 2) for a, b in stretches
        ]
        near = np.unique(np.concatenate(spans)) if breaks else spans[0]
        firsts, stops = map(stamps.searchsorted, self.edges(near))
        return np.asarray(near[firsts < stops])

    def windows(
        self, source: str, numbers: Indices, stamps: Doubles, readings: Readings, known: Doubles
    ) -> Iterator[Windows]:
        """Of readings that are in order, a bounded part at a time. `known` is a fallback for each reading."""
        starts, ends = self.edges(numbers)
        firsts, stops = stamps.searchsorted(starts), stamps.searchsorted(ends)
        counts, channels = stops - firsts, readings.values.shape[1]
        size = min(_VALUES_AT_ONCE // (channels * counts.max(initial=1)) + 1, _WINDOWS_AT_ONCE)
        for some in (slice(at, at + size) for at in range(0, len(numbers), size)):
            rows = ranges(firsts[some], counts[some])
            own = readings[rows]
            times = stamps[rows] - starts[some].repeat(counts[some])
            ids = [f"{source}-{self._tag}-{number}" for number in (self._before + numbers[some]).tolist()]
            yield Windows(
                ids,
                [source] * len(ids),
                np.array(list(map(self.start_time, starts[some].tolist()))),
                counts[some],
                Readings(times, own.values, own.codes),
                known[firsts[some]],
            )

    def _rounded(self, seconds: Any) -> Any:
        """As by `np.round`, whose fixed cost is several times this, and is paid for every source."""
        return np.rint(seconds * 10.0**self._digits) / 10.0**self._digits


def checked_lengths(window: float, hop: float | None) -> tuple[float, float]:
    hop = window if hop is None else hop
    for name, seconds in (("window", window), ("hop", hop)):
        if not 1e-6 <= seconds <= 1e9:
            raise LabelsieveError(f"{name}: must be a positive number of seconds (got {seconds})")
    if hop * MOST_OVERLAP < window:
        raise LabelsieveError(f"hop: must be at least 1/{MOST_OVERLAP} of the window (got {hop})")
    return float(window), float(hop)


def ranges(firsts: Indices, counts: Indices) -> Indices:
    """`counts` numbers from each of `firsts`, end to end."""
    return np.asarray(np.arange(counts.sum()) + (firsts - counts.cumsum() + counts).repeat(counts))
