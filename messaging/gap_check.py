"""Stops the job where reading on would skip input without a word."""

from collections.abc import Mapping

from ..ledger.ledger import Ledger
from ..ledger.stores.offsets import Gap, handled_ends, store_epochs, stored_epochs
from ..schemas.elements import Record
from ..schemas.errors import LogTruncated, RetentionGap
from ..schemas.partition import Partition
from .topics.interface import Reader, Topics


def find_gaps(topics: Topics, ledger: Ledger, positions: Mapping[Partition, int]) -> list[Gap]:
    """Return what a reader that goes on from `positions` would miss."""
    wanted = list(positions)
    # Asked in this order, a job that commits meanwhile cannot look like a truncation.
    handled = handled_ends(ledger, wanted)
    epoch_ends = topics.epoch_ends(stored_epochs(ledger, wanted))
    ends, starts = topics.ends(wanted), topics.starts(wanted)
    gaps = []
    for partition, position in positions.items():
        intact, read = (
            min(ends[partition], epoch_ends.get(partition, ends[partition])),
            max(position, handled[partition]),
        )
        if intact < read:
            gaps.append(Gap(partition, intact, read, truncated=True))
        if min(position, intact) < starts[partition]:
            gaps.append(Gap(partition, min(position, intact), starts[partition]))
    return gaps


class GapCheck:
    """Checks a reader for gaps, and raises RetentionGap or LogTruncated with the offsets and the way on.

    A truncated log may have grown back by the time that the job looks. Only the leader epoch shows that, so each
    new epoch is stored before any of its records is passed on.
    """

    def __init__(self, topics: Topics, ledger: Ledger) -> None:
        self._topics = topics
        self._ledger = ledger
        self._epochs: dict[Partition, int] = {}

    def check(self, positions: Mapping[Partition, int]) -> None:
        """Raise if partitions that are about to be read from `positions` have a gap."""
        if not (gaps := find_gaps(self._topics, self._ledger, positions)):
            return
        others = len({gap.partition for gap in gaps if gap.truncated == gaps[0].truncated}) - 1
        lost = f"{gaps[0]}, and some of {others} more partitions," if others else str(gaps[0])
        if gaps[0].truncated:
            raise LogTruncated(
                f"Kafka truncated its log and lost {lost} after the job read them;"
                " `labelsieve accept-gap` goes on with the records that take their place"
            )
        raise RetentionGap(
            f"retention dropped {lost} before the job handled them; `labelsieve accept-gap` goes on without them"
        )

    def poll(self, reader: Reader, timeout: float) -> list[Record]:
        """Poll a reader, and check any partition that is in a new epoch. If it raises, the reader is where it was."""
        before = reader.positions()
        records = reader.poll(timeout)
        if new := {
            partition: epoch for partition, epoch in reader.epochs().items() if epoch != self._epochs.get(partition)
        }:
            try:
                self.check({partition: before[partition] for partition in new})
                store_epochs(self._ledger, new)
            except BaseException:
                reader.seek(before)
                raise
            self._epochs |= new
        return records
