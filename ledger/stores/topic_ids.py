"""Topics that had no id when the job met them. Kafka gives them one when its brokers are upgraded to 2.8 or later."""

from collections.abc import Callable, Mapping, Sequence

import sqlalchemy as sql

from ...schemas.partition import Partition
from ..database.tables import outputs, partitions, topic_ids
from ..ledger import Ledger
from .offsets import handled_ends, known_offsets

_ID_CHARACTERS = 36
"""Of a UUID. The logs of local topics have numbers."""


def met_without_id(
    ledger: Ledger, topic: Sequence[Partition], ends: Callable[[Sequence[Partition]], Mapping[Partition, int]]
) -> bool:
    """Return whether the ledger has these partitions of one Kafka topic under an empty `log`, which they then keep.

    Only the first id that a topic shows counts: under another, it has been made anew.
    """
    unnamed = [partition._replace(log="") for partition in topic]
    name = str(unnamed[0])
    first_id = sql.select(topic_ids.c.id).where(topic_ids.c.name == name)
    with ledger.database.reading() as connection:
        if known := connection.scalar(first_id):
            return bool(known == topic[0].log)
        names = sql.union(
            *(sql.select(table.c.name).where(table.c.name.startswith(name)) for table in (partitions, outputs))
        )
        logs = [Partition.parse(stored_name).log for stored_name in connection.scalars(names)]
    if "" not in logs or any(len(log) == _ID_CHARACTERS for log in logs):
        return False
    # A topic that lacks what the job has read is another, such as its namesake on a new cluster.
    read = handled_ends(ledger, unnamed) | known_offsets(ledger, unnamed)
    if any(end < read[partition] for partition, end in ends(unnamed).items()):
        return False
    with ledger.database.writing() as connection:
        row = {"name": name, "id": topic[0].log}
        connection.execute(ledger.database.insert(topic_ids).on_conflict_do_nothing(), row)
        return bool(connection.scalar(first_id) == topic[0].log)
