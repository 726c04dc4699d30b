"""Puts readings in order of source and time, on disk and in bounded memory."""

import math
import os
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...schemas.arrays import Doubles, Indices
from ...schemas.extraction import FIRST_DATE
from .clocks import STEADY, restarts
from .ticks import joined_rows

_RUN_BYTES = 2**24
"""The size of a run: the rows that are sorted together in memory."""
_PAGE_BYTES = 2**16
"""The size of a page: the rows that are read back together. Merging holds about one page of each run."""
_BLOCK_BYTES = 2**21
_TIME, _SERIAL, _NAME, _CODES, _VALUES = 0, 1, 2, slice(3, 5), slice(5, None)
"""The columns of a stored row."""
_Page = tuple[int, float, int, int, int]
"""A page's recording, first time and width, and its offset and size in the file of rows."""


class Block(NamedTuple):
    """Consecutive readings of a recording. `codes` is (readings, 2): label and split."""

    times: Doubles
    values: Doubles
    codes: Indices

    def rows(self, wanted: slice) -> "Block":
        return Block(self.times[wanted], self.values[wanted], self.codes[wanted])


@dataclass
class _Recording:
    number: int
    first: float = math.inf
    last: float = -math.inf

    def pages(self, rows: Doubles, offset: int) -> list[_Page]:
        """Take in further rows, which are in order and lie at `offset` in the file, and return their pages."""
        self.first, self.last = min(self.first, rows.item(0, _TIME)), max(self.last, rows.item(-1, _TIME))
        (count, width), row_bytes = rows.shape, rows.strides[0]
        size = _PAGE_BYTES // row_bytes + 1
        return [
            (self.number, rows.item(at, _TIME), width, offset + at * row_bytes, min(size, count - at) * row_bytes)
            for at in range(0, count, size)
        ]


class Spool:
    """Takes in series of readings, then gives back each recording in order.

    A series is a source and a name, which in a long table is a channel's. The names of a source become its columns.
    A source whose clock steps back by more than `window` and then runs on starts a new recording.
    """

    def __init__(self, file: Path, window: float) -> None:
        """The rows go to `file`, and the index of their pages to a database beside it."""
        self._file = file.open("w+b")
        self._database = sqlite3.connect(file.with_suffix(".index"))
        self._database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
            "CREATE TABLE pages (recording INTEGER, first REAL, width INTEGER, start INTEGER, size INTEGER)"
        )
        self._window = window
        self.names: dict[str, int] = {}
        self._series: dict[tuple[str, str], int] = {}
        self._waiting: list[tuple[Indices, Doubles]] = []
        self._sources: dict[str, list[_Recording]] = {}
        self._recordings = self._rows = self._width = self._waiting_bytes = 0
        self._ends: dict[int, tuple[int, Doubles]] = {}
        """By series: which of its source's recordings is being read, and its latest times."""

    def close(self) -> None:
        self._database.close()
        self._file.close()

    def add(self, series: Sequence[tuple[str, str]], members: Indices, block: Block) -> None:
        """Take in a block of readings.

        `members` says which of `series` each reading is of. A block may have more columns than earlier ones.
        """
        numbers = np.array([self._series.setdefault(pair, len(self._series)) for pair in series])
        names = np.array([self.names.setdefault(name, len(self.names)) for _, name in series])
        serials = self._rows + np.arange(len(members))
        rows = np.column_stack([block.times, serials, names[members], block.codes, block.values])
        if rows.shape[1] != self._width:
            self._store_waiting()
        self._waiting.append((numbers[members], rows))
        self._rows, self._width = self._rows + len(rows), rows.shape[1]
        self._waiting_bytes += rows.nbytes
        if self._waiting_bytes > _RUN_BYTES:
            self._store_waiting()

    def recordings(self) -> Iterator[tuple[str, bool, Block]]:
        """Yield each block with its recording's name, and whether it starts that recording.

        Recordings of one source that overlap in time are told apart as `source#2` and so on. All the dated readings
        under one name are one recording, and a stamp that is no date is never part of it.
        """
        self._store_waiting()
        self._database.execute("CREATE INDEX in_order ON pages (recording, first)")
        named = list(self._named())
        places = {name: place for place, name in enumerate(dict.fromkeys(name for _, name, _ in named))}
        dated_name = None
        for _, name, recording in sorted(named, key=lambda entry: places[entry[1]]):
            is_first = True
            for block in self._blocks(recording.number):
                dates_from = int(block.times.searchsorted(FIRST_DATE))
                if dates_from:
                    yield name, is_first, block.rows(slice(dates_from))
                    is_first, dated_name = False, None
                if dates_from < len(block.times):
                    yield name, name != dated_name, block.rows(slice(dates_from, None))
                    dated_name = name

    def overlaps(self) -> list[tuple[str, str, float]]:
        """Return the source, name and first time of each recording that overlaps an earlier one of its source."""
        self._store_waiting()
        return [(source, name, recording.first) for source, name, recording in self._named() if name != source]

    def _named(self) -> Iterator[tuple[str, str, _Recording]]:
        """Yield each recording with its source and its name, which is the first that is free at its time."""
        for source, recordings in self._sources.items():
            ends: list[float] = []
            for recording in sorted(recordings, key=attrgetter("first")):
                number = next((n for n, end in enumerate(ends) if end < recording.first), len(ends))
                ends[number : number + 1] = [recording.last]
                yield source, f"{source}#{number + 1}" if number else source, recording

    def _store_waiting(self) -> None:
        """Sort the waiting rows by series and time, write them as one run, and index its pages."""
        if not self._waiting:
            return
        numbers, rows = map(np.concatenate, zip(*self._waiting, strict=True))
        self._waiting, self._waiting_bytes = [], 0
        if (np.diff(numbers) < 0).any():
            order = np.argsort(numbers, kind="stable")
            numbers, rows = numbers[order], rows.take(order, axis=0)
        is_first = np.diff(numbers, prepend=-1) != 0
        unordered = set(numbers[~is_first & (np.diff(rows[:, _TIME], prepend=0) <= 0)].tolist())
        starts, series = np.flatnonzero(is_first), list(self._series)
        offset, pages = self._file.seek(0, os.SEEK_END), list[_Page]()
        for number, (start, stop) in zip(
            numbers[starts].tolist(), pairwise([*starts.tolist(), len(rows)]), strict=True
        ):
            is_ordered = number not in unordered
            for recording, part in self._by_recording(series[number][0], number, rows[start:stop], is_ordered):
                if not is_ordered:
                    part[:] = _in_order(part)
                pages += recording.pages(part, offset)
                offset += part.nbytes
        self._file.write(rows.data)
        self._database.executemany("INSERT INTO pages VALUES (?, ?, ?, ?, ?)", pages)

    def _by_recording(
        self, source: str, series: int, rows: Doubles, is_ordered: bool
    ) -> Iterator[tuple[_Recording, Doubles]]:
        """Yield the parts of a series' further rows, cut where its clock starts again."""
        recordings = self._sources.setdefault(source, [])
        current, tail = self._ends.get(series) or (None, np.empty(0))
        if current is None:
            # A channel that comes late joins the recording of its time.
            current = _recording_at(rows[0, _TIME], recordings)
        times = np.concatenate([tail, rows[:, _TIME]])
        starts = []
        if not is_ordered or (len(tail) and tail[-1] > rows[0, _TIME]):
            starts = [start - len(tail) for start in restarts(times, self._window) if start >= len(tail)]
        for place, part in enumerate(np.split(rows, starts) if starts else [rows], current):
            if place == len(recordings):
                recordings.append(_Recording(self._recordings))
                self._recordings += 1
            if len(part):
                yield recordings[place], part
        self._ends[series] = place, times[-STEADY:].copy()

    def _blocks(self, recording: int) -> Iterator[Block]:
        """Yield a recording's readings in order.

        Pages come by their first times, so no row before the next page's is still to come.
        """
        query = "SELECT first, width, start, size FROM pages WHERE recording = ? ORDER BY first, rowid"
        carried, pages, size = b"", list[bytes](), 0
        for first, width, offset, page_bytes in self._database.execute(query, (recording,)):
            if size > max(_BLOCK_BYTES // len(self.names), len(carried)):
                rows = self._merged([carried, *pages])
                cut = int(np.searchsorted(rows[:, _TIME], first))
                # A clock that stands still must not fill the memory.
                cut = cut or len(rows) * (rows[-1, _TIME] == first and rows.nbytes > _RUN_BYTES)
                carried, pages, size = rows[cut:].tobytes(), [], 0
                if cut:
                    yield from _widened(rows[:cut], len(self.names))
            self._file.seek(offset)
            page = self._file.read(page_bytes)
            pages.append(page if width == self._width else _padded(page, width, self._width))
            size += len(page)
        yield from _widened(self._merged([carried, *pages]), len(self.names))

    def _merged(self, pages: list[bytes]) -> Doubles:
        return _in_order(np.frombuffer(b"".join(pages)).reshape(-1, self._width))


def _recording_at(time: float, recordings: list[_Recording]) -> int:
    """Return the index of the first recording that spans this time, or else 0."""
    return next((at for at, recording in enumerate(recordings) if recording.first <= time <= recording.last), 0)


def _padded(page: bytes, width: int, full_width: int) -> bytes:
    """Return the page with missing values in the columns that were added after it."""
    rows = np.frombuffer(page).reshape(-1, width)
    return np.pad(rows, ((0, 0), (0, full_width - width)), constant_values=np.nan).tobytes()


def _in_order(rows: Doubles) -> Doubles:
    if (rows[1:, _TIME] > rows[:-1, _TIME]).all():
        return rows
    return rows.take(np.lexsort((rows[:, _SERIAL], rows[:, _TIME])), axis=0)


def _widened(rows: Doubles, names: int) -> Iterator[Block]:
    """Yield the rows as readings with the columns of all names, in blocks of bounded size."""
    if names == 1:
        yield Block(rows[:, _TIME].copy(), rows[:, _VALUES], rows[:, _CODES].astype(np.int64))
        return
    ticks = np.cumsum(np.diff(rows[:, _TIME], prepend=rows[0, _TIME]) != 0)
    channels = rows[:, _NAME].astype(np.int64)
    targets = joined_rows(ticks, channels)
    order = (targets * names + channels).argsort(kind="stable")
    rows, targets, channels = rows.take(order, axis=0), targets[order], channels[order]
    columns = rows[:, _VALUES].shape[1]
    size = _BLOCK_BYTES // (rows.itemsize * names * columns) + 1
    for start in range(0, targets[-1] + 1, size):
        in_block = slice(*targets.searchsorted([start, start + size]))
        places = targets[in_block] - start
        values = np.full((places[-1] + 1, names, columns), np.nan)
        values[places, channels[in_block]] = rows[in_block, _VALUES]
        firsts = rows[in_block][np.diff(places, prepend=-1) != 0]
        yield Block(firsts[:, _TIME], values.reshape(len(firsts), -1), firsts[:, _CODES].astype(np.int64))
