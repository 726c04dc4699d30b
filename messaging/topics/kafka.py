"""The topics on Kafka, through kafka-python."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition, errors
from kafka.protocol.consumer import OffsetForLeaderEpochRequest
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from ...schemas.elements import Message, Record
from ...schemas.errors import LabelsieveError, LogTruncated, NotAuthorized, Outage, RetentionGap
from ...schemas.partition import FIRST_EXTERNAL, Partition
from ...schemas.paths import HEADERS, KEY
from ...schemas.records import RAW_TOPICS, STANDARD_TOPICS, Topic
from ...schemas.settings import Settings
from .interface import POLL_BYTES, Reader, Topics
from .kafka_client import TIMEOUT_MS, Connections, is_login_refusal
from .kafka_fetch import Fetched

_log = logging.getLogger(__name__)
_REFUSALS = (
    errors.KafkaConfigurationError,
    errors.MessageSizeTooLargeError,
    errors.RecordListTooLargeError,
    errors.InvalidRecordError,
    errors.InvalidReplicationFactorError,
    errors.InvalidTopicError,
    errors.PolicyViolationError,
    errors.UnsupportedCodecError,
)
_LOG_ID_SECONDS = 5
"""How long `send` trusts a topic's id, which changes only when the topic is made anew."""
_STALLED_SECONDS = 35
"""A send fails after this long with no progress. It has no limit as a whole, or a large one might never get through."""


class KafkaTopics(Topics):
    """The topics on a Kafka cluster, which several threads may use.

    A partition's `log` is its topic's id, or empty if it has none or `met_without_id(partitions, ends)` holds.
    """

    def __init__(self, settings: Settings, met_without_id: Callable[..., bool] = lambda *_: False) -> None:
        self._settings = settings
        self._met_without_id = met_without_id
        self._log_by_id = {"": ""}
        self._connections = Connections(settings.bootstrap_servers or "", settings.kafka)
        self._lock = threading.RLock()
        self._logs: dict[Topic, tuple[float, str]] = {}
        self._may_commit = True
        try:
            # A client needs no right to the topics that it does not use.
            for name, description in self._describe(map(self._name, STANDARD_TOPICS)).items():
                if description["error_code"] not in (errors.NoError.errno, errors.TopicAuthorizationFailedError.errno):
                    with suppress(NotAuthorized):
                        self._create(name)
        except BaseException:
            self.close()
            raise

    def partitions(self, *topics: Topic) -> list[Partition]:
        names = {(topic, first): name for topic in topics for first, name in self._names(topic).items()}
        return self._partitions(names)

    def create(self, topic: Topic) -> None:
        if not self._describe([name := self._name(topic)])[name]["partitions"]:
            self._create(name)

    def starts(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        return self._offsets("beginning_offsets", partitions)

    def ends(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        return self._offsets("end_offsets", partitions)

    def epoch_ends(self, epochs: Mapping[Partition, int]) -> dict[Partition, int]:
        addresses = {partition: self.address(partition) for partition in epochs}
        leaders = {
            TopicPartition(name, described["partition_index"]): described["leader_id"]
            for name, description in self._describe({address.topic for address in addresses.values()}).items()
            for described in description["partitions"]
        }
        return {
            partition: self._epoch_end(at, epochs[partition], leaders.get(at, -1))
            for partition, at in addresses.items()
        }

    def send(self, messages: Sequence[Message]) -> dict[Partition, int]:
        topics = {message.topic for message in messages}
        fresh = time.monotonic() - _LOG_ID_SECONDS
        stale = [topic for topic in topics if topic not in self._logs or self._logs[topic][0] < fresh]
        self._partitions({(topic, 0): self._name(topic) for topic in stale})
        with self.outages("Write", [self._name(topic) for topic in topics]):
            with self._lock:
                producer = self._producer
            try:
                sent = [producer.send(self._name(topic), value, key) for topic, key, value in messages]
                places = _acknowledged(producer, sent)
            except BaseException:
                # An idempotent producer may be unusable after a failed send.
                self.__dict__.pop("_producer", None)
                producer._sender.force_close()
                with suppress(errors.KafkaTimeoutError):
                    producer.close(timeout=0)
                raise
        return {
            Partition(message.topic, place.partition, self._logs[message.topic][1]): place.offset + 1
            for message, place in zip(messages, places, strict=True)
        }

    def reader(self) -> Reader:
        return _KafkaReader(
            self, {name for name, source in self._settings.inputs.items() if source.reads(KEY, HEADERS)}
        )

    def close(self) -> None:
        for name in ("_producer", "_asker", "_admin"):
            if client := self.__dict__.pop(name, None):
                client.close()

    def address(self, partition: Partition) -> TopicPartition:
        """Return a partition as Kafka names it. Those from FIRST_EXTERNAL on are of someone else's topic."""
        first = FIRST_EXTERNAL if partition.number >= FIRST_EXTERNAL else 0
        return TopicPartition(self._names(partition.topic)[first], partition.number - first)

    def consumer(self, **options: Any) -> KafkaConsumer:
        return KafkaConsumer(
            **self._connections.options,
            enable_auto_commit=False,
            metrics_enabled=False,
            # By default an expired offset silently skips every retained record, and aborted ones are shown.
            auto_offset_reset="none",
            isolation_level="read_committed",
            allow_auto_create_topics=False,
            **options,
        )

    def commit(self, positions: Mapping[Partition, int]) -> None:
        """Commit offsets to the job's consumer group. Only lag tools need this, so no failure stops the job."""
        if not (positions and self._may_commit):
            return
        offsets = {self.address(partition): OffsetAndMetadata(at, "", -1) for partition, at in positions.items()}
        with self._lock, suppress(errors.KafkaError):
            try:
                self._asker.commit(offsets, timeout_ms=3_000)
            except errors.GroupAuthorizationFailedError:
                self._may_commit = False
                _log.warning("lag tools will not see this job: its user lacks Read on the group %s", self._group)

    @contextmanager
    def outages(self, right: str, topics: Collection[str]) -> Iterator[None]:
        """Turn Kafka's errors into ours: Outage if they can pass. `right` is the ACL operation needed on `topics`."""
        began = time.monotonic()
        try:
            yield
        except errors.AuthorizationError as error:
            named = [topic for topic in topics if repr(topic) in str(error)]
            raise self._not_authorized(right, named or topics) from None
        except (errors.KafkaError, OSError) as error:
            raise self._explained(error, began) from None

    def _explained(self, error: Exception, began: float) -> LabelsieveError:
        """Return the error to raise for one of Kafka's. A connection that has failed since `began` tells the cause."""
        where = f"Kafka at {self._settings.bootstrap_servers}"
        cause = error if isinstance(error, _REFUSALS) else self._connections.failure_since(began) or error
        if is_login_refusal(cause):
            return LabelsieveError(f"{where} refused the SASL user, password, token or mechanism: {cause}")
        if isinstance(cause, _REFUSALS):
            return LabelsieveError(f"{where} refused: {cause}")
        garbled = isinstance(cause, errors.InvalidReceiveError) or (cause is not error and "hung up" in str(cause))
        hint = "; check kafka.security_protocol" if garbled else ""
        return Outage(f"cannot reach {where}: {cause}{hint}")

    @property
    def _group(self) -> str:
        return f"{self._settings.topic_prefix}job"

    @cached_property
    def _admin(self) -> KafkaAdminClient:
        return KafkaAdminClient(**self._connections.options)

    @cached_property
    def _asker(self) -> KafkaConsumer:
        """Asks for offsets and commits them. On a reader's connection that would queue behind a waiting fetch."""
        return self.consumer(group_id=self._group)

    @cached_property
    def _producer(self) -> KafkaProducer:
        return KafkaProducer(
            **self._connections.options,
            metrics_enabled=False,
            batch_size=2**18,
            linger_ms=20,
            max_block_ms=TIMEOUT_MS,
            delivery_timeout_ms=2**31 - 1,
        )

    def _name(self, topic: Topic) -> str:
        return self._settings.topic_prefix + topic

    def _names(self, topic: Topic) -> dict[int, str]:
        """Return the Kafka topics that are read as `topic`, by the number of their first partition."""
        source = self._settings.input_of(topic)
        return {0: self._name(topic)} | ({FIRST_EXTERNAL: source.topic} if source else {})

    def _partitions(self, names: Mapping[tuple[Topic, int], str]) -> list[Partition]:
        """Return the partitions of Kafka topics, which are named by our topic and their first partition's number."""
        described, partitions = self._describe(names.values()), []
        for (topic, first), name in names.items():
            description, is_ours = described[name], first == 0
            if topic in RAW_TOPICS and is_ours and not description["partitions"]:
                continue
            self._check_exists(name, description, may_create=is_ours)
            numbers = sorted(first + described["partition_index"] for described in description["partitions"])
            log = self._log_of(topic, numbers, str(description.get("topic_id") or ""))
            if is_ours:
                self._logs[topic] = time.monotonic(), log
            partitions += [Partition(topic, number, log) for number in numbers]
        return partitions

    def _check_exists(self, name: str, description: Any, *, may_create: bool) -> None:
        """Raise if a topic is forbidden or missing. A missing one is created, for the next try to find."""
        if description["error_code"] == errors.TopicAuthorizationFailedError.errno:
            raise self._not_authorized("Describe", [name])
        if not description["partitions"]:
            if may_create:
                self._create(name)
            raise Outage(f"Kafka has no topic {name} yet")

    def _log_of(self, topic: Topic, numbers: list[int], topic_id: str) -> str:
        if topic_id not in self._log_by_id:
            met = self._met_without_id([Partition(topic, number, topic_id) for number in numbers], self.ends)
            self._log_by_id[topic_id] = "" if met else topic_id
        return self._log_by_id[topic_id]

    def _not_authorized(self, right: str, topics: Iterable[str]) -> NotAuthorized:
        names = " or ".join(sorted(set(topics)))
        return NotAuthorized(f"Kafka at {self._settings.bootstrap_servers} does not allow this user {right} on {names}")

    def _describe(self, topics: Iterable[str]) -> dict[str, Any]:
        if not (names := list(topics)):
            return {}
        with self._lock, self.outages("Describe", names):
            return {topic["name"]: topic for topic in self._admin.describe_topics(names)}

    def _create(self, name: str) -> None:
        kafka = self._settings.kafka
        layout: dict[str, Any] = {
            "num_partitions": kafka.partitions,
            "replication_factor": kafka.replication_factor or -1,
        }
        if name == self._name(Topic.EDITS):
            layout |= {"num_partitions": 1, "configs": {"retention.ms": "-1", "retention.bytes": "-1"}}
        with self._lock, self.outages("Create", [name]):
            # The one that it remembers may be gone.
            self._admin._controller_id = None
            with suppress(errors.TopicAlreadyExistsError):
                self._admin.create_topics({name: layout})
            self._admin.wait_for_topics([name])

    def _offsets(self, question: str, partitions: Sequence[Partition]) -> dict[Partition, int]:
        """Return an offset for each partition, from the method of kafka-python that `question` names."""
        if not partitions:
            return {}
        # kafka-python raises KeyError while it knows the leaders of only some of the partitions.
        retrying = Retrying(
            retry=retry_if_exception_type(KeyError),
            wait=wait_fixed(0.05),
            stop=stop_after_delay(TIMEOUT_MS / 1_000),
            reraise=True,
        )
        addresses = [self.address(partition) for partition in partitions]
        with self._lock, self.outages("Describe", [address.topic for address in addresses]):
            try:
                offsets = retrying(getattr(self._asker, question), addresses, timeout_ms=TIMEOUT_MS)
            except KeyError as missing:
                raise Outage(f"Kafka has no leader for {missing}") from None
        return {partition: offsets[self.address(partition)] for partition in partitions}

    def _epoch_end(self, address: TopicPartition, epoch: int, leader: int) -> int:
        """Ask the broker `leader` for the offset at which a partition's leader epoch ended."""
        wanted = OffsetForLeaderEpochRequest.OffsetForLeaderTopic.OffsetForLeaderPartition(
            partition=address.partition, current_leader_epoch=-1, leader_epoch=epoch
        )
        request = OffsetForLeaderEpochRequest(replica_id=-1, topics=[(address.topic, [wanted])])

        async def ask(manager: Any) -> Any:
            if manager.cluster.broker_metadata(leader) is None:
                await manager.cluster.request_update()
            return (await manager.send(request, node_id=leader)).topics[0].partitions[0]

        with self._lock, self.outages("Describe", [address.topic]):
            answer = self._admin._manager.run(ask, self._admin._manager)
            if answer.error_code:
                raise errors.for_code(answer.error_code)()
        # Kafka answers -1 for an epoch that it has never had, and then no record can be trusted to be the same.
        return max(int(answer.end_offset), 0)


def _acknowledged(producer: KafkaProducer, sent: list[Any]) -> list[Any]:
    """Wait for messages, and return where each was stored. A pause for the broker's quota counts as progress."""
    client, waiting, moved_at = producer._sender._client, sent, time.monotonic()
    while waiting:
        with suppress(errors.KafkaTimeoutError):
            producer.flush(timeout=1)
        left = [future for future in waiting if not future.is_done]
        if len(left) < len(waiting) or any(
            client.throttle_delay(broker.node_id) for broker in client.cluster.brokers()
        ):
            moved_at = time.monotonic()
        elif time.monotonic() - moved_at > _STALLED_SECONDS:
            raise errors.KafkaTimeoutError(f"no message was acknowledged for {_STALLED_SECONDS} s")
        waiting = left
    # flush() says nothing of failures.
    return [future.get() for future in sent]


class _KafkaReader(Reader):
    """Reads Kafka. It keeps keys and headers only on others' topics, for the inputs named in `with_metadata`."""

    def __init__(self, topics: KafkaTopics, with_metadata: Collection[str]) -> None:
        self._topics = topics
        self._with_metadata = with_metadata
        self._partitions: dict[TopicPartition, Partition] = {}
        with topics.outages("Read", []):
            # A short wait, as a partition whose records are still being unpacked is left out of the next fetch.
            self._consumer = topics.consumer(
                max_poll_records=1,
                max_partition_fetch_bytes=POLL_BYTES,
                fetch_max_bytes=16 * 2**20,
                fetch_max_wait_ms=100,
            )
        self._consumer._fetcher.PartitionRecords = self._fetched

    def seek(self, positions: Mapping[Partition, int]) -> None:
        # A position that stays keeps its leader epoch, by which the broker shows a truncation.
        epochs = {
            partition: epoch
            for partition, epoch in self.epochs().items()
            if self.positions()[partition] == positions.get(partition)
        }
        self._partitions = {self._topics.address(partition): partition for partition in positions}
        self._consumer.assign(list(self._partitions))
        for address, partition in self._partitions.items():
            self._consumer._subscription.seek(
                address, OffsetAndMetadata(positions[partition], "", epochs.get(partition, -1))
            )

    def poll(self, timeout: float) -> list[Record]:
        with self._topics.outages("Read", [address.topic for address in self._partitions]):
            try:
                fetched = self._consumer.poll(timeout_ms=int(1_000 * timeout))
            except errors.LogTruncationError as error:
                raise self._lost(next(iter(error.divergent_offsets))) from None
            except errors.OffsetOutOfRangeError as error:
                raise self._lost(next(iter(error.args[0]))) from None
        return next(iter(fetched.values()))[0] if fetched else []

    def positions(self) -> dict[Partition, int]:
        return {partition: self._position(address).offset for address, partition in self._partitions.items()}

    def epochs(self) -> dict[Partition, int]:
        epochs = {partition: self._position(address).leader_epoch for address, partition in self._partitions.items()}
        return {partition: epoch for partition, epoch in epochs.items() if epoch >= 0}

    def show_progress(self) -> None:
        self._topics.commit(self.positions())

    def close(self) -> None:
        self._consumer.close(autocommit=False)

    def _position(self, address: TopicPartition) -> Any:
        return self._consumer._subscription.assignment[address].position

    def _fetched(self, _: int, address: TopicPartition, batches: Any, **options: Any) -> Fetched:
        aborted = options["aborted_transactions"] or []
        partition, position = self._partitions[address], self._position(address)
        with_metadata = partition.number >= FIRST_EXTERNAL and partition.topic in self._with_metadata
        return Fetched(partition, address, position, batches, aborted, options["on_drain"], with_metadata=with_metadata)

    def _lost(self, address: TopicPartition) -> LabelsieveError:
        """Return the error for a position that the log no longer holds."""
        partition, position = self._partitions[address], self._position(address).offset
        where = f"{partition.topic} partition {partition.number}"
        if position < self._topics.starts([partition])[partition]:
            return RetentionGap(f"Kafka no longer holds offset {position} of {where}")
        return LogTruncated(f"Kafka lost records of {where} that had been read: its log was truncated below {position}")
