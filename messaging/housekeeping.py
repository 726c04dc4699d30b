"""What one worker does for the whole job: it finishes commands' edits, and applies the local topics' retention."""

import logging
from collections import Counter

from ..ledger.ledger import FEWEST_REAL, Ledger
from ..ledger.stores.journal import erasure_ids
from ..ledger.stores.offsets import RECOVERED_TOPICS, known_offsets
from ..schemas.elements import Heartbeat
from ..schemas.errors import CopiesRemain
from ..schemas.partition import NO_STREAM
from ..schemas.records import INPUT_TOPICS, Topic
from .edits.journal import finish_erasures, send_edits
from .topics.interface import Topics

_log = logging.getLogger(__name__)
_ROUND_SECONDS = 5
_RETRY_SECONDS = 60


class Housekeeping:
    """Does a round every few seconds, on the worker that has the reserved stream."""

    def __init__(self, topics: Topics, ledger: Ledger) -> None:
        self._topics = topics
        self._ledger = ledger
        self._finished = {name for name, finished in erasure_ids(ledger).items() if finished}
        self._round_at = self._retry_at = 0.0

    def on_heartbeat(self, heartbeat: Heartbeat) -> None:
        if NO_STREAM in heartbeat.streams and (heartbeat.last or heartbeat.now - self._round_at >= _ROUND_SECONDS):
            send_edits(self._ledger, self._topics)
            self._finish_erasures(heartbeat.now)
            if not self._ledger.settings.bootstrap_servers:
                self._trim()
            self._round_at = heartbeat.now

    def _finish_erasures(self, now: float) -> None:
        """Finish the erasures that are new to this job. It may have been sending a request when a command did so."""
        if now >= self._retry_at and (new := erasure_ids(self._ledger).keys() - self._finished):
            try:
                finish_erasures(self._ledger, self._topics, new)
                self._finished |= new
            except CopiesRemain as error:
                _log.warning("%s", error)
                self._retry_at = now + _RETRY_SECONDS

    def _trim(self) -> None:
        """Apply retention to the local topics, but keep what is uncommitted, to be read again, or still open."""
        ledger, topics = self._ledger, self._topics
        kept = ledger.committed_offsets(topics.partitions(*INPUT_TOPICS))
        kept |= known_offsets(ledger, topics.partitions(*RECOVERED_TOPICS))
        offsets = {partition.topic: offset for partition, offset in kept.items()}
        if owed := _offsets_to_read_again(ledger):
            topics.trim(
                Topic.SAMPLES, offsets[Topic.SAMPLES], extra_bytes=int(ledger.settings.local_backlog_gb * 2**30)
            )
            offsets[Topic.SAMPLES] = min(offsets[Topic.SAMPLES], *owed)
        for topic in {partition.topic for partition in topics.partitions(*Topic)} - {Topic.EDITS}:
            oldest = ledger.oldest_open_request() if topic == Topic.LABEL_REQUESTS else None
            topics.trim(topic, keep_from_offset=offsets.get(topic), keep_from_time=oldest)


def _offsets_to_read_again(ledger: Ledger) -> list[int]:
    """Return where each range of the samples topic starts that is worth keeping for a shard."""
    ranges = [(stream, owed) for stream, owed in ledger.owed_ranges() if owed.kind != "other_width"]
    rows = Counter[object]()
    for stream, owed in ranges:
        rows[stream, owed.subject] += owed.rows
    # A few rows of a stray task would never get a model, and would hold the topic for nothing.
    return [owed.first for stream, owed in ranges if not 0 < rows[stream, owed.subject] < FEWEST_REAL]
