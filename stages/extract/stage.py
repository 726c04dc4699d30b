"""Turns one worker's share of the sources into samples, and says how far their topics need not be read again."""

import logging
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ...datasets.columns import listed
from ...schemas.arrays import Mask
from ...schemas.codecs.samples import encode_samples
from ...schemas.elements import Heartbeat, Message, Raw, RawFrame, RawReadings
from ...schemas.identity import text_key
from ...schemas.partition import NO_STREAM, Partition
from ...schemas.reading_counts import MOST_NAMES
from ...schemas.records import RAW_TOPICS, DeadLetter, Topic
from ...schemas.sample_input import to_samples
from ...schemas.settings import StreamSettings
from ..edits import erasure
from ..edits.apply import make_edit
from ..edits.rules import Rules
from ..ports import Extraction
from ..streams import Streams
from ..work import StreamWork

if TYPE_CHECKING:
    from .frames import FrameEmbedder
    from .readings import StreamReadings

_log = logging.getLogger(__name__)
_SAVE_SECONDS = 5
_SAVING_SHARE = 0.05
"""Of the time. Saving very many sources takes long, so it is then done less often."""


class ExtractStage:
    """Sends samples first, and stores its open windows and offsets later. Score drops what a crash makes it repeat.

    Each method may be called again after an outage. `sends` counts the messages of samples.
    """

    def __init__(
        self,
        store: Extraction,
        streams: Streams,
        settings_of: Callable[[str], StreamSettings],
        send: Callable[[Sequence[Message]], object],
    ) -> None:
        self.sends = 0
        self._store, self._streams, self._settings_of, self._send = store, streams, settings_of, send
        self._readings: dict[str, StreamReadings] = {}
        self._embedders: dict[str, FrameEmbedder] = {}
        self._frames: defaultdict[str, deque[RawFrame]] = defaultdict(deque)
        self._unsent: deque[tuple[str, pa.Table, int]] = deque()
        self._unmade: Iterator[tuple[str, pa.Table, int]] = iter(())
        """What is left of a cut. Each table is made only once the one before is sent."""
        self._editions: dict[str, int] = {}
        self._frame_counts: Counter[str] = Counter()
        self._letters: defaultdict[str, list[DeadLetter]] = defaultdict(list)
        self._text_fields: defaultdict[str, set[str]] = defaultdict(set)
        self._attempts = 0
        self._counted: dict[str, int] = {}
        """By partition, the offset below which an earlier run has counted the records and refused the bad ones."""
        self._positions: dict[Partition, int] = {}
        self._saved: dict[Partition, int] = {}
        self._save_at = self._news_at = 0.0

    def catch_up(self, attempts: int) -> None:
        """Load what the ledger has, whenever a reader has begun again from its offsets. `attempts` counts those times.

        Another worker or copy of the job may have stored more meanwhile, and the reader passes over all of that.
        """
        if attempts == self._attempts:
            return
        self._counted, self._positions = self._store.counted(), {}
        for readings in self._readings.values():
            readings.load()
        for stream in self._store.streams():
            self._readings_of(stream)
        self._attempts = attempts

    def add(self, raw: Raw) -> None:
        """Take in one poll's readings, frames and dead letters. No sample is made yet."""
        by_stream: defaultdict[str, list[RawReadings]] = defaultdict(list)
        for part in raw.readings:
            by_stream[part.stream].append(part)
        for stream, parts in by_stream.items():
            if readings := self._readings_of(stream):
                readings.add(parts, self._rules(stream), self._counted)
        for stream, names in raw.text_fields.items():
            self._note_text_fields(stream, names)
        for partition, letter in raw.letters:
            self._refuse(NO_STREAM, partition, letter)
        for frame in raw.frames:
            self._frames[frame.stream].append(frame)
            self._frame_counts[frame.stream] += frame.offset >= self._counted_from(frame.partition)

    def embed_frames(self) -> None:
        """Embed the frames that wait, and send their samples."""
        for stream, frames in self._frames.items():
            while frames:
                self._send_samples()
                self._embed_some(stream, frames)
        self._send_samples()

    def on_heartbeat(self, heartbeat: Heartbeat) -> None:
        """Cut and send the windows that are due. Now and then, store the open ones and the offsets."""
        for stream, readings in self._readings.items():
            self._send_samples()
            edition = self._rules(stream).latest
            self._unmade = zip(repeat(stream), readings.cut(heartbeat), repeat(edition))
        self._send_samples()
        self._positions |= {
            partition: at for partition, at in heartbeat.positions.items() if partition.topic in RAW_TOPICS
        }
        if self._positions and self._is_save_due(heartbeat):
            started = time.monotonic()
            self._save()
            self._news_at = heartbeat.now + (time.monotonic() - started) / _SAVING_SHARE
            self._save_at = max(heartbeat.now + _SAVE_SECONDS, self._news_at)

    def _is_save_due(self, heartbeat: Heartbeat) -> bool:
        if heartbeat.finish or heartbeat.last or heartbeat.now >= self._save_at:
            return True
        # A problem's event is sent by the save, so it brings that forward.
        return heartbeat.now >= self._news_at and any(readings.has_news for readings in self._readings.values())

    def _readings_of(self, stream: str) -> "StreamReadings | None":
        if stream not in self._readings and (settings := self._settings_of(stream).sensor):
            from .readings import StreamReadings

            event_gap, share = self._settings_of(stream).event_gap, (self._store.slot, self._store.slots)
            self._readings[stream] = StreamReadings(stream, settings, event_gap, self._streams, share)
            self._editions.pop(stream, None)
        return self._readings.get(stream)

    def _rules(self, stream: str) -> Rules:
        """Return the stream's rules as they are now, and drop the open windows of what they erase or remove."""
        rules = self._store.rules(stream)
        if self._editions.get(stream) != rules.latest and stream in self._readings:
            self._readings[stream].follow(rules)
        self._editions[stream] = rules.latest
        return rules

    def _note_text_fields(self, stream: str, names: set[str]) -> None:
        known = self._text_fields[stream]
        if not names <= known and len(known) < MOST_NAMES:
            if new := self._streams.run(stream, partial(_add_text_fields, names=names)):
                _log.warning("%r: fields that hold no number are passed over: %s", stream, listed(new))
            known |= names

    def _embed_some(self, stream: str, frames: deque[RawFrame]) -> None:
        """Embed one batch of a stream's frames. They leave the queue last, so that an outage loses none."""
        from .frames import FrameEmbedder

        if stream not in self._embedders and (settings := self._settings_of(stream).video):
            self._embedders[stream] = FrameEmbedder(settings)
        rules, embedder = self._rules(stream), self._embedders[stream]
        batch = [frames[n] for n in range(min(len(frames), embedder.batch_size))]
        table, letters = embedder.embed(
            [frame for frame in batch if rules.edition(frame.partition, frame.offset) >= rules.ended_at(frame.source)]
        )
        if table:
            self._unsent.append((stream, table, rules.latest))
        for partition, letter in letters:
            self._refuse(stream, partition, letter)
        for _ in batch:
            frames.popleft()

    def _send_samples(self) -> None:
        self._send_unsent()
        for made in self._unmade:
            self._unsent.append(made)
            self._send_unsent()

    def _send_unsent(self) -> None:
        """Send the samples that have been made, less any that have been erased meanwhile.

        All of a worker's samples of a stream share a key, so that each source's stay in order.
        """
        while self._unsent:
            stream, table, edition = self._unsent[0]
            table = table.filter(~_gone_since(table, edition, self._rules(stream)))
            if len(table):
                samples, _ = to_samples(table)
                batch = f"{text_key(samples['id'][0].as_py()) % 2**48:012x}-{len(samples)}"
                key = f"{stream}/{self._store.slot}".encode()
                self._send([Message(Topic.SAMPLES, key, value) for value in encode_samples(stream, batch, samples)])
                self.sends += 1
                # An erasure covers only what was published before it, and one may have come just before this send.
                if ids := table["id"].filter(_gone_since(table, edition, self._rules(stream))).to_pylist():
                    erase = partial(erasure.propose, ids=ids, sources=())
                    self._streams.run(stream, partial(make_edit, propose=erase))
            self._unsent.popleft()

    def _counted_from(self, partition: Partition) -> int:
        return self._counted.get(str(partition), 0)

    def _refuse(self, stream: str, partition: Partition, letter: DeadLetter) -> None:
        if letter["offset"] >= self._counted_from(partition):
            self._letters[stream].append(letter)

    def _save(self) -> None:
        """Store the counts, the dead letters and the sources, and then the offsets if all that is stored."""
        for stream in {*self._frame_counts, *self._letters}:
            if self._frame_counts[stream] or self._letters[stream]:
                note = partial(_note, frames=self._frame_counts[stream], letters=self._letters[stream])
                self._streams.run(stream, note)
            del self._frame_counts[stream], self._letters[stream]
        are_stored = [readings.save() for readings in self._readings.values()]
        if all(are_stored) and self._saved != self._positions:
            self._store.save(self._positions)
            self._saved = dict(self._positions)


def _note(work: StreamWork, frames: int, letters: Sequence[DeadLetter]) -> None:
    work.stats.intake = work.stats.intake.frames_read(frames)
    work.refuse([work.journal.rules().redacted(letter) for letter in letters])


def _add_text_fields(work: StreamWork, names: set[str]) -> list[str]:
    """Store the names for `status`, and return those that are new."""
    known = work.stats.sensor.text_fields
    new = sorted(names.difference(known))[: MOST_NAMES - len(known)]
    work.stats.sensor = work.stats.sensor.text_fields_met(new)
    return new


def _gone_since(samples: pa.Table, edition: int, rules: Rules) -> Mask:
    """Return which samples' sources have been erased or removed since the `edition` in which they were made."""
    if edition == rules.latest:
        return np.zeros(len(samples), bool)
    return np.array([edition < rules.ended_at(source) for source in samples["source"].to_pylist()], bool)
