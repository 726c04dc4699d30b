"""Reads files with a row per sensor reading, for `features sensor` and `publish --raw`.

`layout.py` says what each file's columns mean. The readings then wait in a `Spool`, which gives them back in order.
"""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.arrays import Doubles, Indices, Mask
from ...schemas.errors import LabelsieveError
from ...schemas.extraction import FIRST_DATE
from ...schemas.spelling import channel_key
from ..columns import CHANNELS, SOURCES, Columns, listed, without
from ..formats.any_format import read_chunks
from ..formats.chunks import Chunk
from ..formats.wav import WAV_CHANNELS, wav_chunks
from ..output.dataset import short_names
from ..storage.text import suffix_of, without_compression
from .channels import marker_in
from .clocks import First, first_reading
from .column_names import is_label_name, may_be_label_name
from .layout import Layout
from .repeated_hours import LocalTimes, RepeatedHours, first_put_back
from .spool import Block, Spool

_LOG = logging.getLogger(__name__)
_MOST_WARNINGS = 5
_FEW_ROWS = 8
"""A series with fewer in a repeated hour may report too seldom for its order to settle them."""
_ZONE_ADVICE = "if clocks were put back at the end of summer time, give --time-zone, such as Europe/Berlin"
_SENSOR = re.compile(
    r"(accel|gyro|magnet|gravity|baromet|orientation)|(?<![a-z])(acc|gyr|mag)(?![a-z])"
    r"|^(temperature|humidity|pressure|vibration|current|voltage|power)$"
)
"""Found in the name of one sensor's file: `accelerometer`, `phone_gyr`, `temperature`."""


class RecordingBlock(NamedTuple):
    """A block of the recording that `first` names, and whether it starts that recording."""

    source: str
    first: First
    is_first: bool
    block: Block


class ReadingFiles:
    """Reads files into a spool, and says what their channels are.

    `kept` names columns that are channels whatever they look like, as a stream's settings do.
    """

    def __init__(self, spool: Spool, columns: Columns, kept: Sequence[str] = ()) -> None:
        self._spool = spool
        self._columns = columns
        self._kept = kept
        self._values: list[str] = []
        """The columns of values of all files, as the first that has each spells it."""
        self._values_of: dict[Path, list[str]] = {}
        self._first_file: dict[str, Path] = {}
        """By source."""
        self._outside_ids: set[str] = set()
        self._not_channels: set[str] = set()
        """The keys of the columns that some file showed to be a clock, or to name its series."""
        self._reported: set[str] = set()
        """The columns that were named as left out."""
        self._fractional: set[str] = set()
        """Names that may be a label's, but whose values are not all whole numbers."""
        self._put_back: str | None = None
        """Where local times without a zone first seem to repeat an hour."""
        self.codes: dict[str, int] = {}
        """Of labels and splits."""
        self.fields: set[str] = set()
        self.label_columns: list[str] = []
        self.readings = 0
        self.faults: Counter[str] = Counter()

    @property
    def channels(self) -> list[str]:
        """The spool's columns, of which `used` picks those to describe or send."""
        return [channel for channel, _, _ in self._parts()]

    @property
    def in_id(self) -> list[str]:
        """The channels that name a recording: the first file's bare numbers, as the ids in ledgers have it."""
        in_id = [channel for channel, name, value in self._parts() if self._outside_ids.isdisjoint((name, value))]
        return in_id or self.channels

    def _in_id_of(self, recording: str) -> list[str]:
        """Return `in_id` less the channels that the recording's file lacks, so that it has the ids it has alone."""
        path = self._first_file.get(recording) or self._first_file[recording.rpartition("#")[0]]
        if self._columns.features or path not in self._values_of:
            return self.in_id
        lacking = {channel for channel, _, value in self._parts() if value not in self._values_of[path]}
        return [channel for channel in self.in_id if channel not in lacking]

    def blocks(self, channels: Sequence[str]) -> Iterator[RecordingBlock]:
        """Yield the readings of these channels once the files are read, by recording and in order."""
        places = {name: place for place, name in enumerate(self.channels)}
        columns, first = [places[name] for name in channels], None
        for source, is_first, block in self._spool.recordings():
            if is_first:
                in_id = self._in_id_of(source)
                first = first_reading(block.times[0], in_id, block.values[0, [places[name] for name in in_id]])
            yield RecordingBlock(source, first, is_first, block._replace(values=block.values.take(columns, axis=1)))

    def used(self, path: Path) -> list[str]:
        """Return the channels to describe or send, once the files are read. `path` stands for them in messages.

        A model must not read the answer, so one whose name says that it is a label is left out, unless it is named.
        """
        asked = self._columns.features_in(self.channels, path) or self.channels
        labels = self._labels_among(asked)
        advice = "name a label with --label-column, and a measurement with --channel-columns or sensor.channels"
        if labels and labels == asked:
            raise LabelsieveError(f"{path}: found no channels but {listed(labels)}, which look like labels; {advice}")
        if labels:
            _LOG.warning(f"{path}: left out, as their names say that they are labels: {listed(labels)}; {advice}")
        channels = without(asked, labels)
        self._warn_of_lacking(channels)
        return channels

    def read(self, paths: Sequence[Path]) -> Iterator[None]:
        """Read the files into the spool. Yields after each chunk, so that the caller can show progress."""
        if self._columns.file_names is None:
            _check_are_sources(paths)
        if self._columns.file_names == CHANNELS:
            folders = list(dict.fromkeys(path.absolute().parent for path in paths))
            sources = dict(zip(folders, short_names(folders), strict=True))
            for path in paths:
                yield from self._read(path, sources[path.absolute().parent], without_compression(path).stem)
        else:
            for path, source in zip(paths, short_names(paths), strict=True):
                yield from self._read(path, source, None)
        self._warn_of_steps_back()

    def _parts(self) -> list[tuple[str, str, str]]:
        """Return each channel, with the name of its series and of its column of values. Either may be empty."""
        if self._columns.file_names == CHANNELS:
            return [(name, name, "") for name in self._spool.names]
        return [
            ((f"{name}_{value}" if len(self._values) > 1 else name) if name else value, name, value)
            for name in self._spool.names
            for value in self._values
        ]

    def _labels_among(self, channels: list[str]) -> list[str]:
        """Return the channels whose names are those of labels, less any that the user named in full."""
        named = set(map(channel_key, [*self._kept, *(name for name in self._columns.features if "*" not in name)]))
        return [
            channel
            for channel, name, value in self._parts()
            if channel in channels
            and channel_key(channel) not in named
            and (self._is_label(name) or self._is_label(value))
        ]

    def _is_label(self, name: str) -> bool:
        return is_label_name(name) or (may_be_label_name(name) and name not in self._fractional)

    def _read(self, path: Path, source: str, sensor: str | None) -> Iterator[None]:
        """Read one file. `source` is that of readings that name none. A `sensor`'s file has channels of its own."""
        columns = self._columns_for(path, sensor)
        layout, first_row, met = None, 0, set[str]()
        for chunk in _chunks(path, columns):
            if layout is None:
                layout, met = Layout(path, chunk, columns, self._kept), set(chunk.columns)
                chunk = chunk.without_first() if layout.has_units_row else chunk
                values = self._values_in(path, chunk, layout) if sensor is None else layout.values
                hours = RepeatedHours(partial(_local_times, path, layout))
            self.fields |= layout.meet(chunk)
            if late := without(chunk.columns, [*met, *layout.fields.values()]):
                _LOG.warning(f"{path}: left out, as the first rows lack them: {listed(late)}")
                met.update(late)
            chunk = chunk.having(layout.fields.values())
            times = self._times_in(path, chunk, layout, hours, first_row)
            self._store(path, chunk, layout, times, values, source, sensor)
            first_row += len(chunk)
            yield
        if layout and "label" in layout.fields and layout.fields["label"] not in self.label_columns:
            self.label_columns.append(layout.fields["label"])

    def _columns_for(self, path: Path, sensor: str | None) -> Columns:
        """Return the user's flags as they apply to one file."""
        columns = self._columns if sensor is None else replace(self._columns, features=())
        if suffix_of(path) != ".wav":
            return columns
        # Silence is no key, a pause no lost reading, and a clipped peak no marker.
        return replace(columns, features=columns.features or [WAV_CHANNELS], missing=columns.missing or ())

    def _values_in(self, path: Path, chunk: Chunk, layout: Layout) -> list[str]:
        """Add this file's columns of values to the others', and return all of them in its spelling."""
        if not self._values:
            self._outside_ids.update(layout.outside_ids)
            self._values += layout.values
        elif not _spellings_in(chunk, self._values):
            raise LabelsieveError(
                f"{path}: has none of the channels {listed(self._values)} of the files before it; "
                f"if the files are the sensors of one device, give --file-names {CHANNELS}"
            )
        known = self._not_channels.union(map(channel_key, self._values))
        added = [name for name in layout.values if channel_key(name) not in known]
        self._values += added
        self._outside_ids.update(added)
        self._not_channels.update(map(channel_key, [*layout.clocks, *layout.keys]))
        unused = [name for name in without(layout.unused, self._reported) if channel_key(name) not in known]
        if unused and not self._columns.features:
            _LOG.warning(f"{path}: left out, as text, clocks or counters: {listed(unused)}")
        self._reported.update(unused)
        spellings = _spellings_in(chunk, self._values)
        self._values_of[path] = list(spellings)
        return [spellings.get(name, name) for name in self._values]

    def _times_in(self, path: Path, chunk: Chunk, layout: Layout, hours: RepeatedHours, first_row: int) -> Doubles:
        """Return each row's time: NaN if it has none, and infinity if it could be either of a repeated hour's."""
        times, shifts = layout.times_in(chunk)
        if not shifts.any():
            row = None if self._put_back else first_put_back(times)
            if row is not None and layout.cells.lacks_zone(chunk, layout.fields):
                self._put_back = f"{path}, {chunk.place(row)}"
            return times
        times = hours.settled(times, shifts, first_row)
        unsettled = np.isnan(times) & (shifts > 0)
        if unsettled.any() and np.bincount(layout.series_in(chunk)[1][unsettled]).max() >= _FEW_ROWS:
            raise LabelsieveError(
                f"{_unsettled(path, chunk, layout, int(unsettled.argmax()))}; write times with their offset or, "
                "if this clock ignores summer time, give its fixed offset, such as --time-zone +01:00"
            )
        return np.where(unsettled, np.inf, times)

    def _store(
        self,
        path: Path,
        chunk: Chunk,
        layout: Layout,
        times: Doubles,
        names: list[str],
        source: str,
        sensor: str | None,
    ) -> None:
        """Add a chunk's usable rows to the spool, with the values of the columns `names`, and warn of the others."""
        wanted = np.isin(names, layout.asked.features_in(names, path, strict=False) or names)
        chunk = layout.with_plain_numbers(chunk, list(compress(names, wanted)))
        values, unreadable = layout.cells.matrix(chunk, names)
        series, members = layout.series_in(chunk)
        nameless = np.array([bool(layout.naming) and not name.strip("_") for _, name in series])[members]
        in_file = [name in layout.columns for name in names]
        usable = self._usable(path, chunk, layout, times, values if all(in_file) else values[:, in_file], nameless)
        if unreadable.any():
            self._warn_of_words(path, chunk, names, unreadable & usable[:, None] & wanted)
        rows, codes = np.flatnonzero(usable), self._codes_in(chunk, layout)
        if not len(rows):
            return
        if len(rows) < len(chunk):
            present, members = np.unique(members[rows], return_inverse=True)
            series, times, values, codes = (
                [series[number] for number in present],
                times[rows],
                values[rows],
                codes[rows],
            )
        if layout.asked.missing is None:
            _check_markers(path, chunk, rows, values[:, wanted], [name for _, name in series], members)
        self._add(self._with_sources(series, source, path), members, Block(times, values, codes), names, sensor)
        self.readings += len(rows)

    def _with_sources(self, series: list[tuple[str, str]], default: str, path: Path) -> list[tuple[str, str]]:
        """Give the `default` source to the series that name none, and note each source's first file."""
        series = [(source if source.strip("/") else default, name) for source, name in series]
        for source, _ in series:
            self._first_file.setdefault(source, path)
        return series

    def _add(
        self, series: list[tuple[str, str]], members: Indices, block: Block, names: list[str], sensor: str | None
    ) -> None:
        """Add readings to the spool. Each column of a `sensor`'s file becomes a series of its own."""
        if sensor is None:
            self._note_fractions(series, members, block.values, self._values)
            self._spool.add(series, members, block)
            return
        for place, column in enumerate(names):
            column_series = [(source, "_".join(filter(None, (sensor, name, column)))) for source, name in series]
            self._note_fractions(column_series, members, block.values[:, [place]], [])
            self._spool.add(column_series, members, block._replace(values=block.values[:, [place]]))

    def _note_fractions(
        self, series: list[tuple[str, str]], members: Indices, values: Doubles, names: list[str]
    ) -> None:
        """Note the channels that are named like labels but hold fractions. `names` are the columns of `values`."""
        for place, name in enumerate(names):
            if may_be_label_name(name) and (values[:, place] % 1 > 0).any():
                self._fractional.add(name)
        for name in filter(may_be_label_name, {name for _, name in series}):
            rows = np.array([channel == name for _, channel in series])[members]
            if (values[rows] % 1 > 0).any():
                self._fractional.add(name)

    def _usable(
        self, path: Path, chunk: Chunk, layout: Layout, times: Doubles, values: Doubles, nameless: Mask
    ) -> Mask:
        """Return which rows are whole, have a time and name their channel, and warn of the others."""
        flaws = chunk.flaws
        if chunk.short:
            # A row may leave off a label or a note. One that may have lost a number has the others in wrong columns.
            last = list(chunk.columns)[-1]
            ends_in_text = last not in layout.keys and not layout.cells.holding_numbers(chunk, [last])
            filled = np.asarray(~np.isnan(values).any(axis=1) & ends_in_text)
            flaws = flaws | {row: flaw for row, flaw in chunk.short.items() if not filled[row]}
        whole = np.ones(len(chunk), bool)
        for row, flaw in sorted(flaws.items()):
            self._warn("rows that could not be read", f"{path}, {chunk.place(row)}: {flaw.detail}")
            whole[row] = False
        for row in np.flatnonzero(whole & np.isnan(times)).tolist():
            cell = chunk.columns[layout.fields["time"]][row].as_py()
            self._warn("rows without a readable time", f"{path}, {chunk.place(row)}: {cell or ''!r:.60} is not a time")
        for row in np.flatnonzero(whole & np.isinf(times)).tolist():
            self._warn("rows in a repeated hour", f"{_unsettled(path, chunk, layout, row)}, so it is left out")
        for row in np.flatnonzero(whole & np.isfinite(times) & nameless).tolist():
            self._warn("rows that name no channel", f"{path}, {chunk.place(row)}: names no channel")
        return np.asarray(whole & np.isfinite(times) & ~nameless)

    def _codes_in(self, chunk: Chunk, layout: Layout) -> Indices:
        """Return the (rows, 2) codes of each row's label and split, with -1 for none."""
        codes = np.full((len(chunk), 2), -1)
        for place, field in enumerate(("label", "split")):
            if field in layout.fields:
                column = layout.cells.text(chunk, layout.fields[field]).dictionary_encode()
                names: pa.Array = pc.utf8_lower(column.dictionary) if field == "split" else column.dictionary
                known = [
                    self.codes.setdefault(name, len(self.codes)) if name.strip() else -1 for name in names.to_pylist()
                ]
                codes[:, place] = np.array([*known, -1]).take(np.asarray(column.indices.fill_null(-1)))
        return codes

    def _warn(self, kind: str, message: str) -> None:
        """Count a fault of this kind, and log the first few."""
        self.faults[kind] += 1
        if self.faults[kind] <= _MOST_WARNINGS:
            _LOG.warning(message)

    def _warn_of_words(self, path: Path, chunk: Chunk, names: list[str], unreadable: Mask) -> None:
        """Warn of each cell that is no number. `unreadable` is (rows, names)."""
        for row, place in np.argwhere(unreadable).tolist():
            cell = chunk.columns[names[place]][row].as_py()
            self._warn("values that are not numbers", f"{path}, {chunk.place(row)}: {cell!r:.60} is not a number")

    def _warn_of_lacking(self, channels: list[str]) -> None:
        columns = list(dict.fromkeys(value for channel, _, value in self._parts() if channel in channels))
        lacking = {path: [name for name in columns if name not in present] for path, present in self._values_of.items()}
        paths = [path for path, names in lacking.items() if names]
        for path in paths[:_MOST_WARNINGS]:
            _LOG.warning(f"{path}: lacks the other files' channels {listed(lacking[path])}, which count as missing")
        if len(paths) > _MOST_WARNINGS:
            _LOG.warning(f"{len(paths):,} files in all lack some channel")

    def _warn_of_steps_back(self) -> None:
        if overlaps := self._spool.overlaps():
            source, _, start = overlaps[0]
            _LOG.warning(
                f"the clock of {source!r} steps back, so its later readings are a second recording; they are named "
                f"{listed([name for _, name, _ in overlaps])}{f'; {_ZONE_ADVICE}' if start > FIRST_DATE else ''}"
            )
        elif self._put_back:
            _LOG.warning(
                f"{self._put_back}: the clock steps back, so an hour holds two hours' readings; {_ZONE_ADVICE}"
            )


def _spellings_in(chunk: Chunk, names: list[str]) -> dict[str, str]:
    """Return the chunk's column for each of the names that it has, in any spelling."""
    others = {channel_key(column): column for column in chunk.columns if column not in names}
    spelt = {name: name if name in chunk.columns else others.get(channel_key(name)) for name in names}
    return {name: column for name, column in spelt.items() if column is not None}


def _chunks(path: Path, columns: Columns) -> Iterator[Chunk]:
    if suffix_of(path) == ".wav":
        return wav_chunks(path)
    return filter(len, read_chunks(path, columns.expected, columns.header_row, columns.sheet))


def _local_times(path: Path, layout: Layout) -> Iterator[LocalTimes]:
    """Read a file again, for its times alone."""
    if not (path.is_file() or path.is_dir()):
        raise LabelsieveError(f"{path}: has an hour that the clock repeats, which takes two reads; save it as a file")
    for number, chunk in enumerate(_chunks(path, layout.asked)):
        rows = (chunk.without_first() if layout.has_units_row and not number else chunk).having(layout.fields.values())
        yield LocalTimes(*layout.times_in(rows), *layout.series_in(rows))


def _unsettled(path: Path, chunk: Chunk, layout: Layout, row: int) -> str:
    """Return the start of a message about a row in a repeated hour."""
    return (
        f"{path}, {chunk.place(row)}: {chunk.columns[layout.fields['time']][row]!s:.60} came twice, as clocks were "
        "put back, and the rows' order does not show which this is"
    )


def _check_are_sources(paths: Sequence[Path]) -> None:
    """Raise if the files are named like the sensors of one device.

    A phone writes one for each, all with the columns x, y and z.
    """
    sensors: dict[str, Path] = {}
    for path in paths:
        if match := _SENSOR.search(without_compression(path).stem.lower()):
            sensors.setdefault(match[0][:3], path)
    if len(sensors) > 1:
        raise LabelsieveError(
            f"{listed([path.name for path in sensors.values()])} look like the sensors of one device; give "
            f"--file-names {CHANNELS} to join them, or --file-names {SOURCES} if each is a device"
        )


def _check_markers(
    path: Path, chunk: Chunk, rows: Indices, values: Doubles, names: list[str], members: Indices
) -> None:
    """Raise if a channel holds a number such as -9999 that may mark a missing value.

    `values` and `members` are those of the chunk's `rows`. `names` are each series' channel in a long table.
    """
    distinct, channels = np.unique(names, return_inverse=True)
    groups = (
        [np.flatnonzero(channels[members] == channel) for channel in range(len(distinct))]
        if len(distinct) > 1
        else [slice(None)]
    )
    for group in groups:
        for column in values[group].T:
            if marker := marker_in(column):
                raise LabelsieveError(
                    f"{path}, {chunk.place(rows[group][marker[0]])}: {marker[1]} lies far from the other values; "
                    f"give --missing={marker[1]} if it marks a missing one, or --missing '' if it is a reading"
                )
