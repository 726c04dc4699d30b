"""One worker's share of a stream's readings: it cuts their windows, and keeps the open ones in the ledger."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from copy import deepcopy
from functools import partial

import pyarrow as pa

from ...features.sensor.cutter import Cutter
from ...features.sensor.recording import Recording
from ...features.sensor.recording_tags import first_in_recipe
from ...features.sensor.samples import Describer
from ...labeling.stats.extract import SensorState
from ...schemas.elements import Heartbeat, RawReadings
from ...schemas.extract_settings import Recipe, SensorSettings
from ...schemas.identity import text_key
from ...schemas.samples import DEFAULT_TASK
from ..edits.rules import Rules
from ..streams import Streams
from ..work import StreamWork
from .health_monitor import HealthMonitor, announce_problems
from .recipes import ChannelTally, awaits_first_model, cutter_key, settle_recipe
from .sources import Source, has_read_more
from .unkept import UnkeptReadings

_MOST_SOURCES = 50_000
_MOST_RECORDINGS = 4
"""Of one source."""
_MOST_WAITING_BYTES = 2**26
"""In a backlog no time passes. Past this, a window waits only until a heartbeat brings it no reading."""
_MOST_UNKEPT_BYTES = 2**23
_MOST_BYTES = 2**28
"""Past this, windows no longer wait for partitions that lag, and then the longest silent sources are ended."""


class StreamReadings:
    """The sources of a stream that fall to one worker, whose `share` is its number and the count of workers.

    Each method may be called again after an outage.
    """

    def __init__(
        self, stream: str, settings: SensorSettings, event_gap: float, streams: Streams, share: tuple[int, int]
    ) -> None:
        self._stream, self._settings, self._streams, self._share = stream, settings, streams, share
        self._monitor = HealthMonitor(settings, event_gap)
        self._sources: dict[str, Source] = {}
        self._changed: set[str] = set()
        """The sources that differ from the ledger's."""
        self._ended: list[Recording] = []
        self._dropped: set[str] = set()
        """The sources to forget once their counts are saved."""
        self._tally: ChannelTally | None = ChannelTally(settings)
        """None once the recipe is final."""
        self._recipe: Recipe | None = None
        self._describer: Describer | None = None
        self._removed_at = 0
        self._last_heartbeat = -math.inf
        self._unkept = UnkeptReadings()
        self._has_checked_recipe = False
        self.load()

    def load(self) -> None:
        """Take over each stored source that has got further than ours, as it has if another worker had it."""
        for stored in self._streams.read(self._stream, lambda work: work.sources.of_slot(*self._share)):
            in_memory = self._sources.get(stored.name)
            if in_memory is None or has_read_more(stored.read, in_memory.read):
                self._sources[stored.name] = Source.from_stored(stored)
                self._changed.discard(stored.name)
                if self._tally:
                    self._tally.note_counted(self._sources[stored.name].recordings.values())

    def follow(self, rules: Rules) -> None:
        """Forget what has been erased or removed."""
        for source in [state for state in self._sources.values() if state.edition < rules.ended_at(state.name)]:
            del self._sources[source.name]
            self._changed.discard(source.name)
            self._unkept.forget(source.name)
        self._ended = [recording for recording in self._ended if recording.source in self._sources]
        if self._removed_at != rules.removed_at(DEFAULT_TASK):
            self._removed_at, self._tally = rules.removed_at(DEFAULT_TASK), ChannelTally(self._settings)

    def add(self, parts: Sequence[RawReadings], rules: Rules, counted: dict[str, int]) -> None:
        """Take in one poll's readings. An earlier run has counted those below the offsets `counted`."""
        now, read = self._streams.clock(), []
        for part in parts:
            if rules.ended_at(part.source):
                part = part.keeping(rules.editions(part.partition, part.offsets) >= rules.ended_at(part.source))
            source, partition = self._sources.get(part.source), str(part.partition)
            if source and len(part.offsets) and part.offsets.min() < source.read.get(partition, 0):
                part = part.keeping(part.offsets >= source.read[partition])
            if len(part.offsets):
                self._unkept.add(part)
                read.append((self._take(part, rules, now, counted.get(partition, 0)), partition, part.offsets))
        # Only now, because the records of one source may be spread over several parts.
        for source, partition, offsets in read:
            source.read[partition] = max(source.read.get(partition, 0), int(offsets.max()) + 1)

    def cut(self, heartbeat: Heartbeat) -> Iterator[pa.Table]:
        """Return the samples of the windows that are due, which must all be taken before the next `save`.

        They are made as they are taken, with no call to the ledger: under `on_change` a few readings fill very many.
        """
        if not self._has_checked_recipe:
            # A change of the settings takes effect with no further reading.
            self._streams.run(self._stream, self._follow_settings)
            self._has_checked_recipe = True
        if self._unkept.nbytes > _MOST_UNKEPT_BYTES:
            self._keep_readings(None)
        self._changed.update(self._monitor.on_heartbeat(heartbeat, self._sources.values()))
        held_bytes = self._held_bytes()
        now, lateness = math.inf if heartbeat.drain else heartbeat.raw_until, self._settings.lateness
        if held_bytes > _MOST_WAITING_BYTES and now < self._last_heartbeat:
            now, lateness = self._last_heartbeat, 0
        stamp = math.inf if held_bytes > _MOST_BYTES else heartbeat.raw_stamp
        tables = self._samples(self._due(stamp, now, lateness), now, lateness)
        self._last_heartbeat = self._streams.clock()
        return self._then_make_room(tables, held_too_much=held_bytes > _MOST_BYTES)

    @property
    def has_news(self) -> bool:
        """Whether a problem has begun or ended since the last `save`."""
        return self._monitor.has_news

    def save(self) -> bool:
        """Store the sources that have changed, and return whether the ledger then has all that was read."""
        self._keep_readings(None)
        if self._changed:
            later = self._streams.run(self._stream, self._store)
            for name in self._changed - later:
                self._sources[name].health.news.clear()
            self._changed, self._monitor.has_news = later, False
        for name in self._dropped - self._changed:
            self._sources.pop(name, None)
        self._dropped &= self._changed
        return not self._changed

    def _take(self, part: RawReadings, rules: Rules, now: float, counted_until: int) -> Source:
        """Add readings to their recording, and return their source."""
        if part.source not in self._sources:
            self._sources[part.source] = Source(part.source, rules.edition(part.partition, int(part.offsets.min())))
        source = self._sources[part.source]
        recording = source.recordings.pop(part.first, None) or Recording(part.source, part.first, source.counts)
        source.recordings[part.first] = recording
        if len(source.recordings) > _MOST_RECORDINGS:
            self._end(source.recordings.pop(next(iter(source.recordings))))
        is_new = None if part.offsets.min() >= counted_until else part.offsets >= counted_until
        recording.add(part.channels, part.times, part.values, heard=now, is_new=is_new)
        recording.wait_no_later_than(now + self._settings.window)
        source.ahead.append((part.stamp, float(part.times.min())))
        self._monitor.note_readings(source, part, now)
        source.heard_at = now
        self._changed.add(source.name)
        self._dropped.discard(source.name)
        return source

    def _due(self, stamp: float, now: float, lateness: float) -> list[Recording]:
        """Return the recordings in which a window may close, once all partitions are read to the timestamp."""
        due, window = list(self._ended), self._settings.window
        for source in self._sources.values():
            limit = source.limit_at(stamp)
            for recording in source.recordings.values():
                is_worth_cut = (
                    recording.is_at_limit
                    or recording.has_waited(now, lateness)
                    or recording.may_complete_window(window)
                )
                if is_worth_cut and not _needs_unread_records(recording, limit, window):
                    recording.limit = limit
                    due.append(recording)
        return due

    def _samples(self, recordings: list[Recording], now: float, lateness: float) -> Iterable[pa.Table]:
        """Cut these recordings once the recipe is known, and return their samples, which are made as they are taken."""
        if not recordings:
            return []
        if self._tally and not self._settle_recipe(self._tally, recordings, may_wait=now < math.inf):
            return []
        if not (self._recipe and self._describer):
            if self._tally and self._tally.is_empty:
                self._pass_over(recordings)
            return []
        if not self._settings.channels:
            _name_by_recipe(recordings, self._recipe)
        self._changed.update(recording.source for recording in recordings)
        self._ended = []
        # A window may be picked as soon as it is sent, and its request shows these readings.
        self._keep_readings({recording.source for recording in recordings})
        cutter = Cutter(self._recipe, cutter_key(self._recipe, self._removed_at))
        sources = {recording.source: self._sources[recording.source] for recording in recordings}
        windows = self._monitor.following(cutter.cut(recordings, now, lateness), sources, self._recipe)
        return self._describer.samples(windows)

    def _pass_over(self, recordings: list[Recording]) -> None:
        """Count all the readings as without a value, since none has one that could become a channel."""
        list(Cutter(self._settings.recipe(())).cut(recordings))
        self._changed.update(recording.source for recording in recordings)
        self._ended = []

    def _then_make_room(self, tables: Iterable[pa.Table], *, held_too_much: bool) -> Iterator[pa.Table]:
        """Yield the tables, and end the longest silent sources if the cut has left too much."""
        yield from tables
        if len(self._sources) - len(self._dropped) > _MOST_SOURCES:
            kept = [state for state in self._sources.values() if state.name not in self._dropped]
            self._dropped.update(state.name for state in self._end_longest_silent(kept))
        elif held_too_much and self._held_bytes() > _MOST_BYTES:
            self._end_longest_silent([state for state in self._sources.values() if state.recordings])

    def _follow_settings(self, work: StreamWork) -> None:
        """Settle the recipe of a stream that has labelled time, which cuts that anew if the settings have changed."""
        if work.stats.sensor.recipe and work.stats.periods.covers_time:
            settle_recipe(work, self._settings, ChannelTally(self._settings))

    def _keep_readings(self, sources: Collection[str] | None) -> None:
        """Put the readings of some sources, or of all, into the ledger's recent chunks."""
        if self._unkept.has_any(sources):
            self._streams.run(self._stream, partial(self._unkept.write, sources=sources, editions=self._edition_of))
            self._unkept.clear(sources, is_recipe_final=self._tally is None)

    def _edition_of(self, source: str) -> int:
        return self._sources[source].edition if source in self._sources else -1

    def _settle_recipe(self, tally: ChannelTally, recordings: list[Recording], *, may_wait: bool) -> bool:
        """Settle the recipe in the ledger. Return False while windows must wait for the model of a new recipe."""
        if not self._settings.channels:
            tally.note(recordings)

        def settle(work: StreamWork) -> tuple[SensorState, bool]:
            return settle_recipe(work, self._settings, tally), awaits_first_model(work)

        state, awaits_model = self._streams.run(self._stream, settle)
        tally.unsaved.clear()
        if awaits_model and may_wait:
            return False
        if state.recipe and state.recipe != self._recipe:
            self._recipe, self._describer = state.recipe, Describer(state.recipe)
        if state.is_final:
            self._tally = None
        return True

    def _held_bytes(self) -> int:
        return sum(
            recording.held.nbytes for source in self._sources.values() for recording in source.recordings.values()
        )

    def _end(self, recording: Recording) -> None:
        recording.has_ended = True
        self._ended.append(recording)

    def _end_longest_silent(self, sources: list[Source]) -> list[Source]:
        """End the recordings of a tenth of the sources, and return those."""
        silent = sorted(sources, key=lambda state: state.heard_at)[: len(sources) // 10 + 1]
        for source in silent:
            while source.recordings:
                self._end(source.recordings.popitem()[1])
        return silent

    def _store(self, work: StreamWork) -> set[str]:
        """Store the changed sources and add to the stream's counts. Return those that must be tried again.

        A second copy of the job may have stored a source that has got further. Then ours has to catch up first.
        """
        rules, unfinished = work.journal.rules(), {recording.source for recording in self._ended}
        stored = work.sources.progress(list(map(text_key, self._changed)))
        totals, saved, later = deepcopy(work.stats.readings), [], set()
        for source in (self._sources[name] for name in self._changed):
            before = stored.get(source.name)
            if source.edition < rules.ended_at(source.name):
                continue
            if source.name in unfinished or (before and has_read_more(before.read, source.read)):
                later.add(source.name)
                continue
            if before:
                totals.add(before.counts, -1)
            totals.add(source.counts)
            saved.append(source)
        announce_problems(work, saved)
        self._put_or_delete(work, saved)
        work.stats.readings = totals
        work.stats.sensor = work.stats.sensor.step_measured(totals.step)
        return later

    def _put_or_delete(self, work: StreamWork, sources: list[Source]) -> None:
        work.sources.put(source.to_stored() for source in sources if source.name not in self._dropped)
        work.sources.delete([text_key(source.name) for source in sources if source.name in self._dropped])


def _needs_unread_records(recording: Recording, limit: float, window: float) -> bool:
    """Return whether a cut must wait for a partition that lags. The readings before `limit` are all here."""
    if recording.is_at_limit and limit == recording.limit < math.inf:
        return True
    # A channel may have a partition of its own, so a first window must be here whole to show them all.
    return not recording.made_under and limit < recording.new_from + window < math.inf


def _name_by_recipe(recordings: Iterable[Recording], recipe: Recipe) -> None:
    """Take other channels' values out of the first reading of new recordings, so that they change no id."""
    for recording in recordings:
        if recording.first and not recording.made_under and len(recording.held.parts) == 1:
            [channels] = recording.held.parts
            recording.first = first_in_recipe(recording.first, channels, recipe)
