"""Tells a source's recordings apart where its clock starts again, and names each by its first reading.

Files, `SensorFeatures` and `Publisher` all use these rules. Stored ids depend on them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from ...schemas.arrays import Doubles
from ...schemas.extraction import FIRST_DATE

STEADY = 8
"""Readings in order on both sides of a step back in time, which tell a new recording from shuffled readings."""
First = tuple[float, ...] | None
"""The time and values of a recording's first reading, or None if its times are dates."""


def first_reading(time: float, channels: Sequence[str], values: Doubles) -> First:
    """Return what names a recording that begins with this reading, whatever the order of its channels."""
    if time >= FIRST_DATE:
        return None
    in_order = sorted(range(len(channels)), key=lambda place: channels[place].casefold())
    return float(time), *np.nan_to_num(values[in_order]).tolist()


def restarts(times: Doubles, window: float) -> list[int]:
    """Return where the clock starts again.

    That is where it steps back by more than `window`, with the readings before and after in order, and does not at
    once catch up again.
    """
    steps = times[1:] - times[:-1]
    if not len(backs := (steps < 0).nonzero()[0]):
        return []
    apart = np.diff(backs, prepend=-1, append=len(times) + STEADY)
    # Among dates, a step back from a few wild stamps only returns to where the clock was.
    before = np.where(times[backs] < FIRST_DATE, times[backs], times[np.maximum(backs - STEADY + 1, 0)])
    behind = times[np.minimum(backs + STEADY, len(times) - 1)] < before
    return list(backs[(steps[backs] < -window) & (apart[:-1] >= STEADY) & (apart[1:] >= STEADY) & behind] + 1)


@dataclass(eq=False, slots=True)
class ClockRun:
    """What `LiveClock` remembers of one recording."""

    first: First
    latest: float
    latest_values: bytes = b""
    tails: dict[tuple[str, ...], list[float]] = field(default_factory=dict)
    """The last few times of each set of channels, in order. Each set may be given in calls of its own."""


class LiveClock:
    """Finds the `restarts` of one source's undated clock, in readings that are given a call at a time.

    Unlike a file, a call cannot show what follows it. So the recording before a restart is remembered, and goes on
    if the step back turns out to have been a few stragglers.
    """

    def __init__(self, window: float) -> None:
        self._window = window
        self.runs: list[ClockRun] = []
        """The recordings that may still get readings: at most two, and the current one last."""

    def split(self, channels: tuple[str, ...], times: Doubles, values: Doubles) -> Iterator[tuple[ClockRun, slice]]:
        """Yield each recording that these readings belong to, with its own rows."""
        if self._resumes_earlier_run(times.item(0)):
            self.runs.reverse()
        starts = self._restarts(channels, times, values)
        if self.runs and not starts:
            _note(self.runs[-1], channels, times, values)
            yield self.runs[-1], slice(None)
            return
        for start, stop in pairwise(sorted({0, *starts, len(times)})):
            run_times, run_values = times[start:stop], values[start:stop]
            if start in starts or not self.runs:
                earliest = run_times.argmin()
                first = first_reading(run_times[earliest], channels, run_values[earliest])
                self.runs = [*self.runs[-1:], ClockRun(first, run_times.item(earliest))]
            _note(self.runs[-1], channels, run_times, run_values)
            yield self.runs[-1], slice(start, stop)

    def _resumes_earlier_run(self, time: float) -> bool:
        if len(self.runs) < 2:
            return False
        earlier, current = self.runs
        return 0 < time - earlier.latest <= self._window < abs(time - current.latest)

    def _restarts(self, channels: tuple[str, ...], times: Doubles, values: Doubles) -> list[int]:
        if self.runs and len(times) == 1 and times.item() > self.runs[-1].latest:
            return []
        if not self.runs or _is_sent_again(self.runs[-1], times, values):
            return restarts(times, self._window)
        tail = self.runs[-1].tails.get(channels, [])
        return [start - len(tail) for start in restarts(np.concatenate([tail, times]), self._window)]


def _is_sent_again(run: ClockRun, times: Doubles, values: Doubles) -> bool:
    """Return whether a call holds the latest reading once more, as one does that is repeated after an error."""
    return any(row.tobytes() == run.latest_values for row in values[times == run.latest])


def _note(run: ClockRun, channels: tuple[str, ...], times: Doubles, values: Doubles) -> None:
    """Remember a recording's latest reading, and the last few times of these channels."""
    last = times.argmax()
    if times.item(last) >= run.latest:
        run.latest, run.latest_values = times.item(last), values[last].tobytes()
    run.tails[channels] = sorted([*run.tails.get(channels, ()), *times[-STEADY:].tolist()])[-STEADY:]
