"""A made-up fleet of presses: what each does when, and the readings that its sensors give."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from ...schemas.arrays import Doubles, Indices
from ...schemas.records import AnswerPeriod

STATES = ("idle", "running", "rattling")
IDLE, RUNNING, RATTLING = range(len(STATES))
CHANNELS = ("current", "vibration")
SOURCES = tuple(f"press-{number}" for number in range(1, 7))
HERTZ = 25
SHIFT_SECONDS = 1_200
SHIFTS = 3
RATTLING_PRESS, PRESS_WITH_BAD_SENSOR = "press-4", "press-6"
"""From the second shift on, the first rattles now and then. In the last, the other's vibration sensor fails."""
_RATTLES_A_SHIFT = 5


@dataclass(frozen=True, eq=False)
class Fleet:
    """`states` has each source's state in each second from the time `start`."""

    start: float
    states: dict[str, Indices]
    seed: int

    @classmethod
    def made_up(cls, start: float, seed: int) -> "Fleet":
        rng, seconds = np.random.default_rng(seed), SHIFTS * SHIFT_SECONDS
        states = {}
        for source in SOURCES:
            lengths = 2 * rng.integers(30, 120, seconds // 60)
            states[source] = np.repeat(np.arange(len(lengths)) % 2, lengths)[:seconds]
        apart = SHIFT_SECONDS // _RATTLES_A_SHIFT
        for first in range(SHIFT_SECONDS + apart // 2, seconds, apart):
            states[RATTLING_PRESS][first - 10 : first + 40] = RUNNING
            states[RATTLING_PRESS][first : first + 2 * rng.integers(2, 12)] = RATTLING
        return cls(start, states, seed)

    def readings(self, shift: int) -> Iterator[tuple[str, Doubles, Doubles]]:
        """Yield each source with the times and the (readings, channels) values of one shift, counted from 0."""
        seconds = shift * SHIFT_SECONDS + np.arange(SHIFT_SECONDS * HERTZ) / HERTZ
        for number, source in enumerate(SOURCES):
            rng, states = np.random.default_rng([self.seed, shift, number]), self.states[source][seconds.astype(int)]
            stroke = (states != IDLE) * np.sin(2 * np.pi * 1.5 * seconds)
            rattle = (states == RATTLING) * np.sin(2 * np.pi * 9 * seconds)
            values = np.column_stack([4 * (states != IDLE) + stroke, stroke + 1.5 * rattle])
            values += rng.normal(scale=0.25, size=values.shape)
            if source == PRESS_WITH_BAD_SENSOR and shift == SHIFTS - 1:
                values[-HERTZ * 60 :, CHANNELS.index("vibration")] = np.nan
            yield source, self.start + seconds, values

    def periods(self, source: str, start: float, end: float) -> list[AnswerPeriod]:
        """Return what an annotator would mark in a stretch of a source's time."""
        periods = []
        seconds = range(int(start - self.start), int(np.ceil(end - self.start)))
        for state, run in groupby(seconds, self.states[source].__getitem__):
            run_seconds = list(run)
            first, last = self.start + run_seconds[0], self.start + run_seconds[-1] + 1
            periods.append(AnswerPeriod(start=max(first, start), end=min(last, end), label=STATES[state]))
        return periods

    def rattles(self) -> list[AnswerPeriod]:
        whole = self.periods(RATTLING_PRESS, self.start, self.start + SHIFTS * SHIFT_SECONDS)
        return [period for period in whole if period.label == STATES[RATTLING]]
