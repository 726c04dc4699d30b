"""Sends samples to the job from Python."""

import uuid
from typing import Any, Self

from ..schemas import limits
from ..schemas.errors import LabelsieveError
from ..schemas.events import Message
from ..schemas.records import Topic
from ..schemas.sample_codec import encode_samples
from ..schemas.sample_input import to_samples
from ..schemas.samples import Fault
from ..schemas.settings import Settings, load_settings
from .topics import open_topics


class Publisher:
    """Publishes batches to one stream, split into parts that Kafka accepts."""

    def __init__(self, stream: str, settings: Settings | None = None) -> None:
        self._stream = stream
        self._topics = open_topics(settings or load_settings())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def publish(self, data: Any, *, batch: str | None = None, **columns: Any) -> list[Fault]:
        """Returns once the batch is durable. Bad rows are sent too, to be dead-lettered, and their faults returned."""
        samples, faults = to_samples(data, **columns)
        if len(samples) > limits.BATCH_ROWS:
            raise LabelsieveError(f"a batch may have {limits.BATCH_ROWS:,} rows, and this has {len(samples):,}")
        values = encode_samples(self._stream, batch or uuid.uuid4().hex[:12], samples)
        self._topics.send([Message(Topic.SAMPLES, self._stream.encode(), value) for value in values])
        return faults

    def close(self) -> None:
        self._topics.close()
