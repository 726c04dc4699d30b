"""Finds the periods over some samples of a source, and what those say of each."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ...labeling.history import Act, Entry, Sample, retracted_period_entries
from ...labeling.periods import INSTANT, StandingPeriod, standing_periods, window_entries, without_retracted_time
from ...schemas.extraction import window_seconds, window_tag
from ..work import StreamWork
from .covers import recordings_of


def period_entries(work: StreamWork, source: str, samples: Sequence[Sample]) -> dict[int, Entry | None]:
    """Return, by key, the entry that the periods which now stand give each sample. The samples have times."""
    times = np.array([each.time for each in samples], np.float64)
    longest = max(each.seconds for each in samples) or INSTANT
    start, end = float(times.min()), float(times.max()) + longest
    periods = periods_between(work, source, start, end)
    retracted = _retracted_windows(work, source, start, end) if periods else []
    owners = {owner.sample_id: owner.end_time for owner, _ in periods}
    recording_of = dict(zip(owners, recordings_of(work.chunks, list(owners.items())), strict=True))
    requests = work.requests.find([each.key for each in samples])
    asked = {key for key, request in requests.items() if not request.cancelled}

    groups: defaultdict[tuple[str, float, str, bool], list[int]] = defaultdict(list)
    for row, sample in enumerate(samples):
        tag = "" if sample.end_time is None else window_tag(sample.sample_id)
        groups[sample.task, round(sample.seconds, 5), tag, sample.key in asked].append(row)

    entries: dict[int, Entry | None] = {}
    for (task, _, tag, was_asked), rows in groups.items():
        first = samples[rows[0]]
        [recording] = recordings_of(work.chunks, [(first.sample_id, first.end_time)])
        applying = [
            period
            for owner, period in periods
            if owner.task == task
            and recording_of[owner.sample_id] in ("", recording)
            and _applies(period, tag, was_asked=was_asked)
        ]
        of_other_recipes = [each for its, each in retracted if its == recording and window_tag(each.sample_id) != tag]
        applying = without_retracted_time(applying, of_other_recipes)
        found = window_entries(times[rows], first.seconds, applying, work.kind(task))
        entries |= zip((samples[row].key for row in rows), found, strict=True)
    return entries


def periods_between(work: StreamWork, source: str, start: float, end: float) -> list[tuple[Sample, StandingPeriod]]:
    """Return the periods that stand in or near this range, each with the sample whose history has it."""
    keys = [cover.key for cover in work.labels.covers([source], start, end)]
    requests, annotators = work.requests.find(keys), work.stats.requests.annotators
    return [
        (owner, period)
        for key, owner in sorted(work.labels.find(keys).items())
        if owner.periods
        for request in [requests.get(key)]
        for period in standing_periods(
            owner, request if request and not request.cancelled else None, work.kind(owner.task), annotators
        )
    ]


def longest_sample(work: StreamWork) -> float:
    return max([INSTANT, *(window_seconds(task.extractor) for task in work.stats.intake.widths)])


def has_several_recipes(work: StreamWork) -> bool:
    lengths = {window_seconds(task.extractor) for task in work.stats.intake.widths} - {0}
    return len(lengths) > 1 or len(work.stats.sensor.grids) > 1


def _retracted_windows(work: StreamWork, source: str, start: float, end: float) -> list[tuple[str, Sample]]:
    """Return the windows near this range whose label from a period was taken back, each after its recording."""
    if not has_several_recipes(work):
        return []
    near = work.labels.between(source, start - longest_sample(work), end)
    windows = [each for each in near if retracted_period_entries(each.history)]
    recordings = recordings_of(work.chunks, [(each.sample_id, each.end_time) for each in windows])
    return list(zip(recordings, windows, strict=True))


def _applies(period: StandingPeriod, tag: str, *, was_asked: bool) -> bool:
    """A window's own label reaches only windows of another recipe. No answer speaks for another request's window."""
    if period.is_window and (not tag or window_tag(period.sample_id) == tag):
        return False
    return period.entry.act == Act.IN_IMPORTED_PERIOD or not was_asked
