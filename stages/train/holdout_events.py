"""How a version's events compare with those in the holdout set, where that is made of recordings."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...labeling.history import held_out_label
from ...learning.data.rows import Rows
from ...learning.events.evidence import renamed
from ...learning.events.quality import EventQuality, LabelledRecordings
from ...learning.events.tracker import events_of
from ...learning.graph.graph import Graph
from ...learning.models.event_evidence import predictions_for_events
from ...learning.models.model import Model
from ...learning.models.scores import Scores
from ...schemas.event_counts import EventCounts
from ...schemas.extraction import FIRST_DATE, WINDOW_TAG, window_seconds
from ...schemas.identity import text_keys
from ...schemas.tasks import TaskKey
from ..work import StreamWork
from .comparing import Labelled, labelled, todays_names


class HeldOutRecordings(NamedTuple):
    """One task's held-out `rows`, with their ids, `sources` and times."""

    task: TaskKey
    rows: Rows
    sources: pa.Array
    truth: LabelledRecordings


def holdout_events(work: StreamWork, model: Model) -> dict[str, EventCounts]:
    """Return a version's counts by class, or none unless the holdout set is made of recordings."""
    held_out = list(labelled(work, work.labels.held_out(), list(model.tasks)))
    quality = event_quality(work, model, list(recordings_among(work, held_out)))
    return quality.by_class if quality else {}


def recordings_among(work: StreamWork, held_out: list[Labelled]) -> Iterator[HeldOutRecordings]:
    """Yield the tasks whose held-out samples are recordings."""
    for task, rows, _ in held_out:
        by_key = work.labels.find(rows.keys.tolist())
        samples, kind = [by_key[key] for key in rows.keys.tolist()], work.kind(task.task)
        sources = pa.array(
            [_recording(sample.source, sample.sample_id, sample.time) for sample in samples], pa.string()
        )
        times = np.array([sample.time for sample in samples], np.float64)
        labels = pa.array([kind.current_text(held_out_label(sample.history)) for sample in samples], pa.string())
        truth = LabelledRecordings.of(sources, times, window_seconds(task.extractor), labels, work.settings.event_gap)
        if truth:
            ids = pa.array([sample.sample_id for sample in samples])
            yield HeldOutRecordings(
                task, replace(rows, ids=ids, sources=text_keys(sources), times=times), sources, truth
            )


def _recording(source: str | None, sample_id: str, time: float | None) -> str | None:
    """Return a name for the sample's recording. Those of a source whose clock is no date may share their times."""
    window = re.search(WINDOW_TAG, sample_id) if source and time is not None and time < FIRST_DATE else None
    return f"{source}-{window['tag']}" if window else source


def event_quality(work: StreamWork, model: Model, recordings: list[HeldOutRecordings]) -> EventQuality | None:
    """Score the events that the job would have sent live. With several tasks, a class is named `task/class`."""
    if not recordings or any(recording.task not in model.tasks for recording in recordings):
        return None
    by_class, is_found = dict[str, EventCounts](), []
    for task, rows, sources, truth in recordings:
        graph = Graph.of(rows if work.settings.context else replace(rows, times=np.full(len(rows), np.nan)))
        scores = Scores(model, replace(graph, live=True))
        places = {"id": rows.ids, "task": pa.repeat(task.task, len(rows)), "source": sources, "time": rows.times}
        predictions = renamed(predictions_for_events(scores, pa.record_batch(places)), todays_names(work, model))
        quality = truth.quality(events_of([pa.table(predictions)], work.name, work.settings))
        prefix = f"{task.task}/" if len({key.task for key in model.tasks}) > 1 else ""
        by_class |= {prefix + name: counts for name, counts in quality.by_class.items()}
        is_found.append(quality.is_found)
    return EventQuality(by_class, np.concatenate(is_found))
