"""Cuts a run of tables into batches."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_MOST_BYTES = 256 * 2**20


def in_batches(tables: Iterable[pa.Table], rows: int, *, whole_families: bool = True) -> Iterator[pa.Table]:
    """Regroup tables into batches of at most `rows` rows and about 256 MiB. With `whole_families`, a batch ends early
    if that keeps a parent with its children.
    """
    return (batch.combine_chunks() for run in runs_of_batches(tables, rows, whole_families) for batch in run)


def runs_of_batches(tables: Iterable[pa.Table], rows: int, whole_families: bool = True) -> Iterator[list[pa.Table]]:
    """Like `in_batches`, but yield together the batches that each table completes, which share their columns."""
    batches_needed = 2 if whole_families else 1
    waiting: list[pa.Table] = []
    count = size = 0
    for table in tables:
        waiting.append(table)
        count, size = count + len(table), size + table.nbytes
        run = []
        while count >= batches_needed * rows or size > _MOST_BYTES:
            batch, rest = _cut(waiting, min(rows, max(count // batches_needed, 1)), whole_families)
            run.append(batch)
            # Counting bytes is slow, and matters only near the limit.
            waiting, count, size = [rest], len(rest), rest.nbytes if size > _MOST_BYTES else size
        if run:
            size = waiting[0].nbytes
            yield run
    while count:
        batch, rest = _cut(waiting, rows, whole_families)
        yield [batch]
        waiting, count = [rest], len(rest)


def _cut(tables: list[pa.Table], rows: int, whole_families: bool) -> tuple[pa.Table, pa.Table]:
    """Return the first batch of at most `rows` rows, and the rest."""
    table = pa.concat_tables(tables, promote_options="default") if tables[1:] else tables[0]
    if whole_families and len(table) > rows and "parent" in table.column_names:
        near = table.slice(0, 2 * rows)
        families = pc.coalesce(near["parent"], near["id"], "").combine_chunks().dictionary_encode()
        codes, places = np.asarray(families.indices), np.arange(len(near))
        last = np.zeros(len(families.dictionary), np.int64)
        np.maximum.at(last, codes, places)
        clean_ends = np.flatnonzero(np.maximum.accumulate(last[codes])[:rows] == places[:rows])
        rows = int(clean_ends[-1]) + 1 if len(clean_ends) else rows
    return table.slice(0, rows), table.slice(min(rows, len(table)))
