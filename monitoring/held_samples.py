"""The samples with a source and a time that a job still holds, on its topic or in its ledger.

The record of events is made from these.
"""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..learning.data import segments
from ..learning.data.segments import KeySegment
from ..messaging.topics.interface import Topics
from ..schemas.codecs.samples import decode_samples
from ..schemas.identity import text_keys
from ..schemas.records import Topic
from ..schemas.sample_input import to_samples
from ..schemas.samples import Samples, concat, feature_column, keep, to_mask
from ..stages.periods.chunks import KeptSamples
from ..stages.work import StreamWork

_ROWS_TOGETHER = 50_000
_BYTES_TOGETHER = 32 * 2**20
_NO_LIMIT = 2**62


def held_samples(
    work: StreamWork, topics: Topics | None, sources: Collection[str] = (), newest: int | None = None
) -> Iterator[Samples]:
    """Yield each sample once, perhaps only of some `sources`, or of so many of the `newest` messages and chunks."""
    parts = chain(_on_topic(work, topics, newest) if topics else (), _in_ledger(work, newest))
    seen_keys: list[KeySegment] = []
    for samples in _joined(_placed(part, sources) for part in parts):
        extractors = samples["extractor"].dictionary_encode(null_encoding="encode")
        keys = text_keys(samples["id"]) ^ text_keys(extractors.dictionary)[np.asarray(extractors.indices)]
        is_new = np.zeros(len(keys), bool)
        is_new[np.unique(keys, return_index=True)[1]] = True
        is_new &= ~segments.look_up(seen_keys, keys)[0]
        if is_new.any():
            seen_keys = segments.remember(seen_keys, keys[is_new], is_new[is_new], _NO_LIMIT)
            yield keep(samples, is_new)


def _on_topic(work: StreamWork, topics: Topics, newest: int | None) -> Iterator[Samples]:
    """Yield the stream's samples from the topic, less those that have been erased."""
    rules = work.journal.rules()
    for piece in decode_samples(topics.read(Topic.SAMPLES, newest=newest)):
        if piece.stream == work.name and len(piece.samples):
            yield rules.admitted(piece).samples


def _in_ledger(work: StreamWork, newest: int | None) -> Iterator[Samples]:
    """Yield the windows and frames that the ledger keeps as recent."""
    for chunk in work.chunks.all_recent(KeptSamples, newest):
        rows, sources = chunk.samples.rows, chunk.samples.fields["source"]
        for task, members in rows.members.items():
            columns = {
                "id": rows.ids.take(members),
                "task": pa.repeat(task.task, len(members)),
                "features": feature_column(rows.features[task]),
                "source": sources.take(members),
                "time": rows.times[members],
                "extractor": pa.repeat(pa.scalar(task.extractor or None, pa.string()), len(members)),
            }
            yield to_samples(pa.table(columns))[0]


def _placed(samples: Samples, sources: Collection[str]) -> Samples:
    """Return the samples that have a time and one of the `sources`, or any source if none is named."""
    has_source = pc.is_in(samples["source"], pa.array(list(sources))) if sources else samples["source"].is_valid()
    return keep(samples, to_mask(pc.and_(has_source, samples["time"].is_valid())))


def _joined(parts: Iterable[Samples]) -> Iterator[Samples]:
    """Join small parts, since each costs as much to handle as a large one."""
    waiting: list[Samples] = []
    rows = size = 0
    for part in filter(len, parts):
        waiting.append(part)
        rows, size = rows + len(part), size + part.nbytes
        if rows >= _ROWS_TOGETHER or size >= _BYTES_TOGETHER:
            yield concat(waiting)
            waiting, rows, size = [], 0, 0
    if waiting:
        yield concat(waiting)
