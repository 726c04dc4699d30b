"""Removes a task or a stream, with its labels and models. What was spent, and on which ids, stays on record."""

import numpy as np

from ...labeling.history import AUDIT, BOUGHT
from ...labeling.spending import Demand
from ...labeling.stats.extract import SensorState
from ...labeling.stats.train import Backlog, Review
from ...learning.data.rows import Rows
from ...learning.training.state import TrainState
from ...schemas.arrays import Mask
from ...schemas.edits import Removal
from ...schemas.errors import LabelsieveError
from ...schemas.identity import text_key
from ...schemas.samples import DEFAULT_TASK
from ...schemas.tasks import TaskKey
from ..periods.chunks import KeptReadings, KeptSamples
from ..work import StreamWork
from .erasure import delete_samples, drop_rows, end_events


def paid_labels(work: StreamWork, task: str | None) -> int:
    """Return how many bought labels a removal of this task, or of the whole stream, would lose."""
    if task is not None and task not in {*work.stats.intake.tasks, *work.stats.classes}:
        raise LabelsieveError(f"the stream {work.name!r} has no task {task!r}")
    return sum(count for _, origin, count in work.labels.counts(task) if origin in (BOUGHT, AUDIT))


def apply(work: StreamWork, change: Removal) -> None:
    """Remove a task, or the whole stream. Its samples may come again, under any task, as if for the first time."""
    _remove_samples(work, change.task)
    _remove_from_shards(work, change.task)
    _remove_widths_and_classes(work, change.task)
    work.note_removal(must_serve=True)
    if change.task is None:
        _remove_stream(work)
    else:
        _remove_from_versions(work, change.task)


def _is_removed(key: TaskKey, task: str | None) -> bool:
    return task in (None, key.task)


def _remove_samples(work: StreamWork, task: str | None) -> None:
    def removed(rows: Rows) -> Mask:
        is_removed = np.zeros(len(rows), bool)
        for key, members in rows.members.items():
            is_removed[members] = _is_removed(key, task)
        return is_removed

    delete_samples(work, work.labels.keys_of(task=task))
    drop_rows(work, removed)
    work.chunks.rewrite(KeptSamples, lambda chunk: ~removed(chunk.samples.rows))
    if task in (None, DEFAULT_TASK):
        work.chunks.rewrite(KeptReadings, lambda chunk: np.zeros(len(chunk.times), bool))
        work.stats.periods = work.stats.periods.lacking_readings(0)


def _remove_from_shards(work: StreamWork, task: str | None) -> None:
    for shard in work.shards.lock():
        for key in list(shard.state.seen.latest):
            if _is_removed(key, task):
                shard.state.seen.forget(key)
        # The same ids may come again, as new samples.
        shard.state.followed_backlog = []
        shard.state.widths = {key: counts for key, counts in shard.state.widths.items() if not _is_removed(key, task)}
        shard.owed_ranges = [owed for owed in shard.owed_ranges if not _is_removed(owed.task, task)]
    end_events(work, lambda series: (series["task"] == text_key(task or "")) | (task is None))


def _remove_widths_and_classes(work: StreamWork, task: str | None) -> None:
    stats = work.stats
    work.columns.change(lambda known: known.without([key for key in known.by_task if _is_removed(key, task)]))
    removed = {key for key in (*stats.intake.widths, *stats.training.final_widths) if _is_removed(key, task)}
    stats.intake = stats.intake.tasks_removed(removed)
    stats.training = stats.training.tasks_removed(removed)
    stats.classes = {name: table for name, table in stats.classes.items() if not _is_removed(TaskKey(name), task)}


def _remove_from_versions(work: StreamWork, task: str) -> None:
    work.versions.save_training(work.versions.training().without(task))
    for model in map(work.versions.get, work.versions.kept()):
        if any(key.task == task for key in model.tasks):
            work.versions.rewrite(model.without(task))


def _remove_stream(work: StreamWork) -> None:
    stats = work.stats
    work.versions.save_training(TrainState())
    work.versions.prune(work.versions.kept())
    work.spending.demand = Demand()
    stats.training = stats.training.stream_removed()
    stats.controls = stats.controls.stream_removed()
    work.erase_sources()
    stats.review, stats.sensor = Review(), SensorState(counts_before=stats.readings)
    stats.intake, stats.backlog = stats.intake.stream_removed(), Backlog()
