"""Topics whose users see only labelsieve's own JSON and Arrow, whatever is on the wire."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from ...schemas.codecs.raw import own_values
from ...schemas.elements import Message, Record
from ...schemas.partition import Partition
from ...schemas.records import Topic
from ..wire_formats import WireFormats
from .interface import Reader, Topics


class TranslatedTopics(Topics):
    """Wraps topics, and passes all that is read or sent through the wire formats."""

    def __init__(self, topics: Topics, formats: WireFormats) -> None:
        self._topics = topics
        self._formats = formats

    def partitions(self, *topics: Topic) -> list[Partition]:
        return self._topics.partitions(*topics)

    def create(self, topic: Topic) -> None:
        self._topics.create(topic)

    def starts(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        return self._topics.starts(partitions)

    def ends(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        return self._topics.ends(partitions)

    def epoch_ends(self, epochs: Mapping[Partition, int]) -> dict[Partition, int]:
        return self._topics.epoch_ends(epochs)

    def send(self, messages: Sequence[Message]) -> dict[Partition, int]:
        return self._topics.send([self._formats.write(message) for message in messages])

    def reader(self) -> Reader:
        return _TranslatedReader(self._topics.reader(), self._formats)

    def read(self, topic: Topic, *, follow: bool = False, newest: int | None = None) -> Iterator[Record]:
        """Yield a topic's records. A gateway's message comes as several in our own format, which share its offset."""
        for record in super().read(topic, follow=follow, newest=newest):
            yield from (Record(*record[:3], value) for value in own_values(record))

    def trim(
        self,
        topic: Topic,
        keep_from_offset: int | None = None,
        keep_from_time: float | None = None,
        extra_bytes: int = 0,
    ) -> None:
        self._topics.trim(topic, keep_from_offset, keep_from_time, extra_bytes)

    def rewrite(self, topic: Topic, change: Callable[[Record], bytes]) -> None:
        def translated(record: Record) -> bytes:
            for readable in self._formats.read([record]):
                if (value := change(readable)) != readable.value:
                    return self._formats.write(Message(topic, None, value)).value
            return record.value

        self._topics.rewrite(topic, translated)

    def compact(self) -> None:
        self._topics.compact()

    def close(self) -> None:
        self._formats.close()
        self._topics.close()


class _TranslatedReader(Reader):
    def __init__(self, reader: Reader, formats: WireFormats) -> None:
        self._reader = reader
        self._formats = formats

    def seek(self, positions: Mapping[Partition, int]) -> None:
        self._reader.seek(positions)

    def poll(self, timeout: float) -> list[Record]:
        before = self._reader.positions()
        records = self._reader.poll(timeout)
        try:
            return self._formats.read(records)
        except BaseException:
            # Once the registry is back, these records are read again.
            self._reader.seek(before)
            raise

    def positions(self) -> dict[Partition, int]:
        return self._reader.positions()

    def epochs(self) -> dict[Partition, int]:
        return self._reader.epochs()

    def show_progress(self) -> None:
        self._reader.show_progress()

    def close(self) -> None:
        self._reader.close()
