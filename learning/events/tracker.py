"""Follows sources through batches of predictions, and says when their events begin and end."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.arrays import Doubles, Indices, Keys, Mask, find
from ...schemas.codecs.outputs import EVENTS
from ...schemas.identity import text_key, text_keys
from ...schemas.settings import StreamSettings
from ..data.storage import formerly_stored, stored
from .decoder import decode
from .evidence import class_names, is_unknown, runs_of
from .runs import ABSENT, RUN, UNKNOWN, Runs, changes, continued, settle
from .series import SERIES, Series, count_samples, follow_clocks, new_series

MOST_SERIES = 50_000
BACKLOG = 1
"""The `recording` of samples that waited for a model while later ones of their source were already predicted."""
_PAUSES_OF_SILENCE = 3
_LONGEST_SILENCE = 86_400
_HEX = np.frombuffer(bytes(range(256)).hex().encode(), "<u2")

_Records = list[pa.RecordBatch]


@stored("event-tracker")
@dataclass(frozen=True, eq=False)
class Tracker:
    """The state of some sources' events. Each change returns a new tracker, with its records in the schema EVENTS.

    `sources` names each of the `series`, and `names` the tasks and classes by key. `runs` are the open events and the
    real runs that may yet become one. The decoder has not yet judged the `undecided` runs.
    """

    series: Series = field(default_factory=lambda: np.empty(0, SERIES))
    sources: pa.Array = field(default_factory=lambda: pa.array([], pa.string()))
    runs: Runs = field(default_factory=lambda: np.empty(0, RUN))
    undecided: Runs = field(default_factory=lambda: np.empty(0, RUN))
    names: dict[int, str] = field(default_factory=dict)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Return one tracker for several that share no source."""
        parts = [cls(), *parts]
        return cls(
            np.concatenate([part.series for part in parts]),
            pa.concat_arrays([part.sources for part in parts]),
            np.concatenate([part.runs for part in parts]),
            np.concatenate([part.undecided for part in parts]),
            {key: name for part in parts for key, name in part.names.items()},
        )

    @property
    def is_backlog(self) -> Mask:
        """Which series are of samples that waited for a model."""
        return np.asarray(self.series["key"] == _series_keys(self.series["source"], self.series["task"], BACKLOG))

    def keeping(self, wanted: Mask) -> Self:
        """Return it with only some series. The events of the others are not ended."""
        keys = self.series["key"][wanted]
        runs, undecided = (all_runs[np.isin(all_runs["series"], keys)] for all_runs in (self.runs, self.undecided))
        sources = self.sources.filter(wanted)
        return replace(self, series=self.series[wanted], sources=sources, runs=runs, undecided=undecided)

    def without(self, unwanted: Mask, stream: str, settings: StreamSettings) -> tuple[Self, _Records]:
        """End the events of some series, and forget those."""
        new, records = self.ended(stream, settings, unwanted)
        return new.keeping(~unwanted), records

    def add(
        self, tables: Sequence[pa.Table], stream: str, settings: StreamSettings, now: float
    ) -> tuple[Self, _Records]:
        """Take in predictions with their EVIDENCE. Objects in one frame have no order, and make no event.

        A source's rows that differ in an optional column `recording`, of integers, are followed apart.
        """
        if not tables:
            return self, []
        table = pa.concat_tables(tables, promote_options="default").combine_chunks()
        counted = pc.and_(table["source"].is_valid(), table["confidence"].is_valid())
        if not pc.all(counted).as_py():
            table = table.filter(counted)
        if not len(table):
            return self, []
        [predictions] = table.to_batches()
        new, places = self._with_series(predictions, now)
        count_samples(new.series, places, is_unknown(predictions), now)
        return new._with_events(predictions, places, stream, settings) if settings.events else (new, [])

    def within_limit(self, stream: str, settings: StreamSettings) -> tuple[Self, _Records]:
        """Forget the longest silent series if there are too many."""
        if len(self.series) <= MOST_SERIES:
            return self, []
        ranks = np.argsort(np.argsort(-self.series["heard_at"], kind="stable"))
        return self.without(ranks >= MOST_SERIES, stream, settings)

    def ended(self, stream: str, settings: StreamSettings, wanted: Mask | None = None) -> tuple[Self, _Records]:
        """Decide the last runs of some series, or of all, and end their events."""
        keys = self.series["key"] if wanted is None else self.series["key"][wanted]
        if not (np.isin(self.undecided["series"], keys).any() or np.isin(self.runs["series"], keys).any()):
            return self, []
        new, records = self._decoded(np.empty(0, RUN), keys, stream, settings, is_ending=True)
        is_ending = np.isin(new.runs["series"], keys)
        if len(events := new.runs[is_ending & new.runs["begun"]]):
            records.append(new.records(events, np.ones(len(events), bool), stream))
        return replace(new, runs=new.runs[~is_ending]), records

    def without_silent(
        self, stream: str, settings: StreamSettings, now: float, listening_since: float
    ) -> tuple[Self, _Records]:
        """End the events of silent sources. The time in which the job was down, or catching up, is no silence."""
        new = replace(self, series=self.series.copy())
        new.series["heard_at"] = np.maximum(new.series["heard_at"], listening_since)
        return new.ended(stream, settings, new._silent_at(settings) <= now)

    def next_silence(self, settings: StreamSettings) -> float:
        """Return when silence would first end an event."""
        with_runs = np.isin(self.series["key"], np.append(self.runs["series"], self.undecided["series"]))
        return float(self._silent_at(settings)[with_runs].min(initial=math.inf))

    def records(self, events: Runs, ended: Mask, stream: str) -> pa.RecordBatch:
        """Return a row of EVENTS for each event. Only those that have `ended` show their end."""
        places, count = find(self.series["key"], events["series"]), len(events)
        # One sample can begin an event in each class of a set, and its id may come again in another stream.
        ids = events["first"] ^ events["label"] ^ events["series"] ^ np.int64(text_key(stream))
        digits = pa.array(_HEX[ids.astype(">i8").view(np.uint8)].view("S16"), pa.binary()).cast(pa.string())
        columns = [
            pc.binary_join_element_wise("e", digits, ""),
            pa.repeat(stream, count),
            self._named(self.series["task"][places]),
            self.sources.take(places),
            self._named(events["label"]),
            events["start"].copy(),
            pa.array(events["end"].copy(), mask=~ended),
            events["samples"].copy(),
            (events["confidence_sum"] / events["samples"]).round(4),
            events["label"] == UNKNOWN,
            *[pa.nulls(count, pa.string())] * 2,
        ]
        return pa.record_batch(columns, EVENTS)

    def _silent_at(self, settings: StreamSettings) -> Doubles:
        """Return when each series will count as silent, on the job's clock."""
        usual = np.minimum(_PAUSES_OF_SILENCE * self.series["pause"], _LONGEST_SILENCE)
        return np.asarray(self.series["heard_at"] + np.maximum(usual, settings.event_gap + settings.batch_timeout))

    def _with_series(self, predictions: pa.RecordBatch, now: float) -> tuple[Self, Indices]:
        """Return a copy that has every row's series and names, and each row's place among the series."""
        sources, tasks = (predictions[name].dictionary_encode() for name in ("source", "task"))
        names = pa.concat_arrays([tasks.dictionary, class_names(predictions)])
        source_keys, task_keys = (text_keys(coded.dictionary)[np.asarray(coded.indices)] for coded in (sources, tasks))
        keys = _series_keys(source_keys, task_keys, self._recordings(predictions, source_keys, task_keys))
        distinct, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
        places = find(self.series["key"], distinct)
        unmet = firsts[places < 0]
        places[places < 0] = len(self.series) + np.arange(len(unmet))
        met = new_series(len(unmet), now)
        met["key"], met["source"], met["task"] = keys[unmet], source_keys[unmet], task_keys[unmet]
        new = replace(
            self,
            series=np.concatenate([self.series, met]),
            sources=pa.concat_arrays([self.sources, predictions["source"].take(unmet)]),
            names=self.names | dict(zip(text_keys(names).tolist(), names.to_pylist(), strict=True)),
        )
        return new, places[inverse]

    def _recordings(self, predictions: pa.RecordBatch, sources: Keys, tasks: Keys) -> Keys | int:
        """Return each row's `recording`. A backlog is followed apart only where its source has gone on without it."""
        if "recording" not in predictions.column_names:
            return 0
        recordings = np.asarray(predictions["recording"].fill_null(0))
        last_times = np.append(self.series["last_time"], np.nan)[find(self.series["key"], _series_keys(sources, tasks))]
        is_overtaken = predictions["time"].to_numpy(zero_copy_only=False) < last_times
        return np.where((recordings == BACKLOG) & ~is_overtaken, 0, recordings)

    def _with_events(
        self, predictions: pa.RecordBatch, places: Indices, stream: str, settings: StreamSettings
    ) -> tuple[Self, _Records]:
        """Decode the rows that have a time. This moves the series' clocks on in place, so call it only on a copy."""
        times = predictions["time"].to_numpy(zero_copy_only=False)
        timed = np.flatnonzero(np.isfinite(times) & ~np.asarray(predictions["has_parent"]))
        if not len(timed):
            return self, []
        order, after_gap = follow_clocks(self.series, places[timed], times[timed], settings.event_gap)
        rows = timed[order]
        if not len(rows):
            return self, []
        series, earlier = self.series["key"][places[rows]], np.concatenate([self.runs, self.undecided])
        runs = runs_of(predictions, rows, series, after_gap, earlier)
        return self._decoded(runs, series[changes(series)], stream, settings, is_ending=False)

    def _decoded(
        self, new: Runs, keys: Keys, stream: str, settings: StreamSettings, *, is_ending: bool
    ) -> tuple[Self, _Records]:
        """Decode the series with these `keys`, given their `new` runs."""
        is_affected = np.isin(self.undecided["series"], keys)
        if not (len(new) or is_affected.any()):
            return self, []
        real, undecided = decode(continued(self.undecided[is_affected], new), is_ending=is_ending)
        tracker = replace(self, undecided=np.concatenate([self.undecided[~is_affected], undecided]))
        return tracker._continued(real, stream, settings)

    def _continued(self, real: Runs, stream: str, settings: StreamSettings) -> tuple[Self, _Records]:
        """Make events of runs that the decoder has kept."""
        if not len(real):
            return self, []
        touched = np.isin(self.runs["series"], real["series"][changes(real["series"])])
        runs = continued(self.runs[touched], real)
        events, ended, left = settle(runs, _min_seconds(runs, settings))
        tracker = replace(self, runs=np.concatenate([self.runs[~touched], left]))
        # An event that begins and ends in one batch still has both its records.
        which, is_end = np.nonzero(np.stack([~events["begun"], ended], axis=1))
        return tracker, [self.records(events[which], is_end == 1, stream)] if len(which) else []

    def _named(self, keys: Keys) -> pa.Array:
        distinct, inverse = np.unique(keys, return_inverse=True)
        return pa.array(map(self.names.get, distinct.tolist()), pa.string()).take(inverse)


def events_of(predictions: Sequence[pa.Table], stream: str, settings: StreamSettings) -> pa.Table:
    """Return a row for each event of whole recordings, by source and time. The tables have EVIDENCE, and any order."""
    settings = settings.model_copy(update={"events": True})
    tracker, records = Tracker().add(predictions, stream, settings, 0)
    table = pa.Table.from_batches([*records, *tracker.ended(stream, settings)[1]], EVENTS)
    return table.filter(table["end"].is_valid()).sort_by([(name, "ascending") for name in ("source", "start")])


@formerly_stored("tracker")
def _tracker_of_format_3(series: Series, sources: pa.Array, runs: Runs, names: dict[int, str], **_: Any) -> Tracker:
    widened = np.zeros(len(runs), RUN)
    for name in runs.dtype.names or ():
        widened[name] = runs[name]
    return Tracker(series, sources, widened, names=names)


def _series_keys(sources: Keys, tasks: Keys, recordings: Keys | int = 0) -> Keys:
    return sources * 31 + tasks + recordings


def _min_seconds(runs: Runs, settings: StreamSettings) -> Doubles:
    """Return how long each run must last to be an event, by the setting for its class."""
    if not isinstance(settings.min_event_seconds, dict):
        return np.full(len(runs), settings.min_event_seconds)
    classes, seconds = np.where(runs["label"] == ABSENT, runs["track"], runs["label"]), np.zeros(len(runs))
    for name, class_seconds in settings.min_event_seconds.items():
        seconds[(classes == text_key(name)) | ((classes == UNKNOWN) & (name == "unknown"))] = class_seconds
    return seconds
