"""The stretch of time that a request shows: how far it reaches, and what the model makes of it."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from ...labeling.periods import borders_between
from ...learning.data.rows import Rows
from ...learning.models.model import Model
from ...learning.models.scores import Scores
from ...learning.selection.candidates import Candidates
from ...schemas.extraction import window_seconds
from ...schemas.records import SuggestedPeriod
from ..targets import as_targets
from ..work import StreamWork
from .chunks import KeptSamples, has_surroundings
from .covers import free_time
from .kept import graph_of, keep_samples, kept_samples, series_in

_ROUNDING = 1e-6


@dataclass(frozen=True)
class ChosenStretch:
    """The time from `start` to `end`, and the samples in it."""

    start: float
    end: float
    samples: Candidates


def usual_step(work: StreamWork, rows: Rows) -> float:
    """Return the seconds from one sample of a source to the next: by the settings, or else as in these rows."""
    sensor, video = work.settings.sensor, work.settings.video
    if step := (sensor and (sensor.hop or sensor.window)) or (video and video.every):
        return step
    order = np.lexsort((rows.times, rows.sources))
    steps = np.diff(rows.times[order])[np.diff(rows.sources[order]) == 0]
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else 1.0


def choose_stretches(work: StreamWork, picked: Candidates, step: float) -> dict[int, ChosenStretch]:
    """Return, by key, the stretch around each pick, and keep its samples. No stretch overlaps another."""
    reach = (work.settings.shown_each_way + 0.5) * step
    free = free_time(work.labels, work.chunks, picked.rows, picked.fields["source"], reach)
    sources, stretches = picked.fields["source"].to_pylist(), {}
    for row in np.flatnonzero(has_surroundings(picked.rows)).tolist():
        pick, time = picked.take(np.array([row])), float(picked.rows.times[row])
        [task], key = pick.rows.members, int(picked.rows.keys[row])
        nearby = kept_samples(work, sources[row], time - 2 * reach, time + 2 * reach)
        # The pick itself may no longer be kept, and has a context that the others lack.
        parts = [KeptSamples.of(pick).samples, *nearby]
        series = next(each for each in series_in(work, parts) if task in each.rows.members and key in each.rows.keys)
        times, length = series.rows.times, window_seconds(task.extractor) or step
        others = times[np.isin(series.rows.keys, picked.rows.keys) & (times != time)]
        borders = (others + time + length) / 2
        first = max(free.starts[row], time - reach, borders[others < time].max(initial=-np.inf))
        last = min(free.ends[row], time + length + reach, borders[others > time].min(initial=np.inf))
        is_inside = (times >= first - _ROUNDING) & (times + length <= last + _ROUNDING)
        shown = series.take(np.flatnonzero(is_inside | (series.rows.keys == key)))
        keep_samples(work, sources[row], shown)
        end = float(shown.rows.times.max() + length)
        if not window_seconds(task.extractor):
            # A frame lasts until the next, which may come early.
            end = min(end, float(times[times > shown.rows.times.max()].min(initial=np.inf)))
        stretches[key] = ChosenStretch(float(shown.rows.times.min()), round(end, 9), shown)
    return stretches


def suggested_periods(work: StreamWork, model: Model, stretch: ChosenStretch) -> list[SuggestedPeriod] | None:
    """Return the runs of each class that the model predicts in a stretch, or None without a model."""
    [task], scores = stretch.samples.rows.members, Scores(model, graph_of(stretch.samples))
    if task not in scores.probabilities:
        return None
    kind, order = work.kind(task.task), np.argsort(stretch.samples.rows.times, kind="stable")
    ids = [kind.classes.exactly(name, model.edition) for name in model.tasks[task].classes]
    targets = as_targets(model.tasks[task].kind.decide(scores.predicted(task))[order], kind, ids)
    names = [kind.classes.names(kind.current_ids(target) or ()) for target in targets]
    borders = borders_between(
        stretch.samples.rows.times[order], window_seconds(task.extractor), stretch.start, stretch.end
    )
    return _runs(names, borders)


def _runs(names: list[list[str]], borders: list[float]) -> list[SuggestedPeriod]:
    """Return each run of rows that name a class. A row has its `names`, and lasts from one border to the next."""
    periods = []
    for name in sorted({name for of_row in names for name in of_row}):
        for has_name, run in groupby(range(len(names)), lambda row, name=name: name in names[row]):  # type: ignore[misc]
            if has_name and (rows := list(run)):
                periods.append(SuggestedPeriod(start=borders[rows[0]], end=borders[rows[-1] + 1], label=name))
    return sorted(periods, key=lambda period: period["start"])
