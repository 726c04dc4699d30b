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
"""A rate within this factor of the usual one is no problem."""
_AGREEING = 1.05
"""Windows agree on a rate if their steps are within this factor."""
_WINDOWS_OF_A_RATE = 6
"""A source has a rate once this many windows in a row agree on it. An irregular one never has."""
_PACE_SECONDS = 10
_FEWEST_ARRIVALS = 5
_MOST_SPEED, _MOST_SPEED_WITH_PAUSES = 20, 3
"""How much faster than the job's clock a live source's may run. Files come faster, or one by one."""
_PAUSE_DECAY = 0.9
_ENDED_KEPT = 20
"""How many of a source's ended problems are remembered."""


@dataclass(slots=True)
class Pace:
    """Judges whether a source is live: whether its own time goes on at about the speed of the job's clock.

    It does so an interval at a time. The present one began at `since` on the job's clock and at `time` on the source's.
    `steady_arrivals` counts the arrivals in the latest live intervals, and `usual_pause` is the longest recent pause.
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
            if pause > 0:
                self.arrivals += 1
            self.longest_pause = max(self.longest_pause, pause)
            if now - self.since < _PACE_SECONDS:
                return
            self._judge_interval(speed=(time - self.time) / (now - self.since))
        self.since, self.time, self.arrivals, self.longest_pause = now, time, 0, 0

    def _judge_interval(self, speed: float) -> None:
        """Count the interval that ends, in which the source's time went `speed` times as fast as the job's."""
        has_paused = 2 * self.longest_pause > _PACE_SECONDS
        most_speed = _MOST_SPEED_WITH_PAUSES if has_paused else _MOST_SPEED
        if 0 < speed <= most_speed:
            self.steady_arrivals += 1 if has_paused else self.arrivals
        else:
            self.steady_arrivals = 0
        self.usual_pause = max(_PAUSE_DECAY * self.usual_pause, self.longest_pause)


@dataclass(slots=True)
class Streak:
    """Windows or readings in a row that have something in common, the first of which is at `start`."""

    start: float
    count: int = 0
    step: float = 0


@dataclass(slots=True)
class Health:
    """The state of one source's sensor: whether it is silent, lacks values or has changed its rate.

    `problems` are the open ones and the latest that ended. `news` is what has yet to be sent of them.
    Times are seconds on the source's clock.
    """

    problems: list[Problem] = field(default_factory=list)
    news: list[Problem] = field(default_factory=list)
    pace: Pace = field(default_factory=Pace)
    last_reading: float = 0
    last_value: float | None = None
    """The time of the latest reading that had one."""
    nulls: Streak | None = None
    """The latest readings, if they had no value at all."""
    last_window: float | None = None
    lone_readings: int = 0
    """How many had been alone in their windows by then."""
    lacking: dict[str, Streak] = field(default_factory=dict)
    """By channel, the latest windows that lacked it."""
    usual_step: float | None = None
    steps: Streak | None = None
    """The latest windows that agree on the seconds between readings."""

    def open_problem(self, kind: ProblemKind, channel: str | None = None) -> Problem | None:
        """Return the problem of this kind and channel that has not ended, if there is one."""
        for problem in self.problems:
            if problem.end is None and (problem.kind, problem.channel) == (kind, channel):
                return problem
        return None

    def note_readings(self, times: Doubles, values: Doubles, window: float) -> None:
        """End a silence, and follow readings that have no value at all."""
        if self.problems:
            self._end("silent", None, float(times.min()))
        self.last_reading = float(times[-1])
        # The usual case, which is quick to see: every reading has the first channel.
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
        """Note a change of rate if readings have become too slow to fill a window. `total` have been alone so far."""
        if made_windows:
            self.lone_readings = total
        elif self.usual_step and self.last_window is not None and total - self.lone_readings >= _WINDOWS_OF_A_RATE:
            self._begin("rate", None, self.last_window + window)
            self.steps = None

    def fall_silent(self) -> None:
        """Begin a silence at the last reading."""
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
        for channel in [name for name in self.lacking if name not in missing]:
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
            problem = Problem(kind, channel, start)
            self.problems.append(problem)
            self.news.append(problem)

    def _end(self, kind: ProblemKind, channel: str | None, end: float) -> None:
        if problem := self.open_problem(kind, channel):
            ended = problem._replace(end=max(end, problem.start))
            self.news.append(ended)
            ended_before = [other for other in self.problems if other.end is not None]
            still_open = [other for other in self.problems if other.end is None and other != problem]
            self.problems = [*ended_before[1 - _ENDED_KEPT :], ended, *still_open]


def _are_alike(one: float, other: float, factor: float) -> bool:
    return one <= factor * other and other <= factor * one
