"""Tells each source's `Health` what Extract hears and cuts, and sends the problems that it finds as events."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress

import numpy as np

from ...features.sensor.health import PATIENCE
from ...features.sensor.windows import Windows
from ...schemas.codecs.outputs import problem_events
from ...schemas.elements import Heartbeat, RawReadings
from ...schemas.extract_settings import Recipe, SensorSettings
from ...schemas.reading_counts import ALONE
from ..listening import Listening
from ..work import StreamWork
from .sources import Source

_LONGEST_BREAK = 30
"""Seconds between heartbeats. After more, the job was stalled or cut off, as the sources may have been too."""
_MOST_LAG = 10
_CHECK_SECONDS = 1


class HealthMonitor:
    """Follows the health of one stream's sources.

    The job's own absence is no silence of a source, so it notes since when it has been listening.
    """

    def __init__(self, settings: SensorSettings, event_gap: float) -> None:
        self.has_news = False
        self._window = settings.window
        self._shortest_silence = max(event_gap, settings.hold if settings.on_change else 0)
        self._listening_since = self._read_until = math.inf
        self._listening = Listening()
        self._check_at = 0.0

    def on_heartbeat(self, heartbeat: Heartbeat, sources: Iterable[Source]) -> list[str]:
        """Return the sources that have just fallen silent."""
        self._note_listening(heartbeat)
        if heartbeat.now < self._check_at or self._read_until - self._listening_since < self._shortest_silence:
            return []
        self._check_at = heartbeat.now + _CHECK_SECONDS
        heard_by = self._read_until - self._shortest_silence
        silent = [source for source in sources if source.heard_at <= heard_by and self._has_fallen_silent(source)]
        for source in silent:
            source.health.fall_silent()
            self.has_news = True
        return [source.name for source in silent]

    def _note_listening(self, heartbeat: Heartbeat) -> None:
        """Work out since when readings have been read as they came, with no break. While they lag, that is never."""
        if heartbeat.to_drain or heartbeat.now - heartbeat.raw_until > _MOST_LAG:
            self._listening_since = math.inf
        elif self._listening_since == math.inf or heartbeat.raw_until - self._read_until > _LONGEST_BREAK:
            self._listening_since = heartbeat.raw_until
        self._listening.note(heartbeat)
        self._listening_since = max(self._listening_since, self._listening.since(self._shortest_silence))
        self._read_until = heartbeat.raw_until

    def note_readings(self, source: Source, part: RawReadings, now: float) -> None:
        """Tell a source's health of new readings. Call it before the source's `heard_at` moves on."""
        was_listening = source.heard_at >= self._listening_since and now - self._read_until <= _LONGEST_BREAK
        health = source.health
        health.note_readings(part.times, part.values, self._window)
        health.pace.note_arrival(now, now - source.heard_at if was_listening else None, health.last_reading)
        self.has_news |= bool(health.news)

    def following(self, parts: Iterable[Windows], sources: Mapping[str, Source], recipe: Recipe) -> Iterator[Windows]:
        """Yield the windows that were cut from these sources, and note them."""
        with_windows = set[str]()
        for part in parts:
            steps = [None] * len(part) if recipe.hold else part.steps.tolist()
            is_lacking = np.asarray(part.missing.any(axis=1)).tolist()
            for row, (name, start, step) in enumerate(zip(part.sources, part.starts.tolist(), steps, strict=True)):
                missing = list(compress(recipe.channels, part.missing[row])) if is_lacking[row] else []
                sources[name].health.note_window(start, step, missing)
            with_windows.update(part.sources)
            yield part
        for name, source in sources.items():
            alone = source.counts.outcomes.get(ALONE, 0)
            source.health.note_lone_readings(alone, recipe.window, made_windows=name in with_windows)
            self.has_news |= bool(source.health.news)

    def _has_fallen_silent(self, source: Source) -> bool:
        pace, silence = source.health.pace, self._read_until - max(source.heard_at, self._listening_since)
        return pace.is_steady and silence >= PATIENCE * pace.usual_pause and not source.health.open_problem("silent")


def announce_problems(work: StreamWork, sources: Sequence[Source]) -> None:
    """Send the problems that have begun or ended, of sources that this transaction stores."""
    for source in sources:
        if source.health.problems:
            _accept_labelled_rate(work, source)
    news = [(source.name, problem) for source in sources for problem in source.health.news]
    if work.settings.events and news:
        work.outbox.outputs.events.append(problem_events(work.name, news))


def _accept_labelled_rate(work: StreamWork, source: Source) -> None:
    """End the problem of a new rate once a window at that rate has a label."""
    if problem := source.health.open_problem("rate"):
        since = work.labels.between(source.name, problem.start, math.inf)
        if any(sample.label.target is not None for sample in since):
            source.health.accept_rate()
