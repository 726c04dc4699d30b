"""The record of a stream's events: the best present view of all the samples that the job still holds.

Unlike the `events` topic, it is worked out anew each time, from the serving version and from what people labelled.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..datasets.linked_parts import with_predictions
from ..labeling.history import held_out_label
from ..learning.events.evidence import renamed, with_labels
from ..learning.events.tracker import events_of
from ..learning.models.predictor import SamplePredictor
from ..messaging.topics.interface import Topics
from ..schemas.arrays import Mask, find
from ..schemas.codecs.outputs import EVENTS, problem_events
from ..schemas.extraction import FIRST_DATE, WINDOW_TAG
from ..schemas.identity import text_key, text_keys
from ..stages.train.comparing import todays_names
from ..stages.work import StreamWork
from .held_samples import held_samples


class EventRecord(NamedTuple):
    """`events` are by source and start. They come from so many `samples`, from the time `first` to `last`."""

    events: pa.Table
    version: int
    samples: int = 0
    first: float | None = None
    last: float | None = None


def read_record(
    work: StreamWork, topics: Topics | None, sources: Collection[str] = (), newest: int | None = None
) -> EventRecord:
    """Return the record with the sensors' problems. `sources` and `newest` are those of `held_samples`."""
    stored = work.sources.progress(list(map(text_key, sources)) or None).values()
    problems = problem_events(work.name, [(source.name, each) for source in stored for each in source.problems])
    record = EventRecord(pa.Table.from_batches([problems], EVENTS), work.stats.controls.serving)
    if record.version and len(table := _predictions(work, topics, sources, newest)):
        events = pa.concat_tables([record.events, events_of([table], work.name, work.settings)])
        first, last = pc.min(table["time"]).as_py(), pc.max(pc.add(table["time"], table["seconds"])).as_py()
        record = EventRecord(events, record.version, len(table), first, last)
    return record._replace(events=record.events.sort_by([("source", "ascending"), ("start", "ascending")]))


def _predictions(work: StreamWork, topics: Topics | None, sources: Collection[str], newest: int | None) -> pa.Table:
    """Return the held samples' predictions with their evidence, in which people's labels stand."""
    predictor = SamplePredictor(work.versions.serving().knowing(work.task_columns))
    parts = (pa.table(each).drop_columns(["label"]) for each in held_samples(work, topics, sources, newest))
    tables = [
        table.append_column("extractor", samples["extractor"]).filter(table["error"].is_null())
        for samples, table in with_predictions(predictor, parts, for_events=True)
    ]
    if not sum(map(len, tables)):
        return pa.table({})
    table = pa.concat_tables(tables).combine_chunks()
    [predictions] = table.filter(~_superseded(work, table)).to_batches()
    predictions = renamed(predictions, todays_names(work, predictor.model))
    predictions = predictions.append_column("recording", _recordings(predictions))
    return pa.table(_with_peoples_labels(work, predictions))


def _superseded(work: StreamWork, table: pa.Table) -> Mask:
    """Return the rows whose time a later extractor of their task has described again."""
    found = np.zeros(len(table), bool)
    if len(table["extractor"].unique()) < 2:
        return found
    times, sources = np.asarray(table["time"]), text_keys(table["source"].combine_chunks())
    ends, newer = times + np.asarray(table["seconds"]), dict[str, Mask]()
    for task in reversed(work.stats.intake.widths):
        is_own = np.asarray(
            pc.and_(pc.equal(table["task"], task.task), pc.equal(table["extractor"].fill_null(""), task.extractor))
        )
        if (later := newer.get(task.task)) is not None:
            spans = pa.table({"source": sources[later], "time": times[later], "end": ends[later]})
            spans = spans.group_by("source").aggregate([("time", "min"), ("end", "max")])
            places = find(np.asarray(spans["source"]), sources)
            firsts, lasts = (np.append(np.asarray(spans[name]), np.nan)[places] for name in ("time_min", "end_max"))
            found |= is_own & (times >= firsts) & (ends <= lasts)
        newer[task.task] = is_own if later is None else is_own | later
    return found


def _recordings(predictions: pa.RecordBatch) -> pa.Array:
    """Return a number for each row's recording. Those of a source whose clock is no date may share their times."""
    is_undated = (np.asarray(predictions["time"]) < FIRST_DATE) & (np.asarray(predictions["seconds"]) > 0)
    numbers = np.zeros(len(predictions), np.int64)
    if is_undated.any():
        tags = pc.extract_regex(predictions["id"].filter(is_undated), WINDOW_TAG).flatten()[0]
        coded = tags.dictionary_encode(null_encoding="encode")
        numbers[is_undated] = text_keys(coded.dictionary)[np.asarray(coded.indices)]
    return pa.array(numbers)


def _with_peoples_labels(work: StreamWork, predictions: pa.RecordBatch) -> pa.RecordBatch:
    held_out = work.labels.find(work.labels.held_out()).values()
    given = [*work.labels.standing(), *((each.key, each.task, held_out_label(each.history)) for each in held_out)]
    texts = {(task, target): work.kind(task).current_text(target) for task, target in {each[1:] for each in given}}
    labels = {key: text for key, task, target in given if (text := texts[task, target]) is not None}
    places = find(np.fromiter(labels, np.int64, len(labels)), text_keys(predictions["id"]))
    return with_labels(predictions, pa.array(labels.values(), pa.string()).take(pa.array(places, mask=places < 0)))
