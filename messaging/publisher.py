"""The public `Publisher`, which sends samples, readings and frames to the job from Python."""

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
    """What `Publisher.publish` has sent.

    Attributes:
        ids: The id of each row as text, in their order, whether it was given or made.
        faults: The bad rows, which the job will turn into dead letters. Each has its `row`, counted from 0, a short
            `reason` and a sentence of `detail`.
    """

    ids: pa.Array
    faults: list[Fault]


class Publisher:
    """Sends samples, sensor readings or frames to one stream of a job, on Kafka or in the local topics.

    Use it in a `with` block, and call `publish`, `publish_readings` or `publish_frame`. Each returns once its messages
    are durable, and the job need not be running. The other methods serve the command `labelsieve publish`.

    Args:
        stream: The stream's name. The job creates the stream when it reads its first message.
        settings: The job's settings, which say where the topics are. By default they come from `labelsieve.toml` and
            the environment, as the commands' do.
        values: In place of `settings`, single ones that overrule those, such as `home=` or `bootstrap_servers=`.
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
        """Send up to 200,000 samples, in as many messages as they need.

        It is safe to repeat, since rows without ids get them from the content of the call. Bad rows are sent too, so
        that they become dead letters.

        Args:
            data: A (rows, width) array, a data frame, Arrow data, a dict of columns or a list of dicts.
            batch: A name that makes these rows one batch, which the job scores as soon as it has it all. Without one,
                the job gathers rows into batches by `batch_size` and `batch_timeout`.
            columns: Other fields of the samples, such as `id=`, `label=`, `source=` or `time=` (in seconds): one value,
                or one for each row.

        Returns:
            The rows' ids, and a fault for each bad row.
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
        """Return the messages for one batch of checked samples, without sending them.

        Args:
            samples, faults: The rows and their faults, as `to_samples` gives them.
            batch: The batch's name, or None.
            given: A function from row numbers to those rows as they were before the check.
        """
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
        """Send one source's readings to a stream with `sensor` settings, which cuts them into windows.

        Args:
            times: (readings,) seconds or datetime64. Seconds since 1970 count as dates.
            values: (readings, channels) numbers, with NaN where one is missing.
            channels: The name of each column of `values`.
            source: The device that they are from. Each source has its own windows.
            first: Only for times that are no dates: the time and then the values of the recording's first reading,
                which tell it from the source's other recordings. By default it is the first reading that this publisher
                was given for the source, or the first since the source's clock started again.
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
        """Send one frame to a stream with `video` settings, which embeds it.

        A picture that is too large to send is made smaller, together with its boxes.

        Args:
            image: The bytes of an image file, a Pillow image, a (height, width, 3) array of RGB bytes, or a
                (height, width) array of grey values of any depth. Text is a uri under one of `video.prefixes`.
            source: The camera that it is from.
            time: Its time in seconds. Seconds since 1970 count as a date.
            boxes: Each a `Box`, or its fields: (x, y, width, height) in pixels of the upright picture, then perhaps a
                label and a track. Each becomes a sample of the task `object`.
            label: The scene's class, if that is known.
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
        """Send samples unchecked, each as a JSON message of its own. For raw readings, see `publish_readings`.

        Args:
            rows: Each a dict of a sample's fields, or a whole message as text, which is sent as it is.
            batch: The name of the batch that the dicts belong to.
        """
        self.send(self.raw_messages(rows, batch))

    def partitions(self) -> list[Partition]:
        """Return the partitions of the `samples` topic."""
        return self._topics.partitions(Topic.SAMPLES)

    def close(self) -> None:
        """Close the connection to the topics. Leaving a `with` block does so too."""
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
        """Send one source's readings or frames under one key, and first create their topic if need be."""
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
