"""Since when the job has been listening. Its own absence is no silence of a source."""

import math

from ..schemas.elements import Heartbeat

_SHARE_OF_SILENCE = 0.5
"""After a break, a source needs time to reach the broker again, and its readings to become samples."""
_MOST_BREAKS = 100


class Listening:
    """Keeps the breaks that heartbeats tell of: restarts, outages, stalls and backlogs of readings."""

    def __init__(self) -> None:
        self._breaks: list[tuple[float, float]] = []
        """The length and end of each that no later one has outlasted, so the longest comes first."""

    def note(self, heartbeat: Heartbeat) -> None:
        """Record the break that ended with this heartbeat, which is mostly of no length."""
        longer = [each for each in self._breaks[:_MOST_BREAKS] if each[0] > heartbeat.break_seconds]
        self._breaks = [*longer, (heartbeat.break_seconds, heartbeat.now)]

    def since(self, silence: float) -> float:
        """Return the end of the last break that could be mistaken for a silence of so many seconds."""
        return max((end for length, end in self._breaks if length > _SHARE_OF_SILENCE * silence), default=-math.inf)
