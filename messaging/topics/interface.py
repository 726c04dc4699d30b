"""What the job needs of its topics. Any method may raise Outage or NotAuthorized."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Self

from ...schemas.elements import Message, Record
from ...schemas.errors import RetentionGap
from ...schemas.partition import Partition
from ...schemas.records import Topic

POLL_BYTES = 8 * 2**20
"""A poll ends with the record that takes it past this, once Kafka's compression is undone."""
RECORD_OVERHEAD_BYTES = 200
"""What a record takes in memory beside its value."""


class Reader(ABC):
    """Reads chosen partitions, each in order."""

    @abstractmethod
    def seek(self, positions: Mapping[Partition, int]) -> None:
        """Read just these partitions, from these offsets."""

    @abstractmethod
    def poll(self, timeout: float) -> list[Record]:
        """Return the next few megabytes, waiting up to `timeout` seconds. Tombstones are passed over.

        Raises RetentionGap or LogTruncated rather than skip a record.
        """

    @abstractmethod
    def positions(self) -> dict[Partition, int]:
        """Return the offsets that `poll` will go on from."""

    def epochs(self) -> dict[Partition, int]:
        """Return the leader epoch of the last record read, where the log has epochs."""
        return {}

    @abstractmethod
    def show_progress(self) -> None:
        """Publish the positions for lag tools. Nothing ever reads them back."""

    @abstractmethod
    def close(self) -> None: ...


class Topics(ABC):
    """A job's topics, on Kafka or in a local file. Use it as a context manager."""

    @abstractmethod
    def partitions(self, *topics: Topic) -> list[Partition]:
        """Return these topics' partitions. A topic of readings or frames has none until it is created."""

    @abstractmethod
    def create(self, topic: Topic) -> None:
        """Create a topic, unless it exists."""

    @abstractmethod
    def starts(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        """Return the oldest offsets that are still held."""

    @abstractmethod
    def ends(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        """Return the offsets just past the newest readable records."""

    def epoch_ends(self, epochs: Mapping[Partition, int]) -> dict[Partition, int]:
        """Return the offsets just past what the log still holds of these leader epochs."""
        return {}

    @abstractmethod
    def send(self, messages: Sequence[Message]) -> dict[Partition, int]:
        """Send messages. Once all are durable, return the offset just past the last one in each partition.

        Messages whose key is None are spread over the partitions.
        """

    @abstractmethod
    def reader(self) -> Reader: ...

    # Retention and the files are a broker's own business, so only local topics do these three.
    def trim(  # noqa: B027
        self,
        topic: Topic,
        keep_from_offset: int | None = None,
        keep_from_time: float | None = None,
        extra_bytes: int = 0,
    ) -> None:
        """Apply retention, keeping all from the given offset or time on."""

    def rewrite(self, topic: Topic, change: Callable[[Record], bytes]) -> None:  # noqa: B027
        """Change records in place. Their offsets stay."""

    def compact(self) -> None:  # noqa: B027
        """Leave nothing in the files of what was changed or dropped."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def read(self, topic: Topic, *, follow: bool = False, newest: int | None = None) -> Iterator[Record]:
        """Yield a topic from its oldest record to where it now ends, or for ever.

        With `newest`, it begins that many records before the end of each partition.
        """
        partitions = self.partitions(topic)
        ends = self.ends(partitions)
        with closing(self.reader()) as reader:
            starts = self.starts(partitions)
            reader.seek(
                starts
                if newest is None
                else {partition: max(at, ends[partition] - newest) for partition, at in starts.items()}
            )
            while follow or any(position < ends[partition] for partition, position in reader.positions().items()):
                try:
                    yield from reader.poll(0.2)
                except RetentionGap:
                    positions = reader.positions()
                    reader.seek(
                        {
                            partition: max(start, positions[partition])
                            for partition, start in self.starts(partitions).items()
                        }
                    )
