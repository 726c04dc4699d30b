"""Predicts a file that is too large to predict at once, with the links that run between its parts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from ...learning.data.rows import Rows
from ...learning.graph.graph import IN_TIME, edges_of
from ...learning.graph.neighbourhoods import neighbourhoods
from ...learning.models.predictor import SamplePredictor
from ...schemas.arrays import Indices
from ...schemas.sample_input import to_samples
from ...schemas.samples import feature_column

MOST_BYTES = 256 * 2**20
"""Of the samples that are predicted at once. Their context takes several times as much."""
_SHARE_IN_TIME = 1 / 8
"""Of that, where rows are linked only in time. Their context is near, so small groups lose nothing and are quicker."""
_LINKING = {"links", "parent", "time"}


def with_predictions(
    predictor: SamplePredictor, parts: Iterator[pa.Table], most_bytes: int = MOST_BYTES, *, for_events: bool = False
) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Each part with its predictions. Several parts with links wait in a temporary folder until all are read."""
    predict = predictor.table_with_evidence if for_events else predictor.table
    first = list(islice(parts, 2))
    linked = len(first) > 1 and any(_LINKING & set(part.column_names) for part in first)
    parts, first = chain(iter(first), parts), []
    if not linked:
        yield from ((part, predict(part)) for part in parts)
        return
    with TemporaryDirectory(prefix="labelsieve-") as folder:
        held = [_on_disk(part, Path(folder) / str(number)) for number, part in enumerate(parts)]
        predictions, start = _predicted(predictor, predict, held, most_bytes), 0
        for part in held:
            yield part, predictions.slice(start, len(part))
            start += len(part)


def _on_disk(part: pa.Table, path: Path) -> pa.Table:
    with pa.ipc.new_file(str(path), part.schema) as writer:
        writer.write(part)
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all()


def _predicted(
    predictor: SamplePredictor, predict: Callable[[pa.Table], pa.Table], parts: Sequence[pa.Table], most_bytes: int
) -> pa.Table:
    """In the file's order."""
    count = sum(map(len, parts))
    edges = edges_of(Rows.concat([_without_features(predictor, part) for part in parts]))
    tables, places = [], []
    # Categories take far more room as features than as text.
    row_bytes = max(sum(each.nbytes for each in parts) / count, 4 * max(predictor.model.widths.values(), default=0))
    share = _SHARE_IN_TIME if np.isin(edges.kind, IN_TIME).all() else 1
    for own, needed in neighbourhoods(edges, count, max(int(share * most_bytes / row_bytes), 2)):
        tables.append(predict(_taken(parts, needed)).take(np.searchsorted(needed, own)))
        places.append(own)
    return pa.concat_tables(tables).take(np.argsort(np.concatenate(places))).combine_chunks()


def _without_features(predictor: SamplePredictor, part: pa.Table) -> Rows:
    part = part.select([name for name in part.column_names if name in {"id", "task", "extractor", "source", *_LINKING}])
    samples, _ = to_samples(part.append_column("features", feature_column(np.zeros((len(part), 1)))))
    return replace(Rows.of(predictor.model.assign_task(samples)).without_features(), ids=pa.nulls(len(part)))


def _taken(parts: Iterable[pa.Table], rows: Indices) -> pa.Table:
    """Part by part, since taking from them all at once would first copy them whole."""
    pieces, start = [], 0
    for part in parts:
        pieces.append(part.take(rows[(rows >= start) & (rows < start + len(part))] - start))
        start += len(part)
    return pa.concat_tables(pieces, promote_options="default")
