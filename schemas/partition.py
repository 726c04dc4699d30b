"""Names that the ledger shares with the pipeline. They stand apart so that `status` need not load numpy or Arrow."""

from typing import NamedTuple, Self

from .records import Topic

NO_STREAM = ""
"""The reserved stream, which carries records that belong to no other."""
FIRST_EXTERNAL = 10_000
"""Added to the partition numbers of a topic in `inputs`, which is read beside labelsieve's own."""


class Partition(NamedTuple):
    """One partition of a topic.

    `log` tells apart topics of one name, such as a local one and Kafka's, whose offsets mean different things.
    """

    topic: Topic
    number: int
    log: str = ""

    def __str__(self) -> str:
        return f"{self.topic}/{self.number}/{self.log}"

    @classmethod
    def parse(cls, name: str) -> Self:
        """Undo `str`."""
        topic, number, log = name.split("/", 2)
        return cls(Topic(topic), int(number), log)


class Shard(NamedTuple):
    """One of the `of` parts that a stream is scored in. Dividing the stream anew starts another `generation`."""

    stream: str
    number: int = 0
    of: int = 1
    generation: int = 0
