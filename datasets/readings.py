"""Files with a row per sensor reading."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..schemas.arrays import Doubles, Indices, Mask
from ..schemas.errors import LabelsieveError
from ..schemas.spelling import name_key
from .channels import marker_in
from .chunks import Chunk
from .columns import CHANNELS, SOURCES, Columns, listed
from .dataset import short_names
from .formats import read_chunks
from .layout import Layout
from .spool import Block, Spool
from .text import suffix_of, without_compression
from .wav import WAV_CHANNELS, wav_chunks

_LOG = logging.getLogger(__name__)
_MOST_WARNINGS = 5
_SENSOR = re.compile(
    r"(accel|gyro|magnet|gravity|baromet|orientation)|(?<![a-z])(acc|gyr|mag)(?![a-z])"
    r"|^(temperature|humidity|pressure|vibration|current|voltage|power)$"
)


class ReadingFiles:
    """Reads files into a spool, and says what their channels are."""

    def __init__(self, spool: Spool, columns: Columns) -> None:
        self._spool = spool
        self._columns = columns
        self._values: list[str] = []
        """The first file's columns of values."""
        self._written_out: list[str] = []
        self.codes: dict[str, int] = {}
        """Of labels and splits."""
        self.fields: set[str] = set()
        self.readings = 0
        self.faults: Counter[str] = Counter()

    @property
    def channels(self) -> list[str]:
        if len(self._values) <= 1 or self._columns.file_names == CHANNELS:
            return [name or self._values[0] for name in self._spool.names]
        return [f"{name}_{value}" if name else value for name in self._spool.names for value in self._values]

    @property
    def in_id(self) -> list[str]:
        """The channels that name a recording: those of bare numbers, as the ids in ledgers have it."""
        return [name for name in self.channels if name not in self._written_out] or self.channels

    def read(self, paths: Sequence[Path]) -> Iterator[None]:
        """Yields after each chunk."""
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

    def _read(self, path: Path, source: str, sensor: str | None) -> Iterator[None]:
        """`source` is that of readings that name none. A file that is one `sensor` has channels of its own."""
        columns, layout = self._columns if sensor is None else replace(self._columns, features=()), None
        if suffix_of(path) == ".wav":
            # Silence is no key, a pause no lost reading, and a clipped peak no marker.
            columns = replace(columns, features=columns.features or [WAV_CHANNELS], missing=columns.missing or ())
            chunks = wav_chunks(path)
        else:
            chunks = read_chunks(path, columns.expected, columns.header_row, columns.sheet)
        for chunk in filter(len, chunks):
            if layout is None:
                layout = Layout(path, chunk, columns)
                chunk = chunk.without_first() if layout.has_units_row else chunk
                values = self._values_in(path, chunk, layout) if sensor is None else layout.values
            self.fields |= layout.meet(chunk)
            self._store(path, chunk.having(layout.fields.values()), layout, values, source, sensor)
            yield

    def _values_in(self, path: Path, chunk: Chunk, layout: Layout) -> list[str]:
        """This file's spelling of the first file's channels."""
        if not self._values:
            self._values, self._written_out = layout.values, layout.written_out
            if not self._columns.features:
                layout.warn_of_unused()
        spellings = {name_key(name): name for name in chunk.columns} | {name: name for name in chunk.columns}
        needed = self._columns.features_in(self._values, path, strict=False) or self._values
        if absent := [name for name in needed if name_key(name) not in spellings]:
            raise LabelsieveError(
                f"{path}: lacks the first file's channels {listed(absent)}; pick those that all have with "
                f"--channel-columns or, if the files are the sensors of one device, give --file-names {CHANNELS}"
            )
        return [spellings.get(name, spellings.get(name_key(name), name)) for name in self._values]

    def _store(
        self, path: Path, chunk: Chunk, layout: Layout, names: list[str], source: str, sensor: str | None
    ) -> None:
        wanted = np.isin(names, layout.asked.features_in(names, path, strict=False) or names)
        chunk = layout.with_plain_numbers(chunk, list(compress(names, wanted)))
        times, (values, unreadable) = layout.times_in(chunk), layout.cells.matrix(chunk, names)
        series, members = layout.series_in(chunk)
        nameless = np.array([bool(layout.naming) and not name.strip("_") for _, name in series])[members]
        usable = self._usable(path, chunk, layout, times, values, nameless)
        for row, place in np.argwhere(unreadable & usable[:, None] & wanted).tolist() if unreadable.any() else ():
            cell = chunk.columns[names[place]][row].as_py()
            self._warn("values that are not numbers", f"{path}, {chunk.place(row)}: {cell!r:.60} is not a number")
        rows, codes = np.flatnonzero(usable), self._codes_in(chunk, layout)
        if not len(rows):
            return
        if len(rows) < len(chunk):
            present, members = np.unique(members[rows], return_inverse=True)
            series, times, values, codes = [series[each] for each in present], times[rows], values[rows], codes[rows]
        if layout.asked.missing is None:
            _check_markers(path, chunk, rows, values[:, wanted], [name for _, name in series], members)
        series = [(own if own.strip("/") else source, name) for own, name in series]
        self._add(series, members, Block(times, values, codes), names, sensor)
        self.readings += len(rows)

    def _add(
        self, series: list[tuple[str, str]], members: Indices, block: Block, names: list[str], sensor: str | None
    ) -> None:
        if sensor is None:
            self._spool.add(series, members, block)
            return
        for place, column in enumerate(names):
            own = [(source, "_".join(filter(None, (sensor, name, column)))) for source, name in series]
            self._spool.add(own, members, block._replace(values=block.values[:, [place]]))

    def _usable(
        self, path: Path, chunk: Chunk, layout: Layout, times: Doubles, values: Doubles, nameless: Mask
    ) -> Mask:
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
        for row in np.flatnonzero(whole & ~np.isnan(times) & nameless).tolist():
            self._warn("rows that name no channel", f"{path}, {chunk.place(row)}: names no channel")
        return np.asarray(whole & ~np.isnan(times) & ~nameless)

    def _codes_in(self, chunk: Chunk, layout: Layout) -> Indices:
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
        self.faults[kind] += 1
        if self.faults[kind] <= _MOST_WARNINGS:
            _LOG.warning(message)


def _check_are_sources(paths: Sequence[Path]) -> None:
    """A phone writes a file for each sensor, each with the columns x, y and z."""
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
    """`names` are each series' channel in a long table."""
    distinct, channels = np.unique(names, return_inverse=True)
    groups = (
        [np.flatnonzero(channels[members] == each) for each in range(len(distinct))]
        if len(distinct) > 1
        else [slice(None)]
    )
    for group in groups:
        for column in values[group].T:
            if found := marker_in(column):
                raise LabelsieveError(
                    f"{path}, {chunk.place(rows[group][found[0]])}: {found[1]} lies far from the other values; "
                    f"give --missing={found[1]} if it marks a missing one, or --missing '' if it is a reading"
                )
