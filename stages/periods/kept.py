"""Reads the kept samples and readings of a stretch, and makes those of labelled time last."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ...learning.graph.context import OWN, blocks_of
from ...learning.graph.graph import UNLABELLED, Graph, edges_of
from ...learning.selection.candidates import Candidates
from ...schemas.extraction import window_seconds, window_tag
from ...schemas.settings import SURROUNDINGS
from ..work import StreamWork
from .chunks import Chunk, KeptReadings, KeptSamples

_Chunk = TypeVar("_Chunk", bound=Chunk)
_BYTES_AT_ONCE = 2**24
"""A minute of a fast sensor's readings takes a hundred megabytes, so a stretch is never loaded whole."""


def kept_samples(work: StreamWork, source: str, start: float, end: float) -> Iterator[Candidates]:
    """Yield the samples whose time lies in this range, as one series for each task, recipe and recording."""
    parts = [
        *work.chunks.labelled(KeptSamples, source, start, end),
        *work.chunks.recent(KeptSamples, source, start, end),
    ]
    return series_in(work, [part.samples for part in parts])


def series_in(work: StreamWork, parts: list[Candidates]) -> Iterator[Candidates]:
    """Yield one source's samples once each, grouped as `kept_samples` does, and without the holdout set's."""
    parts = list(filter(len, (part.of_widths(work.widths) for part in parts)))
    if not parts:
        return
    samples = Candidates.concat(parts)
    ids, is_held_out = samples.rows.ids.to_pylist(), np.isin(samples.rows.keys, work.journal.rules().held_out)
    for task, members in samples.rows.members.items():
        by_tag: defaultdict[str, dict[str, int]] = defaultdict(dict)
        has_tags = bool(window_seconds(task.extractor))
        for row in members[~is_held_out[members]].tolist():
            by_tag[window_tag(ids[row]) if has_tags else ""].setdefault(ids[row], row)
        for rows in by_tag.values():
            yield samples.take(np.array(list(rows.values())))


def graph_of(series: Candidates) -> Graph:
    """Return a series with the links between its neighbours in time."""
    return Graph(series.rows, edges_of(series.rows), np.full(len(series), UNLABELLED))


def with_context(work: StreamWork, series: Candidates) -> Candidates:
    """Return a series with what each sample's neighbours in it look like."""
    if not work.settings.context:
        return series
    graph = graph_of(series)
    blocks = {task: blocks_of(graph, task) for task in series.rows.members}
    return replace(
        series, context={task: {n: by_name[n] for n in by_name if n != OWN} for task, by_name in blocks.items()}
    )


def kept_readings(work: StreamWork, source: str, start: float, end: float) -> Iterator[KeptReadings]:
    """Yield the readings in this range, of all the source's recordings. Some may come twice."""
    yield from work.chunks.labelled(KeptReadings, source, start, end)
    for chunks in _only_recent(work, source, start, end):
        yield from chunks


def keep_samples(work: StreamWork, source: str, samples: Candidates) -> None:
    """Keep one source's samples until an answer may need them."""
    times = samples.rows.times
    kept = list(work.chunks.labelled(KeptSamples, source, float(times.min()), float(times.max())))
    for chunk in _not_among(kept, [KeptSamples.of(samples)]):
        work.chunks.add_labelled(source, chunk)


def keep_readings(work: StreamWork, source: str, start: float, end: float) -> bool:
    """Keep the recent readings in this range for good. Return whether any was not kept yet."""
    has_added = False
    for chunks in _only_recent(work, source, start, end):
        work.chunks.add_labelled(source, KeptReadings.of([part for chunk in chunks for part in chunk.parts()]))
        has_added = True
    return has_added


def _only_recent(work: StreamWork, source: str, start: float, end: float) -> Iterator[list[KeptReadings]]:
    """Yield the recent readings in this range that are not yet kept for good, a few megabytes at a time."""
    for chunks in _in_groups(work.chunks.recent(KeptReadings, source, start, end)):
        times = np.concatenate([chunk.times for chunk in chunks])
        labelled = list(work.chunks.labelled(KeptReadings, source, float(times.min()), float(times.max())))
        if new := _not_among(labelled, chunks):
            yield new


def _in_groups(chunks: Iterable[_Chunk]) -> Iterator[list[_Chunk]]:
    group: list[_Chunk] = []
    size = 0
    for chunk in chunks:
        group.append(chunk)
        size += chunk.nbytes
        if size > _BYTES_AT_ONCE:
            yield group
            group, size = [], 0
    if group:
        yield group


def count_without_readings(work: StreamWork) -> int:
    """Note and return how many labelled periods have no readings from which this recipe could cut a window."""
    missing = work.chunks.periods_without_readings(work.stats.periods.without_channels)
    work.stats.periods = work.stats.periods.lacking_readings(missing)
    return missing


def readings_margin(work: StreamWork) -> float:
    """Return the seconds of readings that are kept on each side of a label, for a longer window to be cut from."""
    if not (sensor := work.settings.sensor):
        return 0
    margin = max(work.settings.shown_each_way, SURROUNDINGS) * (sensor.hop or sensor.window)
    return margin + (sensor.hold if sensor.on_change else 0)


def _not_among(kept: list[_Chunk], chunks: list[_Chunk]) -> list[_Chunk]:
    """Return the rows of the chunks that are neither `kept` nor in an earlier one of them."""
    new: list[_Chunk] = []
    for chunk in chunks:
        first, last = chunk.times.min(), chunk.times.max()
        near = [
            readings for readings in (*kept, *new) if readings.times.min() <= last and readings.times.max() >= first
        ]
        if len(rows := np.flatnonzero(~chunk.is_among(near))):
            new.append(chunk if len(rows) == len(chunk.times) else chunk.take(rows))
    return new
