"""Takes erased samples out of messages. It knows them only by their hashes."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic_core import from_json, to_json

from ...schemas.arrays import Mask
from ...schemas.codecs import arrow_ipc
from ...schemas.codecs.samples import parse_json
from ...schemas.edits import Erasure
from ...schemas.elements import ERASED
from ...schemas.errors import BadRecord
from ...schemas.identity import parse_request_id, stream_tag, text_key, text_keys
from ...schemas.records import RAW_TOPICS, DeadLetter, Topic
from ...schemas.samples import SCHEMA

_PLACE = ("source", "time")
_SHOWN = ("uri", "text", *_PLACE)
_OF_STRETCH = ("start", "end", "suggested_periods", "stretch")
_QUOTED = re.compile(rb'"(?:[^"\\]|\\.)*"')
_UNQUOTED = (rb'[^,;\t\r\n"]+', rb"[^\s,;:=\"'{}\[\]]+")
"""The cells of a line, and the words of anything else."""


class Redaction:
    """Rewrites the values of messages so that they tell nothing of one erasure's samples.

    `message` chooses the method for a topic. Each returns its value unchanged if that has nothing to hide. `found`
    gathers the keys of the erased samples that were met.
    """

    def __init__(self, stream: str, erasure: Erasure) -> None:
        self.found: set[int] = set()
        self._stream = stream
        self._keys, self._sources = set(erasure.keys), set(erasure.sources)
        self._times = erasure.times

    def samples(self, value: bytes) -> bytes:
        """Return a message of samples without the erased ones.

        A message that cannot be read goes whole if it names an erased sample, or is not even text.
        """
        try:
            return self._in_arrow(value) if arrow_ipc.is_arrow(value) else self._in_json(value)
        except (BadRecord, pa.ArrowException):
            return ERASED if value.decode(errors="replace").encode() != value or self._mentions(value) else value

    def request(self, value: bytes, edition: int) -> bytes:
        """Return a request without what it shows of erased samples or time.

        It stays on its topic, since it tells what was spent. One from a later `edition` is for a new sample.
        """
        if self.erases_request(value, edition):
            request = {name: content for name, content in parse_json(value).items() if name not in _OF_STRETCH}
            return to_json(request | dict.fromkeys(_SHOWN))
        with suppress(BadRecord, TypeError):
            if self._is_ours(request := parse_json(value)) and request.get("stretch") and self._shows_erased(request):
                return to_json({name: content for name, content in request.items() if name != "stretch"})
        return value

    def erases_request(self, value: bytes, edition: int) -> bool:
        """Return whether a request is for an erased sample."""
        with suppress(BadRecord):
            request = parse_json(value)
            return self._is_ours(request) and (request.get("class_version") or 0) < edition and self._is_erased(request)
        return False

    def answer(self, value: bytes) -> bytes:
        """Return an answer without what it may repeat of its request. One about an erased sample becomes a skip."""
        try:
            answer = parse_json(value)
        except BadRecord:
            return ERASED if self._mentions(value) else value
        if self._answers_erased(answer):
            kept = {name: answer[name] for name in ("request_id", "stream", "sample_id") if name in answer}
            return to_json(kept | {"status": "skipped"})
        # An answer need not say whose time its copy of the stretch shows, and the job never reads that copy.
        if self._times and "stretch" in answer and self._is_ours(answer):
            return to_json({name: field for name, field in answer.items() if name != "stretch"})
        return value

    def _answers_erased(self, answer: Any) -> bool:
        """Return whether an answer is about an erased sample: by its request id, or without one by its fields."""
        tag, key = parse_request_id(str(answer.get("request_id"))) or (None, None)
        if tag == stream_tag(self._stream) and key in self._keys:
            return True
        return not tag and self._is_ours(answer) and self._is_erased(answer)

    def letter(self, letter: DeadLetter) -> DeadLetter:
        """Return a dead letter about an erased sample without its payload and `detail`, which may quote the record."""
        if not self._is_ours(letter):
            return letter
        payload = letter.get("payload", "").encode()
        redacted = self.message(Topic(letter["topic"]), payload, 0)
        if not self._is_erased(letter) and redacted == payload:
            return letter
        blank = letter.copy()
        blank.pop("payload", None)
        blank["detail"] = "the sample was erased"
        return blank

    def raw(self, value: bytes) -> bytes:
        """Return readings or frames without the erased sources. In an Arrow message, other sources' rows stay."""
        if not arrow_ipc.is_arrow(value):
            try:
                message = parse_json(value)
            except BadRecord:
                return ERASED if self._mentions(value) else value
            return ERASED if self._is_ours(message) and self._is_erased(message) else value
        return self._in_raw_arrow(value)

    def _in_raw_arrow(self, value: bytes) -> bytes:
        try:
            table = arrow_ipc.read(value)
        except BadRecord:
            return ERASED
        shared = {
            name.decode(errors="replace"): text.decode(errors="replace")
            for name, text in (table.schema.metadata or {}).items()
        }
        if not self._is_ours(shared):
            return value
        if "source" not in table.column_names:
            return ERASED if self._is_erased(shared) else value
        return self._without_erased_rows(table, value)

    def _without_erased_rows(self, table: pa.Table, value: bytes) -> bytes:
        """Return the message `value`, which holds this table, less its erased rows."""
        is_gone = self._erased_rows(table)
        return arrow_ipc.write(table.filter(~is_gone)) if is_gone.any() else value

    def predictions(self, value: bytes) -> bytes:
        """Return predictions in which the erased samples' rows have no `source` and `time`. The rows stay."""
        if not arrow_ipc.is_arrow(value):
            rows = parse_json(value)["predictions"]
            blanked = [self._without_place(row) for row in rows]
            return value if blanked == rows else to_json({"predictions": blanked})
        table = arrow_ipc.read_trusted(value)
        if "source" not in table.column_names or table["stream"][0].as_py() != self._stream:
            return value
        if not (gone := self._erased_rows(table)).any():
            return value
        for name in _PLACE:
            blanked = table[name].take(pa.array(np.arange(len(table)), mask=gone))
            table = table.set_column(table.column_names.index(name), name, blanked)
        return arrow_ipc.write(table)

    def event(self, value: bytes) -> bytes:
        """Return an event without its source, if that is erased."""
        event = parse_json(value)
        erased = event["stream"] == self._stream and text_key(event["source"] or "") in self._sources
        return to_json(event | {"source": None}) if erased else value

    def message(self, topic: Topic, value: bytes, edition: int) -> bytes:
        """Return a message of any topic, redacted. `edition` is the erasure's number."""
        if topic == Topic.DEAD_LETTERS:
            with suppress(BadRecord, KeyError):
                letter: Any = parse_json(value)
                return value if (redacted := self.letter(letter)) == letter else to_json(redacted)
        if topic == Topic.LABEL_REQUESTS:
            return self.request(value, edition)
        by_topic = {
            Topic.SAMPLES: self.samples,
            Topic.LABELS: self.answer,
            Topic.PREDICTIONS: self.predictions,
            Topic.EVENTS: self.event,
            **dict.fromkeys(RAW_TOPICS, self.raw),
        }
        return by_topic[topic](value) if topic in by_topic else value

    def _shows_erased(self, request: Any) -> bool:
        source = text_key(str(request.get("source")))
        return any(
            each.source == source
            and each.start < request["end"]
            and max(each.end, each.start + 1e-6) > request["start"]
            for each in self._times
        )

    def _without_place(self, row: Any) -> Any:
        return row | dict.fromkeys(_PLACE) if self._is_ours(row) and self._is_erased(row) else row

    def _in_arrow(self, value: bytes) -> bytes:
        table = arrow_ipc.read(value, SCHEMA.names)
        if (table.schema.metadata or {}).get(b"stream", b"") not in (b"", self._stream.encode()):
            return value
        return self._without_erased_rows(table, value)

    def _erased_rows(self, table: pa.Table) -> Mask:
        ids, sources = (
            text_keys(table[name].cast(pa.string()).combine_chunks())
            if name in table.column_names
            else np.zeros(len(table))
            for name in ("id", "source")
        )
        gone = np.isin(ids, list(self._keys)) | np.isin(sources, list(self._sources))
        self.found.update(ids[gone].tolist() if "id" in table.column_names else ())
        return gone

    def _in_json(self, value: bytes) -> bytes:
        message = parse_json(value)
        if not self._is_ours(message):
            return value
        rows = message["samples"] if isinstance(message.get("samples"), list) else [message]
        kept = [
            row
            for row in rows
            if not (self._is_erased(row) if isinstance(row, dict) and "id" in row else self._mentions(to_json(row)))
        ]
        envelope = {name: message[name] for name in ("stream", "batch", "part", "parts") if name in message}
        return value if len(kept) == len(rows) else to_json(envelope | {"samples": kept})

    def _is_ours(self, record: Any) -> bool:
        """Return whether a record may be of this stream. One that names no stream could be of any."""
        stream = record.get("stream")
        return not stream or not isinstance(stream, str | int) or str(stream) == self._stream

    def _is_erased(self, record: Any) -> bool:
        """Return whether a record names an erased sample or source, and note its key if so."""
        key, source = text_key(str(record.get("sample_id", record.get("id")))), record.get("source")
        is_erased = key in self._keys or (source is not None and text_key(str(source)) in self._sources)
        if is_erased and record.keys() & {"id", "sample_id"}:
            self.found.add(key)
        return is_erased

    def _mentions(self, value: bytes) -> bool:
        """Return whether any word, cell or quoted text of an unreadable record is an erased id or source."""
        words = {word.decode(errors="replace").strip() for pattern in _UNQUOTED for word in re.findall(pattern, value)}
        for quoted in set(_QUOTED.findall(value)):
            with suppress(ValueError):
                words.add(from_json(quoted))
        named = set(map(text_key, words)) & (self._keys | self._sources)
        self.found |= named
        return bool(named)
