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
"""The size of the samples that are predicted at once. Their context takes several times as much."""
_SHARE_IN_TIME = 1 / 8
"""The share of that to use where rows are linked only in time.

Their context is near, so small groups lose nothing and are quicker.
"""
_LINKING = {"links", "parent", "time"}


def with_predictions(
    predictor: SamplePredictor, parts: Iterator[pa.Table], most_bytes: int = MOST_BYTES, *, for_events: bool = False
) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Yield each part with its predictions, which `for_events` include their evidence.

    Several parts with links wait in a temporary folder until all are read, and are predicted about `most_bytes` at a
    time.
    """
    predict = predictor.table_with_evidence if for_events else predictor.table
    first = list(islice(parts, 2))
    linked = len(first) > 1 and any(_LINKING & set(part.column_names) for part in first)
    parts, first = chain(iter(first), parts), []
    if not linked:
        yield from ((part, predict(part)) for part in parts)
        return
    with TemporaryDirectory(prefix="labelsieve-") as folder:
        stored_parts = [_on_disk(part, Path(folder) / str(number)) for number, part in enumerate(parts)]
        predictions, start = _predicted(predictor, predict, stored_parts, most_bytes), 0
        for part in stored_parts:
            yield part, predictions.slice(start, len(part))
            start += len(part)


def _on_disk(part: pa.Table, path: Path) -> pa.Table:
    """Write a part to a file, and return it mapped from there."""
    with pa.ipc.new_file(str(path), part.schema) as writer:
        writer.write(part)
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all()


def _predicted(
    predictor: SamplePredictor, predict: Callable[[pa.Table], pa.Table], parts: Sequence[pa.Table], most_bytes: int
) -> pa.Table:
    """Return the predictions of all parts in the file's order, made for one neighbourhood of linked rows at a time."""
    count = sum(map(len, parts))
    edges = edges_of(Rows.concat([_without_features(predictor, part) for part in parts]))
    tables, places = [], []
    # Categories take far more room as features than as text.
    row_bytes = max(sum(part.nbytes for part in parts) / count, 4 * max(predictor.model.widths.values(), default=0))
    share = _SHARE_IN_TIME if np.isin(edges.kind, IN_TIME).all() else 1
    for wanted, needed in neighbourhoods(edges, count, max(int(share * most_bytes / row_bytes), 2)):
        tables.append(predict(_taken(parts, needed)).take(np.searchsorted(needed, wanted)))
        places.append(wanted)
    return pa.concat_tables(tables).take(np.argsort(np.concatenate(places))).combine_chunks()


def _without_features(predictor: SamplePredictor, part: pa.Table) -> Rows:
    """Return what linking a part's rows takes, with neither their features nor their ids' text."""
    part = part.select([name for name in part.column_names if name in {"id", "task", "extractor", "source", *_LINKING}])
    samples, _ = to_samples(part.append_column("features", feature_column(np.zeros((len(part), 1)))))
    return replace(Rows.of(predictor.model.assign_task(samples)).without_features(), ids=pa.nulls(len(part)))


def _taken(parts: Iterable[pa.Table], rows: Indices) -> pa.Table:
    """Return these rows of the whole file.

    They are taken part by part, as taking from all at once would first copy them.
    """
    tables, start = [], 0
    for part in parts:
        tables.append(part.take(rows[(rows >= start) & (rows < start + len(part))] - start))
        start += len(part)
    return pa.concat_tables(tables, promote_options="default")
