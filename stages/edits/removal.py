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
    if task is not None and task not in {*work.stats.intake.tasks, *work.stats.classes}:
        raise LabelsieveError(f"the stream {work.name!r} has no task {task!r}")
    return sum(count for _, origin, count in work.labels.counts(task) if origin in (BOUGHT, AUDIT))


def apply(work: StreamWork, change: Removal) -> None:
    """Its samples may come again, also under another task, as if for the first time."""
    stats, task = work.stats, change.task

    def stays(key: TaskKey) -> bool:
        return task not in (None, key.task)

    def removed(rows: Rows) -> Mask:
        return np.isin(
            np.arange(len(rows)), [row for key, own in rows.members.items() if not stays(key) for row in own]
        )

    delete_samples(work, work.labels.keys_of(task=task))
    drop_rows(work, removed)
    work.chunks.rewrite(KeptSamples, lambda chunk: ~removed(chunk.samples.rows))
    if task in (None, DEFAULT_TASK):
        work.chunks.rewrite(KeptReadings, lambda chunk: np.zeros(len(chunk.times), bool))
        stats.periods = stats.periods.lacking_readings(0)
    for shard in work.shards.lock():
        for key in [key for key in shard.state.seen.latest if not stays(key)]:
            shard.state.seen.forget(key)
        shard.state.widths = {key: counts for key, counts in shard.state.widths.items() if stays(key)}
        shard.owed_ranges = [offset_range for offset_range in shard.owed_ranges if stays(offset_range.task)]
    end_events(work, lambda series: (series["task"] == text_key(task or "")) | (task is None))
    work.columns.change(lambda known: known.without([key for key in known.by_task if not stays(key)]))
    removed_tasks = {key for key in (*stats.intake.widths, *stats.training.final_widths) if not stays(key)}
    stats.intake = stats.intake.tasks_removed(removed_tasks)
    stats.training = stats.training.tasks_removed(removed_tasks)
    stats.classes = {name: table for name, table in stats.classes.items() if stays(TaskKey(name))}
    work.note_removal(must_serve=True)
    if task is None:
        _remove_stream(work)
    else:
        work.versions.save_training(work.versions.training().without(task))
        for model in map(work.versions.get, work.versions.kept()):
            if not all(map(stays, model.tasks)):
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
