"""How far the ledger knows each topic, and what a topic lost to retention or truncation."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import sqlalchemy as sql
from sqlalchemy import Connection

from ...schemas.partition import Partition
from ...schemas.records import Topic
from ...stages.progress import Progress
from ...stages.score.offset_ranges import OffsetRange
from ..database.tables import extracted, outputs, partitions, shards, streams
from ..ledger import Ledger
from .sharding import read_ranges
from .sources import rewind_sources

RECOVERED_TOPICS = Topic.LABEL_REQUESTS, Topic.MODEL_VERSIONS, Topic.EDITS


class Gap(NamedTuple):
    """The offsets from `first` up to, but without, `end`. If they were `truncated`, new records take them again."""

    partition: Partition
    first: int
    end: int
    truncated: bool = False

    def __str__(self) -> str:
        return f"offsets {self.first} to {self.end - 1} of {self.partition.topic} partition {self.partition.number}"


def handled_ends(ledger: Ledger, wanted: Sequence[Partition]) -> dict[Partition, int]:
    """Return, by partition, the offset just past the last record that anything has committed."""
    with ledger.database.reading() as connection:
        query = sql.union_all(*(sql.select(table.c.committed, table.c.done) for table in (streams, shards)))
        progress = [Progress(*row) for row in connection.execute(query)]
    committed = ledger.committed_offsets(wanted)
    return {
        partition: max([committed[partition], *(stage.end(partition) for stage in progress)]) for partition in wanted
    }


def stored_epochs(ledger: Ledger, wanted: Sequence[Partition]) -> dict[Partition, int]:
    query = sql.select(partitions.c.name, partitions.c.leader_epoch).where(partitions.c.leader_epoch.is_not(None))
    with ledger.database.reading() as connection:
        epochs = {row.name: row.leader_epoch for row in connection.execute(query)}
    return {partition: epochs[str(partition)] for partition in wanted if str(partition) in epochs}


def store_epochs(ledger: Ledger, epochs: Mapping[Partition, int]) -> None:
    with ledger.database.writing() as connection:
        for partition, epoch in epochs.items():
            older = (partitions.c.name == str(partition)) & (sql.func.coalesce(partitions.c.leader_epoch, -1) < epoch)
            connection.execute(partitions.update().where(older).values(leader_epoch=epoch))


def accept(ledger: Ledger, gap: Gap) -> None:
    """Let the job go on after what retention dropped, or from the first offset that was truncated."""
    update = partitions.update().where(partitions.c.name == str(gap.partition))
    with ledger.database.writing(alone=True) as connection:
        if not gap.truncated:
            connection.execute(update.where(partitions.c.start < gap.end).values(start=gap.end))
            return
        connection.execute(update.where(partitions.c.start > gap.first).values(start=gap.first))
        connection.execute(update.values(leader_epoch=None))
        for column in (extracted.c.done, extracted.c.read):
            beyond = (extracted.c.partition == str(gap.partition)) & (column > gap.first)
            connection.execute(extracted.update().where(beyond).values({column: gap.first}))
        rewind_sources(connection, gap.partition, gap.first)
        for table in (streams, shards):
            _rewind_progress(connection, table, gap)


def _rewind_progress(connection: Connection, table: sql.Table, gap: Gap) -> None:
    """Have every stream or shard forget the truncated offsets, which new records will take."""
    key = table.primary_key.columns
    for row in connection.execute(sql.select(table).order_by(*key).with_for_update()).all():
        progress = Progress(row.committed, row.done)
        progress.rewind(gap.partition, gap.first)
        values = progress.columns() | {"sequence": row.sequence + 1}
        if table is shards:
            values["spans"] = json.dumps(_before_gap(read_ranges(row.spans), gap))
        connection.execute(table.update().where(*(column == getattr(row, column.name) for column in key)), values)


def _before_gap(ranges: list[OffsetRange], gap: Gap) -> list[OffsetRange]:
    left = []
    for owed in ranges:
        end = min(owed.end, gap.first) if owed.partition == str(gap.partition) else owed.end
        if owed.first < end:
            left.append(owed._replace(end=end))
    return left


def known_offsets(ledger: Ledger, wanted: Sequence[Partition]) -> dict[Partition, int]:
    """Return the offsets below which the ledger has everything, in those of the partitions that it has met."""
    with ledger.database.reading() as connection:
        known = {row.name: row.known for row in connection.execute(sql.select(outputs))}
    return {partition: known[str(partition)] for partition in wanted if str(partition) in known}


def note_known(ledger: Ledger, ends: Mapping[Partition, int], lost: Mapping[Partition, int] | None = None) -> None:
    """Call `raise_known` in a transaction of its own."""
    with ledger.database.writing() as connection:
        raise_known(ledger, connection, ends, lost)


def raise_known(
    ledger: Ledger, connection: Connection, ends: Mapping[Partition, int], lost: Mapping[Partition, int] | None = None
) -> None:
    """Raise the offsets below which the ledger knows the outputs. `lost` counts records that could not be read."""
    for partition, end in sorted(ends.items()):
        missed = (lost or {}).get(partition, 0)
        insert = ledger.database.insert(outputs).values(name=str(partition), known=end, lost=missed)
        changes = {"known": end, "lost": outputs.c.lost + missed}
        connection.execute(
            insert.on_conflict_do_update(index_elements=["name"], set_=changes, where=outputs.c.known < end)
        )


def forget_known(ledger: Ledger, partitions: Sequence[Partition]) -> None:
    with ledger.database.writing() as connection:
        connection.execute(outputs.update().where(outputs.c.name.in_(list(map(str, partitions)))).values(known=0))


def lost_outputs(ledger: Ledger, *, accept: bool = False) -> int:
    """Return how many records could not be checked against the ledger. Nothing is bought until one `accept`s it."""
    with ledger.database.writing() as connection:
        lost = int(connection.scalar(sql.select(sql.func.sum(outputs.c.lost))) or 0)
        if accept and lost:
            connection.execute(outputs.update().values(lost=0))
            connection.execute(streams.update().values(sequence=streams.c.sequence + 1))
    return lost
