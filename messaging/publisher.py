"""Sends samples to the job from Python."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ValidationError
from pydantic_core import to_json
from xxhash import xxh3_64_hexdigest

from ..datasets.readings.clocks import LiveClock
from ..schemas import limits
from ..schemas.codecs import arrow_ipc
from ..schemas.codecs.raw import encode_readings
from ..schemas.codecs.samples import encode_samples
from ..schemas.elements import Message
from ..schemas.errors import LabelsieveError, describe
from ..schemas.extraction import FIRST_DATE
from ..schemas.partition import Partition
from ..schemas.records import Envelope, Topic
from ..schemas.sample_checks import check, sound_rows
from ..schemas.sample_input import as_given, has_ids, to_samples
from ..schemas.samples import Fault, Samples, keep
from ..schemas.settings import Settings, load_settings
from .topics import open_topics

_CUT_AT = {"text": limits.TEXT_BYTES, "uri": limits.URI_BYTES, "label": limits.SET_BYTES} | dict.fromkeys(
    ("id", "parent", "source", "task", "extractor"), limits.ID_BYTES
)
_KAFKA_RECORD_BYTES = 2**20 - 88
"""For a key and its value: the producer's limit, less what it reckons for a record's headers."""
_RESTART_SECONDS = 5
"""How far a clock must step back to have started again, if the settings do not give the stream's window."""
_NOT_CONTENT = ["label", "extractor", "probabilities", "unknown_classes", "feature_names"]


@dataclass(frozen=True)
class Receipt:
    """What was published. `faults` are the rows that the job will turn into dead letters."""

    ids: pa.Array
    faults: list[Fault]


class Publisher:
    """Publishes batches to one stream, split into parts that Kafka accepts.

    Without `settings`, it reads labelsieve.toml and the environment as the commands do, then keywords such as `home=`.
    """

    def __init__(self, stream: str, settings: Settings | None = None, **values: Any) -> None:
        if settings and values:
            raise LabelsieveError("give either settings or keywords, not both")
        self._stream = _envelope(stream, None).stream
        settings = settings or load_settings(**values)
        self._topics = open_topics(settings)
        self._record_bytes = _KAFKA_RECORD_BYTES if settings.bootstrap_servers else limits.MESSAGE_BYTES
        self._created: set[Topic] = set()
        sensor = settings.for_stream(self._stream).sensor
        self._clocks = defaultdict[str, LiveClock](partial(LiveClock, sensor.window if sensor else _RESTART_SECONDS))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def publish(self, data: Any, *, batch: str | None = None, **columns: Any) -> Receipt:
        """Send a (rows, width) array, Arrow data or a list of dicts; keywords such as `id=` add columns.

        With a `batch` name the rows are picked from together, at once. Without, the job gathers them by count and time.
        It returns once they are durable, and is safe to repeat, as rows without ids get them from the call's content.
        Bad rows are sent too, to be dead-lettered.
        """
        samples, faults = to_samples(data, **columns)
        if len(samples) > limits.BATCH_ROWS:
            raise LabelsieveError(f"a batch may have {limits.BATCH_ROWS:,} rows, and this has {len(samples):,}")
        batch = self.batch_name(batch)
        if not has_ids(data, columns):
            unused = ["categories"] if samples["categories"].null_count == len(samples) else []
            content = xxh3_64_hexdigest(arrow_ipc.write(samples.drop_columns(_NOT_CONTENT + unused)))[:12]
            prefix = f"{batch}-{content}" if batch else content
            samples = samples.set_column(0, "id", pc.binary_join_element_wise(prefix, samples["id"], "-"))
        self.send(self.messages(samples, faults, batch, partial(as_given, data, columns)))
        return Receipt(samples["id"], faults)

    def batch_name(self, batch: str | None) -> str | None:
        """Return a batch's name as the job will read it. Raises LabelsieveError if it is not allowed."""
        return _envelope(self._stream, batch).batch

    def messages(
        self,
        samples: Samples,
        faults: Sequence[Fault],
        batch: str | None,
        given: Callable[[list[int]], list[dict[str, Any]]],
    ) -> list[Message]:
        """Return the messages for one batch of checked samples. `given` returns rows as they were before the check."""
        # A value of the wrong type cannot stand in a column, so its row travels as JSON.
        still_seen = set(check(samples)[1]) if faults else set()
        blanked = [fault for fault in faults if fault not in still_seen]
        originals = []
        if rows := [fault.row for fault in blanked]:
            originals = [
                {"id": samples["id"][row].as_py()} | original for row, original in zip(rows, given(rows), strict=True)
            ]
            samples = keep(samples, sound_rows(len(samples), blanked))
        too_large = any(fault.reason == "too_large" for fault in faults)
        values = []
        if len(samples):
            values = encode_samples(self._stream, batch, _just_too_large(samples) if too_large else samples)
        key = self._key(samples)
        return [Message(Topic.SAMPLES, key, value) for value in values] + self.raw_messages(originals, batch)

    def raw_messages(self, rows: Sequence[Mapping[str, Any] | str], batch: str | None) -> list[Message]:
        """Return a JSON message for each unchecked row, cut to the size that the broker takes."""
        envelope = {"stream": self._stream, "batch": batch}
        values = [row.encode() if isinstance(row, str) else to_json({**row, **envelope}, fallback=str) for row in rows]
        return [Message(Topic.SAMPLES, self._stream.encode(), value[: limits.PART_BYTES]) for value in values]

    def send(self, messages: Sequence[Message]) -> None:
        """Send messages, and return once they are durable."""
        if messages:
            self._topics.send(messages)

    def publish_readings(
        self,
        times: Any,
        values: Any,
        *,
        channels: Sequence[str],
        source: str = "sensor",
        first: Sequence[float] | None = None,
    ) -> None:
        """Send one source's readings to a stream with `sensor` settings.

        `times` are (readings,) seconds or datetime64, and `values` are (readings, channels), named by `channels`.
        Times that are no dates count from `first`, the time and values of the recording's first reading. By default
        that is the first which this publisher was given for the source, or the first since its clock started again.
        """
        from ..features.sensor.features import checked_readings

        seconds, matrix = checked_readings(times, values, len(channels))
        if not len(seconds):
            return
        recordings = [(first, slice(None))]
        if first is None and seconds.min() < FIRST_DATE:
            recordings = [
                (run.first, rows) for run, rows in self._clocks[source].split(tuple(channels), seconds, matrix)
            ]
        for recording_first, rows in recordings:
            messages = encode_readings(self._stream, source, channels, seconds[rows], matrix[rows], recording_first)
            self._put_raw(Topic.READINGS, source, messages)

    def publish_frame(
        self,
        image: Any,
        *,
        source: str = "camera",
        time: float | None = None,
        boxes: Sequence[Sequence[Any]] = (),
        label: str | None = None,
    ) -> None:
        """Send one frame to a stream with `video` settings: an encoded picture, a Pillow image, an array or a uri.

        An array holds RGB bytes, or a number of any depth for each pixel. `time` is in seconds. Each of the `boxes`
        starts with x, y, width and height, and lies on the upright picture.
        A picture that is too large to send is made smaller, together with its boxes.
        """
        from .frame_messages import frame_message

        frame = {
            "stream": self._stream,
            "source": source,
            "time": time,
            "boxes": list(map(list, boxes)),
            "label": label,
        }
        most_bytes = self._record_bytes - len(f"{self._stream}{source}".encode())
        self._put_raw(Topic.FRAMES, source, [frame_message(frame, image, most_bytes)])

    def publish_raw(self, rows: Sequence[Mapping[str, Any] | str], *, batch: str | None = None) -> None:
        """Send each row unchecked, as a JSON message of its own. Text is sent as it is."""
        self.send(self.raw_messages(rows, batch))

    def partitions(self) -> list[Partition]:
        return self._topics.partitions(Topic.SAMPLES)

    def close(self) -> None:
        self._topics.close()

    def _key(self, samples: Samples) -> bytes | None:
        """Return the Kafka key for some samples.

        Samples whose order can matter share a partition. Any others are spread, so that all readers have work.
        """
        if any(samples[name].null_count < len(samples) for name in ("label", "links", "parent")):
            return self._stream.encode()
        if samples["source"].null_count == len(samples):
            return None
        sources = samples["source"].unique()
        return f"{self._stream}{sources[0].as_py() if len(sources) == 1 else ''}".encode()

    def _put_raw(self, topic: Topic, source: str, values: list[bytes]) -> None:
        if topic not in self._created:
            self._topics.create(topic)
            self._created.add(topic)
        self._topics.send([Message(topic, f"{self._stream}{source}".encode(), value) for value in values])


def _envelope(stream: str, batch: str | None) -> Envelope:
    try:
        return Envelope(stream=stream, batch=batch)
    except ValidationError as error:
        raise LabelsieveError(describe(error)) from None


def _just_too_large(samples: Samples) -> Samples:
    """Cut values to just past their limit, so that the broker takes them and the job refuses them for that reason."""
    columns = {name: pc.utf8_slice_codeunits(samples[name], 0, limit + 1) for name, limit in _CUT_AT.items()}
    columns["features"] = pc.list_slice(samples["features"], 0, limits.FEATURE_WIDTH + 1, return_fixed_size_list=False)
    return pa.record_batch([columns.get(name, samples[name]) for name in samples.schema.names], samples.schema)
