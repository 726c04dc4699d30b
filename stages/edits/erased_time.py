"""Erasing a window erases its time: under every recipe, and in every stretch and kept reading."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from ...features.sensor.grid import id_tag
from ...labeling.history import Act
from ...labeling.periods import standing_periods
from ...learning.data.rows import Rows
from ...schemas.arrays import Keys, Mask
from ...schemas.edits import ErasedTime, Erasure, ImportedPeriod, PeriodImport
from ...schemas.extraction import FIRST_DATE, window_id_parts, window_seconds, window_tag
from ...schemas.identity import NO_KEY, text_key
from ..periods.chunks import KeptReadings, KeptSamples
from ..periods.covers import recordings_of
from ..work import StreamWork
from . import periods
from .rules import in_erased_time, readings_in_erased_time

_Place = tuple[int, float, float]
"""The key of a source, a start and an end."""


def times_of(work: StreamWork, ids: Collection[str], unlabelled: Sequence[Rows]) -> list[ErasedTime]:
    """Return when these samples were, as far as their ids, the ledger or the `unlabelled` rows still tell."""
    keys = np.array(list(map(text_key, ids)), np.int64)
    places = {sample_id: place for sample_id in ids if (place := _place_in_id(work, sample_id))}
    if len(keys):
        for rows in [*unlabelled, *_kept_rows(work)]:
            places |= _places_in_rows(work, rows, keys)
    places |= _places_of_labelled(work, keys)
    return [_erased_time(work, sample_id, place) for sample_id, place in places.items() if not np.isnan(place[1])]


def _places_in_rows(work: StreamWork, rows: Rows, keys: Keys) -> dict[str, _Place]:
    places = {}
    for task, members in rows.members.items():
        seconds = window_seconds(task.extractor)
        if seconds or work.settings.shown_each_way:
            for row in members[np.isin(rows.keys[members], keys) & (rows.sources[members] != NO_KEY)].tolist():
                start = float(rows.times[row])
                places[rows.ids[row].as_py()] = int(rows.sources[row]), start, start + seconds
    return places


def _places_of_labelled(work: StreamWork, keys: Keys) -> dict[str, _Place]:
    return {
        sample.sample_id: (text_key(sample.source), sample.time, sample.time + sample.seconds)
        for sample in work.labels.find(keys.tolist()).values()
        if sample.source and sample.time is not None and sample.seconds and not sample.is_imported_period
    }


def _erased_time(work: StreamWork, sample_id: str, place: _Place) -> ErasedTime:
    """Return a sample's time, with the tags that its recording has under every recipe."""
    source, start, end = place
    [recording] = recordings_of(work.chunks, [(sample_id, end if end > start else None)])
    tags = {recording, window_tag(sample_id), *work.chunks.tags_of(recording)} if recording else ()
    return ErasedTime(source, start, end, tuple(sorted(tags)))


def keys_within(work: StreamWork, times: Sequence[ErasedTime], unlabelled: Sequence[Rows]) -> set[int]:
    """Return the keys of all windows that share a reading with these times."""
    if not any(erased.end > erased.start for erased in times):
        return set()
    keys = {key for rows in [*unlabelled, *_kept_rows(work)] for key in rows.keys[_is_within(rows, times)].tolist()}
    return keys | _labelled_within(work, times)


def _labelled_within(work: StreamWork, times: Sequence[ErasedTime]) -> set[int]:
    """Return the keys of the windows with a label or a request that overlap these times."""
    sources = {erased.source for erased in times}
    labelled = [key for key, source, _ in work.labels.places() if source and text_key(source) in sources]
    windows = [
        sample for sample in work.labels.find(labelled).values() if sample.seconds and not sample.is_imported_period
    ]
    columns = (
        np.array([text_key(window.source or "") for window in windows], np.int64),
        np.array([window.time for window in windows], np.float64),
        np.array([window.end_time for window in windows], np.float64),
    )
    within = in_erased_time(times, *columns, lambda row: windows[row].sample_id)
    return {windows[row].key for row in np.flatnonzero(within).tolist()}


def surviving_periods(work: StreamWork, keys: Collection[int]) -> list[PeriodImport]:
    """Return, as imports, the periods of the answers about these samples. They were paid for, and label other time."""
    samples, rows, classes = work.labels.find(keys), list[ImportedPeriod](), dict[str, list[str]]()
    for key, request in work.requests.find(samples).items():
        sample, kind = samples[key], work.kind(request.task)
        if request.cancelled:
            continue
        is_undated = sample.end_time is not None and sample.end_time < FIRST_DATE
        for period in standing_periods(sample, request, kind, work.stats.requests.annotators):
            label = kind.current_text(period.target)
            if period.entry.act != Act.IN_PERIOD or period.is_window or not label:
                continue
            place = sample.source or "", period.start, period.end
            tag = window_tag(sample.sample_id) if is_undated else ""
            unknown = tuple(kind.classes.names(kind.unknown_in(kind.current(period.target) or 0)))
            rows.append(ImportedPeriod(*place, sample.task, label, period.entry.who, len(rows), unknown, tag))
            if kind.classes.table.multi_label:
                classes[sample.task] = kind.classes.names(kind.classes.live)
    return periods.as_changes(rows, classes)


def erase_kept(work: StreamWork, change: Erasure) -> None:
    """Take the erased samples, sources and times out of the kept samples and readings."""
    keys: Keys = np.array(change.keys, np.int64)

    def samples_left(chunk: KeptSamples) -> Mask:
        rows = chunk.samples.rows
        return ~(np.isin(rows.keys, keys) | np.isin(rows.sources, change.sources) | _is_within(rows, change.times))

    def readings_left(chunk: KeptReadings) -> Mask:
        within = [readings_in_erased_time(change.times, *part.series[:2], part.times) for part in chunk.parts()]
        return ~(np.isin(chunk.sources, change.sources) | np.concatenate(within))

    work.chunks.rewrite(KeptSamples, samples_left)
    work.chunks.rewrite(KeptReadings, readings_left, [*change.sources, *(erased.source for erased in change.times)])


def _is_within(rows: Rows, times: Sequence[ErasedTime]) -> Mask:
    ends = rows.times.copy()
    for task, members in rows.members.items():
        ends[members] += window_seconds(task.extractor)
    return in_erased_time(times, rows.sources, rows.times, ends, lambda row: rows.ids[row].as_py())


def _kept_rows(work: StreamWork) -> Iterator[Rows]:
    return (chunk.samples.rows.without_features() for chunk in work.chunks.every(KeptSamples))


def _place_in_id(work: StreamWork, sample_id: str) -> _Place | None:
    """Return the place that a window's id tells, if its times are dates. That outlasts all else that is known of it."""
    if parts := window_id_parts(sample_id):
        for window, hop in work.stats.sensor.grids:
            if id_tag(window, hop, None) == parts["tag"]:
                start = round(int(parts["number"]) * (1e-6 if parts["burst"] else hop), 6)
                return text_key(parts["source"]), start, start + window
    return None
