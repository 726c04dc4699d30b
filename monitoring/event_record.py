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
from ..schemas.arrays import Doubles, Indices, Mask, find
from ..schemas.codecs.outputs import EVENTS, problem_events
from ..schemas.extraction import FIRST_DATE, WINDOW_TAG
from ..schemas.identity import text_key, text_keys
from ..schemas.samples import Samples
from ..stages.train.comparing import todays_names
from ..stages.work import StreamWork
from .held_samples import held_samples


class EventRecord(NamedTuple):
    """A stream's events, and what they were made from.

    `events` are in order of source and start. `version` made them from so many `samples`, which lie from the time
    `first` to `last`, and had no prediction for the `unpredicted` ones. `sources` names every source that the job
    holds.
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
    problems = problem_events(
        work.name, [(source.name, problem) for source in stored.values() for problem in source.problems]
    )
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
    is_superseded = np.zeros(len(table), bool)
    if len(table["extractor"].unique()) < 2:
        return is_superseded
    sources, starts = text_keys(table["source"].combine_chunks()), np.asarray(table["time"])
    ends = starts + np.asarray(table["seconds"])
    later_rows: dict[str, Mask] = {}
    # The newest extractor comes first.
    for key in reversed(work.stats.intake.widths):
        has_extractor = pc.equal(table["extractor"].fill_null(""), key.extractor)
        rows = np.asarray(pc.and_(pc.equal(table["task"], key.task), has_extractor))
        if key.task in later_rows:
            is_superseded |= rows & _lies_within(later_rows[key.task], sources, starts, ends)
            rows = rows | later_rows[key.task]
        later_rows[key.task] = rows
    return is_superseded


def _lies_within(chosen: Mask, sources: Indices, starts: Doubles, ends: Doubles) -> Mask:
    """Return the rows that lie between the first start and the last end of their source's `chosen` rows."""
    bounds = pa.table({"source": sources[chosen], "start": starts[chosen], "end": ends[chosen]})
    bounds = bounds.group_by("source").aggregate([("start", "min"), ("end", "max")])
    # A source with no chosen row has the place -1, and so the bounds NaN.
    places = find(np.asarray(bounds["source"]), sources)
    first_starts = np.append(np.asarray(bounds["start_min"]), np.nan)[places]
    last_ends = np.append(np.asarray(bounds["end_max"]), np.nan)[places]
    return np.asarray((starts >= first_starts) & (ends <= last_ends))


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
    """Return the predictions with people's labels in their place, those of the holdout set included."""
    held_out = work.labels.find(work.labels.held_out()).values()
    labelled = [*work.labels.standing(), *((row.key, row.task, held_out_label(row.history)) for row in held_out)]
    distinct_labels = {(task, label) for _, task, label in labelled}
    names = {(task, label): work.kind(task).current_text(label) for task, label in distinct_labels}
    name_by_key = {key: names[task, label] for key, task, label in labelled if names[task, label] is not None}
    places = find(np.fromiter(name_by_key, np.int64, len(name_by_key)), text_keys(predictions["id"]))
    row_names = pa.array(name_by_key.values(), pa.string()).take(pa.array(places, mask=places < 0))
    return with_labels(predictions, row_names)
