"""The record of a stream's events: the best present view of all the samples that the job still holds.

Unlike the `events` topic, it is worked out anew each time, from the serving version and from what people labelled.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..datasets.samples.linked_parts import with_predictions
from ..labeling.history import held_out_label
from ..learning.events.evidence import renamed, with_labels
from ..learning.events.tracker import events_of
from ..learning.models.model import Model
from ..learning.models.predictor import SamplePredictor
from ..messaging.topics.interface import Topics
from ..schemas.arrays import Mask, find
from ..schemas.codecs.outputs import EVENTS, problem_events
from ..schemas.extraction import FIRST_DATE, WINDOW_TAG
from ..schemas.identity import text_key, text_keys
from ..schemas.samples import Samples
from ..stages.train.comparing import todays_names
from ..stages.work import StreamWork
from .held_samples import held_samples


class EventRecord(NamedTuple):
    """`events` are by source and start. They come from so many `samples`, from the time `first` to `last`.

    The version has no prediction for the `unpredicted` samples. `sources` are those of all that is held.
    """

    events: pa.Table
    version: int
    sources: frozenset[str]
    samples: int = 0
    first: float | None = None
    last: float | None = None
    unpredicted: int = 0


def read_record(
    work: StreamWork, topics: Topics | None, sources: Collection[str] = (), newest: int | None = None
) -> EventRecord:
    """Return the record with the sensors' problems. `sources` and `newest` are those of `held_samples`."""
    stored = work.sources.progress(list(map(text_key, sources)) or None)
    problems = problem_events(work.name, [(own.name, each) for own in stored.values() for each in own.problems])
    record = EventRecord(pa.Table.from_batches([problems], EVENTS), work.stats.controls.serving, frozenset(stored))
    if record.version:
        record = _with_samples(record, work, held_samples(work, topics, sources, newest))
    return record._replace(events=record.events.sort_by([("source", "ascending"), ("start", "ascending")]))


def _with_samples(record: EventRecord, work: StreamWork, held: Iterable[Samples]) -> EventRecord:
    """Return the record with the events of the samples, under the serving version."""
    predictor = SamplePredictor(work.versions.serving().knowing(work.task_columns))
    parts = (pa.table(each).drop_columns(["label"]) for each in held)
    tables = [
        table.append_column("extractor", samples["extractor"])
        for samples, table in with_predictions(predictor, parts, for_events=True)
    ]
    if not tables:
        return record
    table = pa.concat_tables(tables)
    sources = record.sources.union(table["source"].unique().to_pylist())
    record = record._replace(sources=sources, unpredicted=len(table) - table["error"].null_count)
    if record.unpredicted == len(table):
        return record
    table = _as_they_stand(work, predictor.model, table.filter(table["error"].is_null()).combine_chunks())
    return record._replace(
        events=pa.concat_tables([record.events, events_of([table], work.name, work.settings)]),
        samples=len(table),
        first=pc.min(table["time"]).as_py(),
        last=pc.max(pc.add(table["time"], table["seconds"])).as_py(),
    )


def _as_they_stand(work: StreamWork, model: Model, table: pa.Table) -> pa.Table:
    """Return the latest extractor's predictions for each time, under today's names and with people's labels."""
    [predictions] = table.filter(~_superseded(work, table)).to_batches()
    predictions = renamed(predictions, todays_names(work, model))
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
