"""Reads a topic in instalments."""

from collections.abc import Iterator, Mapping

from ..messaging.topics.interface import Topics
from ..schemas.elements import Record
from ..schemas.errors import RetentionGap
from ..schemas.partition import Partition
from ..schemas.records import Topic


class Follower:
    """Follows one topic, from `positions` or else from the oldest record. What retention has removed is passed over."""

    def __init__(self, topics: Topics, topic: Topic, positions: Mapping[Partition, int] | None = None) -> None:
        self._topics = topics
        self._topic = topic
        self._positions = dict(positions or {})
        self._reader = topics.reader()

    def news(self) -> Iterator[Record]:
        """Yield the records since the last call. After an outage, some may come again."""
        partitions = self._topics.partitions(self._topic)
        ends = self._topics.ends(partitions)
        while any(self._positions.get(partition, 0) < end for partition, end in ends.items()):
            starts = self._topics.starts(partitions)
            self._reader.seek(
                {partition: max(start, self._positions.get(partition, 0)) for partition, start in starts.items()}
            )
            try:
                while any(position < ends[partition] for partition, position in self._reader.positions().items()):
                    yield from self._reader.poll(0.2)
                    self._positions = self._reader.positions()
            except RetentionGap:
                if self._topics.starts(partitions) == starts:
                    raise
                continue
            self._positions = self._reader.positions()

    def close(self) -> None:
        self._reader.close()
