"""Labels for stretches of time, as a maintenance log has them, and the windows or frames that lie inside."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..messaging.editor import Editor
from ..messaging.topics.interface import Topics
from ..schemas.codecs.samples import decode_samples
from ..schemas.errors import LabelsieveError
from ..schemas.extraction import OBJECT, window_seconds
from ..schemas.identity import text_keys
from ..schemas.records import Topic
from ..stages.edits.imports import GivenLabel
from ..stages.work import StreamWork
from .answer_files import FileLabel

_PLACES = pa.schema(
    {"id": pa.string(), "task": pa.string(), "source": pa.string(), "time": pa.float64(), "extractor": pa.string()}
)
_ROUNDING = 1e-3
"""In seconds. Logs and spreadsheets keep no finer times."""


class Inside(NamedTuple):
    """`empty` are the places of the rows whose period holds no sample."""

    labels: list[GivenLabel]
    empty: list[str]


def samples_inside(editor: Editor, stream: str, rows: Sequence[FileLabel]) -> Inside:
    """A window must lie wholly inside. Of a scene and its objects, a row means the scene unless it names a task."""
    if editor.topics is None:
        raise LabelsieveError(f"the samples of a period are looked up on their topic: {editor.problem}")
    sources = {row.period.source for row in rows if row.period}
    sent = pa.Table.from_batches(_on_topic(editor.topics, stream, sources), _PLACES)
    samples = editor.streams.read(stream, partial(_remembered, sent=sent, sources=sources)).sort_by("time")
    by_source = {source: samples.filter(pc.equal(samples["source"], source)) for source in sources}
    times = {source: np.asarray(own["time"]) for source, own in by_source.items()}
    found = Inside([], [])
    for given, (source, start, end) in ((row.given, row.period) for row in rows if row.period):
        first, stop = np.searchsorted(times[source], [start - _ROUNDING, end - _ROUNDING])
        ids = dict.fromkeys(
            each["id"]
            for each in by_source[source][first:stop].to_pylist()
            if each["time"] + window_seconds(each["extractor"]) <= end + _ROUNDING
            and (each["task"] == given.task if given.task else each["task"] != OBJECT)
        )
        found.labels.extend(given._replace(sample_id=each) for each in ids)
        found.empty.extend([] if ids else [given.place])
    return found


def _on_topic(topics: Topics, stream: str, sources: Collection[str]) -> Iterator[pa.RecordBatch]:
    for piece in decode_samples(topics.read(Topic.SAMPLES)):
        if piece.stream == stream:
            samples = piece.samples.select(_PLACES.names)
            yield samples.filter(pc.and_(pc.is_in(samples["source"], pa.array(sources)), samples["time"].is_valid()))


def _remembered(work: StreamWork, sent: pa.Table, sources: Collection[str]) -> pa.Table:
    """Those that the job has taken in, and those with a label or request that their topic no longer holds."""
    keys = text_keys(sent["id"].combine_chunks())
    taken = (work.shards.have_seen(keys) | work.labels.among(keys)) & ~work.journal.rules().is_erased(keys)
    longest = {key.task: key.extractor for key in sorted(work.widths, key=lambda key: window_seconds(key.extractor))}
    older = [
        dict(
            zip(_PLACES.names, (each.sample_id, each.task, each.source, each.time, longest.get(each.task)), strict=True)
        )
        for each in work.labels.find(set(work.labels.keys_of(sources=sources)) - set(keys.tolist())).values()
        if each.time is not None
    ]
    return pa.concat_tables([sent.filter(taken), pa.Table.from_pylist(older, _PLACES)])
