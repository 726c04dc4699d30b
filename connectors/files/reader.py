"""Reads samples from a file or a dataset folder, a bounded number of rows at a time."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq


def read_tables(path: Path, rows: int = 10_000) -> Iterator[pa.Table]:
    """Tables of `rows` rows in file order, with SAMPLE's columns and `split` where the file has them."""
    links = _links(path / "links.parquet") if (path / "links.parquet").exists() else None
    for batch in pq.ParquetFile(path / "samples.parquet" if path.is_dir() else path).iter_batches(rows):
        table = pa.table(batch)
        if links is not None:
            table = table.append_column("links", links["dst_list"].take(pc.index_in(table["id"], links["src"])))
        yield table


def _links(path: Path) -> pa.Table:
    return pq.read_table(path).group_by("src", use_threads=False).aggregate([("dst", "list")])
