"""Finds the periods over some samples of a source, and what those say of each."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...labeling.history import Act, Entry, Sample, retracted_period_entries
from ...labeling.periods import INSTANT, StandingPeriod, standing_periods, window_entries, without_retracted_time
from ...schemas.extraction import window_seconds, window_tag
from ..work import StreamWork
from .covers import recordings_of


def period_entries(work: StreamWork, source: str, samples: Sequence[Sample]) -> dict[int, Entry | None]:
    """Return, by key, the entry that the periods which now stand give each sample. The samples have times."""
    times = np.array([sample.time for sample in samples], np.float64)
    longest = max(sample.seconds for sample in samples) or INSTANT
    start, end = float(times.min()), float(times.max()) + longest
    periods = periods_between(work, source, start, end)
    retracted = _retracted_windows(work, source, start, end) if periods else []
    by_task = _by_task(work, periods)

    entries: dict[int, Entry | None] = {}
    for group, rows in _alike(work, samples).items():
        first = samples[rows[0]]
        [recording] = recordings_of(work.chunks, [(first.sample_id, first.end_time)])
        applying = _periods_over(group, recording, by_task[group.task], retracted)
        of_group = window_entries(times[rows], first.seconds, applying, work.kind(group.task))
        entries |= zip((samples[row].key for row in rows), of_group, strict=True)
    return entries


class _Group(NamedTuple):
    """Samples to which the same periods apply. `tag` is that in their ids, or "" if they are no windows."""

    task: str
    seconds: float
    tag: str
    was_asked: bool


def _alike(work: StreamWork, samples: Sequence[Sample]) -> dict[_Group, list[int]]:
    """Return the samples' positions by group."""
    requests = work.requests.find([sample.key for sample in samples])
    asked = {key for key, request in requests.items() if not request.cancelled}
    groups: defaultdict[tuple[str, float, str, bool], list[int]] = defaultdict(list)
    for row, sample in enumerate(samples):
        tag = "" if sample.end_time is None else window_tag(sample.sample_id)
        groups[sample.task, round(sample.seconds, 5), tag, sample.key in asked].append(row)
    return {_Group(*group): rows for group, rows in groups.items()}


def _by_task(
    work: StreamWork, periods: list[tuple[Sample, StandingPeriod]]
) -> defaultdict[str, list[tuple[str, StandingPeriod]]]:
    """Return the periods by task, each after its recording."""
    owners = {owner.sample_id: owner.end_time for owner, _ in periods}
    recording_of = dict(zip(owners, recordings_of(work.chunks, list(owners.items())), strict=True))
    by_task = defaultdict(list)
    for owner, period in periods:
        by_task[owner.task].append((recording_of[owner.sample_id], period))
    return by_task


def _periods_over(
    group: _Group, recording: str, periods: list[tuple[str, StandingPeriod]], retracted: list[tuple[str, Sample]]
) -> list[StandingPeriod]:
    """Return the periods that apply to a group, less the time that was retracted for other recipes' windows."""
    applying = [
        period
        for its_recording, period in periods
        if its_recording in ("", recording) and _applies(period, group.tag, was_asked=group.was_asked)
    ]
    of_other_recipes = [
        window
        for its_recording, window in retracted
        if its_recording == recording and window_tag(window.sample_id) != group.tag
    ]
    return without_retracted_time(applying, of_other_recipes)


def periods_between(work: StreamWork, source: str, start: float, end: float) -> list[tuple[Sample, StandingPeriod]]:
    """Return the periods that stand in or near this range, each with the sample whose history has it."""
    keys = [cover.key for cover in work.labels.covers([source], start, end)]
    requests, annotators = work.requests.find(keys), work.stats.requests.annotators
    periods = []
    for key, owner in sorted(work.labels.find(keys).items()):
        if owner.periods:
            request = requests.get(key)
            if request and request.cancelled:
                request = None
            standing = standing_periods(owner, request, work.kind(owner.task), annotators)
            periods += [(owner, period) for period in standing]
    return periods


def longest_sample(work: StreamWork) -> float:
    """Return the seconds that the stream's longest windows last, under any recipe."""
    return max([INSTANT, *(window_seconds(task.extractor) for task in work.stats.intake.widths)])


def has_several_recipes(work: StreamWork) -> bool:
    lengths = {window_seconds(task.extractor) for task in work.stats.intake.widths} - {0}
    return len(lengths) > 1 or len(work.stats.sensor.grids) > 1


def _retracted_windows(work: StreamWork, source: str, start: float, end: float) -> list[tuple[str, Sample]]:
    """Return the windows near this range whose label from a period was taken back, each after its recording."""
    if not has_several_recipes(work):
        return []
    near = work.labels.between(source, start - longest_sample(work), end)
    windows = [sample for sample in near if retracted_period_entries(sample.history)]
    recordings = recordings_of(work.chunks, [(window.sample_id, window.end_time) for window in windows])
    return list(zip(recordings, windows, strict=True))


def _applies(period: StandingPeriod, tag: str, *, was_asked: bool) -> bool:
    """Return whether a period may label windows whose ids have this tag.

    A window's own label reaches only windows of another recipe. No answer speaks for another request's window.
    """
    if period.is_window and (not tag or window_tag(period.sample_id) == tag):
        return False
    return period.entry.act == Act.IN_IMPORTED_PERIOD or not was_asked
