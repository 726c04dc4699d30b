"""Follows sources through batches of predictions, and says when their events begin and end."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.arrays import Doubles, Indices, Keys, Mask, find
from ...schemas.codecs.outputs import EVENTS
from ...schemas.identity import text_key, text_keys
from ...schemas.settings import StreamSettings
from ..data.storage import stored
from .runs import ABSENT, RUN, UNKNOWN, Runs, changes, continued, settle
from .series import SERIES, Series, count_samples, follow_clocks, new_series

MOST_SERIES = 50_000
_LATEST_KEPT = 500
_PAUSES_OF_SILENCE = 3
_LONGEST_SILENCE = 86_400
_HEX = np.frombuffer(bytes(range(256)).hex().encode(), "<u2")


@stored("tracker")
@dataclass(frozen=True, eq=False)
class Tracker:
    """Each change gives a new one, with its records in the schema EVENTS.

    `sources` names each of the `series`, and `names` the tasks and classes by key. `latest` are events that ended.
    """

    series: Series = field(default_factory=lambda: np.empty(0, SERIES))
    sources: pa.Array = field(default_factory=lambda: pa.array([], pa.string()))
    runs: Runs = field(default_factory=lambda: np.empty(0, RUN))
    latest: Runs = field(default_factory=lambda: np.empty(0, RUN))
    names: dict[int, str] = field(default_factory=dict)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Of trackers that share no source."""
        parts = [cls(), *parts]
        return cls(
            np.concatenate([each.series for each in parts]),
            pa.concat_arrays([each.sources for each in parts]),
            np.concatenate([each.runs for each in parts]),
            np.concatenate([each.latest for each in parts]),
            {key: name for each in parts for key, name in each.names.items()},
        )

    def keeping(self, wanted: Mask) -> Self:
        """Only some series. The events of the others never end."""
        keys = self.series["key"][wanted]
        runs, latest = (each[np.isin(each["series"], keys)] for each in (self.runs, self.latest))
        return replace(self, series=self.series[wanted], sources=self.sources.filter(wanted), runs=runs, latest=latest)

    def add(
        self, tables: Sequence[pa.Table], stream: str, settings: StreamSettings, now: float
    ) -> tuple[Self, list[pa.RecordBatch]]:
        """Takes predictions with their samples' `parent`. Objects in one frame have no order, and make no event."""
        if not tables:
            return self, []
        table = pa.concat_tables(tables, promote_options="default").combine_chunks()
        counted = pc.and_(table["source"].is_valid(), table["confidence"].is_valid())
        if not len(table := table if pc.all(counted).as_py() else table.filter(counted)):
            return self, []
        [predictions] = table.to_batches()
        new, places = self._with_series(predictions, now)
        count_samples(new.series, places, _unknown(predictions), now)
        times, records = predictions["time"].to_numpy(zero_copy_only=False), list[pa.RecordBatch]()
        if settings.events and len(
            timed := np.flatnonzero(np.isfinite(times) & np.asarray(predictions["parent"].is_null()))
        ):
            order, after_gap = follow_clocks(new.series, places[timed], times[timed], settings.event_gap)
            if len(rows := timed[order]):
                runs = new._runs_of(predictions, rows, new.series["key"][places[rows]], after_gap)
                new, records = new._continued(runs, stream, settings)
        if len(new.series) > MOST_SERIES:
            oldest = np.argsort(np.argsort(-new.series["heard_at"], kind="stable")) >= MOST_SERIES
            new, ended = new.ended(stream, oldest)
            return new.keeping(~oldest), records + ended
        return new, records

    def ended(self, stream: str, wanted: Mask | None = None) -> tuple[Self, list[pa.RecordBatch]]:
        """Ends the events of some series, or of all."""
        ending = self.runs["begun"] & np.isin(
            self.runs["series"], self.series["key"][... if wanted is None else wanted]
        )
        if not len(events := self.runs[ending]):
            return self, []
        left = self.runs[~np.isin(self.runs["series"], events["series"])]
        new = replace(self, runs=left, latest=np.concatenate([self.latest, events])[-_LATEST_KEPT:])
        return new, [self.records(events, np.ones(len(events), bool), stream)]

    def without_silent(
        self, stream: str, settings: StreamSettings, now: float, listening_since: float
    ) -> tuple[Self, list[pa.RecordBatch]]:
        """The time in which the job was down, or still catching up, is no silence of a source's."""
        new = replace(self, series=self.series.copy())
        new.series["heard_at"] = np.maximum(new.series["heard_at"], listening_since)
        return new.ended(stream, new._silent_at(settings) <= now)

    def next_silence(self, settings: StreamSettings) -> float:
        """When silence would first end an event."""
        with_event = np.isin(self.series["key"], self.runs["series"][self.runs["begun"]])
        return float(self._silent_at(settings)[with_event].min(initial=math.inf))

    def records(self, events: Runs, ended: Mask, stream: str) -> pa.RecordBatch:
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
        ]
        return pa.record_batch(columns, EVENTS)

    def _silent_at(self, settings: StreamSettings) -> Doubles:
        usual = np.minimum(_PAUSES_OF_SILENCE * self.series["pause"], _LONGEST_SILENCE)
        return np.asarray(self.series["heard_at"] + np.maximum(usual, settings.event_gap + settings.batch_timeout))

    def _with_series(self, predictions: pa.RecordBatch, now: float) -> tuple[Self, Indices]:
        """A copy that has every row's series, and their places."""
        sources, tasks = (predictions[name].dictionary_encode() for name in ("source", "task"))
        pairs, inverse = np.unique(
            np.asarray(sources.indices, np.int64) * len(tasks.dictionary) + np.asarray(tasks.indices),
            return_inverse=True,
        )
        of_source, of_task = np.divmod(pairs, len(tasks.dictionary))
        new = replace(self, names=dict(self.names))
        met = new_series(len(pairs), now)
        met["source"], met["task"] = text_keys(sources.dictionary)[of_source], new._keys(tasks.dictionary)[of_task]
        met["key"] = met["source"] * 31 + met["task"]
        places = find(self.series["key"], met["key"])
        unmet = places < 0
        places[unmet] = len(self.series) + np.arange(unmet.sum())
        names = pa.concat_arrays([self.sources, sources.dictionary.take(of_source[unmet])])
        return replace(new, series=np.concatenate([self.series, met[unmet]]), sources=names), places[inverse]

    def _runs_of(self, predictions: pa.RecordBatch, rows: Indices, series: Keys, after_gap: Mask) -> Runs:
        """For some rows, by series and time."""
        unknown, in_set = _unknown(predictions)[rows], np.asarray(predictions["label"].is_null())[rows]
        coded = predictions["label"].dictionary_encode()
        labels = np.append(self._keys(coded.dictionary), ABSENT)[np.asarray(coded.indices.fill_null(-1))[rows]]
        at, tracks, labels = np.flatnonzero(~in_set), np.zeros(len(rows), np.int64), np.where(unknown, UNKNOWN, labels)
        tracks, labels = tracks[at], labels[at]
        if in_set.any():
            sets = np.flatnonzero(in_set)
            more = self._by_class(predictions["labels"].take(rows[sets]), unknown[sets], series[sets])
            at, tracks, labels = map(np.append, (at, tracks, labels), (sets[more[0]], *more[1:]))

        if not len(at):
            return np.empty(0, RUN)
        first = changes(series[at], tracks, labels) | after_gap[at]
        starts, runs = np.flatnonzero(first), np.zeros(first.sum(), RUN)
        times, confidence = (predictions[name].to_numpy(zero_copy_only=False) for name in ("time", "confidence"))
        runs["series"], runs["track"], runs["label"] = series[at[first]], tracks[first], labels[first]
        runs["first"], runs["after_gap"] = text_keys(predictions["id"].take(rows[at[first]])), after_gap[at[first]]
        runs["start"], runs["end"] = times[rows[at[first]]], times[rows[at[np.roll(first, -1)]]]
        runs["samples"] = np.diff(starts, append=len(at))
        runs["confidence_sum"] = np.add.reduceat(confidence[rows[at]], starts, dtype=np.float64)
        return runs

    def _by_class(self, sets: pa.Array, unknown: Mask, series: Keys) -> tuple[Indices, Keys, Keys]:
        """Each row, with its track and label, once for each class that its series has now or in a run."""
        coded, rows = sets.flatten().dictionary_encode(), np.asarray(pc.list_parent_indices(sets))
        known, classes = ~unknown[rows], self._keys(coded.dictionary)[np.asarray(coded.indices)]
        rows = np.append(rows[known], np.flatnonzero(unknown))
        classes = np.append(classes[known], np.full(unknown.sum(), UNKNOWN))
        held = self.runs[(self.runs["track"] != ABSENT) & np.isin(self.runs["series"], series)]
        pairs = np.unique([np.append(series[rows], held["series"]), np.append(classes, held["track"])], axis=1)
        starts = np.flatnonzero(changes(series))
        own = find(series[starts], pairs[0])
        sizes = np.diff(starts, append=len(series))[own]
        at = np.arange(sizes.sum()) + np.repeat(starts[own] - (np.cumsum(sizes) - sizes), sizes)
        tracks = np.repeat(pairs[1], sizes)
        # A key is a hash, so adding twice the row to it still tells the pair.
        return at, tracks, np.where(np.isin(tracks + 2 * at, classes + 2 * rows), tracks, ABSENT)

    def _continued(self, new: Runs, stream: str, settings: StreamSettings) -> tuple[Self, list[pa.RecordBatch]]:
        if not len(new):
            return self, []
        touched = np.isin(self.runs["series"], new["series"][changes(new["series"])])
        runs = continued(self.runs[touched], new)
        events, ended, left = settle(runs, _min_seconds(runs, settings))
        latest = np.concatenate([self.latest, events[ended][-_LATEST_KEPT:]])[-_LATEST_KEPT:]
        tracker = replace(self, runs=np.concatenate([self.runs[~touched], left]), latest=latest)
        # An event that begins and ends in one batch still has both its records.
        which, is_end = np.nonzero(np.stack([~events["begun"], ended], axis=1))
        return tracker, [self.records(events[which], is_end == 1, stream)] if len(which) else []

    def _keys(self, names: pa.Array) -> Keys:
        """Notes them in `names`, so it is only for a copy that is being built."""
        keys = text_keys(names)
        self.names.update(zip(keys.tolist(), names.to_pylist(), strict=True))
        return keys

    def _named(self, keys: Keys) -> pa.Array:
        distinct, inverse = np.unique(keys, return_inverse=True)
        return pa.array(map(self.names.get, distinct.tolist()), pa.string()).take(inverse)


def _unknown(predictions: pa.RecordBatch) -> Mask:
    return np.asarray(predictions["unknown"].fill_null(False))


def _min_seconds(runs: Runs, settings: StreamSettings) -> Doubles:
    if not isinstance(given := settings.min_event_seconds, dict):
        return np.full(len(runs), given)
    classes, seconds = np.where(runs["label"] == ABSENT, runs["track"], runs["label"]), np.zeros(len(runs))
    for name, own in given.items():
        seconds[(classes == text_key(name)) | ((classes == UNKNOWN) & (name == "unknown"))] = own
    return seconds
