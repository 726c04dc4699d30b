"""One source's readings on one clock, held while their windows are open."""

import math
from bisect import bisect_left
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...datasets.readings.clocks import First
from ...schemas.arrays import Doubles, Indices, Mask
from ...schemas.reading_counts import ReadingCounts
from .arrival_order import ArrivalOrder
from .held_readings import CODES, FIELDS, HEARD, TIME, UNCOUNTED, VALUES, HeldReadings, Names, Packed
from .windows import NO_CODE

_MOST_RANGES = 256
_MOST_NEW_VALUES = 2**20


class WindowNumbers:
    """A set of window numbers, as rising ranges that include both ends. It forgets the lowest of too many ranges."""

    def __init__(self, ranges: list[tuple[float, float]] | None = None) -> None:
        self.ranges = ranges or []

    @property
    def highest(self) -> float:
        return self.ranges[-1][1] if self.ranges else -math.inf

    def add(self, low: float, high: float) -> None:
        """Add a range of numbers that are not in the set yet."""
        place = bisect_left(self.ranges, (low, high))
        if place < len(self.ranges) and self.ranges[place][0] <= high + 1:
            high = max(high, self.ranges.pop(place)[1])
        if place and self.ranges[place - 1][1] >= low - 1:
            place -= 1
            low, earlier_high = self.ranges.pop(place)
            high = max(high, earlier_high)
        self.ranges.insert(place, (low, high))
        del self.ranges[:-_MOST_RANGES]

    def holds(self, numbers: Doubles) -> Mask:
        """Return which of the numbers lie in one of the ranges."""
        lows, highs = np.array(self.ranges).reshape(-1, 2).T
        return np.asarray(lows.searchsorted(numbers, "right") > highs.searchsorted(numbers, "left"))


class CutPlan(NamedTuple):
    """Which further readings could close a window, as the last cut found."""

    latest: float
    """The latest time that it saw. A reading up to that time may fill a hole."""
    ready_at: float | None
    """The time of the earliest later reading that could. None while a window waits that no such reading releases."""


ANY_READING = CutPlan(latest=math.inf, ready_at=None)
"""The plan under which every further reading is worth a cut."""


@dataclass(eq=False, slots=True)
class Recording:
    """The readings of a source's open windows, and a few closed ones around them that tell each channel's pace.

    Readings may be added in any order. Only the `Cutter` takes them out.
    """

    source: str
    first: First
    """The time and values of its first reading, which name it. None where times are dates."""
    counts: ReadingCounts
    held: HeldReadings = field(default_factory=HeldReadings)
    made: WindowNumbers = field(default_factory=WindowNumbers)
    """The windows that have become samples."""
    made_under: str = ""
    """The key of the cutter that made them."""
    head: float = -math.inf
    """The latest time among the readings that were added last."""
    has_ended: bool = False
    """Whether no more readings will come, so that every window closes at the next cut."""
    limit: float = math.inf
    """No window that ends after this time may close, because readings of it may lie unread."""
    order: ArrivalOrder = field(default_factory=ArrivalOrder)

    # The last cut sets these, so that the next is made only when it could close something.
    plan: CutPlan | None = None
    """None before the first cut."""
    wait_from: float | None = None
    """When the first of the waiting windows will have only `lateness` left to wait. None if no window waits so."""
    is_at_limit: bool = False
    """Whether a window could not be judged because of `limit`."""

    # The earliest and the latest time of the readings that have come since the last cut.
    new_from: float = math.inf
    new_until: float = -math.inf

    def add(
        self,
        channels: Names,
        times: Doubles,
        values: Doubles,
        *,
        heard: float | None = None,
        codes: Indices | None = None,
        is_new: Mask | None = None,
    ) -> None:
        """Hold readings with finite `times` in seconds, (readings, channels) `values` and (readings, 2) `codes`.

        Without `heard`, each reading counts as heard at its own time. Only those that are `is_new` are counted.
        """
        rows = np.empty((len(times), FIELDS + len(channels)))
        rows[:, TIME] = times
        rows[:, HEARD] = times if heard is None else heard
        rows[:, UNCOUNTED] = 1 if is_new is None else is_new
        rows[:, CODES] = NO_CODE if codes is None else codes
        rows[:, VALUES] = values
        self.held.add(channels, rows)
        self.counts.received += len(times) if is_new is None else int(is_new.sum())
        earliest, self.head = float(times.min()), float(times.max())
        self.new_from, self.new_until = min(self.new_from, earliest), max(self.new_until, self.head)
        if heard is not None:
            self.order.note_readings(earliest, self.head, heard)

    def may_complete_window(self, window: float) -> bool:
        """Return whether the readings that came since the last cut are worth another."""
        if not self.held.new_size:
            return False
        if self.held.new_size > _MOST_NEW_VALUES:
            return True
        if self.plan is None:
            # A whole window has at least three readings.
            return self.new_until - self.new_from >= 0.66 * window
        latest, ready_at = self.plan
        return self.new_from <= latest or (ready_at is not None and self.new_until >= ready_at)

    def has_waited(self, now: float, lateness: float) -> bool:
        """Return whether a window has waited long enough to close without a further reading."""
        return self.wait_from is not None and self.wait_from + lateness <= now

    def wait_no_later_than(self, moment: float) -> None:
        """Have `lateness` begin by this moment at the latest."""
        if self.wait_from is None or moment < self.wait_from:
            self.wait_from = moment

    def keep(self, channels: Names, kept: Doubles | Packed | None) -> None:
        """Hold only these readings, which a cut has left."""
        self.held.keep(channels, kept)
        self.new_from, self.new_until = math.inf, -math.inf
