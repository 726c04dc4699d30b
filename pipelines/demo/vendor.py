"""A simulated labelling vendor."""

import json
from collections.abc import Callable

from ...messaging.topics.interface import Topics
from ...schemas.elements import Message
from ...schemas.records import Answer, LabelRequest, Topic


class SimulatedVendor:
    """Answers every request from now on. Like a real one, it knows only the topics."""

    def __init__(self, topics: Topics, answer: Callable[[LabelRequest], Answer]) -> None:
        self._topics = topics
        self._answer = answer
        self._reader = topics.reader()
        self._reader.seek(topics.ends(topics.partitions(Topic.LABEL_REQUESTS)))

    def work(self, timeout: float) -> None:
        answers = [self._answer(json.loads(record.value)) for record in self._reader.poll(timeout)]
        if answers:
            self._topics.send([Message(Topic.LABELS, None, answer.encode()) for answer in answers])

    def close(self) -> None:
        self._reader.close()
