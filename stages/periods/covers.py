"""Where rows lie in relation to the time that has been asked about or labelled."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...labeling.periods import INSTANT
from ...learning.data.rows import Rows
from ...schemas.arrays import Doubles, Indices, Mask
from ...schemas.extraction import FIRST_DATE, window_seconds, window_tag
from ...schemas.identity import text_key
from ..ports import ChunkStore, Cover, LabelStore

_ROUNDING = 1e-6


class FreeTime(NamedTuple):
    """For each row: whether its middle `is_covered`, and else the time around it that is not.

    A row `touches` covered time if any of it lies there.
    """

    is_covered: Mask
    touches: Mask
    starts: Doubles
    ends: Doubles


def free_time(labels: LabelStore, chunks: ChunkStore, rows: Rows, sources: pa.Array, reach: float = 0) -> FreeTime:
    """Compare rows, whose `sources` are given by name, with what is covered up to `reach` seconds from them."""
    lengths, is_covered = lengths_of(rows), np.zeros(len(rows), bool)
    starts, ends = np.full(len(rows), -np.inf), np.full(len(rows), np.inf)
    middles = rows.times + lengths / 2
    if not np.isnan(rows.times).all():
        first, last = np.nanmin(rows.times) - reach, np.nanmax(rows.times + lengths) + reach
        covers = labels.covers(sources.unique().drop_null().to_pylist(), float(first), float(last))
        for group, covering in _groups(chunks, rows, covers):
            lows, highs = np.array(merged([(sample.covers_from, sample.covers_to) for sample in covering])).T
            after = np.searchsorted(lows, middles[group] - _ROUNDING)
            starts[group], ends[group] = np.append(-np.inf, highs)[after], np.append(lows, np.inf)[after]
            is_covered[group] = starts[group] > middles[group] + _ROUNDING
    touches = (starts > rows.times + _ROUNDING) | (ends < rows.times + lengths - _ROUNDING)
    return FreeTime(is_covered, touches, starts, ends)


def lengths_of(rows: Rows) -> Doubles:
    """Return how long each row lasts, in seconds."""
    lengths = np.empty(len(rows))
    for task, members in rows.members.items():
        lengths[members] = window_seconds(task.extractor) or INSTANT
    return lengths


def merged(ranges: Sequence[tuple[float, float]], gap: float = 0) -> list[tuple[float, float]]:
    """Return the ranges in order, with those joined that lie no further apart than the `gap`."""
    joined: list[tuple[float, float]] = []
    for start, end in sorted(ranges):
        if joined and start <= joined[-1][1] + gap + _ROUNDING:
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        else:
            joined.append((start, end))
    return joined


def recordings_of(chunks: ChunkStore, windows: Sequence[tuple[str, float | None]]) -> list[str]:
    """Return the recording of each window, given its id and its end.

    That is "" where times are dates, and for anything but our own windows. It then stands for any recording.
    """
    tags = [window_tag(sample_id) if end is not None and end < FIRST_DATE else "" for sample_id, end in windows]
    known = chunks.recordings(set(tags) - {""})
    return [known.get(tag, "") for tag in tags]


def _groups(chunks: ChunkStore, rows: Rows, covers: Sequence[Cover]) -> Iterator[tuple[Indices, list[Cover]]]:
    """Yield the rows of each task, source and recording that has covers, with those."""
    by_place: defaultdict[tuple[str, int], list[tuple[str, Cover]]] = defaultdict(list)
    recordings = recordings_of(chunks, [(cover.sample_id, cover.end_time) for cover in covers])
    for recording, cover in zip(recordings, covers, strict=True):
        by_place[cover.task, text_key(cover.source)].append((recording, cover))
    if not covers:
        return
    for task, members in rows.members.items():
        members = members[~np.isnan(rows.times[members])]
        members = members[np.argsort(rows.sources[members], kind="stable")]
        sources, firsts = np.unique(rows.sources[members], return_index=True)
        for source, of_source in zip(sources.tolist(), np.split(members, firsts[1:]), strict=False):
            if source_covers := by_place.get((task.task, source)):
                are_windows = bool(window_seconds(task.extractor))
                yield from _by_recording(chunks, rows, of_source, source_covers, are_windows=are_windows)


def _by_recording(
    chunks: ChunkStore, rows: Rows, places: Indices, covers: list[tuple[str, Cover]], *, are_windows: bool
) -> Iterator[tuple[Indices, list[Cover]]]:
    """Do the same for one source's rows, which are at `places`. Each of its `covers` comes after its recording."""
    recordings = np.full(len(places), "")
    if are_windows and any(recording for recording, _ in covers):
        windows = zip(rows.ids.take(places).to_pylist(), rows.times[places].tolist(), strict=True)
        recordings = np.array(recordings_of(chunks, list(windows)))
    for recording in np.unique(recordings).tolist():
        if covering := [cover for its_recording, cover in covers if its_recording in ("", recording)]:
            yield places[recordings == recording], covering
