"""Cuts a run of tables into batches."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_MOST_BYTES = 256 * 2**20


def in_batches(tables: Iterable[pa.Table], rows: int, *, whole_families: bool = True) -> Iterator[pa.Table]:
    """At most `rows` rows and about 256 MiB each. A batch ends early if that keeps a parent with its children."""
    return (batch.combine_chunks() for run in runs_of_batches(tables, rows, whole_families) for batch in run)


def runs_of_batches(tables: Iterable[pa.Table], rows: int, whole_families: bool = True) -> Iterator[list[pa.Table]]:
    """The batches that each table completes. They share their columns."""
    ahead = 2 if whole_families else 1
    held: list[pa.Table] = []
    count = size = 0
    for table in tables:
        held.append(table)
        count, size = count + len(table), size + table.nbytes
        run = []
        while count >= ahead * rows or size > _MOST_BYTES:
            batch, rest = _cut(held, min(rows, max(count // ahead, 1)), whole_families)
            run.append(batch)
            # Counting bytes is slow, and matters only near the limit.
            held, count, size = [rest], len(rest), rest.nbytes if size > _MOST_BYTES else size
        if run:
            size = held[0].nbytes
            yield run
    while count:
        batch, rest = _cut(held, rows, whole_families)
        yield [batch]
        held, count = [rest], len(rest)


def _cut(held: list[pa.Table], rows: int, whole_families: bool) -> tuple[pa.Table, pa.Table]:
    table = pa.concat_tables(held, promote_options="default") if held[1:] else held[0]
    if whole_families and len(table) > rows and "parent" in table.column_names:
        near = table.slice(0, 2 * rows)
        families = pc.coalesce(near["parent"], near["id"], "").combine_chunks().dictionary_encode()
        codes, places = np.asarray(families.indices), np.arange(len(near))
        last = np.zeros(len(families.dictionary), np.int64)
        np.maximum.at(last, codes, places)
        clean_ends = np.flatnonzero(np.maximum.accumulate(last[codes])[:rows] == places[:rows])
        rows = int(clean_ends[-1]) + 1 if len(clean_ends) else rows
    return table.slice(0, rows), table.slice(min(rows, len(table)))
