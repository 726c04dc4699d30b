"""Turns one worker's share of the sources into samples, and says how far their topics need not be read again."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ...schemas.arrays import Mask
from ...schemas.codecs.samples import encode_samples
from ...schemas.errors import BadRecord
from ...schemas.events import Heartbeat, Message, Raw, RawFrame, RawReadings, dead_letter
from ...schemas.identity import text_key
from ...schemas.partition import NO_STREAM, Partition
from ...schemas.records import RAW_TOPICS, DeadLetter, Topic
from ...schemas.sample_input import to_samples
from ...schemas.settings import StreamSettings
from ..edits import erasure
from ..edits.apply import make_edit
from ..edits.rules import Rules
from ..ports import Extraction, Streams
from ..work import StreamWork

if TYPE_CHECKING:
    from .frames import FrameEmbedder
    from .readings import OpenWindows

_SAVE_SECONDS = 5
_MOST_SOURCES = 50_000
_MOST_VALUES = 2**25
"""Of a stream's open windows on one worker. Past this, they no longer wait for partitions that lag."""


class ExtractStage:
    """Its only stored state is offsets. After a crash it reads the open windows again, and Score drops the repeats.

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
        self._windows: dict[str, OpenWindows] = {}
        self._embedders: dict[str, FrameEmbedder] = {}
        self._frames: defaultdict[str, deque[RawFrame]] = defaultdict(deque)
        self._unsent: deque[tuple[str, pa.Table, int]] = deque()
        self._editions: dict[str, int] = {}
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._letters: defaultdict[str, list[DeadLetter]] = defaultdict(list)
        self._counted: dict[str, int] | None = None
        """By partition, the offset below which an earlier run has counted the records and refused the bad ones."""
        self._counted_at = 0.0
        self._positions: dict[Partition, int] = {}
        self._saved: object = None
        self._saved_at = 0.0

    def add(self, raw: Raw) -> None:
        if self._counted is None:
            self._counted, self._counted_at = self._store.counted()
        rules = {name: self._rules(name) for name in {each.stream for each in raw.readings}}
        for partition, letter in raw.letters:
            self._refuse(NO_STREAM, partition, letter)
        for readings in raw.readings:
            self._add_readings(readings, rules[readings.stream])
        for frame in raw.frames:
            self._frames[frame.stream].append(frame)
            self._counts[frame.stream]["frames"] += frame.offset >= self._counted_from(frame.partition)

    def embed_frames(self) -> None:
        for stream, frames in self._frames.items():
            while frames:
                self._send_samples()
                self._embed_some(stream, frames)
        self._send_samples()

    def on_heartbeat(self, heartbeat: Heartbeat) -> None:
        for stream, windows in self._windows.items():
            self._send_samples()
            self._rules(stream)
            sources, values = windows.size()
            windows.close(
                math.inf if values > _MOST_VALUES else heartbeat.raw_stamp, heartbeat.raw_until, drain=heartbeat.drain
            )
            if sources > _MOST_SOURCES or (values > _MOST_VALUES and windows.size()[1] > _MOST_VALUES):
                windows.end_oldest(sources // 10 + 1)
            self._unsent += [(stream, table, self._editions[stream]) for table in windows.samples()]
            left_out = sum(count for what, count in windows.left_out.items() if what.startswith("windows"))
            self._counts[stream].update(late_readings=windows.late, windows_left_out=left_out)
            windows.late, windows.left_out = 0, Counter()
        self._send_samples()
        self._positions |= {each: at for each, at in heartbeat.positions.items() if each.topic in RAW_TOPICS}
        if self._positions and (heartbeat.finish or heartbeat.last or heartbeat.now - self._saved_at >= _SAVE_SECONDS):
            self._save()
            self._saved_at = heartbeat.now

    def _rules(self, stream: str) -> Rules:
        """As they are now. The open windows of what has been erased or removed go."""
        rules = self._store.rules(stream)
        if self._editions.get(stream) != rules.latest and stream in self._windows:
            self._windows[stream].forget(lambda source, edition: edition < rules.ended_at(source))
        self._editions[stream] = rules.latest
        return rules

    def _add_readings(self, raw: RawReadings, rules: Rules) -> None:
        from .readings import OpenWindows

        editions = rules.editions(raw.partition, raw.offsets)
        if (gone := editions < rules.ended_at(raw.source)).all():
            return
        raw, counted_from = raw.keeping(~gone) if gone.any() else raw, self._counted_from(raw.partition)
        if raw.stream not in self._windows and (settings := self._settings_of(raw.stream).sensor):
            self._windows[raw.stream] = OpenWindows(settings)
        now, new = self._streams.clock(), int((raw.offsets >= counted_from).sum())
        try:
            # Reading a quiet source's last records again must not make it seem alive at every start.
            self._windows[raw.stream].add(
                raw, int(editions[~gone].min()), now if new else self._counted_at, counted_from
            )
            self._counts[raw.stream]["readings"] += new
        except BadRecord as error:
            for offset in np.unique(raw.offsets).tolist():
                letter = dead_letter(error.reason, error.detail, raw.partition, offset, None, stream=raw.stream)
                self._refuse(raw.stream, raw.partition, letter)

    def _embed_some(self, stream: str, frames: deque[RawFrame]) -> None:
        from .frames import FrameEmbedder

        if stream not in self._embedders and (settings := self._settings_of(stream).video):
            self._embedders[stream] = FrameEmbedder(settings)
        rules, embedder = self._rules(stream), self._embedders[stream]
        some = [frames[n] for n in range(min(len(frames), embedder.batch_size))]
        table, letters = embedder.embed(
            [each for each in some if rules.edition(each.partition, each.offset) >= rules.ended_at(each.source)]
        )
        self._unsent += [(stream, table, rules.latest)] if table else []
        for partition, letter in letters:
            self._refuse(stream, partition, letter)
        for _ in some:
            frames.popleft()

    def _send_samples(self) -> None:
        """All of a worker's samples of a stream share a key, so that each source's stay in order."""
        while self._unsent:
            stream, table, edition = self._unsent[0]
            if len(table := table.filter(~_gone_since(table, edition, self._rules(stream)))):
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
        return (self._counted or {}).get(str(partition), 0)

    def _refuse(self, stream: str, partition: Partition, letter: DeadLetter) -> None:
        if letter["offset"] >= self._counted_from(partition):
            self._letters[stream].append(letter)

    def _save(self) -> None:
        for stream in {*self._counts, *self._letters}:
            if +self._counts[stream] or self._letters[stream]:
                self._streams.run(stream, partial(_note, counts=self._counts[stream], letters=self._letters[stream]))
            del self._counts[stream], self._letters[stream]
        done = dict(self._positions)
        for partition, offset in (each for windows in self._windows.values() for each in windows.held()):
            done[partition] = min(done.get(partition, offset), offset)
        if self._saved != (done, self._positions):
            self._store.save(done, self._positions, self._streams.clock())
            self._saved = done, dict(self._positions)


def _note(work: StreamWork, counts: Counter[str], letters: Sequence[DeadLetter]) -> None:
    work.stats.intake = work.stats.intake.plus(**counts)
    work.refuse([work.journal.rules().redacted(letter) for letter in letters])


def _gone_since(samples: pa.Table, edition: int, rules: Rules) -> Mask:
    if edition == rules.latest:
        return np.zeros(len(samples), bool)
    return np.array([edition < rules.ended_at(source) for source in samples["source"].to_pylist()], bool)
