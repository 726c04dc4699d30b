"""Holds one stream's readings until their windows close, and knows which records it still needs."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

import numpy as np
import pyarrow as pa

from ...features.sensor.recordings import Recording
from ...features.sensor.samples import Describer
from ...features.sensor.windows import Grid, Readings, Windows
from ...schemas.arrays import Doubles
from ...schemas.errors import BadRecord, LabelsieveError
from ...schemas.events import RawReadings
from ...schemas.extract_settings import SensorSettings
from ...schemas.partition import Partition

_SHORTEST_REACH = 60
_WINDOWS_OF_REACH = 10
_MOST_RUNS_A_SOURCE = 4
_MOST_CHANNEL_SETS = 64


class _Run:
    """Readings of one source that lie near each other in time. A wild clock makes a run of its own.

    `edition` is that of its first record. `holds` has, for each part, its last time and its first record.
    """

    def __init__(self, recording: Recording, describer: Describer, part: RawReadings, edition: int) -> None:
        self.recording, self.describer, self.first, self.edition = recording, describer, part.first, edition
        self.start, self.end = float(part.times[0]), float(part.times[-1])
        self.heard_at = 0.0
        self.waiting: list[Readings] = []
        self.holds: list[tuple[float, Partition, int]] = []
        self.is_straggler = False
        self.unused = 0
        """Its readings, while it has made no window."""
        self.is_flushed = False
        self._trusted = -math.inf
        self._untrusted: list[tuple[float, float]] = []

    def add(self, part: RawReadings, readings: Readings, heard_at: float) -> None:
        self.start, self.end = min(self.start, part.times[0]), max(self.end, part.times[-1])
        self.heard_at, self.is_flushed = max(self.heard_at, heard_at), False
        self.waiting.append(readings)
        self.holds.append((part.times[-1], part.partition, int(part.offsets.min())))
        self._untrusted.append((part.stamp, part.times[-1]))

    def gap_to(self, part: RawReadings) -> float:
        return float(max(self.start - part.times[-1], part.times[0] - self.end))

    def windows(self, stamp: float, settings: SensorSettings, *, flush: bool) -> list[Windows]:
        """A record later than `stamp` closes nothing yet, since other partitions may still hold what came before it."""
        self._trusted = max([self._trusted, *(end for own, end in self._untrusted if own <= stamp)])
        self._untrusted = [each for each in self._untrusted if each[0] > stamp]
        until = math.inf if flush else self._trusted - settings.lateness
        if self.is_flushed or until < max(self.recording.closed_until, self.start) + settings.window:
            return []
        found: list[Windows] = []
        if self.waiting:
            waiting = Readings.joined(self.waiting)
            ready = waiting.times <= until
            self.waiting = [] if ready.all() else [waiting.where(~ready)]
            found += self.recording.add(waiting.where(ready)) if ready.any() else ()
        found += self.recording.finish() if flush else ()
        self.holds = [each for each in self.holds if each[0] >= self.recording.closed_until]
        self.is_flushed = flush
        return found


class OpenWindows:
    """`left_out` counts what gave no sample, and `late` the readings among that."""

    def __init__(self, settings: SensorSettings) -> None:
        self.left_out: Counter[str] = Counter()
        self.late = 0
        self._settings = settings
        self._reach = max(_SHORTEST_REACH, _WINDOWS_OF_REACH * (settings.window + settings.lateness))
        """Readings further apart are of different runs, and a run that is silent for this long is given up."""
        self._runs: dict[str, list[_Run]] = {}
        self._closed: dict[Describer, list[Windows]] = {}
        self._describer = lru_cache(_MOST_CHANNEL_SETS)(self._new_describer)

    def add(self, raw: RawReadings, edition: int, heard_at: float, counted_from: int) -> None:
        """Records below `counted_from` have been read before. Raises BadRecord."""
        if not (np.diff(raw.times) >= 0).all():
            raw = raw.keeping(np.argsort(raw.times, kind="stable"))
        gaps = np.flatnonzero(np.diff(raw.times) > self._reach) + 1
        for part in map(raw.keeping, np.split(np.arange(len(raw.times)), gaps)) if len(gaps) else [raw]:
            run = self._run_for(part, edition)
            late, is_new = part.times < run.recording.closed_until - 1e-6, part.offsets >= counted_from
            self.late += int((late & is_new).sum())
            run.unused += int(is_new.sum()) if run.is_straggler else 0
            if not late.all():
                part = part.keeping(~late) if late.any() else part
                run.add(
                    part,
                    run.describer.readings(part.times, _columns(part, run.describer), None, self.left_out),
                    heard_at,
                )

    def close(self, stamp: float, read_until: float, *, drain: bool) -> None:
        """Close what each source's clock has passed, and all that is whole of those that have fallen silent."""
        for source, runs in list(self._runs.items()):
            for run in runs:
                self._cut(run, stamp, flush=drain or run.heard_at + self._settings.lateness <= read_until)
            self._end(source, lambda run: run.heard_at + self._reach <= read_until)

    def samples(self) -> Iterator[pa.Table]:
        """Of the windows that have closed."""
        closed, self._closed = self._closed, {}
        for describer, windows in closed.items():
            yield from describer.samples(windows, self.left_out)

    def forget(self, unwanted: Callable[[str, int], bool]) -> None:
        """The runs of some sources and editions."""
        kept = {name: [run for run in own if not unwanted(name, run.edition)] for name, own in self._runs.items()}
        self._runs = {name: own for name, own in kept.items() if own}

    def end_oldest(self, count: int) -> None:
        for source in sorted(self._runs, key=lambda name: max(run.heard_at for run in self._runs[name]))[:count]:
            self._end(source, lambda _: True)

    def held(self) -> Iterable[tuple[Partition, int]]:
        return (each[1:] for runs in self._runs.values() for run in runs for each in run.holds)

    def size(self) -> tuple[int, int]:
        """The sources, and the values of their readings."""
        runs = (run for own in self._runs.values() for run in own)
        values = sum(
            (run.recording.size + sum(map(len, run.waiting))) * (len(run.describer.channels) + 3) for run in runs
        )
        return len(self._runs), values

    def _run_for(self, part: RawReadings, edition: int) -> _Run:
        settings, runs = self._settings, self._runs.get(part.source, [])
        channels = frozenset(settings.channels or part.channels)
        if settings.channels and channels.isdisjoint(part.channels):
            raise BadRecord("bad_features", f"it has none of the channels {', '.join(settings.channels):.200}")
        if near := next((each for each in runs if each.first == part.first and each.gap_to(part) <= self._reach), None):
            if channels.issubset(near.describer.channels):
                return near
            channels = channels.union(near.describer.channels)
            self._end(part.source, lambda each: each is near)
        lengths = settings.window, settings.hop or settings.window
        grid = Grid(*lengths, part.first[0], np.array(part.first[1:])) if part.first else None
        run = _Run(Recording(part.source, *lengths, Counter(), grid=grid), self._describer(channels), part, edition)
        run.is_straggler = any(each.first == part.first and each.start > run.end for each in runs)
        if len(runs := self._runs.get(part.source, [])) >= _MOST_RUNS_A_SOURCE:
            oldest = min(runs, key=lambda each: each.heard_at)
            self._end(part.source, lambda each: each is oldest)
        self._runs.setdefault(part.source, []).append(run)
        return run

    def _new_describer(self, channels: frozenset[str]) -> Describer:
        try:
            return Describer(
                sorted(channels, key=str.casefold), self._settings.window, features=self._settings.features
            )
        except LabelsieveError as error:
            raise BadRecord("too_large", str(error)) from None

    def _cut(self, run: _Run, stamp: float, *, flush: bool) -> None:
        try:
            windows = run.windows(stamp, self._settings, flush=flush)
        except LabelsieveError:
            self.left_out["windows that are too large"] += 1
            run.heard_at, run.is_flushed, windows = -math.inf, True, []
        if any(map(len, windows)):
            self._closed.setdefault(run.describer, []).extend(windows)
            run.is_straggler, run.unused = False, 0

    def _end(self, source: str, ending: Callable[[_Run], bool]) -> None:
        if ended := list(filter(ending, self._runs[source])):
            for run in ended:
                self._cut(run, math.inf, flush=True)
                self.late += run.unused
            self._runs[source] = [run for run in self._runs[source] if run not in ended]
            if not self._runs[source]:
                del self._runs[source]


def _columns(part: RawReadings, describer: Describer) -> Doubles:
    """The values of the describer's channels, missing where the part has none."""
    if list(part.channels) == describer.channels:
        return part.values
    places = {name: place for place, name in enumerate(part.channels)}
    padded = np.column_stack([part.values, np.full(len(part.times), np.nan)])
    return padded[:, [places.get(name, -1) for name in describer.channels]]
