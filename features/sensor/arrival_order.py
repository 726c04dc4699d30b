"""Learns whether a live source's readings come in order, so that its uneven windows need not wait for more."""

import math
from dataclasses import dataclass

SHORT_WAIT = 0.25
"""Seconds that such a source's window still waits, since partitions deliver a little out of order."""
_FIRST_WAITS, _WAITS_AFTER_DISORDER = 2, 200
"""How many windows must wait in vain: at first, and after a reading has come out of order."""


@dataclass(slots=True)
class ArrivalOrder:
    """A source is taken to send in order once `waits_left` more windows have waited in vain."""

    waits_left: int = _FIRST_WAITS
    _marked_at: float = -math.inf
    _mark: float = -math.inf
    """The time that the readings had reached at `_marked_at`, on the clock by which they are heard."""
    _passed: float = -math.inf
    """The mark before it. A reading of an earlier time has come too late for a short wait."""

    @property
    def is_kept(self) -> bool:
        """Whether the source is taken to keep its readings in order."""
        return self.waits_left == 0

    def note_readings(self, earliest: float, latest: float, heard: float) -> None:
        """Note readings from the time `earliest` to `latest`, which arrived at `heard`."""
        if heard - self._marked_at > SHORT_WAIT / 2:
            self._passed, self._mark, self._marked_at = self._mark, latest, heard
        elif heard == self._marked_at:
            self._mark = max(self._mark, latest)
        if earliest < self._passed:
            self.waits_left = _WAITS_AFTER_DISORDER

    def note_waits(self, windows: int) -> None:
        """Count windows that have waited for all of `lateness`. Readings that are not live prove nothing."""
        if self._marked_at > -math.inf:
            self.waits_left = max(self.waits_left - windows, 0)
