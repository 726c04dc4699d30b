"""Puts dead letters back on the topics that they came from."""

from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any

from pydantic_core import to_json

from ..ledger.ledger import Ledger
from ..ledger.stores.dead_letters import KeptLetter, mark_resent
from ..schemas.clock import rfc3339
from ..schemas.codecs.outputs import rows_of
from ..schemas.codecs.raw import own_values
from ..schemas.codecs.samples import parse_json
from ..schemas.elements import Message, Record, Unreadable
from ..schemas.errors import BadRecord, LabelsieveError, RetentionGap
from ..schemas.partition import Partition
from ..schemas.records import INPUT_TOPICS, RAW_TOPICS, DeadLetter, Topic
from .topics.interface import Reader, Topics

_LETTERS_A_SEND = 200


def resend(ledger: Ledger, topics: Topics, letters: Sequence[KeptLetter], now: float) -> list[KeptLetter]:
    """Send the letters' records again. Return the letters whose record is gone, or still cannot be read.

    A letter is marked only after it is sent. Sending one twice is harmless, as the job knows repeats.
    """
    partitions = topics.partitions(*INPUT_TOPICS)
    if not ledger.has_met(partitions):
        raise LabelsieveError("the job has never read these topics; check --bootstrap-servers and topic_prefix")
    ordered = sorted(letters, key=lambda kept: (kept.letter["topic"], kept.letter["partition"], kept.letter["offset"]))
    gone = []
    with closing(topics.reader()) as reader:
        originals = _Originals(reader, topics.ends(partitions))
        for start in range(0, len(ordered), _LETTERS_A_SEND):
            messages = {}
            for kept in ordered[start : start + _LETTERS_A_SEND]:
                if (values := _values(kept, originals)) is None:
                    gone.append(kept)
                else:
                    key = (kept.letter["stream"] or "").encode() or None
                    messages[kept.number] = [Message(Topic(kept.letter["topic"]), key, value) for value in values]
            topics.send([message for of_letter in messages.values() for message in of_letter])
            mark_resent(ledger, messages.keys(), now)
    return gone


class _Originals:
    """The records that letters point to. Asked in order, it reads and decodes each once."""

    def __init__(self, reader: Reader, ends: dict[Partition, int]) -> None:
        self._reader = reader
        self._ends = ends
        self._polled: dict[tuple[Partition, int], Record] = {}
        self._decoded: tuple[Record | None, list[dict[str, Any]]] = None, []

    def record(self, letter: DeadLetter) -> Record | None:
        """Return the record that a letter points to, or None if its topic no longer holds it."""
        offset = letter["offset"]
        partition = next((known for known in self._ends if known[:2] == (letter["topic"], letter["partition"])), None)
        if partition is None or offset >= self._ends[partition]:
            return None
        if (partition, offset) not in self._polled:
            self._polled = {}
            self._reader.seek({partition: offset})
            with suppress(RetentionGap):
                while self._reader.positions()[partition] <= offset:
                    self._polled = {(record.partition, record.offset): record for record in self._reader.poll(0.2)}
        return self._polled.get((partition, offset))

    def row(self, record: Record, number: int) -> dict[str, Any] | None:
        """Return one row of a record of samples, or None if it cannot be read or has no such row."""
        if self._decoded[0] is not record:
            self._decoded = record, []
            with suppress(BadRecord):
                self._decoded = record, rows_of(record.value)
        rows = self._decoded[1]
        return rows[number] if number < len(rows) else None


def _values(kept: KeptLetter, originals: _Originals) -> list[bytes] | None:
    """Return the messages to send for a letter, or None if its record is gone or still cannot be read."""
    record = originals.record(kept.letter) if kept.letter["topic"] in RAW_TOPICS else None
    if record and record.decoded is not None:
        return own_values(record)
    value = _value(kept, originals)
    return None if value is None or isinstance(value, Unreadable) else [value]


def _value(kept: KeptLetter, originals: _Originals) -> bytes | None:
    """Return the one message for a letter: its payload if it has one, or else its record or its row of that."""
    letter = kept.letter
    payload = letter["payload"].encode() if "payload" in letter else None
    if payload is not None and letter["topic"] == Topic.SAMPLES:
        return payload
    record = originals.record(letter)
    if letter["topic"] == Topic.LABELS:
        return _answer(payload, record, kept.created_at)
    if record is None:
        return None
    if letter["row"] is None:
        return record.value
    row = originals.row(record, letter["row"])
    if row is None:
        return None
    # Its batch has closed, so it goes as a sample on its own.
    return to_json({name: cell for name, cell in row.items() if name not in ("batch", "part", "parts")}, fallback=str)


def _answer(payload: bytes | None, record: Record | None, refused_at: float) -> bytes | None:
    value = record.value if payload is None and record else payload
    return value and _dated(value, record.timestamp if record else refused_at)


def _dated(answer: bytes, first_sent_at: float) -> bytes:
    """Return an answer with its first time in it, or it would overrule a correction that was made since."""
    try:
        fields = parse_json(answer)
    except BadRecord:
        return answer
    return answer if fields.get("answered_at") else to_json(fields | {"answered_at": rfc3339(first_sent_at)})
