"""Sends what the ledger has committed, and does the housekeeping that goes with it."""

from ..ledger.ledger import Ledger
from ..ledger.restore import RECOVERED_TOPICS, known_offsets, note_known
from ..ledger.stores import outbox
from ..ledger.stores.outbox import OutboxEntry
from ..schemas.events import Heartbeat
from ..schemas.partition import NO_STREAM, Partition
from ..schemas.records import Topic
from .topics.interface import Topics

_ACKNOWLEDGE_SECONDS = 0.5
_MOST_UNACKNOWLEDGED = 20
"""Entries are deleted several at a time, which saves a commit for each."""
_STALE_SECONDS = 30
_ROUND_SECONDS = 5


class OutboxSender:
    """Delivery is at least once: an entry leaves the outbox only after its topics have acknowledged it."""

    def __init__(self, topics: Topics, ledger: Ledger) -> None:
        self._topics = topics
        self._ledger = ledger
        self._sent: list[str] = []
        self._ends: dict[Partition, int] = {}
        self._started_at: float | None = None
        self._acknowledged_at = self._round_at = 0.0

    def deliver(self, entry: OutboxEntry) -> None:
        ends = self._topics.send(entry.messages)
        self._sent.append(entry.name)
        self._ends |= {each: end for each, end in ends.items() if each.topic in RECOVERED_TOPICS}
        if len(self._sent) >= _MOST_UNACKNOWLEDGED:
            self._acknowledge()

    def on_heartbeat(self, heartbeat: Heartbeat) -> None:
        """One worker also sends what a crash left in the outbox, and lets local topics drop what is not needed."""
        now = heartbeat.now
        if heartbeat.last or now - self._acknowledged_at >= _ACKNOWLEDGE_SECONDS:
            self._acknowledge()
            self._acknowledged_at = now
        if NO_STREAM in heartbeat.streams and (heartbeat.last or now - self._round_at >= _ROUND_SECONDS):
            self._started_at = self._started_at or now
            self._acknowledge()
            stale_at = now if heartbeat.last else max(now - _STALE_SECONDS, self._started_at)
            while entries := outbox.unsent(self._ledger, stale_at):
                for entry in entries:
                    self.deliver(entry)
                self._acknowledge()
            self._trim()
            self._round_at = now

    def _acknowledge(self) -> None:
        if self._sent:
            with self._ledger.database.writing() as connection:
                # A ledger that lacks one of these entries may have been restored, and not know what they bought.
                if outbox.acknowledge(connection, self._sent) == len(set(self._sent)):
                    note_known(self._ledger, connection, self._ends)
            self._sent, self._ends = [], {}

    def _trim(self) -> None:
        if self._ledger.settings.bootstrap_servers:
            return
        kept = self._ledger.committed_offsets(self._topics.partitions(Topic.SAMPLES, Topic.LABELS))
        kept |= known_offsets(self._ledger, self._topics.partitions(*RECOVERED_TOPICS))
        offsets = {partition.topic: offset for partition, offset in kept.items()}
        for topic in Topic:
            oldest = self._ledger.oldest_open_request() if topic == Topic.LABEL_REQUESTS else None
            self._topics.trim(topic, keep_from_offset=offsets.get(topic), keep_from_time=oldest)
