"""Sends edits to their topic, and takes erased samples out of the local topics."""

import uuid
from collections.abc import Collection
from functools import partial

from ...ledger.ledger import Ledger
from ...ledger.stores import journal, offsets
from ...schemas.edits import Edit, Erasure
from ...schemas.elements import Message, Record
from ...schemas.records import INPUT_TOPICS, RAW_TOPICS, Topic
from ...stages.edits.redaction import Redaction
from ..topics.interface import Topics

_WITH_SAMPLES = (*INPUT_TOPICS, Topic.LABEL_REQUESTS, Topic.DEAD_LETTERS, Topic.PREDICTIONS, Topic.EVENTS)


def send_edits(ledger: Ledger, topics: Topics) -> None:
    """Send the edits that wait in the ledger. Each first gets the offsets at which the input topics now end."""
    while edits := journal.unsent_edits(ledger):
        if any(edit.ends is None for edit in edits):
            ends = topics.ends(topics.partitions(*INPUT_TOPICS))
            journal.set_ends(ledger, {str(partition): end for partition, end in ends.items()})
        else:
            # No two records share a key, so that compaction keeps them all.
            sent = [Message(Topic.EDITS, uuid.uuid4().hex.encode(), edit.model_dump_json().encode()) for edit in edits]
            new_ends = topics.send(sent)
            journal.note_sent(ledger, edits)
            known = offsets.known_offsets(ledger, list(new_ends))
            offsets.note_known(
                ledger,
                {partition: end for partition, end in new_ends.items() if known.get(partition) == end - len(sent)},
            )


def finish_erasures(ledger: Ledger, topics: Topics, ids: Collection[str]) -> set[int]:
    """Rewrite the files that may still hold what these edits erased. Returns the keys that the topics had."""
    keys: set[int] = set()
    edits = journal.find_edits(ledger, ids)
    for edit in edits:
        if isinstance(edit.change, Erasure):
            redaction = Redaction(edit.stream, edit.change)
            for topic in _WITH_SAMPLES:
                topics.rewrite(topic, partial(_redacted, redaction, edit))
            keys |= redaction.found
    topics.compact()
    ledger.database.compact()
    journal.note_finished(ledger, edits)
    return keys


def mentions(topics: Topics, stream: str, erasure: Erasure) -> bool:
    """Return whether any record holds one of these samples. It reads the topics whole."""
    redaction = Redaction(stream, erasure)
    return any(
        redaction.message(topic, record.value, 2**62) != record.value and (redaction.found or topic in RAW_TOPICS)
        for topic in _WITH_SAMPLES
        for record in topics.read(topic)
    )


def _redacted(redaction: Redaction, edit: Edit, record: Record) -> bytes:
    """Return a record's value after an erasure. Input that was published since stays as it is."""
    topic = record.partition.topic
    later = topic in INPUT_TOPICS and record.offset >= (edit.ends or {}).get(str(record.partition), 0)
    return record.value if later else redaction.message(topic, record.value, edit.number)
