"""Follows one source's readings and windows, and notes when a problem with its sensor begins and ends."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from ...schemas.arrays import Doubles
from ...schemas.extraction import FIRST_DATE
from ...schemas.problems import Problem, ProblemKind

PATIENCE = 3
"""For this many windows or usual pauses, something may be missing without being a problem."""
_SAME_RATE = 1.2
_AGREEING = 1.05
_WINDOWS_OF_A_RATE = 6
"""A source has a rate once this many windows in a row agree on it. An irregular one never has."""
_PACE_SECONDS = 10
_FEWEST_ARRIVALS = 5
_MOST_SPEED, _MOST_SPEED_WITH_PAUSES = 20, 3
"""How much faster than the job's clock a live source's may run. Files come faster, or one by one."""
_PAUSE_DECAY = 0.9
_ENDED_KEPT = 20


@dataclass(slots=True)
class Pace:
    """Whether a source is live. It is judged a span at a time, from `since` on the job's clock and `time` on its own.

    `steady_arrivals` counts those in the latest steady spans, and `usual_pause` is the longest recent one.
    """

    since: float | None = None
    time: float = 0
    arrivals: int = 0
    longest_pause: float = 0
    steady_arrivals: int = 0
    usual_pause: float = 0

    @property
    def is_steady(self) -> bool:
        return self.steady_arrivals >= _FEWEST_ARRIVALS

    def note_arrival(self, now: float, pause: float | None, time: float) -> None:
        """Note readings up to `time`. Their `pause` is None if the job was not listening all the while."""
        if pause is not None and self.since is not None:
            self.arrivals, self.longest_pause = self.arrivals + (pause > 0), max(self.longest_pause, pause)
            if now - self.since < _PACE_SECONDS:
                return
            has_paused = 2 * self.longest_pause > _PACE_SECONDS
            is_live = (
                0 < (time - self.time) / (now - self.since) <= (_MOST_SPEED_WITH_PAUSES if has_paused else _MOST_SPEED)
            )
            self.steady_arrivals = self.steady_arrivals + (1 if has_paused else self.arrivals) if is_live else 0
            self.usual_pause = max(_PAUSE_DECAY * self.usual_pause, self.longest_pause)
        self.since, self.time, self.arrivals, self.longest_pause = now, time, 0, 0


@dataclass(slots=True)
class Streak:
    """Windows or readings in a row that have something in common, the first of which is at `start`."""

    start: float
    count: int = 0
    step: float = 0


@dataclass(slots=True)
class Health:
    """`problems` are the open ones and the latest that ended. `news` is what has yet to be sent of them."""

    problems: list[Problem] = field(default_factory=list)
    news: list[Problem] = field(default_factory=list)
    pace: Pace = field(default_factory=Pace)
    last_reading: float = 0
    last_value: float | None = None
    """The time of the latest reading that had one."""
    nulls: Streak | None = None
    last_window: float | None = None
    lone_readings: int = 0
    """How many had been alone in their windows by then."""
    lacking: dict[str, Streak] = field(default_factory=dict)
    usual_step: float | None = None
    steps: Streak | None = None

    def open_problem(self, kind: ProblemKind, channel: str | None = None) -> Problem | None:
        return next((each for each in self.problems if each.end is None and each[:2] == (kind, channel)), None)

    def note_readings(self, times: Doubles, values: Doubles, window: float) -> None:
        """End a silence, and follow readings that have no value at all."""
        if self.problems:
            self._end("silent", None, float(times.min()))
        self.last_reading = float(times[-1])
        if self.nulls is None and not math.isnan(values[:, :1].sum() if values.size else math.nan):
            self.last_value = self.last_reading
            return
        order = np.argsort(times, kind="stable")
        times, is_null = times[order], np.asarray(np.isnan(values[order]).all(axis=1))
        firsts = np.flatnonzero(np.diff(is_null, prepend=not is_null[0]))
        for first, stop in zip(firsts.tolist(), [*firsts[1:].tolist(), len(times)], strict=True):
            if is_null[first]:
                self._note_nulls(times[first:stop], window)
            else:
                self._end("no_values", None, float(times[first]))
                self.nulls, self.last_value = None, float(times[stop - 1])

    def note_window(self, start: float, step: float | None, missing: Collection[str]) -> None:
        """Follow the channels that a window is `missing`, and the seconds between its readings."""
        if self.last_window is not None and FIRST_DATE <= start < self.last_window:
            return
        self.last_window = start
        if self.lacking or missing:
            self._note_missing(start, missing)
        # The pace of a window that lacks a channel may be another channel's.
        if step and not missing:
            self._note_step(start, step)

    def note_lone_readings(self, total: int, window: float, *, made_windows: bool) -> None:
        """Readings that have become too slow to fill any window are a change of rate too."""
        if made_windows:
            self.lone_readings = total
        elif self.usual_step and self.last_window is not None and total - self.lone_readings >= _WINDOWS_OF_A_RATE:
            self._begin("rate", None, self.last_window + window)
            self.steps = None

    def fall_silent(self) -> None:
        self._begin("silent", None, self.last_reading)

    def accept_rate(self) -> None:
        """Take the present rate for the usual one."""
        if self.steps and self.steps.count >= _WINDOWS_OF_A_RATE and self.last_window is not None:
            self.usual_step = self.steps.step
            self._end("rate", None, self.last_window)

    def _note_nulls(self, times: Doubles, window: float) -> None:
        # Where each tag has a message of its own, another may have had a value at these times.
        if self.last_value is not None and times[-1] >= FIRST_DATE:
            times = times[times > self.last_value]
        if len(times):
            self.nulls = self.nulls or Streak(float(times[0]))
            self.nulls.count += len(times)
            if self.nulls.count >= PATIENCE and times[-1] - self.nulls.start >= PATIENCE * window:
                self._begin("no_values", None, self.nulls.start)

    def _note_missing(self, start: float, missing: Collection[str]) -> None:
        for channel in [each for each in self.lacking if each not in missing]:
            del self.lacking[channel]
            self._end("no_values", channel, start)
        for channel in missing:
            streak = self.lacking.setdefault(channel, Streak(start))
            streak.count += 1
            if streak.count == PATIENCE:
                self._begin("no_values", channel, streak.start)

    def _note_step(self, start: float, step: float) -> None:
        if not (self.steps and _are_alike(step, self.steps.step, _AGREEING)):
            self.steps = Streak(start, step=step)
        self.steps.count += 1
        if self.steps.count == _WINDOWS_OF_A_RATE:
            self.usual_step = self.usual_step or step
            if _are_alike(step, self.usual_step, _SAME_RATE):
                self._end("rate", None, self.steps.start)
            else:
                self._begin("rate", None, self.steps.start)

    def _begin(self, kind: ProblemKind, channel: str | None, start: float) -> None:
        if not self.open_problem(kind, channel):
            self.problems.append(problem := Problem(kind, channel, start))
            self.news.append(problem)

    def _end(self, kind: ProblemKind, channel: str | None, end: float) -> None:
        if problem := self.open_problem(kind, channel):
            self.news.append(ended := problem._replace(end=max(end, problem.start)))
            earlier = [each for each in self.problems if each.end is not None][1 - _ENDED_KEPT :]
            self.problems = [*earlier, ended, *(each for each in self.problems if each.end is None and each != problem)]


def _are_alike(one: float, other: float, factor: float) -> bool:
    return one <= factor * other and other <= factor * one
