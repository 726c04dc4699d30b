"""Sends what the ledger has committed."""

from collections.abc import Iterable

from ..ledger.ledger import Ledger
from ..ledger.stores import outbox
from ..ledger.stores.offsets import RECOVERED_TOPICS
from ..ledger.stores.outbox import OutboxEntry
from ..schemas.elements import Heartbeat
from ..schemas.partition import NO_STREAM, Partition
from .topics.interface import Topics

_ACKNOWLEDGE_SECONDS = 0.5
_MOST_UNACKNOWLEDGED = 20
"""Entries are deleted several at a time, which saves a commit for each."""
_STALE_SECONDS = 30
_ROUND_SECONDS = 5


class OutboxSender:
    """Sends outbox entries at least once: each leaves the outbox only after its topics have acknowledged it."""

    def __init__(self, topics: Topics, ledger: Ledger) -> None:
        self._topics = topics
        self._ledger = ledger
        self._sent: set[str] = set()
        self._ends: dict[Partition, int] = {}
        self._interrupted = False
        self._started_at: float | None = None
        self._acknowledged_at = self._round_at = 0.0

    def deliver(self, entry: OutboxEntry) -> None:
        """Send an entry. After an outage it is read from the ledger again, as samples may have been erased since."""
        entry = outbox.as_stored(self._ledger, entry) if self._interrupted else entry
        self._interrupted = True
        ends = self._topics.send(entry.messages)
        self._interrupted = False
        self._sent.add(entry.name)
        self._ends |= {partition: end for partition, end in ends.items() if partition.topic in RECOVERED_TOPICS}
        if len(self._sent) >= _MOST_UNACKNOWLEDGED:
            self._acknowledge()

    def deliver_now(self, entries: Iterable[OutboxEntry]) -> None:
        """Send entries, and delete them from the outbox at once."""
        for entry in entries:
            self.deliver(entry)
        self._acknowledge()

    def on_heartbeat(self, heartbeat: Heartbeat) -> None:
        """Delete the entries that have been sent. One worker also sends what a crash left in the outbox."""
        now = heartbeat.now
        if heartbeat.last or now - self._acknowledged_at >= _ACKNOWLEDGE_SECONDS:
            self._acknowledge()
            self._acknowledged_at = now
        if NO_STREAM in heartbeat.streams and (heartbeat.last or now - self._round_at >= _ROUND_SECONDS):
            self._started_at = self._started_at or now
            self._acknowledge()
            stale_at = now if heartbeat.last else max(now - _STALE_SECONDS, self._started_at)
            while entries := outbox.unsent(self._ledger, stale_at):
                self.deliver_now(entries)
            self._round_at = now

    def _acknowledge(self) -> None:
        if self._sent:
            outbox.acknowledge(self._ledger, self._sent, self._ends)
            self._sent, self._ends = set(), {}
